"""The sum of two matrices.

To run it and check the result:

    tiledsl run examples/add.py:add --shape M=5,N=513
"""

import tiledsl as td
from tiledsl import In, Out

T = td.dtype_var("T", td.f16, td.bf16, td.f32)
M, N = td.dims("M N")


@td.kernel
def add(x: In[T, M, N], y: In[T, M, N], z: Out[T, M, N]):
    for m, n in td.tasks(M, N):
        z[m, n] = x[m, n] + y[m, n]
