"""Rotary position embedding of M tokens and H heads, as in GPT-J: neighbouring elements pair up.

To run it and check the result:

    tiledsl run examples/rope_interleaved.py:rope_interleaved --shape M=5,H=3,D=40
"""

import tiledsl as td
from tiledsl import In, Out, f32

T = td.dtype_var("T", td.f16, td.bf16, td.f32)
M, H, D = td.dims("M H D")


@td.kernel
def rope_interleaved(x: In[T, M, H, 2 * D], cos: In[f32, M, D], sin: In[f32, M, D], y: Out[T, M, H, 2 * D]):
    for m, h, d in td.tasks(td.each(M), H, D):
        even, odd = x[m, h, 2 * d].to(f32), x[m, h, 2 * d + 1].to(f32)
        c, s = cos[m, d], sin[m, d]
        y[m, h, 2 * d] = (even * c - odd * s).to(T)
        y[m, h, 2 * d + 1] = (odd * c + even * s).to(T)
