# mypy: ignore-errors
"""The kernels behind the self-test's probes. A kernel's annotations are values, which mypy cannot read as types."""

import tiledsl as td
from tiledsl import In, Out, f16, f32

M, N, K = td.dims("M N K")
Narrow = td.dtype_var("Narrow", f16, td.bf16, td.i8, td.i32, td.f8e4m3, td.f8e5m2)
Stored = td.dtype_var("Stored", f32, f16)


@td.kernel
def cast(x: In[f32, N], y: Out[Narrow, N]):
    for n in td.tasks(N):
        y[n] = x[n].to(Narrow)


@td.kernel
def product(a: In[f16, M, K], b: In[f16, N, K], c: Out[Stored, M, N]):
    for m, n in td.tasks(M, N):
        acc = td.zeros(f32, m, n)
        for k in td.steps(K):
            acc += td.dot(a[m, k], b[n, k], over=k)
        c[m, n] = acc.to(Stored)
