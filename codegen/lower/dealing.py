"""Numbers the tasks and deals them to the cores."""

from __future__ import annotations

from math import prod

from tiledsl.codegen.lower.context import Context
from tiledsl.errors import Span
from tiledsl.ir import core, tile
from tiledsl.ir import expr as ex
from tiledsl.ir.expr import ONE, ZERO, Expr
from tiledsl.schedule import Order


def task_count(tasks: tile.Tasks, context: Context) -> Expr:
    return prod((context.tile_count(axis) for axis in tasks.axes), start=ONE)


class Deal:
    """The loop in which one of `workers` runs its tasks.

    Even tasks go round in turn. If the work of a task changes along one axis, as under a causal mask, that axis is
    numbered from heavy to light and the deal runs back and forth, so that the cores finish together.
    """

    def __init__(self, tasks: tile.Tasks, worker: Expr, workers: Expr, context: Context) -> None:
        self._tasks, self._worker, self._workers, self._context = tasks, worker, workers, context
        self._task = context.names.fresh("task")
        self._before: list[core.Stmt] = []
        self._header: list[core.Stmt] = []
        self._counts = {
            axis: self._let(f"{axis.name}_tiles", context.tile_count(axis), self._before) for axis in tasks.axes
        }
        self._total = self._let("tasks", prod(self._counts.values(), start=ONE), self._before)
        self._uneven, self._grows = self._find_slope()
        for axis, number in self._numbers().items():
            tiling = context.tiles[axis.name]
            self._header += [core.Let(str(tiling.origin), number * tiling.size), *length_of(axis, axis.extent, context)]

    def around(self, body: core.Body, span: Span) -> core.Body:
        body = (*self._header, *body)
        if not self._uneven:
            return *self._before, core.Loop(self._task, self._worker, self._total, self._workers, body, span)
        turn = ex.sym(self._context.names.fresh("turn"))
        seat = ex.select(ex.eq(ex.rem(turn, 2), 0), self._worker, self._workers - 1 - self._worker)
        body = core.Let(self._task, turn * self._workers + seat), core.If(ex.lt(ex.sym(self._task), self._total), body)
        return *self._before, core.Loop(str(turn), ZERO, ex.ceil_quot(self._total, self._workers), ONE, body, span)

    def _let(self, name: str, value: Expr, where: list[core.Stmt]) -> Expr:
        if value.name or value.value is not None:
            return value
        where.append(core.Let(fresh := self._context.names.fresh(name), value))
        return ex.sym(fresh)

    def _find_slope(self) -> tuple[tile.Axis | None, bool]:
        """The task axis along which an inner loop gets longer or shorter, and whether it gets longer."""
        for loop in tile.walk(self._tasks.body):
            if isinstance(loop, tile.Steps):
                for axis in self._tasks.axes:
                    slope = _slope(loop.stop, axis.name) - _slope(loop.start, axis.name)
                    if slope and axis.knob:
                        return axis, slope > 0
        return None, False

    def _numbers(self) -> dict[tile.Axis, Expr]:
        """The number of this task's tile along each axis."""
        order = self._context.schedule.order or Order()
        axes = sorted(self._tasks.axes, key=lambda axis: axis != self._uneven)
        plane = [axis for axis in axes if axis.kind == "tiled" and axis != self._uneven][-2:]
        plane = plane if order.kind != "linear" and len(plane) == 2 else []
        axes = [axis for axis in axes if axis not in plane]
        rest, numbers = ex.sym(self._task), dict[tile.Axis, Expr]()
        if plane:
            rows, cols = (self._counts[axis] for axis in plane)
            within = self._let("place", ex.rem(rest, rows * cols) if axes else rest, self._header)
            numbers.update(zip(plane, self._in_plane(within, rows, cols, order), strict=True))
            rest = ex.quot(rest, rows * cols)
        for axis in reversed(axes):
            numbers[axis] = rest if axis is axes[0] else ex.rem(rest, self._counts[axis])
            rest = ex.quot(rest, self._counts[axis])
        if self._uneven and self._grows:
            numbers[self._uneven] = self._counts[self._uneven] - 1 - numbers[self._uneven]
        return {axis: numbers[axis] for axis in self._tasks.axes}

    def _in_plane(self, place: Expr, rows: Expr, cols: Expr, order: Order) -> tuple[Expr, Expr]:
        if order.kind == "diagonal":
            return ex.rem(place, rows), ex.rem(ex.quot(place, rows) + ex.rem(place, rows), cols)
        top = self._let("band_top", ex.quot(place, cols * order.group) * order.group, self._header)
        height = self._let("band_height", ex.minimum(order.group, rows - top), self._header)
        in_band = self._let("in_band", ex.rem(place, cols * order.group), self._header)
        return top + ex.rem(in_band, height), ex.quot(in_band, height)


def length_of(axis: tile.Axis, stop: Expr, context: Context) -> core.Body:
    """Defines the length of the current tile."""
    tiling = context.tiles[axis.name]
    return (core.Let(name, ex.minimum(tiling.size, stop - tiling.origin)),) if (name := tiling.length.name) else ()


def _slope(bound: tile.Place | None, axis: str) -> int:
    """Roughly how a bound grows with an axis: only its sign, and whether two bounds agree, mean anything."""
    if not isinstance(bound, Expr):
        return 0
    total = bound.coefficient(axis)
    for atom, factor in bound.terms:
        if isinstance(atom, ex.Call) and atom.op in ("min", "max", "floordiv", "quot"):
            total += factor * sum(_slope(arg, axis) for arg in atom.args)
    return total
