"""Writes a top-k as what a vector core has: rounds of reductions for a few lanes, and else sorts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tiledsl.dtypes import bool_, i32
from tiledsl.errors import KernelError
from tiledsl.ir import scheduled as sir
from tiledsl.ir import tile
from tiledsl.ir.expr import Expr, lt
from tiledsl.ir.reductions import MAX, MIN, MOST_RANKS, NOWHERE
from tiledsl.ir.statement import Merge, Value

from ...passes.builder import Builder
from ...passes.context import Context
from .entries import Entries, has_enough
from .rounds import by_rounds
from .sorting import Sorting
from .threshold import by_threshold, gains_by_threshold

_FEW = 8  # rounds, which in registers take less time than the sort unit does
_MANY = 256  # lanes, which are worth a second version of the code
MOST_ROUNDS = 32  # where the sort unit cannot be used


def select_top(stmt: tile.TopK, parts: Sequence[Entries], fill: Value | None, build: Builder, context: Context) -> None:
    """Defines the results of a top-k of some entries, in which earlier ones win ties. Missing lanes get `fill`."""
    if (count := context.axes[stmt.into].size) > MOST_RANKS:
        raise KernelError(
            f"td.topk keeps at most {MOST_RANKS:,} lanes, and {context.axes[stmt.into].knob} has {count:,}",
            "keep fewer, or find a threshold and select with it",
            stmt.span,
        )
    dtype, parts = stmt.values.dtype, [part for part in parts if context.axes[part.axis].size]
    fill = fill or build.full(dtype, (MAX if stmt.largest else MIN).identity(dtype))
    most_rounds = _FEW if context.options.back_end == "ascendc" else MOST_ROUNDS
    is_full = has_enough(parts, stmt.into, context)
    if not parts or not count:
        values, at, is_missing = fill, build.full(i32, NOWHERE), build.full(bool_, 1)
    elif context.chip.features.registers and count <= most_rounds and (dtype.kind == "float" or i32.covers(dtype)):
        values, at, is_missing = by_rounds(stmt, parts, count, build)
        at = at if is_full else build.op("where", is_missing, build.full(i32, NOWHERE), at, name="at")
    else:
        parts = [by_threshold(stmt, parts, build, context)] if gains_by_threshold(stmt, context) else parts
        values, at = Sorting(stmt, build, context).top(parts)
        is_missing = build.op("lt", at, build.full(i32, 0))
    _define(stmt, values, at, None if is_full else is_missing, fill, build)


def fold_top(
    stmt: tile.TopK,
    parts: Sequence[Entries],
    fill: Value | None,
    limits: tuple[Expr, Expr],
    build: Builder,
    context: Context,
) -> None:
    """As `select_top`, in a loop between `limits` that starts with an empty prior and has no dead lanes.

    What a threshold keeps need be sorted only on the last trip. The sort unit has less to do once the prior is full.
    """
    count, axis, (start, stop) = context.axes[stmt.into].size, context.axes[stmt.axis], limits
    if fill and gains_by_threshold(stmt, context):
        kept = by_threshold(stmt, parts, build, context)

        def finish(own: tile.TopK, is_last: bool, side: Builder) -> None:
            values, at = Sorting(own, side, context).top([kept]) if is_last else (kept.values, kept.at)
            _define(own, values, at, side.op("lt", at, side.full(i32, 0)), fill, side)

        _branch(stmt, lt(axis.origin + axis.size, stop), finish, build)
    elif count >= _MANY:

        def merge(own: tile.TopK, is_full: bool, side: Builder) -> None:
            select_top(own, [replace(parts[0], is_full=is_full), *parts[1:]], fill, side, context)

        _branch(stmt, lt(axis.origin - start, count), merge, build)
    else:
        select_top(stmt, parts, fill, build, context)


def _define(stmt: tile.TopK, values: Value, at: Value, is_missing: Value | None, fill: Value, build: Builder) -> None:
    build.define(stmt.at, "broadcast", at)
    if is_missing:
        build.define(stmt.values, "where", is_missing, fill, build.cast(values, stmt.values.dtype))
    else:
        build.define(stmt.values, "broadcast", build.cast(values, stmt.values.dtype))


def _branch(stmt: tile.TopK, is_early: Expr, write: Callable[[tile.TopK, bool, Builder], None], build: Builder) -> None:
    """Defines the results in one version for the early trips of a loop, and in another for the late ones."""
    bodies, results = [], []
    for is_late in (False, True):
        side = Builder(build.names, stmt.span)
        values, at = (side.value(result.name, result.dtype, result.axes) for result in stmt.results)
        write(replace(stmt, values=values, at=at), is_late, side)
        bodies.append(tuple(side.body))
        results.append((values, at))
    merges = tuple(Merge(*each) for each in zip(stmt.results, *results, strict=True))
    build.body.append(sir.If(is_early, bodies[0], bodies[1], merges, stmt.span))
