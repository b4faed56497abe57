"""Turns an index that is the same in all lanes of a tile into a scalar."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from tiledsl.codegen.lower import dataflow as flow
from tiledsl.codegen.lower import nodes
from tiledsl.codegen.lower.context import Context, Phases
from tiledsl.codegen.lower.layout import index_axes
from tiledsl.codegen.lower.symbolic import as_expression
from tiledsl.ir import expr as ex
from tiledsl.ir import tile
from tiledsl.ir.expr import Expr
from tiledsl.ir.tile import Body, Stmt, Value


def share_indices(phases: Phases, context: Context) -> Phases:
    """Loads `scale[n.pos // 128, g]` once for a tile that lies within one group of 128, and not once for each lane."""
    return tuple(_body(phase, flow.definitions(phase), frozenset(), context) for phase in phases)


def group_of(place: tile.Place, sources: Mapping[str, Stmt]) -> tuple[str, int, int] | None:
    """The axis, the divisor and the offset, if an index is `axis.pos // divisor + offset`."""
    if not (isinstance(place, Value) and len(place.axes) == 1 and (found := as_expression(place, sources))):
        return None
    call = (found - found.const).call
    if call and call.op == "floordiv" and (axis := call.args[0].name) and (divisor := call.args[1].value or 0) > 0:
        return axis, divisor, found.const
    return None


def _body(body: Body, sources: Mapping[str, Stmt], unaligned: frozenset[str], context: Context) -> Body:
    """The tiles of the `unaligned` axes may start anywhere."""
    result: list[Stmt] = []
    for stmt in body:
        if isinstance(stmt, tile.Load):
            result += _load(stmt, sources, unaligned, context)
            continue
        drifting = {stmt.axis.name} if isinstance(stmt, tile.Steps) and not _is_aligned(stmt, context) else set()
        inside = partial(_body, sources=sources, unaligned=unaligned | drifting, context=context)
        result.append(flow.map_bodies(stmt, inside))
    return tuple(result)


def _is_aligned(loop: tile.Steps, context: Context) -> bool:
    return context.limits(loop)[0] % context.tiles[loop.axis.name].size == ex.ZERO


def _load(load: tile.Load, sources: Mapping[str, Stmt], unaligned: frozenset[str], context: Context) -> Iterator[Stmt]:
    def shared(place: tile.Place, extent: Expr) -> tile.Place:
        if not (group := group_of(place, sources)) or group[0] in unaligned:
            return place
        axis, divisor, offset = group
        tiling = context.tiles[axis]
        inside = tiling.size <= divisor if tiling.origin == ex.ZERO else divisor % tiling.size == 0
        scalar = ex.quot(tiling.origin, divisor) + offset
        return scalar if inside and offset >= 0 and context.facts.always(extent - 1 - scalar) else place

    index = tuple(map(shared, load.index, context.tensors[load.tensor].shape))
    if index == load.index:
        yield load
        return
    kept = index_axes(index, context)
    axes = [axis for axis in load.result.axes if axis in kept]
    value = nodes.Builder(context.names, load.span).value(load.result.name, load.result.dtype, axes)
    yield replace(load, result=value, index=index)
    yield tile.Op(load.result, "broadcast", (value,), load.span)
