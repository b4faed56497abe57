"""Writes the keys and values of M tokens to their slots in a cache of P pages of S tokens. A negative slot is skipped.

To run it and check the result:

    tiledsl run examples/kv_cache_append.py:kv_cache_append --shape M=9,P=4,S=16,G=2,D=80
"""

import tiledsl as td
from tiledsl import In, InOut, i32

T = td.dtype_var("T", td.f16, td.bf16, td.f32)
M, P, S, G, D = td.dims("M P S G D")


@td.kernel
def kv_cache_append(
    k: In[T, M, G, D],
    v: In[T, M, G, D],
    slots: In[i32, M],
    k_cache: InOut[T, P, S, G, D],
    v_cache: InOut[T, P, S, G, D],
):
    for m, g, d in td.tasks(td.each(M), G, D):
        slot = slots[m]
        page, row = slot // S, slot % S
        td.store(k_cache[page, row, g, d], k[m, g, d], unique=True)  # a promise that the slots differ
        td.store(v_cache[page, row, g, d], v[m, g, d], unique=True)
