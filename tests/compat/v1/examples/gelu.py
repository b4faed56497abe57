"""GELU in its exact form, with the error function.

To run it and check the result:

    tiledsl run examples/gelu.py:gelu --shape M=5,N=513
"""

import tiledsl as td
from tiledsl import In, Out, f32

T = td.dtype_var("T", td.f16, td.bf16, td.f32)
M, N = td.dims("M N")


@td.kernel
def gelu(x: In[T, M, N], y: Out[T, M, N]):
    for m, n in td.tasks(M, N):
        v = x[m, n].to(f32)
        y[m, n] = (0.5 * v * (1 + td.erf(v * 2**-0.5))).to(T)
