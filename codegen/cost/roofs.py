"""The roofline: the least that a kernel must move and compute under any schedule, against the chip's peaks."""

from __future__ import annotations

import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import assert_never

import numpy as np

from tiledsl.analysis import dataflow as flow
from tiledsl.analysis.decoding import Decodings
from tiledsl.analysis.lane_stops import last_stop_name
from tiledsl.chips.hardware import VECTOR_BYTES
from tiledsl.dtypes import DType, f32
from tiledsl.ir import tile
from tiledsl.ir.core import CARD
from tiledsl.ir.expr import ZERO, Expr, maximum, minimum

from ..passes.tile.cards import on_one_card
from ..problem import Problem
from .arrays import Numbers, evaluate
from .data import Lookup, Scope, data_of
from .memory import least_memory_us
from .offsets import scalar_loads
from .table import Costs, load_costs
from .transfers import cube_depth

_GRID = 4096  # points at which the bounds of a loop are evaluated, at most
_FREE_OPS = ("broadcast",)

Range = tuple[Expr, Expr]  # a loop's start and stop


@dataclass(frozen=True, slots=True)
class Roof:
    """The time that each resource needs at least, in microseconds."""

    bytes_per_s: float
    memory_us: float
    cube_us: float
    vector_us: float

    @property
    def time_us(self) -> float:
        return max(self.memory_us, self.cube_us, self.vector_us)

    @property
    def bound(self) -> str:
        times = {"memory": self.memory_us, "cube": self.cube_us, "vector": self.vector_us}
        return max(times, key=times.__getitem__) if self.time_us else "none"


@dataclass(frozen=True, slots=True)
class Roofline:
    """`ini` is the roof by the platform file, and `attainable` by the bandwidth and rates that kernels reach.

    The first counts every byte as crossing to DRAM. The second allows for L2, cold or warm as the cost table has it.
    `vector_ops` counts one for each lane of each operation.
    """

    read: dict[str, int]
    written: dict[str, int]
    macs: int
    vector_ops: int
    ini: Roof
    attainable: Roof

    @property
    def bytes(self) -> int:
        return sum(self.read.values()) + sum(self.written.values())

    @property
    def time_us(self) -> float:
        return self.ini.time_us

    @property
    def bound(self) -> str:
        return self.ini.bound


