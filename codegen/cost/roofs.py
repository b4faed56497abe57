"""The roofline: the least that a kernel must move and compute under any schedule, against the chip's peaks."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tiledsl.codegen.cost.arrays import Numbers, evaluate
from tiledsl.codegen.cost.table import Costs, load_costs
from tiledsl.codegen.cost.transfers import cube_depth
from tiledsl.codegen.problem import Problem
from tiledsl.dtypes import DType
from tiledsl.ir import tile
from tiledsl.ir.expr import Expr
from tiledsl.ir.registers import REGISTER_BYTES

_GRID = 4096  # points at which the bounds of a loop are evaluated, at most
_FREE_OPS = ("broadcast",)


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

    Neither allows for L2, which can beat both. `vector_ops` counts one for each lane of each operation.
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
        self.read: Counter[str] = Counter()
        self.written: Counter[str] = Counter()
        self.macs: Counter[DType] = Counter()
        self.lanes = self.lane_bytes = 0
        self.on_cube: set[str] = set()  # results of dots, and their sums, which need no vector work

    def add(self, body: tile.Body, eaches: frozenset[str], bounded: dict[str, tuple[float, set[str]]]) -> None:
        """`bounded` gives, for each loop with bounds, the share of its positions that they keep and their axes."""

        def points(axes: Iterable[str]) -> int:
            names = set(axes)
            shares = [share for name, (share, others) in bounded.items() if name in names and others <= names]
            return round(math.prod(self.extents[name] for name in names) * math.prod(shares))

        for stmt in body:
            match stmt:
                case tile.Tasks():
                    self.add(stmt.body, eaches | {axis.name for axis in stmt.axes if axis.kind == "each"}, bounded)
                case tile.Steps(axis):
                    inner = eaches | {axis.name} if axis.kind == "each" else eaches
                    self.add(stmt.body, inner, {**bounded, axis.name: self._kept(stmt)})
                case tile.If():
                    self.add(stmt.then, eaches, bounded)
                case tile.Combine():
                    self.add(stmt.body, eaches, {})
                case tile.Load():
                    self.read[stmt.tensor] += points(self._indexed(stmt.index, eaches))
                case tile.Store():
                    self.written[stmt.tensor] += points(self._indexed(stmt.index, eaches))
                case tile.Dot():
                    self.macs[stmt.a.dtype] += points({*stmt.a.axes, *stmt.b.axes, *eaches})
                    self.on_cube.add(stmt.result.name)
                case tile.Reduce():
                    self._vector(points({*stmt.source.axes, *eaches}), stmt.source.dtype.size)
                case tile.Op() if stmt.op not in _FREE_OPS and not self._stays_on_cube(stmt):
                    size = max(value.dtype.size for value in (stmt.result, *stmt.args))
                    self._vector(points({*stmt.result.axes, *eaches}), size)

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

    def _kept(self, loop: tile.Steps) -> tuple[float, set[str]]:
        """The share of a loop's positions inside its bounds, on average, and the axes that they depend on."""
        known = self.values.keys() | self.axes.keys()
        start, stop = (b if isinstance(b, Expr) and b.symbols() <= known else None for b in (loop.start, loop.stop))
        others = {name for bound in (start, stop) if bound is not None for name in bound.symbols()} & self.axes.keys()
        extent = self.extents[loop.axis.name]
        if (start is None and stop is None) or not all(self.extents[name] for name in (loop.axis.name, *others)):
            return 1.0, set()
        values: dict[str, Numbers] = dict(self.values)
        for depth, name in enumerate(sorted(others)):
            count = min(self.extents[name], round(_GRID ** (1 / len(others))))
            values[name] = ((2 * np.arange(count) + 1) * self.extents[name] // (2 * count)).reshape(-1, *[1] * depth)
        first = 0 if start is None else np.clip(evaluate(start, values), 0, extent)
        last = extent if stop is None else np.clip(evaluate(stop, values), 0, extent)
        return float(np.mean(np.maximum(last - first, 0))) / extent, others


def roofline(problem: Problem, costs: Costs | str | os.PathLike[str] | None = None) -> Roofline:
    """Bounds that depend on data are taken at full length, and a scratch tensor need not leave the chip."""
    chip, c = problem.chip, load_costs(problem.chip, costs).constants
    work = _Work(problem)
    work.add(problem.kernel.body, frozenset(), {})
    read, written = {}, {}
    for tensor in problem.kernel.tensors:
        elements = math.prod(extent.evaluate(work.values) for extent in tensor.shape)
        if tensor.role in ("in", "inout") and work.read[tensor.name]:
            read[tensor.name] = min(work.read[tensor.name], elements) * tensor.dtype.size
        if tensor.role in ("out", "inout") and work.written[tensor.name]:
            written[tensor.name] = min(work.written[tensor.name], elements) * tensor.dtype.size
    size = sum(read.values()) + sum(written.values())
    peaks = [(2e6 * macs / chip.cube_flops(dtype), dtype) for dtype, macs in work.macs.items()]
    cube_us = sum(time * chip.cube_depth(dtype) / cube_depth(chip, dtype.size, c) for time, dtype in peaks)
    registers = work.lane_bytes / REGISTER_BYTES / chip.vector_cores / chip.vector_mhz
    vector_us = registers * (c.arithmetic if chip.features.registers else c.repeat)
    return Roofline(
        read=read,
        written=written,
        macs=sum(work.macs.values()),
        vector_ops=work.lanes,
        ini=Roof(chip.ini_bytes_per_s, 1e6 * size / chip.ini_bytes_per_s, sum(time for time, _ in peaks), vector_us),
        attainable=Roof(1e9 * c.dram_bandwidth, size / c.dram_bandwidth / 1000, cube_us, vector_us),
    )
