"""Operators that rename the axes of a tile, or have more than two."""

import tiledsl as td
from tiledsl import In, Out, f16, f32
from tiledsl.ops.recurrent import C, gated_delta_rule

from . import Case

B, S, L, G, R, D = td.dims("B S L G R D")


@td.kernel
def grouped_attention(
    q: In[f16, B, S, G * R, D],
    k: In[f16, B, L, G, D],
    v: In[f16, B, L, G, D],
    o: Out[f16, B, S, G * R, D],
    scale: f32 = 0.088,
):
    """The last S of L tokens are new. R heads share their keys, so tokens and heads are the rows of one tile."""
    d = td.whole(D)
    for b, g, i, r in td.tasks(td.each(B), td.each(G), S, R):
        top, total, acc = td.full(f32, td.LOWEST, i, r), td.zeros(f32, i, r), td.zeros(f32, i, r, d)
        for j in td.steps(L, stop=L - S + i.pos + 1):
            s = td.dot(q[b, i, g * R + r, d], k[b, j, g, d], over=d) * scale
            new = td.maximum(top, td.max(s, j))
            p, fade = td.exp(s - new), td.exp(top - new)
            total = total * fade + td.sum(p, j)
            acc = acc * fade + td.dot(p.to(f16), v[b, j, g, d], over=j)
            top = new
        o[b, i, g * R + r, d] = (acc / total).to(f16)


PREFILL = {"B": 8, "S": 4096, "H": 32, "D": 128, "E": 128}
CHUNK_MACS = 4 * C * C * 128 + 3 * C * 128 * 128 + C**3 // 6  # the operator's own, with an inverse by substitution
DECODING = {"B": 128, "S": 4, "L": 512, "G": 8, "R": 16, "D": 128}  # the vendor's takes 413 us on the Ascend 910B2
CASES = (
    Case("Attention for 4 new tokens, 16 heads to a group", grouped_attention, DECODING, 1.5),
    Case("Chunked gated delta rule", gated_delta_rule, PREFILL, 5, macs=8 * 32 * 4096 // C * CHUNK_MACS),
)
