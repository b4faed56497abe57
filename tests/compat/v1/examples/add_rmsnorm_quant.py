"""Adds the residual, applies RMSNorm and quantises each row to int8, so that `q * scale` is the normalised row.

To run it and check the result:

    tiledsl run examples/add_rmsnorm_quant.py:add_rmsnorm_quant --shape M=5,N=513
"""

import tiledsl as td
from tiledsl import In, Out, f32, i8

T = td.dtype_var("T", td.f16, td.bf16, td.f32)
M, N = td.dims("M N")


@td.kernel
def add_rmsnorm_quant(
    x: In[T, M, N],
    residual: In[T, M, N],
    w: In[T, N],
    hidden: Out[T, M, N],
    q: Out[i8, M, N],
    scale: Out[f32, M],
    eps: f32 = 1e-6,
):
    for m in td.tasks(M):
        ss, peak = td.zeros(f32, m), td.zeros(f32, m)
        for n in td.steps(N):
            h = (x[m, n] + residual[m, n]).to(f32)
            ss += td.sum(h * h, n)
            peak = td.maximum(peak, td.max(td.abs(h * w[n]), n))
        scale[m] = td.where(peak > 0, peak * td.rsqrt(ss / N + eps) / 127, 0)
        gain = td.where(peak > 0, 127 / peak, 0)
        for n in td.steps(N):
            total = x[m, n] + residual[m, n]
            hidden[m, n] = total
            q[m, n] = (total.to(f32) * w[n] * gain).to(i8)
