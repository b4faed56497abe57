# mypy: ignore-errors
"""Softmax and cross entropy along the last dim, and their gradients."""

import tiledsl as td
from tiledsl import In, Out, f32

T = td.dtype_var("T", td.f16, td.bf16, td.f32)
Index = td.dtype_var("Index", td.i32, td.i64)
M, N = td.dims("M N")


@td.combiner
def merge(left, right):
    """Joins two parts of a row: each is its highest value, and the sum of the exponentials relative to that."""
    (top1, den1), (top2, den2) = left, right
    top = td.maximum(top1, top2)
    return top, den1 * td.exp(top1 - top) + den2 * td.exp(top2 - top)


def absorb(state, v, n):
    """The highest value and the sum of exponentials, after one more tile along `n`."""
    peak = td.maximum(td.max(v, n), td.LOWEST)  # finite, even if the tile is all -inf
    return merge(state, (peak, td.sum(td.exp(v - peak), n)))


def normaliser(x, m):
    state = td.full(f32, td.LOWEST, m), td.zeros(f32, m)
    for n in td.steps(N):
        state = absorb(state, x[m, n].to(f32), n)
    return state


@td.kernel
def softmax(x: In[T, *M, N], y: Out[T, *M, N]):
    """y = exp(x) / sum(exp(x))"""
    for m in td.tasks(M):
        top, den = normaliser(x, m)
        inverse = 1 / den
        for n in td.steps(N):
            y[m, n] = (td.exp(x[m, n] - top) * inverse).to(T)


@td.kernel
def softmax_backward(dy: In[T, *M, N], y: In[T, *M, N], dx: Out[T, *M, N]):
    """dx = y * (dy - sum(dy * y))"""
    for m in td.tasks(M):
        pull = td.zeros(f32, m)
        for n in td.steps(N):
            pull += td.sum(dy[m, n].to(f32) * y[m, n], n)
        for n in td.steps(N):
            dx[m, n] = (y[m, n] * (dy[m, n] - pull)).to(T)


def if_a_class(target, value):
    return td.where((target >= 0) & (target < N), value, float("nan"))


@td.kernel
def cross_entropy(
    logits: In[T, *M, N],
    target: In[Index, *M],
    loss: Out[f32, *M],
    peak: Out[f32, *M],
    rest: Out[f32, *M],
    ignore_index: td.i32 = -100,
):
    """peak = max(logits); rest = log(sum(exp(logits - peak))); loss = rest + peak - logits[target], or 0 if ignored"""
    for m in td.tasks(M):
        top, den = normaliser(logits, m)
        picked = td.load(logits[m, target[m]], other=0)
        loss[m] = td.where(target[m] == ignore_index, 0, if_a_class(target[m], td.log(den) + (top - picked)))
        peak[m], rest[m] = top, td.log(den)  # apart, since a large peak would round the rest away


@cross_entropy.inputs
def classes(rng, M, N, **dims):
    return {"target": rng.integers(0, max(N, 1), M)}


@td.kernel
def cross_entropy_backward(
    dloss: In[f32, *M],
    logits: In[T, *M, N],
    target: In[Index, *M],
    peak: In[f32, *M],
    rest: In[f32, *M],
    dlogits: Out[T, *M, N],
    ignore_index: td.i32 = -100,
):
    """dlogits = (softmax(logits) - one_hot(target)) * dloss"""
    for m, n in td.tasks(M, N):
        p = td.exp(logits[m, n] - peak[m] - rest[m])
        grad = td.where(n.pos == target[m].to(td.i32), p - 1, p) * if_a_class(target[m], dloss[m])
        dlogits[m, n] = td.where(target[m] == ignore_index, 0, grad).to(T)


cross_entropy_backward.inputs(classes)


@td.kernel
def total_loss(
    loss: In[f32, *M],
    target: In[Index, *M],
    total: Out[f32],
    share: Out[f32],
    ignore_index: td.i32 = -100,
    mean: bool = True,
):
    """total = sum(loss) * share, where the share is 1 or, for a mean, 1 over the number of targets that count"""
    for _ in td.tasks(td.each(1)):
        summed, count = td.zeros(f32), td.zeros(td.i32)
        for m in td.steps(M):
            summed += td.sum(loss[m], m)
            count += td.sum(td.where(target[m] == ignore_index, 0, 1), m)
        total[()] = summed / count if mean else summed
        share[()] = 1 / count.to(f32) if mean else 1


@td.kernel
def total_loss_backward(dtotal: In[f32], share: In[f32], loss: In[f32, *M], dloss: Out[f32, *M]):
    """dloss = dtotal * share, in the shape of loss"""
    for m in td.tasks(M):
        dloss[m] = td.full(f32, 1, m) * dtotal[()] * share[()]
