# mypy: ignore-errors
"""A mixture of experts on one card: choose the experts, sort the tokens by expert, and bring the results back."""

import math

import tiledsl as td
from tiledsl import In, Out, f32, i32

T = td.dtype_var("T", td.f16, td.bf16, td.f32)
M, N, K, E, R = td.dims("M N K E R")
CHUNK = 704  # ids that one task sorts


def group_scores(score, e, groups, leaders):
    """The sum of each group's one or two best scores, and its axis. A power of two is halved until one lane is left."""
    (size,) = range(E // groups, E // groups + 1)  # as a Python number
    if size < 2 or size.bit_count() > 1:
        g, r, few = td.whole(groups), td.whole(size), td.whole(leaders)
        return td.sum(td.topk(td.take(score, e, g * size + r), r, into=few)[0], few), g
    first, second = score, None
    for level in range(1, size.bit_length()):
        h = td.whole(groups * size >> level)
        left, right = td.take(first, e, 2 * h), td.take(first, e, 2 * h + 1)
        rest = td.minimum(left, right)
        if second is not None:
            rest = td.maximum(rest, td.maximum(td.take(second, e, 2 * h), td.take(second, e, 2 * h + 1)))
        first, second, e = td.maximum(left, right), rest, h
    return first if leaders == 1 else first + second, e


def in_best_groups(score, e, groups, top_groups, leaders):
    """Whether each expert is in one of the best groups. If they are few, a bit stands for each."""
    kept, own = td.whole(top_groups), e.pos // (E // groups)
    _, chosen = td.topk(*group_scores(score, e, groups, leaders), into=kept)
    return td.sum(1 << chosen, kept) & (1 << own) != 0 if groups <= 32 else td.max(chosen == own, kept)


@td.kernel
def moe_gate(
    logits: In[T, *M, E],
    bias: In[f32, E] | None = None,
    *,
    weights: Out[f32, *M, K],
    ids: Out[i32, *M, K],
    scoring: str = "softmax",
    groups: td.Const[int] = 1,
    top_groups: td.Const[int] = 1,
    normalise: bool = True,
):
    """ids = the best experts by score + bias, within the best groups; weights = their scores"""
    e, k = td.whole(E), td.whole(K)
    for m in td.tasks(M):
        x = logits[m, e].to(f32)
        if scoring == "softmax":
            rise = td.exp(x - td.max(x, e))
            score = rise / td.sum(rise, e)
        else:
            score = td.sigmoid(x)
        merit = score if bias is None else score + bias[e]
        if top_groups < groups:
            merit = td.where(in_best_groups(merit, e, groups, top_groups, 1 if bias is None else 2), merit, -math.inf)
        best, picks = td.topk(merit, e, into=k)
        w = best if bias is None else td.take(score, e, picks)
        weights[m, k], ids[m, k] = w / td.sum(w, k) if normalise else w, picks


@td.kernel
def moe_route(
    ids: In[i32, *M], slots: Out[i32, *M], offsets: Out[i32, E + 1], tally: td.Scratch[i32, M // CHUNK + 1, E + 1]
):
    """slots = where each id goes in a stable sort, or -1 if it is no expert's; offsets = where each expert starts"""
    chunks = M // CHUNK + 1
    j, rank, e = td.whole(CHUNK), td.whole(CHUNK), td.whole(E + 1)
    for c in td.tasks(td.each(chunks)):
        given = td.load(ids[c * CHUNK + j], other=-1)
        keys, at = td.topk(td.where((given >= 0) & (given < E), -given, -E).to(f32), j, into=rank)
        slots[c * CHUNK + j] = td.topk(-at.to(f32), rank, into=j)[1]  # so far, within the chunk
        lower = td.zeros(i32, e)
        for bit in reversed(range(CHUNK.bit_length())):
            more = td.minimum(lower + 2**bit, CHUNK)
            lower = td.where(td.take(keys, rank, more - 1) > -e.pos.to(f32), more, lower)
        tally[c, e] = lower  # the ids of this chunk that are below each expert
    for c in td.tasks(td.each(chunks)):
        skipped = td.zeros(i32, e)  # the ids of other chunks that come first
        for p in td.steps(chunks, stop=c):
            skipped += td.sum(tally[p, e + 1], p)
        for p in td.steps(chunks, start=c + 1):
            skipped += td.sum(tally[p, e], p)
        given = ids[c * CHUNK + j]
        slot = slots[c * CHUNK + j] + td.take(skipped, e, td.clamp(given, min=0, max=E))
        slots[c * CHUNK + j] = td.where((given >= 0) & (given < E), slot, -1)
        if c == 0:
            offsets[e] = tally[0, e] + skipped


@moe_route.inputs
def choices(rng, M, E, **dims):
    return {"ids": rng.integers(-1, E + 1, M)}


@td.kernel
def moe_permute(x: In[T, *M, N], slots: In[i32, *M, K], y: Out[T, M * K, N]):
    """y[slots[m, k]] = x[m]. A slot of -1 is none; no two others are the same."""
    for m, n in td.tasks(M, N):
        token = x[m, n]
        for k in td.steps(td.each(K)):
            td.store(y[slots[m, k], n], token, unique=True)


@td.kernel
def moe_unpermute(x: In[T, R, N], slots: In[i32, *M, K], weights: In[f32, *M, K], y: Out[T, *M, N]):
    """y[m] = the sum over k of weights[m, k] * x[slots[m, k]], where a slot outside x gives zeros"""
    for m, n in td.tasks(M, N):
        total = td.zeros(f32, m, n)
        for k in td.steps(td.each(K)):
            total += weights[m, k] * td.load(x[slots[m, k], n], other=0)
        y[m, n] = total.to(T)


@moe_permute.inputs
def places(rng, M, K, **dims):
    return {"slots": rng.permutation(M * K).reshape(M, K)}


@moe_unpermute.inputs
def rows(rng, M, K, R, **dims):
    return {"slots": rng.integers(-1, R, (M, K))}