class _Work:
    """Adds up a kernel's statements, each over the axes that it varies with."""

    def __init__(self, problem: Problem) -> None:
        kernel = problem.kernel
        defaults = {
            argument.name: int(argument.default or 0) for argument in kernel.arguments if argument.dtype.kind == "int"
        }
        self.values = {**defaults, **problem.shape, **problem.integers}
        self.axes = tile.axes_of(kernel)
        self.extents = {name: max(axis.extent.evaluate(self.values), 0) for name, axis in self.axes.items()}
        data = data_of(problem, defaultdict(int, self.values))
        for name, extent in self.extents.items():
            self.extents[name] = max(min(extent, data.stops.get(last_stop_name(name), extent)), 0)
        self.assumed: dict[str, Expr | int] = dict(data.bounds)
        self.lookups = dict(data.computed)
        for name, (tensor, index) in scalar_loads(kernel).items():
            if tensor in data.offsets:
                self.assumed[name] = data.offsets[tensor].at(index)
            elif tensor in data.given and flow.names_in(index) <= self._known():
                self.lookups[name] = Lookup(name, data.given[tensor], index)
        self.read: Counter[str] = Counter()
        self.written: Counter[str] = Counter()
        self.macs: Counter[DType] = Counter()
        self.lanes = self.lane_bytes = 0
        self.on_cube: set[str] = set()  # results of dots, and their sums, which need no vector work
        decodings = Decodings(kernel.body, kernel.tensors)
        self.decoding = set(decodings.steps)  # the values that the chip's casts, or its cube, make needless
        self.scaled: dict[tile.Dot, DType] = {}
        for dot in (stmt for stmt in tile.walk(kernel.body) if isinstance(stmt, tile.Dot)):
            for operand in decodings.scaled(dot) or ():
                self.decoding.update(operand.steps)
                self.scaled[dot] = operand.data.dtype

    def add(self, body: tile.Body, eaches: frozenset[str], bounded: dict[str, Range]) -> None:
        """`bounded` has the loops with bounds around `body`, the outermost first."""

        def points(axes: Iterable[str]) -> int:
            names = set(axes)
            shares = [self._kept(name, names, bounded) for name in bounded if name in names]
            return round(math.prod(self.extents[name] for name in names) * math.prod(shares))

        for stmt in body:
            match stmt:
                case tile.Tasks():
                    self.add(stmt.body, eaches | {axis.name for axis in stmt.axes if axis.kind == "each"}, bounded)
                case tile.Steps(axis):
                    inner = eaches | {axis.name} if axis.kind == "each" else eaches
                    own = {} if stmt.start is None and stmt.stop is None else {axis.name: self._range(stmt)}
                    self.add(stmt.body, inner, bounded | own)
                case tile.If():
                    self.add(stmt.then, eaches, bounded)
                case tile.Combine():
                    self.add(stmt.body, eaches, {})
                case tile.Load():
                    self.read[stmt.tensor] += points(self._indexed(stmt.index, eaches))
                case tile.Store():
                    self.written[stmt.tensor] += (lanes := points(self._indexed(stmt.index, eaches)))
                    self.read[stmt.tensor] += lanes if stmt.atomic else 0
                case tile.Dot():
                    self.macs[self.scaled.get(stmt, stmt.a.dtype)] += points({*stmt.a.axes, *stmt.b.axes, *eaches})
                    self.on_cube.add(stmt.result.name)
                case tile.Reduce() | tile.TopK():
                    self._vector(points({*stmt.source.axes, *eaches}), stmt.source.dtype.size)
                case tile.Op() if (
                    stmt.op not in _FREE_OPS and stmt.result.name not in self.decoding and not self._stays_on_cube(stmt)
                ):
                    size = max(value.dtype.size for value in (stmt.result, *stmt.args))
                    self._vector(points({*stmt.result.axes, *eaches}), size)
                case tile.Full() | tile.Scalar() | tile.Pos() | tile.Op() | tile.Take():
                    pass
                case _:
                    assert_never(stmt)

    def _stays_on_cube(self, op: tile.Op) -> bool:
        return op.op == "add" and any(arg.name in self.on_cube for arg in op.args)

    def _vector(self, lanes: int, size: int) -> None:
        self.lanes += lanes
        self.lane_bytes += lanes * min(size, 4)

    def _indexed(self, index: tuple[tile.Place, ...], eaches: frozenset[str]) -> set[str]:
        """The axes that an index varies with. One from data may differ for each scalar index around it."""
        names: set[str] = set()
        for place in index:
            symbols = place.symbols() - self.values.keys() if isinstance(place, Expr) else {*place.axes, place.name}
            names |= symbols & self.axes.keys()
            if symbols - self.axes.keys():
                names |= eaches
        return names

    def _known(self) -> set[str]:
        return {*self.values, *self.axes, *self.lookups}

    def _range(self, loop: tile.Steps) -> Range:
        """The bounds of a loop in terms of axes. One that other data decides is the end of the dim."""
        known = self._known()

        def settled(bound: tile.Place | None, otherwise: Expr) -> Expr:
            even = bound.substitute(self.assumed) if isinstance(bound, Expr) else otherwise
            return even if even.symbols() <= known else otherwise

        return settled(loop.start, ZERO), settled(loop.stop, loop.axis.extent)

    def _kept(self, name: str, names: set[str], bounded: dict[str, Range]) -> float:
        """The share of a loop's positions inside its bounds, on average over those of `names` that they depend on."""
        ranges = {name: _widened(bounded[name], names, bounded)}
        others = self._axes_in(ranges[name])
        for outer in reversed(bounded):
            if outer in others:
                ranges[outer] = _widened(bounded[outer], names, bounded)
                others |= self._axes_in(ranges[outer])
        if not others <= names or not all(self.extents[axis] for axis in (name, *others)):
            return 1.0
        values = Scope(self.values, self.lookups)
        weight: Numbers = 1.0
        outermost_first = [*sorted(others - bounded.keys()), *(axis for axis in bounded if axis in others)]
        for depth, axis in enumerate(outermost_first):
            count = min(self.extents[axis], round(_GRID ** (1 / len(others))))
            first, length = self._span(axis, ranges, values)
            values[axis] = first + (2 * np.arange(count) + 1).reshape(-1, *[1] * depth) * length // (2 * count)
            weight = weight * length
        kept = np.mean(weight * self._span(name, ranges, values)[1])
        return float(kept / np.mean(weight)) / self.extents[name] if kept else 0.0

    def _axes_in(self, places: Iterable[Expr]) -> set[str]:
        names = flow.names_in(places)
        indices = (self.lookups[name].index for name in names & self.lookups.keys())
        return (names & self.axes.keys()).union(*map(self._axes_in, indices))

    def _span(self, axis: str, ranges: dict[str, Range], values: dict[str, Numbers]) -> tuple[Numbers, Numbers]:
        """The first position of an axis inside its bounds, and how many there are."""
        if axis not in ranges:
            return 0, self.extents[axis]
        first, last = (np.clip(evaluate(bound, values), 0, self.extents[axis]) for bound in ranges[axis])
        return first, np.maximum(last - first, 0)


