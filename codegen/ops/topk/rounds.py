"""Top-k by rounds: each finds the first of the greatest keys, and strikes it out.

Keys are `i32`, in the order that the values are wanted in. A lane that is missing or struck out has the least.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from tiledsl.dtypes import i32
from tiledsl.ir import tile
from tiledsl.ir.reductions import NOWHERE
from tiledsl.ir.statement import Value

from ...passes.builder import Builder
from .entries import Entries
from .keys import key_of, number_of


def by_rounds(stmt: tile.TopK, parts: Sequence[Entries], count: int, build: Builder) -> tuple[Value, Value, Value]:
    """The values, as `f32` or `i32`; the positions, but in missing lanes; and those, found if possible without them."""
    op, number = build.op, partial(build.full, i32)
    rows = [axis for axis in stmt.at.axes if axis != stmt.into]
    least, beyond = number(i32.lowest), number(i32.highest)
    has_least = stmt.values.dtype is i32  # a value may have the least key, so its lane must show that it is gone

    def total(fold: str, source: Value, axis: str) -> Value:
        build.body.append(tile.Reduce(result := build.value(fold, i32, rows), fold, source, axis, None, build.span))
        return result

    keys = [key_of(part.values, stmt.largest, build) for part in parts]
    lanes = [build.pos(part.axis, i32) for part in parts]

    def strike(at: int, is_gone: Value) -> None:
        keys[at] = op("where", is_gone, least, keys[at], name="key")
        lanes[at] = op("where", is_gone, beyond, lanes[at], name="lane") if has_least else lanes[at]

    for at, part in enumerate(parts):
        if not part.is_full:
            strike(at, op("lt", part.at, number(0)))
    best, positions = least, number(NOWHERE)
    for rank in range(count):
        top = reduce(partial(op, "maximum"), (total("max", keys[at], part.axis) for at, part in enumerate(parts)))
        winner, is_open = number(NOWHERE), None
        for at, part in enumerate(parts):
            first = total("min", op("where", op("eq", keys[at], top), lanes[at], beyond, name="lane"), part.axis)
            first = op("where", is_open, first, beyond, name="first") if is_open else first
            is_hit, is_open = op("eq", lanes[at], first), op("eq", first, beyond)
            place = first if part.is_fresh else total("max", op("where", is_hit, part.at, number(NOWHERE)), part.axis)
            winner = op("where", is_open, winner, place, name="winner")
            strike(at, is_hit)
        is_rank = op("eq", build.pos(stmt.into, i32), number(rank))
        best = op("where", is_rank, top, best, name="best")
        positions = op("where", is_rank, winner, positions, name="at")
    is_missing = op("lt", positions, number(0)) if has_least else op("eq", best, least)
    return number_of(best, stmt.values.dtype, stmt.largest, build), positions, is_missing
