"""What a pass works with besides the program: the options of the lowering, and what follows from the program's axes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from tiledsl.analysis.intervals import Range
from tiledsl.analysis.magnitudes import Magnitudes
from tiledsl.analysis.ranges import Facts
from tiledsl.ir import expr as ex
from tiledsl.ir import scheduled as sir
from tiledsl.ir.expr import ONE, ZERO, Expr
from tiledsl.ir.statement import Place, Value
from tiledsl.schedule import Schedule

from ..names import Unique
from ..problem import BackEnd

if TYPE_CHECKING:
    from tiledsl.chips import Chip


@dataclass(frozen=True, slots=True)
class Options:
    """What all passes of one lowering share. The shape steers choices; a pass that relies on it adds a guard."""

    chip: Chip
    schedule: Schedule
    shape: Mapping[str, int]
    strided: frozenset[str] = frozenset()
    back_end: BackEnd = "ascendc"
    sums_in_order: bool = False
    names: Unique = field(default_factory=Unique)

    @property
    def saves_room(self) -> bool:
        """Whether to do without the techniques that spend memory or flags to gain speed."""
        return self.schedule.footprint == "small"

    @property
    def is_read_by_people(self) -> bool:
        """Whether the output goes to a review, where its length counts."""
        return self.back_end == "pypto"

    @property
    def drains_into_l1(self) -> bool:
        """Whether a result may go from L0C to L1. The printer of PyPTO-Pro has no such transfer."""
        return self.back_end == "ascendc"

    @property
    def drains_some_rows(self) -> bool:
        """Whether a store from L0C may leave out the last rows. The printer of PyPTO-Pro stores only all of them."""
        return self.back_end == "ascendc"

    @property
    def sends_only_nz(self) -> bool:
        """Whether a tile must be in NZ to go from UB to L1, as PyPTO-Pro's documentation asks."""
        return self.back_end == "pypto" and not self.saves_room

    @property
    def loads_rows_into_l1(self) -> bool:
        """Whether a transfer from GM may start at any row of a tile in L1. PyPTO-Pro loads only whole tiles."""
        return self.back_end == "ascendc"


class Axes:
    """The axes of a program, by name."""

    def __init__(self, axes: Mapping[str, sir.Axis]) -> None:
        self.axes = dict(axes)

    def tile_axes(self, place: Place | None) -> tuple[str, ...]:
        """The axes along which an index or a bound varies within a tile."""
        if place is None or isinstance(place, Value):
            return place.axes if place else ()
        return tuple(sorted([name for name in place.symbols() if name in self.axes and self.axes[name].kind != "each"]))

    def index_axes(self, index: Iterable[Place]) -> tuple[str, ...]:
        """The tile axes of an index, in the order of the dims in which they first appear."""
        return tuple(dict.fromkeys([name for place in index for name in self.tile_axes(place)]))


