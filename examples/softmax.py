"""Softmax along rows of any length. One pass finds the maximum and the sum together.

To run it and check the result:

    tiledsl run examples/softmax.py:softmax --shape M=5,N=513
"""

import tiledsl as td
from tiledsl import In, Out, f32

T = td.dtype_var("T", td.f16, td.bf16, td.f32)
M, N = td.dims("M N")


@td.combiner
def merge(left, right):
    """Joins two parts of a row: each is its highest value, and the sum of the exponentials relative to that."""
    (top1, den1), (top2, den2) = left, right
    top = td.maximum(top1, top2)
    return top, den1 * td.exp(top1 - top) + den2 * td.exp(top2 - top)


@td.kernel
def softmax(x: In[T, M, N], y: Out[T, M, N]):
    for m in td.tasks(M):
        top, den = td.full(f32, td.LOWEST, m), td.zeros(f32, m)
        for n in td.steps(N):
            v = x[m, n].to(f32)
            peak = td.maximum(td.max(v, n), td.LOWEST)  # finite, even if the tile is all -inf
            top, den = merge((top, den), (peak, td.sum(td.exp(v - peak), n)))
        inv = 1 / den
        for n in td.steps(N):
            y[m, n] = (td.exp(x[m, n].to(f32) - top) * inv).to(T)
