"""The product of two matrices.

To run it and check the result:

    tiledsl run examples/matmul.py:matmul --shape M=70,N=90,K=200
"""

import tiledsl as td
from tiledsl import In, Out, f32

T = td.dtype_var("T", td.f16, td.bf16, td.f32)
M, N, K = td.dims("M N K")


@td.kernel
def matmul(a: In[T, M, K], b: In[T, K, N], c: Out[T, M, N]):
    for m, n in td.tasks(M, N):
        acc = td.zeros(f32, m, n)
        for k in td.steps(K):
            acc += td.dot(a[m, k], b[k, n], over=k)
        c[m, n] = acc.to(T)
