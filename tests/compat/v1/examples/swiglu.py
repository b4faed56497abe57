"""SwiGLU on a fused projection: the first half of each row is the gate, and the second half the value.

To run it and check the result:

    tiledsl run examples/swiglu.py:swiglu --shape M=5,N=257
"""

import tiledsl as td
from tiledsl import In, Out, f32

T = td.dtype_var("T", td.f16, td.bf16, td.f32)
M, N = td.dims("M N")


@td.kernel
def swiglu(x: In[T, M, 2 * N], y: Out[T, M, N]):
    for m, n in td.tasks(M, N):
        gate = x[m, n].to(f32)
        y[m, n] = (gate * td.sigmoid(gate) * x[m, n + N]).to(T)
