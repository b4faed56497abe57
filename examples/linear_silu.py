"""A linear layer with its bias and SiLU, in one launch: the cube multiplies while the vector cores activate.

To run it and check the result:

    tiledsl run examples/linear_silu.py:linear_silu --shape M=70,N=90,K=200
"""

import tiledsl as td
from tiledsl import In, Out, f32

T = td.dtype_var("T", td.f16, td.bf16)
M, N, K = td.dims("M N K")


@td.kernel
def linear_silu(a: In[T, M, K], b: In[T, N, K], bias: In[f32, N], c: Out[T, M, N]):
    for m, n in td.tasks(M, N):
        acc = td.zeros(f32, m, n)
        with td.section("cube"):  # optional: sections are inferred, and checked when written
            for k in td.steps(K):
                acc += td.dot(a[m, k], b[n, k], over=k)
        with td.section("vector"):
            z = acc + bias[n]
            c[m, n] = (z * td.sigmoid(z)).to(T)
