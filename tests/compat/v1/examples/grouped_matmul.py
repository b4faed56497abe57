"""The linear layers of E experts. Rows `offsets[e]` up to `offsets[e + 1]` belong to expert e.

To run it and check the result:

    tiledsl run examples/grouped_matmul.py:grouped_matmul --shape M=100,E=4,N=50,K=72
"""

import tiledsl as td
from tiledsl import In, Out, f32, i32

T = td.dtype_var("T", td.f16, td.bf16)
M, E, N, K = td.dims("M E N K")


@td.kernel
def grouped_matmul(x: In[T, M, K], w: In[T, E, N, K], offsets: In[i32, E + 1], y: Out[T, M, N]):
    for e, n in td.tasks(td.each(E), N):
        for m in td.steps(M, start=offsets[e], stop=offsets[e + 1]):
            acc = td.zeros(f32, m, n)
            for k in td.steps(K):
                acc += td.dot(x[m, k], w[e, n, k], over=k)
            td.store(y[m, n], acc.to(T), unique=True)  # a promise that the offsets ascend
