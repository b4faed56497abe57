# mypy: ignore-errors
"""Draws the next token. Each logit gets Gumbel noise, and the greatest of those that are allowed wins."""

import math

import tiledsl as td
from tiledsl import In, Out, f32, i32, i64

T = td.dtype_var("T", td.f16, td.bf16, td.f32)
M, V = td.dims("M V")
DRAWS = 64  # about 1 - log(top_p) are needed, and for the least top_p about log(V)


def noise(seed, row, token):
    return -td.log(-td.log(td.maximum(td.rand(seed, row * V + token), 2.0**-25)))


def tempered(x, peak, temperature):
    """At most 0. The logits that are infinite share all the probability."""
    return (td.minimum(x.to(f32), f32.highest) - td.minimum(peak, f32.highest)) / temperature


@td.kernel
def sample_top_k(
    logits: In[T, *M, V],
    tokens: Out[i64, *M],
    seed: i64 = 0,
    temperature: f32 = 1.0,
    top_p: f32 = 1.0,
    top_k: td.Const[int] = 50,
):
    """A draw from softmax(logits / temperature) of the top_k, among the fewest of them that hold top_p of that"""
    k = td.whole(top_k)
    for m in td.tasks(M):
        best, at = td.full(f32, -math.inf, m, k), td.full(i32, -1, m, k)
        for v in td.steps(V):
            best, at = td.topk(logits[m, v].to(f32), v, into=k, prior=(best, at))
        x = tempered(best, td.max(best, k), temperature)
        p = td.exp(x)
        is_allowed = (td.cumsum(p, k) - p < top_p * td.sum(p, k)) | (top_p >= 1) | (k.pos == 0)
        winner = td.argmax(x + noise(seed, m.pos, at), k, where=is_allowed)
        tokens[m] = td.take(at, k, winner).to(i64)


def ahead(logits, m, v, token):
    """Whether each lane comes before a token in a stable sort. All come before the token -1."""
    x, own = logits[m, v], logits[m, td.maximum(token, 0)]
    return (x > own) | ((x == own) & (v.pos < token)) | (token < 0)


def draw(logits, m, peak, before, seed, temperature):
    top, token = td.full(f32, -math.inf), td.zeros(i32)
    for v in td.steps(V):
        x = tempered(logits[m, v], peak, temperature) + noise(seed, m, v.pos)
        x = td.where(ahead(logits, m, v, before), x, -math.inf)
        token = td.where(td.max(x, v) > top, td.argmax(x, v), token)
        top = td.maximum(top, td.max(x, v))
    return token


@td.kernel
def sample(
    logits: In[T, *M, V],
    tokens: Out[i64, *M],
    seed: i64 = 0,
    temperature: f32 = 1.0,
    top_p: f32 = 1.0,
):
    """A draw from softmax(logits / temperature), among the fewest tokens that hold top_p of it.

    Nothing is sorted: if too much lies ahead of the winner, the draw is repeated among those tokens.
    """
    for m in td.tasks(td.each(M)):
        peak, token = td.full(f32, -math.inf), td.full(i32, -1)
        for v in td.steps(V):
            peak = td.maximum(peak, td.max(logits[m, v], v))
        for _ in td.steps(td.each(DRAWS), stop=DRAWS if top_p < 1 else 1):
            token = draw(logits, m, peak, token, seed, temperature)
            total, passed = td.zeros(f32), td.zeros(f32)
            for v in td.steps(V):
                p = td.exp(tempered(logits[m, v], peak, temperature))
                total += td.sum(p, v)
                passed += td.sum(p, v, where=ahead(logits, m, v, token))
            if not passed >= top_p * total:
                break
        tokens[m] = token.to(i64)
