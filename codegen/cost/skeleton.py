"""The part of a program that decides its time: sizes, bounds, conditions and hand-offs, without the addresses."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import assert_never

from tiledsl.errors import InputError
from tiledsl.ir import calls, core, registers, sorting
from tiledsl.ir.expr import Expr, const
from tiledsl.ir.interface import stride_name
from tiledsl.ir.tile import Side

from ..problem import Problem
from .assume import assume_most_work, has_unknowns, lookup_of
from .data import Data, Lookup, data_of
from .scalar import ScalarWork, Tally, changed_by

_SCALAR_LINE = 64  # bytes
_MOST_ELEMENTS = 2**56  # so that indices stay within NumPy's 64 bits

Signal = core.Acquire | core.Release | core.Fence | core.GridBarrier


@dataclass(slots=True, eq=False)
class Step:
    """A piece of work whose cost depends on `sizes` alone. It is `counted` if it moves bytes or multiplies."""

    work: core.Work
    sizes: tuple[Expr, ...]
    counted: bool


@dataclass(slots=True, eq=False)
class Branch:
    condition: Expr
    then: Part
    otherwise: Part


@dataclass(slots=True, eq=False)
class TimedLoop:
    loop: core.Loop
    body: Part


@dataclass(slots=True, eq=False)
class Part:
    """A body. Its time depends on the symbols in `inputs` alone. `scalar` leaves out that of the bodies inside it.

    In a software pipeline its time also depends on what the `delays` inside it hold from earlier trips.
    It is `uneven` if it depends on given data, so that a few of its runs say little about the others.
    """

    nodes: list[core.Let | core.Delay | Lookup | Step | Branch | TimedLoop | Signal] = field(default_factory=list)
    inputs: set[str] = field(default_factory=set)
    channels: set[str] = field(default_factory=set)
    delays: list[str] = field(default_factory=list)
    counted: bool = False
    uneven: bool = False
    scalar: ScalarWork = field(default_factory=ScalarWork)

    def include(self, inner: Part) -> None:
        self.inputs |= inner.inputs
        self.channels |= inner.channels
        self.delays += inner.delays
        self.counted |= inner.counted
        self.uneven |= inner.uneven


@dataclass(frozen=True, slots=True)
class Skeleton:
    """A program at one shape. `sections` depends on no data but what is given; `parts` is its timing skeleton."""

    program: core.Program
    values: dict[str, int]
    data: Data
    blocks: int
    sections: dict[Side, core.Body]
    parts: dict[Side, Part]
    notes: tuple[str, ...]

    @property
    def mixed(self) -> bool:
        return len(self.parts) == 2


def move_of(work: core.Work) -> core.Move | None:
    if isinstance(work, calls.RowByRow):
        return work.move
    return work if isinstance(work, core.Move) else None


def peer_of(move: core.Move) -> Expr | None:
    """The card that a transfer reads from, if that may be another. It is the third of the step's sizes."""
    return move.source.peer if isinstance(move.source, core.Window) else None


def trip_counts(function: registers.Function) -> list[registers.Scalar]:
    return [scalar for scalar in function.scalars if scalar.kind == "count"]


def _call_sizes(call: calls.Call) -> tuple[Expr, ...]:
    """Lanes, repeats and the span of each sweep, taking every trip of a sweep to be like its first."""
    sizes = [call.lanes, call.repeats or call.lanes, *(sweep.stop - sweep.start for sweep in call.sweeps)]
    for sweep in reversed(call.sweeps):
        sizes = [size.substitute({sweep.var: sweep.start}) if size.terms else size for size in sizes]
    return tuple(sizes)


