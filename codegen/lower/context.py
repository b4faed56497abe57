"""What the passes of one lowering share."""

from __future__ import annotations

from dataclasses import dataclass

from tiledsl.codegen.lower.facts import Facts, Range
from tiledsl.codegen.problem import Problem
from tiledsl.ir import core, tile
from tiledsl.ir import expr as ex
from tiledsl.ir.expr import ONE, ZERO, Expr
from tiledsl.schedule import Schedule

Phases = tuple[tile.Body, ...]  # each ends in its one task loop; before that stands what every core does once


class Names:
    """Hands out names that are not yet taken."""

    def __init__(self, taken: set[str]) -> None:
        self._taken = taken
        self._last: dict[str, int] = {}

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            self._last[wish] = self._last.get(wish, 1) + 1
            name = f"{wish}_{self._last[wish]}"
        self._taken.add(name)
        return name


@dataclass(frozen=True, slots=True)
class Tiling:
    """The current tile of an axis: it starts at `origin` and has `length` lanes, from 1 to `size`."""

    size: int
    origin: Expr
    length: Expr

    @property
    def positions(self) -> Range:
        return self.origin, self.origin + self.length - 1


class Context:
    """The problem, the schedule, and the tables that grow as lowering adds axes, tensors and names."""

    def __init__(self, problem: Problem, schedule: Schedule, taken: set[str]) -> None:
        self.problem = problem
        self.chip = problem.chip
        self.schedule = schedule
        self.facts = Facts(problem.shape)
        self.names = Names(taken)
        self.tensors = {tensor.name: tensor for tensor in problem.kernel.tensors}
        self.axes: dict[str, tile.Axis] = {}
        self.tiles: dict[str, Tiling] = {}
        self.owners: dict[str, str] = {}  # the axis behind each symbol that a loop defines
        self.independent: set[str] = set()  # axes of task loops, also those that now loop inside a task
        self.never_empty: set[str] = set()  # axes whose loops are known to run at least once
        self.resident: dict[str, str] = {}  # loads that are kept for all tiles of an axis, and that axis
        self.paced_by: dict[str, str] = {}  # pipelined axes of one tile, and the axis around each, whose trips overlap
        self.rings: dict[str, list[list[core.Buffer]]] = {}  # for each channel, the sets of buffers that take turns
        self.notes: list[str] = []

    def declare(self, axis: tile.Axis, size: int = 1) -> tile.Axis:
        """Registers an axis and names its origin and length."""
        self.axes[axis.name] = axis
        self.facts.declare(axis.name, ZERO, axis.extent - 1)
        self.owners[axis.name] = axis.name
        if axis.kind == "whole":
            self.tiles[axis.name] = Tiling(size, ZERO, axis.extent if size > 1 else ONE)
        elif axis.kind == "each":
            self.tiles[axis.name] = Tiling(1, ex.sym(axis.name), ONE)
        else:
            origin, length = self.names.fresh(f"{axis.name}_at"), self.names.fresh(f"{axis.name}_len")
            self.facts.declare(origin, ZERO, axis.extent - 1)
            self.facts.declare(length, ONE, ex.const(size))
            self.owners[origin] = self.owners[length] = axis.name
            self.tiles[axis.name] = Tiling(size, ex.sym(origin), ex.sym(length) if size > 1 else ONE)
        return axis

    def tile_axes(self, place: tile.Place | None) -> tuple[str, ...]:
        """The axes along which an index or a bound varies within a tile."""
        if place is None or isinstance(place, tile.Value):
            return place.axes if place else ()
        return tuple(sorted(name for name in place.symbols() if name in self.axes and self.axes[name].kind != "each"))

    def tile_count(self, axis: tile.Axis) -> Expr:
        return ex.ceil_quot(axis.extent, self.tiles[axis.name].size)

    def inner_size(self, axis: str) -> int:
        """The lanes of one step through L0."""
        size = self.tiles[axis].size
        return min(self.schedule.inner.get(self.axes[axis].knob, size), size)

    def across_tile(self, value: Expr) -> Range:
        """The extremes of an expression over the lanes of the current tile."""
        return self.facts.extremes(value, {name: self.tiles[name].positions for name in self.tile_axes(value)})

    def limits(self, loop: tile.Steps) -> tuple[Expr, Expr]:
        """From where to where a loop must run to reach every live lane of every row."""
        start = self.across_tile(loop.start)[0] if isinstance(loop.start, Expr) else None
        stop = self.across_tile(loop.stop)[1] if isinstance(loop.stop, Expr) else None
        extent = loop.axis.extent
        if start and not self.facts.always(start):
            start = ex.maximum(start, 0)
        if stop and not self.facts.always(extent - stop):
            stop = ex.minimum(stop, extent)
        return self.facts.tidy(start or ZERO), self.facts.tidy(stop or extent)
