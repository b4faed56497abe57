# mypy: ignore-errors
"""The gated delta rule: linear attention whose state forgets, and corrects what it recalls for each key."""

import numpy as np

import tiledsl as td
from tiledsl import In, Out, f32

T = td.dtype_var("T", td.f16, td.bf16)
B, S, H, D, E = td.dims("B S H D E")
C = 64  # tokens in a chunk
CHUNKS = (S + C - 1) // C
RESET = -88.0  # a gate that leaves nothing of the state; a lower one would drown the others in their running sum


@td.kernel
def gated_delta_rule(
    q: In[T, B, S, H, D],
    k: In[T, B, S, H, D],
    v: In[T, B, S, H, E],
    gate: In[f32, B, S, H],
    beta: In[f32, B, S, H],
    first: In[f32, B, H, D, E] | None = None,
    *,
    o: Out[T, B, S, H, E],
    last: Out[f32, B, H, D, E],
    decay: td.Scratch[f32, B, H, CHUNKS, C],
    mixing: td.Scratch[T, B, H, CHUNKS, C, C],
    scores: td.Scratch[T, B, H, CHUNKS, C, C],
    scale: f32 = 1.0,
):
    """For each token: state *= exp(gate); state += outer(k, beta * (v - k @ state)); o = scale * q @ state"""
    i, j, t, c, d = td.whole(C), td.whole(C), td.whole(C), td.whole(D), td.whole(D)

    def times(a, b):
        return td.dot(td.take(a.to(T), j, t), td.take(b.to(T), i, t), over=t)

    for b, n, h in td.tasks(td.each(B), td.each(CHUNKS), H):
        decay[b, h, n, j] = td.cumsum(td.maximum(td.load(gate[b, n * C + j, h]), RESET), j)
    for b, h, n in td.tasks(td.each(B), td.each(H), td.each(CHUNKS)):  # mixing = (1 / beta - recall) ** -1
        queries, keys, one = td.load(q[b, n * C + i, h, d]), td.load(k[b, n * C + i, h, d]), i.pos == j.pos
        fade = td.where(j.pos <= i.pos, td.exp(decay[b, h, n, i] - decay[b, h, n, j]), 0)
        scores[b, h, n, i, j] = (scale * fade * td.dot(queries, td.take(keys, i, j), over=d)).to(T)
        recall, rate = (-fade * td.dot(keys, td.take(keys, i, j), over=d)).to(T), td.load(beta[b, n * C + j, h])
        part = rate * td.where(one, 1, td.where(i.pos ^ 1 == j.pos, td.take(rate, j, i) * recall, 0))
        for size in (2, 4, 8, 16, 32):  # by ever larger diagonal blocks: powers of recall overflow where keys repeat
            step = times(part, td.where(i.pos // size ^ 1 == j.pos // size, recall, 0))
            part = times(one, part) + times(step, part)
        mixing[b, h, n, i, j] = part.to(T)
    for b, h, e in td.tasks(td.each(B), td.each(H), E):
        state = td.zeros(f32, c, e) if first is None else first[b, h, c, e]
        for n in td.steps(td.each(CHUNKS)):
            keys, row, end = td.load(k[b, n * C + i, h, d]), decay[b, h, n, i], decay[b, h, n, C - 1]
            queries, old = td.load(q[b, n * C + i, h, d]) * (scale * td.exp(row)).to(T), td.take(state.to(T), c, d)
            w = times(mixing[b, h, n, i, j], keys * (-td.exp(row)).to(T)).to(T)
            update = (times(mixing[b, h, n, i, j], td.load(v[b, n * C + i, h, e])) + td.dot(w, old, over=d)).to(T)
            state = state * td.exp(end) + td.dot(td.take(keys * td.exp(end - row).to(T), d, c), update, over=i)
            o[b, n * C + i, h, e] = (td.dot(queries, old, over=d) + times(scores[b, h, n, i, j], update)).to(T)
        last[b, h, c, e] = state


@td.kernel
def gated_delta_step(
    q: In[T, B, S, H, D],
    k: In[T, B, S, H, D],
    v: In[T, B, S, H, E],
    gate: In[f32, B, S, H],
    beta: In[f32, B, S, H],
    first: In[f32, B, H, D, E] | None = None,
    *,
    o: Out[T, B, S, H, E],
    last: Out[f32, B, H, D, E],
    scale: f32 = 1.0,
):
    """gated_delta_rule, one token at a time, for decoding"""
    d = td.whole(D)
    for b, h, e in td.tasks(td.each(B), td.each(H), E):
        state = td.zeros(f32, d, e) if first is None else first[b, h, d, e]
        for t in td.steps(td.each(S)):
            state *= td.exp(gate[b, t, h])
            state += k[b, t, h, d] * (beta[b, t, h] * (v[b, t, h, e] - td.sum(k[b, t, h, d] * state, d)))
            o[b, t, h, e] = (td.sum(q[b, t, h, d] * state, d) * scale).to(T)
        last[b, h, d, e] = state


@gated_delta_rule.inputs
@gated_delta_step.inputs
def unit_keys(rng, B, S, H, D, **dims):
    keys = rng.standard_normal((B, S, H, D))
    rates = {"gate": rng.uniform(-0.2, 0, (B, S, H)), "beta": rng.uniform(0, 1, (B, S, H))}
    return {"k": keys / np.linalg.norm(keys, axis=-1, keepdims=True), **rates}
