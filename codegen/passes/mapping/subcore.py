"""The split of a task's vector work between the two vector cores of a cube core."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

from tiledsl.analysis import dataflow as flow
from tiledsl.chips.hardware import DIRECT_PATHS, Space
from tiledsl.ir import core
from tiledsl.ir import expr as ex
from tiledsl.ir import scheduled as sir
from tiledsl.ir.expr import TRUE, ZERO, Expr
from tiledsl.ir.scheduled import Memory, placed
from tiledsl.ir.statement import expand, walk

from ..buffers.rematerialise import bufferless
from ..context import Context, Options
from .hazards import rows_stay_on_one_core

_SUBCORE = ex.sym(core.SUBCORE)
_FIRST = ex.eq(_SUBCORE, 0)


def split_subcores(program: sir.Program, options: Options) -> sir.Program:
    """In a paired phase, gives each vector core half the rows of the cube's results, if it can work on them alone.

    It needs the partition. The halves are defined wherever the tiles of their axes are.
    """
    context = Context(program, options)
    return context.finish(_split(phase, context) if phase.paired else phase for phase in program.phases)


def _split(phase: sir.Phase, context: Context) -> sir.Phase:
    axes, body, halves = [context.axes[name] for name in _halved_axes(phase.body, context)], phase.body, []
    for axis in axes:
        skipped, length = (context.names.fresh(f"{axis.name}_{part}") for part in ("skip", "mine"))
        size = context.schedule.slice.get(axis.knob, axis.size) if len(axes) == 1 else axis.size
        is_sliced = size < (axis.size + 1) // 2 and not context.chip.features.paths >= DIRECT_PATHS
        halves.append(sir.Halves(axis.name, ex.sym(skipped), ex.sym(length), size if is_sliced else None))
        body = define_halves(body, axis, skipped, length, context)
    return replace(phase, body=body, halves=tuple(halves))


def define_halves(phase: sir.Body, axis: sir.Axis, skipped: str, length: str, context: Context) -> sir.Body:
    """Defines a vector core's half of the tile of an axis, wherever that tile is defined."""
    lets = (
        sir.Let(skipped, _SUBCORE * ex.ceil_quot(axis.length, 2), context.program.span),
        sir.Let(length, ex.quot(axis.length + 1 - _SUBCORE, 2), context.program.span),
    )

    def define(stmt: sir.Stmt) -> tuple[sir.Stmt]:
        if isinstance(stmt, sir.Steps | sir.Tasks) and axis.name in (
            [stmt.axis] if isinstance(stmt, sir.Steps) else stmt.axes
        ):
            return (replace(stmt, body=(*lets, *stmt.body)),)
        return (stmt,)

    return (*lets, *phase) if axis.kind in ("whole", "spanned") else expand(phase, define)


def _halved_axes(phase: sir.Body, context: Context) -> list[str]:
    """The axes along the rows of all that comes from the cube, if nothing mixes their lanes and no tile has two.

    The rows of the operands that go to the cube follow, each on the same terms.
    """
    statements = walk(phase)
    copies = [stmt for stmt in statements if isinstance(stmt, sir.Copy)]
    drained = [copy.result.axes for copy in copies if placed(copy.result).memory is Memory.UB]
    sent = (copy for copy in copies if placed(copy.source).unit == "vector" and placed(copy.result).unit == "cube")
    fed = [copy.source.axes for copy in sent if copy.source.axes == copy.result.axes]
    if any(len(axes) < 2 for axes in drained or fed[:1]):
        return []
    tiles = [value.axes for value in flow.defined(phase) if placed(value).unit == "vector"]
    tiles += [stmt.axes for stmt in statements if isinstance(stmt, sir.Store) and placed(stmt.value).unit == "vector"]

    def are_apart(rows: set[str]) -> bool:
        return not any(len(rows.intersection(axes)) > 1 for axes in tiles) and all(axes[-1] not in rows for axes in fed)

    rows = list(dict.fromkeys(axes[0] for axes in drained or fed[:1]))
    if not (are_apart(set(rows)) and all(_can_halve(context.axes[name], phase, context) for name in rows)):
        return []
    is_sliced = any(context.axes[name].knob in context.schedule.slice for name in rows)  # which takes a single axis
    parts = {name for axes in tiles for name in axes if context.axes[name].within}
    for name in () if is_sliced else dict.fromkeys(axes[0] for axes in fed if len(axes) == 2):
        if name not in rows and are_apart({*rows, *parts, name}) and _can_halve(context.axes[name], phase, context):
            rows.append(name)
    return rows


def _can_halve(axis: sir.Axis, phase: sir.Body, context: Context) -> bool:
    fixpipe_halves = (Space.L0C, Space.UB) in context.chip.features.paths
    if fixpipe_halves and context.inner_size(axis.name) < axis.size:
        return False  # each page of L0C would be halved by itself
    is_mixed = any(axis.name in sir.mixed_axes(stmt) for stmt in walk(phase))
    return axis.size > 1 and not is_mixed and rows_stay_on_one_core(phase, axis.name, context)


class Subcore:
    """One vector core's part of the tiles of a phase. Both compute what lacks a halved axis; the first exports it.

    Without halves the first core works alone, but for the parts of operands and the kinds of tile that those need.
    """

    def __init__(self, phase: sir.Phase, context: Context) -> None:
        self._phase, self.halves = phase, {half.axis: half for half in phase.halves}
        self.axes = dict(context.axes)
        for half in phase.halves:
            whole = context.axes[half.axis]
            size, origin = half.slice or (whole.size + 1) // 2, whole.origin + half.skipped
            self.axes[half.axis] = replace(whole, size=size, origin=origin, length=half.length)

    def skipped(self, axes: Collection[str]) -> Expr:
        """The rows of a tile with these axes that are the other core's, before this one's."""
        return half.skipped if (half := self._half(axes)) else ZERO

    def computes(self, axes: Collection[str]) -> Expr:
        """When this core has lanes of a value with these axes."""
        if own := self._part(axes) or self._half(axes):
            return ex.lt(0, own.length)
        return _FIRST if self._phase.paired and not self.halves and frozenset(axes) not in self._for_parts else TRUE

    def exports(self, axes: Collection[str]) -> Expr:
        """When this core passes such a value on, to GM or to the cube."""
        return _FIRST if self._phase.paired and not (self._part(axes) or self._half(axes)) else self.computes(axes)

    @cached_property
    def _for_parts(self) -> set[frozenset[str]]:
        """The axes of the tiles that the parts of operands are made from."""
        work = [stmt for stmt in walk(self._phase.body) if isinstance(stmt, sir.VectorWork | sir.Load)]
        graph = {stmt.result.name: flow.names_in(flow.values_read(stmt)) for stmt in work}
        own = [stmt.result for stmt in work if placed(stmt.result).unit == "vector"]
        needed = flow.reachable(graph, (value.name for value in own if self._part(value.axes)))
        steady = bufferless(walk(self._phase.body)) if needed else set()
        steady -= {value.name for value in own if placed(value).memory is Memory.UB}  # as the source of a take is
        return {frozenset(value.axes) for value in own if value.name in needed and value.name not in steady}

    def _half(self, axes: Collection[str]) -> sir.Halves | None:
        return next((self.halves[name] for name in axes if name in self.halves), None)

    def _part(self, axes: Collection[str]) -> sir.Axis | None:
        return next((self.axes[name] for name in axes if self.axes[name].within), None)
