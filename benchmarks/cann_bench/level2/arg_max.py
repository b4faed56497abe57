import math

import tiledsl as td
from tiledsl import In, Out, i32, i64

from ..views import around

T = td.dtype_var("T", td.f16, td.bf16, td.f32, i32, i64)
A, N, C = td.dims("A N C")


@td.combiner
def first_greatest(left, right):
    (top1, at1), (top2, at2) = left, right
    later = (top2 > top1) | (td.isnan(top2) & ~td.isnan(top1))
    return td.where(later, top2, top1), td.where(later, at2, at1)


def position(x, axis, a, *c):
    best = td.full(T, td.LOWEST if T in (i32, i64) else -math.inf, axis), td.zeros(i32, axis)
    for n in td.steps(N):
        v = x[a, n, *c]
        best = first_greatest(best, (td.max(v, n), td.argmax(v, n)))
    return best[1].to(i64)


@td.kernel
def of_rows(x: In[T, A, N], y: Out[i64, A]):
    for a in td.tasks(A):
        y[a] = position(x, a, a)


@td.kernel
def of_columns(x: In[T, A, N, C], y: Out[i64, A, C]):
    for a, c in td.tasks(td.each(A), C):
        y[a, c] = position(x, c, a, c)


def arg_max(input, dim, keepdim=False):
    sizes, shape = around(input.shape, dim), list(input.shape) or [1]
    shape[dim] = 1
    found = of_rows(input.view(sizes[:2])) if sizes[2] == 1 else of_columns(input.view(sizes))
    return found.view(shape) if keepdim and input.ndim else found.view(shape).squeeze(dim)
