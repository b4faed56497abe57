"""Top-k of long rows in registers: the best entries are chosen by a threshold, so that only they need be sorted."""

from __future__ import annotations

from collections.abc import Sequence

from tiledsl.dtypes import bf16, f16, f32, i8, i16, i32, u8
from tiledsl.ir import scheduled as sir
from tiledsl.ir import tile
from tiledsl.ir.reductions import MOST_RANKS, NOWHERE

from ...passes.builder import Builder
from ...passes.context import Context
from .entries import Entries, has_enough
from .keys import key_of, number_of

_BITS = {f32: 32, f16: 19, bf16: 16, i8: 16, u8: 16, i16: 24}  # of an `f32`, after which such a number has only zeros
_MANY = 128  # lanes of the result, which the sort unit takes three levels or more to reach
_LANES_PER_BIT = 192  # of a tile, which make up for the wait at the end of each pass


def gains_by_threshold(stmt: tile.TopK, context: Context) -> bool:
    if not (context.chip.features.registers and context.options.back_end == "ascendc" and stmt.values.dtype in _BITS):
        return False
    count, length = context.axes[stmt.into].size, context.axes[stmt.axis].size
    return _MANY <= count <= MOST_RANKS and length >= max(_LANES_PER_BIT * _BITS[stmt.values.dtype], 2 * count)


def by_threshold(stmt: tile.TopK, parts: Sequence[Entries], build: Builder, context: Context) -> Entries:
    """The best entries, with `f32` values. Equal ones keep their order. Tags count from the start of the tile."""
    op, least, origin = build.op, build.full(i32, i32.lowest), build.scalar(i32, context.axes[stmt.axis].origin)
    sources = []
    for part in parts:
        key = key_of(build.cast(part.values, f32), stmt.largest, build)
        sources.append(key if part.is_full else op("where", op("lt", part.at, build.full(i32, 0)), least, key))
    given = tuple(op("sub", part.at, origin, name="tag") for part in parts if not part.is_fresh)
    rows = tuple(axis for axis in stmt.at.axes if axis != stmt.into)
    keys, tags = (build.value(name, i32, (*rows, stmt.into)) for name in ("keys", "tags"))
    build.body.append(sir.Sort(keys, tags, tuple(sources), given, (), rows, build.span, _BITS[stmt.values.dtype]))
    at = op("add", tags, origin, name="at")
    if not (is_full := has_enough(parts, stmt.into, context)):
        at = op("where", op("eq", keys, least), build.full(i32, NOWHERE), at, name="at")
    return Entries(number_of(keys, f32, stmt.largest, build), at, stmt.into, is_full, is_packed=True)
