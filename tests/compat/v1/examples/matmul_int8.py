"""An int8 linear layer, dequantised with a scale for each token and one for each output channel.

To run it and check the result:

    tiledsl run examples/matmul_int8.py:matmul_int8 --shape M=70,N=90,K=80
"""

import tiledsl as td
from tiledsl import In, Out, f32, i8, i32

T = td.dtype_var("T", td.f16, td.bf16)
M, N, K = td.dims("M N K")


@td.kernel
def matmul_int8(a: In[i8, M, K], b: In[i8, N, K], a_scale: In[f32, M], b_scale: In[f32, N], c: Out[T, M, N]):
    for m, n in td.tasks(M, N):
        acc = td.zeros(i32, m, n)
        for k in td.steps(K):
            acc += td.dot(a[m, k], b[n, k], over=k)
        c[m, n] = (acc * a_scale[m] * b_scale[n]).to(T)
