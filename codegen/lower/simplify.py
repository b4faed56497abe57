"""Clean-ups of the tile IR: repeated work, unused work, and work that a loop need not repeat."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable
from dataclasses import replace

from tiledsl.codegen.lower import dataflow as flow
from tiledsl.codegen.lower import nodes
from tiledsl.codegen.lower.context import Context, Phases
from tiledsl.ir import tile
from tiledsl.ir.tile import Body, Stmt, Value
from tiledsl.ir.tile_flow import pruned, results


def simplify(phases: Phases, context: Context) -> Phases:
    """Computes each value once and drops what no store needs. So a row that one tile spans is read once."""
    kept = (pruned(_Sharing(flow.written(phase)).body(phase, ChainMap())) for phase in phases)
    return tuple(phase for phase in kept if phase)


class _Sharing:
    def __init__(self, written: set[str]) -> None:
        self._written = written
        self._renaming = flow.Renaming()
        self._zeros: set[str] = set()
        self._dots: set[str] = set()

    def body(self, body: Body, seen: ChainMap[Hashable, Value]) -> Body:
        kept: list[Stmt] = []
        for stmt in body:
            stmt = self._renaming.outside(flow.map_bodies(stmt, lambda inner: self.body(inner, seen.new_child())))
            key = self._key(stmt)
            if key is None:
                kept.append(stmt)
                continue
            (result,) = results(stmt)
            same = self._unchanged(stmt) or seen.setdefault(key, result)
            if same is result:
                kept.append(stmt)
            else:
                self._renaming.alias(result, same)
        return tuple(kept)

    def _unchanged(self, stmt: Stmt) -> Value | None:
        """The operand that a statement merely passes on: as it is, or a dot added to zeros."""
        match stmt:
            case tile.Full(result, 0):
                self._zeros.add(result.name)
            case tile.Dot(result):
                self._dots.add(result.name)
            case tile.Op(result, "broadcast", (source,)) if source.name in self._zeros:
                self._zeros.add(result.name)
            case tile.Op(result, "broadcast", (source,)) if len(source.axes) == len(result.axes):
                return source
            case tile.Op(result, "add", (a, b)):
                for zero, dot in ((a, b), (b, a)):
                    if zero.name in self._zeros and dot.name in self._dots and len(dot.axes) == len(result.axes):
                        return dot
        return None

    def _key(self, stmt: Stmt) -> Hashable | None:
        what: Hashable
        match stmt:
            case tile.Full():
                what = repr(stmt.number)
            case tile.Scalar():
                what = stmt.expr
            case nodes.Shift():
                what = stmt.axis, stmt.distance
            case tile.Op() | tile.Reduce():
                what = stmt.op
            case tile.Pos() | tile.Dot():
                what = None
            case tile.Load() if stmt.tensor not in self._written:
                what = stmt.tensor, stmt.index
            case _:
                return None
        names = tuple([value.name for value in flow.operands(stmt)])
        along = stmt.axis if isinstance(stmt, tile.Reduce) else None
        return type(stmt).__name__, what, names, along, stmt.result.dtype, frozenset(stmt.result.axes)


def hoist_invariants(phases: Phases, context: Context) -> Phases:
    """Moves loads and vector work out of the loops that they do not depend on, so that the result stays on chip."""
    return tuple(_hoist(phase, flow.written(phase), context) for phase in phases)


def _hoist(body: Body, written: set[str], context: Context) -> Body:
    result: list[Stmt] = []
    for stmt in body:
        stmt = flow.map_bodies(stmt, lambda inner: _hoist(inner, written, context))
        if isinstance(stmt, tile.Steps | tile.Tasks):
            if isinstance(stmt, tile.Steps):
                varying = {stmt.axis.name, *(carry.inner.name for carry in stmt.carries)}
            else:
                varying = {axis.name for axis in stmt.axes}
            inside: list[Stmt] = []
            for inner in stmt.body:
                if _is_movable(inner, written) and varying.isdisjoint(dependencies(inner, context)):
                    result.append(inner)
                else:
                    inside.append(inner)
                    varying.update(value.name for value in results(inner))
            stmt = replace(stmt, body=tuple(inside))
        result.append(stmt)
    return tuple(result)


def _is_movable(stmt: Stmt, written: set[str]) -> bool:
    if isinstance(stmt, tile.Load):
        return stmt.tensor not in written
    return isinstance(stmt, tile.Full | tile.Scalar | tile.Pos | tile.Op | tile.Reduce)


def dependencies(stmt: Stmt, context: Context) -> set[str]:
    """The values and axes that a simple statement depends on."""
    names = {context.owners.get(name, name) for name in flow.needs(stmt)}
    return names.union(*(value.axes for value in results(stmt)))
