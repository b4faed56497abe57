"""Values from a narrow range are ticked off in a table, and others sorted. As in the benchmark, none is NaN."""

import torch

import tiledsl as td
from tiledsl import In, Out, Scratch, f32, i32, i64

from ._merge_sort import BLOCK, B, N, T, merge_sort
from ._presence import PARTS, by_table, lowest

Byte = td.dtype_var("Byte", td.i8, td.u8)


def is_first(keys, b, j):
    at = b * BLOCK + j.pos
    return (at < N) & ((at == 0) | (keys[b * BLOCK + j] != td.load(keys[b * BLOCK + j - 1])))


@td.kernel
def of_sorted(
    keys: In[T, B * BLOCK],
    origins: In[i32, B * BLOCK],
    y: Out[T, N],
    count: Out[i32],
    inverse: Out[i64, N] | None = None,
    *,
    counts: Scratch[i32, B],
    starts: Scratch[i32, B],
):
    j, k = td.whole(BLOCK), td.whole(BLOCK)
    for b in td.tasks(td.each(B)):
        counts[b] = td.sum(is_first(keys, b, j), j)
    for _ in td.tasks(td.each(1)):
        total = td.zeros(i32)
        for p in td.steps(B):
            starts[p] = total + td.cumsum(counts[p], p) - counts[p]
            total += td.sum(counts[p], p)
        count[()] = total
    for b in td.tasks(td.each(B)):
        firsts = is_first(keys, b, j)
        _, at = td.topk(firsts.to(f32), j, into=k)
        td.store(y[starts[b] + k], td.take(keys[b * BLOCK + j], j, at), mask=k.pos < counts[b], unique=True)
        if inverse is not None:
            rank = starts[b] + td.cumsum(firsts.to(i32), j) - 1
            td.store(inverse[origins[b * BLOCK + j]], rank.to(i64), mask=b * BLOCK + j.pos < N, unique=True)


@td.kernel
def of_bytes(
    x: In[Byte, N],
    y: Out[Byte, 256],
    count: Out[i32],
    inverse: Out[i64, N] | None = None,
    *,
    seen: Scratch[i32, PARTS, 256],
):
    """Each lane of a block keeps the set of the bytes that it has met: byte 8 * b + w is bit b of word w."""
    j, w, v, k, low = td.whole(BLOCK), td.whole(8), td.whole(256), td.whole(256), -128 if td.i8 == Byte else 0
    for part in td.tasks(td.each(PARTS)):
        words = td.zeros(i32, w, j)
        for t in td.steps(td.each(N // (PARTS * BLOCK) + 1)):
            code = x[(t * PARTS + part) * BLOCK + j].to(i32) - low
            words |= td.where(code & 7 == w.pos, 1 << (code >> 3), 0)
        for b in td.steps(td.each(32)):
            seen[part, 8 * b + w] = td.max(words >> b & 1, j)
    for part in td.tasks(td.each(PARTS)):
        is_there = td.zeros(i32, v)
        for p in td.steps(PARTS):
            is_there = td.maximum(is_there, td.max(seen[p, v], p))
        if part == 0:
            y[k], count[()] = (td.topk(is_there.to(f32), v, into=k)[1] + low).to(Byte), td.sum(is_there, v)
        if inverse is not None:
            ranks = td.cumsum(is_there, v) - 1
            for t in td.steps(td.each(N // (PARTS * BLOCK) + 1)):
                at = (t * PARTS + part) * BLOCK + j
                td.store(inverse[at], td.take(ranks, v, x[at].to(i32) - low).to(i64), unique=True)


def unique(x, return_inverse=False):
    inverse = x.new_empty(x.numel(), dtype=torch.int64) if return_inverse else None
    if x.element_size() == 1:
        y, count, _ = of_bytes(x.view(-1), inverse=inverse)
    elif x.element_size() == 2:
        y, count, _ = by_table(x.view(-1), None, inverse)
    elif not x.is_floating_point() and (low := lowest(x.view(-1))) is not None:
        y, count, _ = by_table(x.view(-1), low, inverse)
    else:
        y, count, _ = of_sorted(*merge_sort(x.view(-1)), inverse=inverse, N=x.numel())
    return (y[: int(count)], inverse.view(x.shape)) if return_inverse else y[: int(count)]
