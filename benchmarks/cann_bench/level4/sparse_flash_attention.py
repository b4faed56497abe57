import math

import tiledsl as td
from tiledsl import In, Out, f32, i32

T = td.dtype_var("T", td.f16, td.bf16)
B, G, R, S, L, D, E, X = td.dims("B G R S L D E X")


@td.kernel
def picked_attention(
    q: In[T, B, S, G * R, D],
    k: In[T, B, L, G, D],
    v: In[T, B, L, G, E],
    picks: In[i32, B, S, G, X],
    o: Out[T, B, S, G * R, E],
    scores: td.Scratch[f32, B, S, G * R, X],
    weights: td.Scratch[T, B, S, G * R, X],
    scale: f32,
    causal: bool,
):
    """The picks of a query must differ. They are few, so all scores are kept, and no wide sum is ever rescaled."""
    d, x = td.whole(D), td.whole(X)
    for b, g, i, r, j in td.tasks(td.each(B), td.each(G), td.each(S), R, X):
        scores[b, i, g * R + r, j] = td.dot(q[b, i, g * R + r, d], k[b, picks[b, i, g, j], g, d], over=d)
    for b, g, i, r in td.tasks(td.each(B), td.each(G), td.each(S), R):
        s = scores[b, i, g * R + r, x] * scale
        s = td.where(picks[b, i, g, x] <= i + L - S, s, -math.inf) if causal else s
        p = td.exp(s - td.maximum(td.max(s, x), td.LOWEST))
        weights[b, i, g * R + r, x] = (p / td.maximum(td.sum(p, x), 1)).to(T)
    for b, g, i, r, e in td.tasks(td.each(B), td.each(G), td.each(S), R, E):
        acc = td.zeros(f32, r, e)
        for j in td.steps(X):
            acc += td.dot(weights[b, i, g * R + r, j], v[b, picks[b, i, g, j], g, e], over=j)
        o[b, i, g * R + r, e] = acc.to(T)


def sparse_flash_attention(query, key, value, sparseIndices, scaleValue, inputLayout="BSND", is_causal=False):
    y = query.new_empty(*query.shape[:-1], value.shape[-1])
    views = (each.transpose(1, 2) if inputLayout == "BNSD" else each for each in (query, key, value, sparseIndices, y))
    picked_attention(*views, scale=scaleValue, causal=is_causal)
    return y
