"""Turns an integer tile in an index into an expression, if it is the same in all lanes or moves by even steps."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from tiledsl.analysis import dataflow as flow
from tiledsl.ir import expr as ex
from tiledsl.ir import scheduled as sir
from tiledsl.ir import tile
from tiledsl.ir.expr import Expr
from tiledsl.ir.scheduled import Body, Stmt
from tiledsl.ir.statement import Place, Value, map_bodies

from ..builder import Builder
from ..context import Context, Options
from ..symbolic import as_expression


def scalarise_indices(program: sir.Program, options: Options) -> sir.Program:
    """Loads `scale[n.pos // 128, g]` once for a tile that lies within one group of 128, and not once for each lane.

    What is left of `x[m, g * 32 + r]` once `g` is an outer axis becomes a plain index too.
    """
    context = Context(program, options)
    return context.rewrite(lambda phase: _body(phase.body, flow.definitions(phase.body), frozenset(), context))


def group_of(place: Place, sources: Mapping[str, Stmt], op: str = "floordiv") -> tuple[str, int, int] | None:
    """The axis, the divisor and the offset, if an index is `axis.pos // divisor + offset`, or that with `op`."""
    if not (isinstance(place, Value) and len(place.axes) == 1 and (found := as_expression(place, sources))):
        return None
    call = (found - found.const).call
    if call and call.op == op and (axis := call.args[0].name) and (divisor := call.args[1].value or 0) > 0:
        return axis, divisor, found.const
    return None


def _body(body: Body, sources: Mapping[str, Stmt], unaligned: frozenset[str], context: Context) -> Body:
    """The tiles of the `unaligned` axes may start anywhere."""
    result: list[Stmt] = []
    for stmt in (_straightened(each, sources, context) for each in body):
        if isinstance(stmt, sir.Load):
            result += _load(stmt, sources, unaligned, context)
            continue
        drifting = {stmt.axis} if isinstance(stmt, sir.Steps) and not is_aligned(stmt, context) else set()
        inside = partial(_body, sources=sources, unaligned=unaligned | drifting, context=context)
        result.append(map_bodies(stmt, inside))
    return tuple(result)


def _straightened(stmt: Stmt, sources: Mapping[str, Stmt], context: Context) -> Stmt:
    """Only outside its dim, or where it is dead, does an integer tile act otherwise than `c * axis + scalar`."""
    if not isinstance(stmt, sir.Load | sir.Store) or context.tensors[stmt.tensor].sliced:
        return stmt
    axes = [axis for place in stmt.index for axis in context.tile_axes(place)]

    def straight(place: Place, extent: Expr) -> Place:
        if not (isinstance(place, Value) and len(place.axes) == 1 and (found := as_expression(place, sources))):
            return place
        (axis,) = place.axes
        rest = found - ex.sym(axis) * found.coefficient(axis)
        is_even = rest != found and not context.tile_axes(rest) and axes.count(axis) == 1
        is_live = rest.symbols() <= {*context.program.dims, *context.axes}
        return found if is_even and is_live and all(map(context.facts.assume, (found, extent - 1 - found))) else place

    return replace(stmt, index=tuple(map(straight, stmt.index, context.tensors[stmt.tensor].shape)))


def is_aligned(loop: sir.Steps, context: Context) -> bool:
    """Whether each tile of a loop starts at a multiple of its size."""
    return context.limits(loop)[0] % context.axes[loop.axis].size == ex.ZERO


def _load(load: sir.Load, sources: Mapping[str, Stmt], unaligned: frozenset[str], context: Context) -> Iterator[Stmt]:
    def shared(place: Place, extent: Expr) -> Place:
        if not (group := group_of(place, sources)) or group[0] in unaligned:
            return place
        axis, divisor, offset = group
        tiling = context.axes[axis]
        inside = tiling.size <= divisor if tiling.origin == ex.ZERO else divisor % tiling.size == 0
        scalar = ex.quot(tiling.origin, divisor) + offset
        return scalar if inside and offset >= 0 and context.facts.assume(extent - 1 - scalar) else place

    index = tuple(map(shared, load.index, context.tensors[load.tensor].shape))
    if index == load.index:
        yield load
        return
    kept = context.index_axes(index)
    axes = [axis for axis in load.result.axes if axis in kept]
    value = Builder(context.names, load.span).value(load.result.name, load.result.dtype, axes)
    yield replace(load, result=value, index=index)
    yield tile.Op(load.result, "broadcast", (value,), load.span)
