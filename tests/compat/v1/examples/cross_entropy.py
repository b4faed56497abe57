"""The cross-entropy loss of each row, in one pass over the vocabulary. A negative target gives a loss of 0.

To run it and check the result:

    tiledsl run examples/cross_entropy.py:cross_entropy --shape M=5,V=1500
"""

import tiledsl as td
from tiledsl import In, Out, f32, i32

T = td.dtype_var("T", td.f16, td.bf16, td.f32)
M, V = td.dims("M V")


@td.combiner
def merge(left, right):
    """Joins two parts of a row: each is its highest value, and the sum of the exponentials relative to that."""
    (top1, den1), (top2, den2) = left, right
    top = td.maximum(top1, top2)
    return top, den1 * td.exp(top1 - top) + den2 * td.exp(top2 - top)


@td.kernel
def cross_entropy(logits: In[T, M, V], targets: In[i32, M], loss: Out[f32, M]):
    for m in td.tasks(M):
        target = targets[m]
        top, den, picked = td.full(f32, td.LOWEST, m), td.zeros(f32, m), td.zeros(f32, m)
        for n in td.steps(V):
            v = logits[m, n].to(f32)
            peak = td.maximum(td.max(v, n), td.LOWEST)
            top, den = merge((top, den), (peak, td.sum(td.exp(v - peak), n)))
            picked += td.sum(v, n, where=n.pos == target)
        loss[m] = td.where(target >= 0, td.log(den) + (top - picked), 0)
