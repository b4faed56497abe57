"""The price of a vector function on a chip with vector registers.

Instructions issue out of order. A trip of a loop therefore costs the longest of: the time its instructions occupy the
arithmetic units or the ports to UB; the chain of results that one trip hands to the next; and its own longest chain,
divided by the number of trips that fit in flight at once.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import assert_never

from tiledsl.chips.hardware import BLOCK_BYTES, LANES
from tiledsl.dtypes import i32
from tiledsl.ir import registers
from tiledsl.ir.expr import Expr
from tiledsl.ir.registers import (
    Barrier,
    Compute,
    Gather,
    Instruction,
    Load,
    Mask,
    Reg,
    Repeat,
    Scatter,
    Seam,
    Squeeze,
    Store,
    Weave,
)

from .constants import Constants
from .skeleton import trip_counts
from .timeline import Price

_SLOW = frozenset(("exp", "expsub", "ln", "sqrt", "div"))
_HALF_RATE_ON_INTEGERS = frozenset(("add", "sub", "mul", "adds", "muls", "neg", "abs", "arange", "cast"))
_BANK_GROUPS = 8
_BLOCK_STORE = 2.0  # cycles for a register stored by blocks, by the API appendix of CANN asc-devkit 9.1.0
_SQUEEZE, _SEAM = 5.0, 8.0  # likewise, for a register of 32-bit lanes, and for the store that ends a run


@dataclass(slots=True)
class _Run:
    """Straight-line code, with loops as single long instructions. All figures are cycles, but `instructions`."""

    units: float = 0.0
    ports: float = 0.0
    instructions: float = 0.0
    loops: float = 0.0  # the part of the time that loops inside take, however much else is in flight
    chain: float = 0.0
    floor: float = 0.0  # when the last barrier passed
    ready: dict[str, float] = field(default_factory=dict)
    carried: dict[str, float] = field(default_factory=dict)  # time since a result of the previous trip came in
    recurrence: float = 0.0

    @property
    def throughput(self) -> float:
        return max(self.units, self.ports) + self.loops

    def add(self, instruction: Instruction, latency: float) -> None:
        start, operands = self.floor, _operands(instruction)
        for name in operands:
            start = max(start, self.ready.get(name, 0.0))
        self.chain = max(self.chain, start + latency)
        for result in (each.name for each in registers.results(instruction)):
            self.ready[result] = start + latency
            since = [self.carried[name] for name in operands if name in self.carried]
            if since:
                self.carried[result] = max(since) + latency
            else:
                self.carried.pop(result, None)


def _operands(instruction: Instruction) -> list[str]:
    """The registers that an instruction reads."""
    match instruction:
        case Compute():
            return [arg.name for arg in (*instruction.args, instruction.mask) if isinstance(arg, Reg)]
        case Weave():
            return [source.name for source in instruction.sources]
        case Store():
            return [instruction.src.name]
        case Squeeze():
            return [instruction.src.name, instruction.mask.name]
        case Gather():
            return [instruction.index.name]
        case Scatter():
            return [instruction.src.name, instruction.index.name]
        case Load() | Mask() | Seam() | Barrier() | Repeat():
            return []
        case _:
            assert_never(instruction)


def _handed_on(body: tuple[Instruction, ...]) -> set[str]:
    """The registers that a trip reads before it writes them."""
    read: set[str] = set()
    written: set[str] = set()
    for instruction in body:
        read.update(name for name in _operands(instruction) if name not in written)
        written.update(result.name for result in registers.results(instruction))
    return read & written


class FunctionPricer:
    """Prices vector functions with one table, and remembers the innermost loops, which no size changes."""

    def __init__(self, constants: Constants) -> None:
        self.c = constants
        self.innermost: dict[int, _Run] = {}
        self.strides: dict[str, float] = {}  # of the registers that hold evenly spaced indices

    def price(self, function: registers.Function, sizes: tuple[int, ...]) -> Price:
        counts = {scalar.name: size for scalar, size in zip(trip_counts(function), sizes, strict=True)}
        run = _Run()
        for nest in function.nests:
            self.strides = {}
            self._follow(nest.body, nest.lanes, counts, run)
        cycles = self.c.function_call + max(run.chain, run.throughput)
        arguments = len(function.pointers) + len(function.scalars)
        return cycles, 0.0, self.c.scalar_issue + arguments * self.c.scalar_instruction

    def _follow(self, body: tuple[Instruction, ...], lanes: int, counts: Mapping[str, int], run: _Run) -> None:
        for instruction in body:
            if isinstance(instruction, Repeat):
                self._repeat(instruction, lanes, counts, run)
            elif isinstance(instruction, Barrier):
                wait = max(self.c.ub_round_trip - 2 * self.c.load_store_latency, 0.0)
                run.chain = run.floor = run.loops = max(run.chain, run.throughput) + wait
                run.units = run.ports = 0.0
            else:
                run.instructions += 1
                run.add(instruction, self._occupy(instruction, lanes, run))

    def _occupy(self, instruction: Instruction, lanes: int, run: _Run) -> float:
        """Charges an instruction to the units that it keeps busy, and gives its latency."""
        c = self.c
        match instruction:
            case Compute(op):
                self._track_stride(instruction)
                if op in _SLOW:
                    run.units += c.slow_arithmetic * lanes / LANES
                    return c.slow_latency
                if op.startswith("reduce"):
                    run.units += c.reduction
                    return c.reduction_latency
                halved = op in _HALF_RATE_ON_INTEGERS and instruction.dst.dtype is i32
                run.units += c.arithmetic * (2 if halved else 1)
                return c.arithmetic_latency
            case Mask(count=count):
                run.units += 0.0 if count is None else c.mask_update
                return 0.0
            case Weave():  # it issues on one port of the two
                run.units += 2 * c.arithmetic
                return c.arithmetic_latency
            case Squeeze():
                run.units += _SQUEEZE
                run.ports += c.load_store
                return _SQUEEZE + c.arithmetic_latency + c.load_store_latency
            case Seam():
                run.ports += _SEAM
                return _SEAM + c.load_store_latency
            case Store(block_stride=stride) if stride:
                run.ports += _BLOCK_STORE
                return c.load_store_latency + _BLOCK_STORE
            case Gather() | Scatter():
                cycles = (c.gather if isinstance(instruction, Gather) else c.scatter) * self._conflict(instruction)
                run.ports += cycles
                return c.load_store_latency + cycles
            case Load() | Store() | Barrier() | Repeat():
                run.ports += c.load_store
                return c.load_store_latency
            case _:
                assert_never(instruction)

    def _track_stride(self, compute: Compute) -> None:
        first = compute.args[0]
        stride = self.strides.get(first.name) if isinstance(first, Reg) else None
        if compute.op == "arange":
            self.strides[compute.dst.name] = 1
        elif stride is not None and compute.op in ("adds", "mins", "maxs"):
            self.strides[compute.dst.name] = stride
        elif stride is not None and compute.op == "muls":
            factor = compute.args[1].value if isinstance(compute.args[1], Expr) else compute.args[1]
            if isinstance(factor, int | float):
                self.strides[compute.dst.name] = stride * factor

    def _conflict(self, access: Gather | Scatter) -> float:
        """1 where the lanes spread over all bank groups, up to `gather_conflict` where they all share one."""
        step = int(abs(self.strides.get(access.index.name, 0))) * access.pointer.dtype.size
        if not step or step % BLOCK_BYTES:
            return 1.0
        sharing = math.gcd(step // BLOCK_BYTES, _BANK_GROUPS)
        return 1 + (self.c.gather_conflict - 1) * (sharing - 1) / (_BANK_GROUPS - 1)

    def _trip(self, loop: Repeat, lanes: int, counts: Mapping[str, int]) -> _Run:
        trip = self.innermost.get(id(loop))
        if trip is None:
            handed_on = _handed_on(loop.body)
            trip = _Run(carried=dict.fromkeys(handed_on, 0.0))
            self._follow((loop.countdown, *loop.body) if loop.countdown else loop.body, lanes, counts, trip)
            trip.recurrence = max((trip.carried.get(name, 0.0) for name in handed_on), default=0.0)
            if not any(isinstance(instruction, Repeat) for instruction in loop.body):
                self.innermost[id(loop)] = trip
        return trip

    def _repeat(self, loop: Repeat, lanes: int, counts: Mapping[str, int], run: _Run) -> None:
        trips = loop.trips.evaluate(counts)
        if trips <= 0:
            return
        trip = self._trip(loop, lanes, counts)
        window = self.c.issue_window * (1 + self.c.unroll_gain * (1 - 1 / loop.unroll))
        in_flight = 1.0 if trip.floor else max(window / max(trip.instructions, 1), 1.0)
        period = max(trip.throughput, trip.recurrence, trip.chain / in_flight)
        start = max([run.floor, run.loops, *[run.ready.get(name, 0.0) for name in trip.carried]])
        end = start + (trips - 1) * period + max(trip.chain, trip.throughput)
        run.loops += trips * (trip.throughput if trips * trip.instructions < window else period)
        run.instructions += trips * trip.instructions
        run.chain = max(run.chain, end)
        run.ready.update(dict.fromkeys(trip.ready, end))
