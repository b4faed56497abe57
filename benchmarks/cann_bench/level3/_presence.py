"""The distinct values of a tensor, by a table of codes. A code is a 16-bit float, or an integer less the least.

Ticking off a code takes a transfer of its own. So the tensor is read in rounds that double in length, and each round
leaves out the codes that it finds in a copy of the table on chip, which has a bit for each.
"""

import tiledsl as td
from tiledsl import In, InOut, Out, Scratch, f32, i32, i64

from ._merge_sort import BLOCK

T, Integer = td.dtype_var("T", td.f16, td.bf16, i32, i64), td.dtype_var("Integer", i32, i64)
N, W = td.dims("N W")
B = (N + BLOCK - 1) // BLOCK
PARTS = 192
CODE_BITS = 18  # of integers
FIRST_ROUND = 8  # blocks


def mirrored(bits):
    """From a sign and a magnitude to two's complement, or back. -0 becomes 0."""
    return td.where(bits < 0, -(2**15) - bits, bits)


def code_of(value, low):
    return mirrored(value.view(td.i16).to(i32)) + 2**15 if low is None else (value - low[()]).to(i32)


def ones(word):
    word = word - (word >> 1 & 0x55555555)
    word = (word & 0x33333333) + (word >> 2 & 0x33333333)
    return ((word + (word >> 4)) & 0x0F0F0F0F) * 0x01010101 >> 24


def pack(seen, words):
    bit = td.whole(32)
    for u in td.tasks(W):
        words[u] = td.sum(seen[32 * u + bit] << bit.pos, bit)


@td.kernel
def span(x: In[Integer, N], low: Out[Integer], is_wide: Out[i32]):
    for _ in td.tasks(td.each(1)):
        least, most = x[0], x[0]
        for n in td.steps(N):
            least, most = td.minimum(least, td.min(x[n], n)), td.maximum(most, td.max(x[n], n))
        low[()], is_wide[()] = least, ((most - least) >> CODE_BITS != 0).to(i32)


@td.kernel
def clear(seen: Out[i32, N]):
    for n in td.tasks(N):
        seen[n] = td.zeros(i32, n)


@td.kernel
def tick(x: In[T, N], seen: InOut[i32, 32 * W], low: In[T] | None = None, *, words: Scratch[i32, W], blocks: i32):
    j, k, w, first = td.whole(BLOCK), td.whole(BLOCK), td.whole(W), blocks - FIRST_ROUND
    pack(seen, words)
    for part in td.tasks(td.each(PARTS)):
        for b in td.steps(td.each(B), start=first + part * blocks // PARTS, stop=first + (part + 1) * blocks // PARTS):
            code = code_of(x[b * BLOCK + j], low)
            is_new = td.take(words[w], w, code >> 5) >> (code & 31) & 1 == 0
            count = td.sum(is_new, j)
            if count > 0:
                codes, _ = td.topk(td.where(is_new, code, -1).to(f32), j, into=k)
                td.atomic_max(seen[codes.to(i32)], td.full(i32, 1, k), mask=k.pos < count)


@td.kernel
def read_off(
    x: In[T, N],
    seen: In[i32, 32 * W],
    low: In[T] | None = None,
    *,
    y: Out[T, 32 * W],
    count: Out[i32],
    inverse: Out[i64, N] | None = None,
    words: Scratch[i32, W],
    starts: Scratch[i32, W],
):
    j, k, w, own = td.whole(BLOCK), td.whole(BLOCK), td.whole(W), td.whole(BLOCK // 32)
    pack(seen, words)
    for b in td.tasks(td.each(32 * W // BLOCK)):
        start, counts = td.zeros(i32), ones(words[b * (BLOCK // 32) + own])
        for u in td.steps(W, stop=b * (BLOCK // 32)):
            start += td.sum(ones(words[u]), u)
        starts[b * (BLOCK // 32) + own] = start + td.cumsum(counts, own) - counts
        code = b * BLOCK + td.topk(seen[b * BLOCK + j].to(f32), j, into=k)[1]
        values = mirrored(code - 2**15).to(td.i16).view(T) if low is None else code.to(T) + low[()]
        td.store(y[start + k], values, mask=k.pos < td.sum(counts, own), unique=True)
        if b == 32 * W // BLOCK - 1:
            count[()] = start + td.sum(counts, own)
    if inverse is not None:
        for n in td.tasks(N):
            code = code_of(x[n], low)
            lesser = td.take(words[w], w, code >> 5) & ((1 << (code & 31)) - 1)
            inverse[n] = (td.take(starts[w], w, code >> 5) + ones(lesser)).to(i64)


def lowest(x):
    """The least of some integers, if the table spans them all."""
    low, is_wide = span(x)
    return None if int(is_wide) else low


def by_table(x, low, inverse):
    seen, blocks = clear(N=2 ** (16 if low is None else CODE_BITS)), FIRST_ROUND
    while (blocks - FIRST_ROUND) * BLOCK < len(x):
        tick(x, seen, low, blocks=blocks)
        blocks *= 2
    return read_off(x, seen, low, inverse=inverse)
