"""The gradients of RMSNorm. The first task loop works along rows, and the second along columns.

To run it and check the result:

    tiledsl run examples/rmsnorm_backward.py:rmsnorm_backward --shape M=21,N=257
"""

import tiledsl as td
from tiledsl import In, Out, f32

T = td.dtype_var("T", td.f16, td.bf16, td.f32)
M, N = td.dims("M N")


@td.kernel
def rmsnorm_backward(
    dy: In[T, M, N],
    x: In[T, M, N],
    w: In[T, N],
    dx: Out[T, M, N],
    dw: Out[f32, N],
    inverse_rms: td.Scratch[f32, M],
    eps: f32 = 1e-6,
):
    for m in td.tasks(M):
        ss, along = td.zeros(f32, m), td.zeros(f32, m)
        for n in td.steps(N):
            v = x[m, n].to(f32)
            ss += td.sum(v * v, n)
            along += td.sum(v * dy[m, n] * w[n], n)
        inv = td.rsqrt(ss / N + eps)
        inverse_rms[m] = inv
        pull = along * inv * inv / N
        for n in td.steps(N):
            dx[m, n] = ((dy[m, n].to(f32) * w[n] - x[m, n] * pull) * inv).to(T)
    for col in td.tasks(N):
        total = td.zeros(f32, col)
        for row in td.steps(M):
            total += td.sum(dy[row, col].to(f32) * x[row, col] * inverse_rms[row], row)
        dw[col] = total