def _widened(bounds: Range, names: set[str], bounded: dict[str, Range]) -> Range:
    """The bounds over all trips of the `bounded` loops that are not among `names`."""
    start, stop = bounds
    for outer, (first, last) in reversed(bounded.items()):
        if outer not in names:
            start = minimum(start.substitute({outer: first}), start.substitute({outer: last - 1}))
            stop = maximum(stop.substitute({outer: first}), stop.substitute({outer: last - 1}))
    return start, stop


def roofline(problem: Problem, costs: Costs | str | os.PathLike[str] | None = None) -> Roofline:
    """Bounds from data are taken as in an estimate, and scratch need not leave the chip. It is that of one card."""
    chip, c = problem.chip, load_costs(problem.chip, costs).constants
    if problem.kernel.cards:
        problem = replace(problem, kernel=on_one_card(problem.kernel), shape={**problem.shape, CARD: 0})
    work = _Work(problem)
    work.add(problem.kernel.body, frozenset(), {})
    read, written = {}, {}
    for tensor in problem.kernel.tensors:
        elements = math.prod(extent.evaluate(work.values) for extent in tensor.shape[tensor.sliced :])
        if tensor.role in ("in", "inout") and work.read[tensor.name]:
            read[tensor.name] = min(work.read[tensor.name], elements) * tensor.dtype.size
        if tensor.role in ("out", "inout") and work.written[tensor.name]:
            written[tensor.name] = min(work.written[tensor.name], elements) * tensor.dtype.size
    size = sum(read.values()) + sum(written.values())
    peaks = [(2e6 * macs / chip.cube_flops(dtype), dtype) for dtype, macs in work.macs.items()]
    cube_us = sum(
        time * (chip.cube_depth(dtype) / cube_depth(chip, 4, c) if dtype is f32 else 1) for time, dtype in peaks
    )
    registers = work.lane_bytes / VECTOR_BYTES / chip.vector_cores / chip.vector_mhz
    vector_us = registers * (c.arithmetic if chip.features.registers else c.repeat)
    memory_us = least_memory_us(sum(read.values()), sum(written.values()), chip, c)
    return Roofline(
        read=read,
        written=written,
        macs=sum(work.macs.values()),
        vector_ops=work.lanes,
        ini=Roof(chip.ini_bytes_per_s, 1e6 * size / chip.ini_bytes_per_s, sum(time for time, _ in peaks), vector_us),
        attainable=Roof(1e6 * size / memory_us if size else 1e9 * c.dram_bandwidth, memory_us, cube_us, vector_us),
    )