def _fetches_per_line(fetch: core.ScalarLoad, loop: core.Loop | None) -> int:
    """How many trips of the loop around read one line of the scalar unit's cache, which keeps only inputs."""
    source = fetch.source
    if not (loop and isinstance(source, core.Window) and source.origin and source.tensor.role == "in"):
        return 1
    if any(loop.var in place.symbols() for place in source.origin[:-1]):
        return 1
    apart = abs(source.origin[-1].coefficient(loop.var) * (loop.step.value or 0)) * source.dtype.size
    return max(_SCALAR_LINE // apart, 1) if apart else 1


def _step(work: core.Work, loop: core.Loop | None) -> Step:
    if move := move_of(work):
        peer = peer_of(move)
        return Step(work, (move.rows, move.cols, *([] if peer is None else [peer])), counted=True)
    match work:
        case core.Mmad():
            return Step(work, (work.m, work.n, work.k), counted=True)
        case core.ScalarLoad():
            return Step(
                work, (work.when, const(_fetches_per_line(work, loop))), counted=isinstance(work.source, core.Window)
            )
        case core.Clear():
            return Step(work, (work.rows or const(work.target.buffer.rows),), counted=False)
        case calls.Call():
            return Step(work, _call_sizes(work), counted=False)
        case sorting.SortRuns() | sorting.MergeRuns():
            return Step(work, (work.rows,), counted=False)
        case registers.Function():
            counts = tuple(scalar.value for scalar in trip_counts(work) if isinstance(scalar.value, Expr))
            return Step(work, counts, counted=False)
        case _:
            raise TypeError(f"the cost model prices legalised programs, and cannot price a {type(work).__name__}")


def _operands(work: core.Work) -> tuple[core.Tile | core.Window, ...]:
    """Those whose addresses the scalar unit computes."""
    if move := move_of(work):
        return move.source, move.target
    if isinstance(work, core.Mmad):
        return work.acc, work.a, work.b
    return (work.source,) if isinstance(work, core.ScalarLoad) else ()


def _part(body: core.Body, data: Data, loop: core.Loop | None = None, changing: set[str] | None = None) -> Part:
    """Walks backwards, keeping only the `Let`s that something kept depends on. The `loop` around changes `changing`."""
    part, tally = Part(), Tally(changing)
    tally.branches += loop is not None and body is loop.body
    for stmt in reversed(body):
        needs: tuple[Expr, ...] = ()
        match stmt:
            case core.Acquire() | core.Release():
                part.channels.add(stmt.channel)
                part.nodes.append(stmt)
            case core.Fence() | core.GridBarrier():
                part.nodes.append(stmt)
            case core.Work():
                if isinstance(stmt, core.ScalarLoad) and stmt.name in part.inputs and (found := lookup_of(stmt, data)):
                    part.inputs = part.inputs - {stmt.name} | found.symbols()
                    part.nodes.append(found)
                    part.uneven = True
                step = _step(stmt, loop)
                part.counted |= step.counted
                part.nodes.append(step)
                needs = step.sizes
                for operand in _operands(stmt):
                    tally.address(operand)
            case core.Let(name, value) | core.Delay(name, value):
                tally.instructions += stmt.trips if isinstance(stmt, core.Delay) else 0
                if name in part.inputs:
                    part.inputs.remove(name)
                    part.nodes.append(stmt)
                    part.delays += [name] * isinstance(stmt, core.Delay)
                    needs = (value,)
                else:
                    tally.compute(value)
            case core.If(condition, then, otherwise):
                branch = Branch(condition, _part(then, data, loop, changing), _part(otherwise, data, loop, changing))
                tally.branches += 1
                part.include(branch.then)
                part.include(branch.otherwise)
                part.nodes.append(branch)
                needs = (condition,)
            case core.Loop():
                timed_loop = TimedLoop(stmt, _part(stmt.body, data, stmt, changed_by(stmt)))
                timed_loop.body.uneven |= stmt.var == core.ROUND  # its first and last trips differ, and by the side
                later = stmt.var in part.inputs
                part.include(timed_loop.body)
                if not later:
                    part.inputs.discard(stmt.var)
                part.nodes.append(timed_loop)
                needs = (stmt.start, stmt.stop, stmt.step)
            case core.Stage() | core.Section():
                raise TypeError(f"the cost model cannot price a {type(stmt).__name__} inside a section")
            case _:
                assert_never(stmt)
        for expr in needs:
            if expr.terms:
                part.inputs |= expr.symbols()
                tally.compute(expr)
    part.scalar = tally.work
    part.nodes.reverse()
    return part


def _values(program: core.Program, problem: Problem) -> tuple[dict[str, int], list[str]]:
    """The value of every run-time argument, and the integer arguments for which one had to be assumed."""
    values = {name: int(size) for name, size in {**problem.shape, **problem.integers}.items()}
    values[core.CARD], assumed = 0, []
    for argument in program.arguments:
        if argument.dtype.kind != "float" and argument.name not in values:
            values[argument.name] = int(argument.default or 0)
            assumed += [argument.name] if argument.default is None else []
    for tensor in problem.kernel.tensors:
        if tensor.name in problem.strided:
            stride = 1
            for dim in reversed(range(len(tensor.shape))):
                values.setdefault(stride_name(tensor.name, dim), stride)
                stride *= tensor.shape[dim].evaluate(values)
    return values, assumed


def _check_size(problem: Problem, values: dict[str, int]) -> None:
    for tensor in problem.kernel.tensors:
        extents = [extent.evaluate(values) for extent in tensor.shape]
        if math.prod(extents) > _MOST_ELEMENTS:
            cause = f"{tensor.name} would have the shape {extents}, which no card can hold"
            raise InputError(cause, f"check the shape: estimates take tensors of up to {_MOST_ELEMENTS:.1e} elements")


def skeleton_of(program: core.Program, problem: Problem) -> Skeleton:
    values, assumed = _values(program, problem)
    _check_size(problem, values)
    blocks = values[core.CORES] = program.blocks.evaluate(values)
    notes = [f"the integer argument {name} is taken to be 0" for name in assumed]
    sections, data = program.sections, Data({}, {}, {})
    if any(isinstance(stmt, core.ScalarLoad) for stmt in core.walk(program.body)):
        data = data_of(problem, values)
        sections = {side: assume_most_work(body, data) for side, body in sections.items()}
        notes += _data_notes(data, values, any(map(has_unknowns, sections.values())))
    parts = {side: _part(body, data) for side, body in sections.items()}
    return Skeleton(program, values, data, blocks, sections, parts, tuple(notes))


def _data_notes(data: Data, values: dict[str, int], unknowns: bool) -> list[str]:
    notes = [f"the values of {', '.join(data.given)} are those of the given tensors"] if data.given else []
    notes += [
        f"the offsets in {name} are taken to rise evenly from 0 to {even.last.evaluate(values):,}; "
        "uneven segments can take longer"
        for name, even in data.offsets.items()
    ]
    if data.stops:
        notes.append(
            "where lanes stop on their own, each tile takes the most steps that the given tensors' ranges allow"
        )
    if unknowns or data.bounds:
        loops = "other loops" if notes else "loops"
        notes.append(
            f"the kernel reads indices or bounds from data: {loops} are taken at full length, and no index as -1"
        )
    return notes