class Context(Axes):
    """One pass's view of a program. The axes, tensors and guards that it adds reach the next pass through `finish`."""

    def __init__(self, program: sir.Program, options: Options) -> None:
        super().__init__(program.axes)
        self.program, self.options = program, options
        self.chip, self.schedule, self.names = options.chip, options.schedule, options.names
        self.tensors = {tensor.name: tensor for tensor in program.tensors}

    @cached_property
    def facts(self) -> Facts:
        facts = Facts(self.options.shape, self.program.guards)
        for axis in self.axes.values():
            _state_ranges(axis, facts)
        return facts

    @cached_property
    def owners(self) -> dict[str, str]:
        """The axis behind each symbol that a loop defines."""
        return {name: axis.name for axis in self.axes.values() for name in _symbols(axis)}

    def finish(self, phases: Iterable[sir.Phase]) -> sir.Program:
        """The program with new phases."""
        done = tuple(phases)
        guards = self.facts.guards if "facts" in vars(self) else self.program.guards
        return replace(self.program, tensors=tuple(self.tensors.values()), axes=self.axes, phases=done, guards=guards)

    def rewrite(self, change: Callable[[sir.Phase], Iterable[sir.Stmt]]) -> sir.Program:
        """The program with a new body for each phase."""
        return self.finish(sir.Phase(tuple(change(phase)), phase.paired, phase.halves) for phase in self.program.phases)

    def declare(self, axis: sir.Axis) -> sir.Axis:
        """Adds an axis, or replaces the one of its name."""
        self.axes[axis.name] = axis
        self.owners.update(dict.fromkeys(_symbols(axis), axis.name))
        _state_ranges(axis, self.facts)
        return axis

    def new_axis(
        self,
        name: str,
        knob: str,
        extent: Expr,
        kind: Literal["tiled", "each", "whole", "spanned", "part"],
        size: int = 1,
        parallel: bool = False,
    ) -> sir.Axis:
        """Declares an axis, and names the origin and the length of its tile."""
        if kind == "tiled":
            origin, length = (ex.sym(self.names.fresh(f"{name}_{part}")) for part in ("at", "len"))
        else:
            origin, length = (ex.sym(name), ONE) if kind == "each" else (ZERO, extent)
        size = 1 if kind == "each" else size
        return self.declare(sir.Axis(name, knob, extent, kind, size, origin, length if size > 1 else ONE, parallel))

    def new_part(self, whole: sir.Axis, size: int, hint: str) -> sir.Axis:
        """Declares a part of an axis. Its tile is defined by the symbols of `origin - whole.origin` and `length`."""
        name = self.names.fresh(f"{whole.name}_{hint}")
        skipped, length = (ex.sym(self.names.fresh(f"{name}_{part}")) for part in ("skip", "len"))
        origin = whole.origin + skipped
        return self.declare(sir.Axis(name, whole.knob, whole.extent, "part", size, origin, length, within=whole.name))

    def magnitudes(self, values: Iterable[Value] = ()) -> Magnitudes:
        """Magnitudes that guards on the dims prove. A scalar that is not among `values` may be any `i64`."""
        extents = {name: self.axes[axis].extent for name, axis in self.owners.items()}
        return Magnitudes(self.program, extents, values, self.facts.assume)

    def tile_count(self, name: str) -> Expr:
        return ex.ceil_quot(self.axes[name].extent, self.axes[name].size)

    def inner_size(self, name: str) -> int:
        """The lanes of one step through L0."""
        axis = self.axes[name]
        return min(self.schedule.inner.get(axis.knob, axis.size), axis.size)

    def across_tile(self, value: Expr) -> Range:
        """The extremes of an expression over the lanes of the current tile."""
        tiles = (self.axes[name] for name in self.tile_axes(value))
        return self.facts.extremes(value, {axis.name: (axis.origin, axis.origin + axis.length - 1) for axis in tiles})

    def limits(self, loop: sir.Steps) -> tuple[Expr, Expr]:
        """From where to where a loop must run to reach every live lane of every row."""
        start = self.across_tile(loop.start)[0] if isinstance(loop.start, Expr) else None
        stop = self.across_tile(loop.stop)[1] if isinstance(loop.stop, Expr) else None
        extent = self.axes[loop.axis].extent
        if start and not self.facts.assume(start):
            start = ex.maximum(start, 0)
        if stop and not self.facts.assume(extent - stop):
            stop = ex.minimum(stop, extent)
        return self.facts.tidy(start or ZERO), self.facts.tidy(stop or extent)


def _symbols(axis: sir.Axis) -> list[str]:
    return [axis.name, *axis.origin.symbols(), *axis.length.symbols()] if axis.kind == "tiled" else [axis.name]


def _state_ranges(axis: sir.Axis, facts: Facts) -> None:
    last = axis.extent - 1
    facts.declare(axis.name, ZERO, last)
    if axis.kind == "tiled":
        facts.declare(str(axis.origin), ZERO, last)
        if length := axis.length.name:
            facts.declare(length, ONE, ex.const(axis.size))
    if axis.reach:
        facts.narrow(axis.name, axis.reach[0], axis.reach[1] - 1)
