"""Keeps what a task has just loaded or stored on chip, instead of loading it again."""

from __future__ import annotations

from tiledsl.codegen.lower import dataflow as flow
from tiledsl.codegen.lower.context import Context, Phases
from tiledsl.codegen.lower.geometry import margins_of
from tiledsl.codegen.lower.layout import index_axes
from tiledsl.ir import tile
from tiledsl.ir.tile import Body, Stmt, Value


def forward(phases: Phases, context: Context) -> Phases:
    """Within straight-line code, for tensors that the task writes:

        p[n] *= a            v = p[n] * a
        p[n] -= b     ->     p[n] = v - b

    It runs after masks are explicit, and only on accesses that are sure to move their whole tile.
    """
    return tuple(_body(phase, written, context) if (written := _updated(phase)) else phase for phase in phases)


def _updated(phase: Body) -> set[str]:
    return flow.written(phase) & {stmt.tensor for stmt in tile.walk(phase) if isinstance(stmt, tile.Load)}


def _body(body: Body, tensors: set[str], context: Context) -> Body:
    result: list[Stmt | None] = []
    held: dict[str, dict[tuple[tile.Place, ...], Value]] = {tensor: {} for tensor in tensors}
    unread: dict[str, tuple[int, tuple[tile.Place, ...]]] = {}  # a tensor's last store, if no load has followed it
    for stmt in body:
        if tile.bodies(stmt):
            stmt = flow.map_bodies(stmt, lambda inner: _body(inner, tensors, context))
            held, unread = {tensor: {} for tensor in tensors}, {}
        elif isinstance(stmt, tile.Load) and stmt.tensor in tensors:
            if known := held[stmt.tensor].get(stmt.index):
                stmt = tile.Op(stmt.result, "broadcast", (known,), stmt.span)
            else:
                unread.pop(stmt.tensor, None)
                if _is_whole(stmt, context):
                    held[stmt.tensor][stmt.index] = stmt.result
        elif isinstance(stmt, tile.Store) and stmt.tensor in tensors:
            whole = _is_whole(stmt, context)
            at, index = unread.get(stmt.tensor, (0, None))
            if whole and index == stmt.index:
                result[at] = None
            held[stmt.tensor] = {stmt.index: stmt.value} if whole else {}
            unread[stmt.tensor] = len(result), stmt.index
        result.append(stmt)
    return tuple(stmt for stmt in result if stmt)


def _is_whole(access: tile.Load | tile.Store, context: Context) -> bool:
    """Scalars are left out, since the scalar unit reads those that are indices from GM."""
    picked = access.mask if isinstance(access, tile.Store) else flow.operands(access)
    return bool(index_axes(access.index, context)) and not (picked or margins_of(access, context))
