"""A matrix product for each entry of a batch.

To run it and check the result:

    tiledsl run examples/batched_matmul.py:batched_matmul --shape B=3,M=33,N=50,K=72
"""

import tiledsl as td
from tiledsl import In, Out, f32

T = td.dtype_var("T", td.f16, td.bf16, td.f32)
B, M, N, K = td.dims("B M N K")


@td.kernel
def batched_matmul(a: In[T, B, M, K], b: In[T, B, K, N], c: Out[T, B, M, N]):
    for batch, m, n in td.tasks(td.each(B), M, N):
        acc = td.zeros(f32, m, n)
        for k in td.steps(K):
            acc += td.dot(a[batch, m, k], b[batch, k, n], over=k)
        c[batch, m, n] = acc.to(T)
