"""RMSNorm along rows of any length.

To run it and check the result:

    tiledsl run examples/rmsnorm.py:rmsnorm --shape M=5,N=513
"""

import tiledsl as td
from tiledsl import In, Out, f32

T = td.dtype_var("T", td.f16, td.bf16, td.f32)
M, N = td.dims("M N")


@td.kernel
def rmsnorm(x: In[T, M, N], w: In[T, N], y: Out[T, M, N], eps: f32 = 1e-6):
    for m in td.tasks(M):
        ss = td.zeros(f32, m)
        for n in td.steps(N):
            v = x[m, n].to(f32)
            ss += td.sum(v * v, n)
        inv = td.rsqrt(ss / N + eps)
        for n in td.steps(N):  # when one tile spans N, x is read once
            y[m, n] = (x[m, n].to(f32) * inv * w[n]).to(T)
