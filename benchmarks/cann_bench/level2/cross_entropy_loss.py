import torch

import tiledsl as td
from tiledsl import In, Out, f32, i32
from tiledsl.ops.probabilities import absorb

from ..views import around

T, Soft, Loss = (td.dtype_var(name, td.f16, td.bf16, td.f32) for name in ("T", "Soft", "Loss"))
Index = td.dtype_var("Index", td.i32, td.i64)
A, N, C, M = td.dims("A N C M")


@td.kernel
def losses(x: In[T, A, N, C], target: In[Index, A, C], loss: Out[Loss, A, C], ignored: i32):
    for a, c in td.tasks(A, C):
        state, picked = (td.full(f32, td.LOWEST, a, c), td.zeros(f32, a, c)), td.zeros(f32, a, c)
        wanted = target[a, c].to(i32)
        for n in td.steps(N):
            v = x[a, n, c].to(f32)
            state = absorb(state, v, n)
            picked += td.sum(v, n, where=n.pos == wanted)
        loss[a, c] = td.where(wanted == ignored, 0, td.log(state[1]) + (state[0] - picked)).to(Loss)


@td.kernel
def soft_losses(x: In[T, A, N, C], target: In[Soft, A, N, C], loss: Out[Loss, A, C]):
    for a, c in td.tasks(A, C):
        state, summed = (td.full(f32, td.LOWEST, a, c), td.zeros(f32, a, c)), td.zeros(f32, a, c)
        for n in td.steps(N):
            state = absorb(state, x[a, n, c].to(f32), n)
        for n in td.steps(N):
            summed += td.sum(target[a, n, c] * (state[0] - x[a, n, c] + td.log(state[1])), n)
        loss[a, c] = summed.to(Loss)


@td.kernel
def total(loss: In[f32, *M], target: In[Index, *M] | None = None, *, y: Out[T], ignored: i32, mean: bool):
    for _ in td.tasks(td.each(1)):
        summed, count = td.zeros(f32), td.zeros(f32)
        for m in td.steps(M):
            summed += td.sum(loss[m], m)
            count += td.sum(td.full(f32, 1, m) if target is None else (target[m].to(i32) != ignored).to(f32), m)
        y[()] = (summed / count if mean else summed).to(T)


def cross_entropy_loss(input, target, reduction="mean", ignore_index=-100):
    rows, classes, columns = around(input.shape, min(input.ndim - 1, 1))
    x, flat = input.view(rows, classes, columns), None if target.is_floating_point() else target.view(rows, columns)
    loss = input.new_empty(rows, columns, dtype=input.dtype if reduction == "none" else torch.float32)
    if flat is None:
        soft_losses(x, target.view(x.shape), loss)
    else:
        losses(x, flat, loss, ignored=ignore_index)
    if reduction == "none":
        return loss.view(input.shape[: input.ndim > 1] + input.shape[2:])
    return total(loss, flat, input.new_empty(()), ignored=ignore_index, mean=reduction == "mean")
