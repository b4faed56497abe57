"""Decode attention over a cache of P pages of S tokens, for sequences of different lengths.

Row b of `table` lists the pages of sequence b, which holds `lengths[b]` tokens.

To run it and check the result:

    tiledsl run examples/paged_attention.py:paged_attention --shape B=3,G=2,R=3,P=7,S=48,W=4,D=64 --arg scale=0.125
"""

import tiledsl as td
from tiledsl import In, Out, f32, i32

T = td.dtype_var("T", td.f16, td.bf16)
B, G, R, P, S, W, D = td.dims("B G R P S W D")


@td.combiner
def merge(left, right):
    """Joins two partial softmaxes: each is the highest score, the sum of the weights and the weighted values."""
    (top1, den1, acc1), (top2, den2, acc2) = left, right
    top = td.maximum(top1, top2)
    e1, e2 = td.exp(top1 - top), td.exp(top2 - top)
    return top, den1 * e1 + den2 * e2, acc1 * e1 + acc2 * e2


@td.kernel
def paged_attention(
    q: In[T, B, G * R, D],
    k_cache: In[T, P, S, G, D],
    v_cache: In[T, P, S, G, D],
    table: In[i32, B, W],
    lengths: In[i32, B],
    o: Out[T, B, G * R, D],
    scale: f32,
):
    d = td.whole(D)
    for b, g, r in td.tasks(td.each(B), td.each(G), R):
        length = lengths[b]
        state = td.full(f32, td.LOWEST, r), td.zeros(f32, r), td.zeros(f32, r, d)
        for w in td.steps(td.each(W), stop=(length + S - 1) // S):
            page = table[b, w]
            for j in td.steps(S, stop=length - w * S):
                s = td.dot(q[b, g * R + r, d], k_cache[page, j, g, d], over=d) * scale
                top = td.maximum(td.max(s, j), td.LOWEST)
                p = td.exp(s - top)
                state = merge(state, (top, td.sum(p, j), td.dot(p.to(T), v_cache[page, j, g, d], over=j)))
        _, den, acc = state
        o[b, g * R + r, d] = td.where(den > 0, acc / den, 0).to(T)
