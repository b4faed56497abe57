"""Attention for one new token of each sequence. The R query heads of a key-value head are the rows of one tile.

The loop over the keys only updates its state with a combiner, so `split j=...` may divide it among the cores.

To run it and check the result:

    tiledsl run examples/decode_attention.py:decode_attention --shape B=2,G=2,R=3,L=300,D=80 --arg scale=0.125
"""

import tiledsl as td
from tiledsl import In, Out, f32

T = td.dtype_var("T", td.f16, td.bf16)
B, G, R, L, D = td.dims("B G R L D")


@td.combiner
def merge(left, right):
    """Joins two partial softmaxes: each is the highest score, the sum of the weights and the weighted values."""
    (top1, den1, acc1), (top2, den2, acc2) = left, right
    top = td.maximum(top1, top2)
    e1, e2 = td.exp(top1 - top), td.exp(top2 - top)
    return top, den1 * e1 + den2 * e2, acc1 * e1 + acc2 * e2


@td.kernel
def decode_attention(
    q: In[T, B, G * R, D], k: In[T, B, G, L, D], v: In[T, B, G, L, D], o: Out[T, B, G * R, D], scale: f32
):
    d = td.whole(D)
    for b, g, r in td.tasks(td.each(B), td.each(G), R):
        state = td.full(f32, td.LOWEST, r), td.zeros(f32, r), td.zeros(f32, r, d)
        for j in td.steps(L):
            s = td.dot(q[b, g * R + r, d], k[b, g, j, d], over=d) * scale
            top = td.maximum(td.max(s, j), td.LOWEST)
            p = td.exp(s - top)
            state = merge(state, (top, td.sum(p, j), td.dot(p.to(T), v[b, g, j, d], over=j)))
        _, den, acc = state
        o[b, g * R + r, d] = td.where(den > 0, acc / den, 0).to(T)
