"""Rotary position embedding of M tokens and H heads, as in Llama: element d pairs with element d + D.

To run it and check the result:

    tiledsl run examples/rope.py:rope --shape M=5,H=3,D=40
"""

import tiledsl as td
from tiledsl import In, Out, f32

T = td.dtype_var("T", td.f16, td.bf16, td.f32)
M, H, D = td.dims("M H D")


@td.kernel
def rope(x: In[T, M, H, 2 * D], cos: In[f32, M, D], sin: In[f32, M, D], y: Out[T, M, H, 2 * D]):
    for m, h, d in td.tasks(td.each(M), H, D):
        first, second = x[m, h, d].to(f32), x[m, h, d + D].to(f32)
        c, s = cos[m, d], sin[m, d]
        y[m, h, d] = (first * c - second * s).to(T)
        y[m, h, d + D] = (second * c + first * s).to(T)
