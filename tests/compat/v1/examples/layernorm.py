"""LayerNorm. The variance is taken around the mean, so a large mean costs no precision.

To run it and check the result:

    tiledsl run examples/layernorm.py:layernorm --shape M=5,N=513
"""

import tiledsl as td
from tiledsl import In, Out, f32

T = td.dtype_var("T", td.f16, td.bf16, td.f32)
M, N = td.dims("M N")


@td.kernel
def layernorm(x: In[T, M, N], w: In[T, N], bias: In[T, N], y: Out[T, M, N], eps: f32 = 1e-5):
    for m in td.tasks(M):
        total, ss = td.zeros(f32, m), td.zeros(f32, m)
        for n in td.steps(N):
            total += td.sum(x[m, n], n)
        mean = total / N
        for n in td.steps(N):
            ss += td.sum((x[m, n] - mean) ** 2, n)
        inv = td.rsqrt(ss / N + eps)
        for n in td.steps(N):
            y[m, n] = ((x[m, n] - mean) * inv * w[n] + bias[n]).to(T)
