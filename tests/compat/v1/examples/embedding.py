"""Embedding lookup: a row of the table for each token. A negative token gives zeros.

To run it and check the result:

    tiledsl run examples/embedding.py:embedding --shape M=21,V=50,N=130
"""

import tiledsl as td
from tiledsl import In, Out, i32

T = td.dtype_var("T", td.f16, td.bf16, td.f32)
M, V, N = td.dims("M V N")


@td.kernel
def embedding(tokens: In[i32, M], table: In[T, V, N], y: Out[T, M, N]):
    for m, n in td.tasks(M, N):
        y[m, n] = table[tokens[m], n]
