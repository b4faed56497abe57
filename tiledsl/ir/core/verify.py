"""Checks that a core program keeps the rules that `core` states.

It may run after any lowering pass, so hand-offs, placements and flag ids are checked only once they exist.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, assert_never, cast

from tiledsl.chips.hardware import DIRECT_PATHS, LEAST_ALIGNMENT, PATHS
from tiledsl.dtypes import e8m0, u8
from tiledsl.errors import CheckError, Span
from tiledsl.ir import core, registers, vector
from tiledsl.ir.core import Pipe, Space
from tiledsl.ir.expr import Expr

if TYPE_CHECKING:
    from tiledsl.chips import Chip

Step = core.Acquire | core.Release
Phases = dict[str, int]  # for each channel, how many steps of its cycle are done; absent means none


class VerifyError(CheckError):
    """A core program that breaks a rule. Unless it was written by hand, this is a fault in the compiler."""


def _require(holds: object, cause: str, span: Span | None = None) -> None:
    if not holds:
        raise VerifyError(f"invalid core IR: {cause}", span=span)


def verify(program: core.Program, chip: Chip | None = None) -> None:
    """Raises `VerifyError` at the first broken rule. Capacities, paths and the range of flag ids need `chip`."""
    buffers = _check_names(program)
    _check_signature(program)
    _check_body(program.body, _parameters(program) | {core.CORE, core.CORES, core.SUBCORE}, None, chip)
    _check_channels(program, buffers)
    if any(isinstance(stmt, Step) for stmt in core.walk(program.body)):
        _check_protocol(program)
    if program.placements:
        _check_placements(program, buffers.values(), chip)
    if any(channel.full for channel in program.channels):
        _check_flags(program.channels, chip)


def parts(node: object) -> Iterator[object]:
    """A node and all that it holds, at any depth. Expressions, buffers, tensors and spans are not opened."""
    pending = [node]
    while pending:
        yield (part := pending.pop())
        if isinstance(part, tuple):
            pending += part[::-1]
        elif names := _fields_backwards(cast(type, type(part))):
            pending += [getattr(part, name) for name in names]


@functools.cache
def _fields_backwards(kind: type) -> tuple[str, ...]:
    if not is_dataclass(kind) or issubclass(kind, Expr | core.Buffer | core.Tensor | Span):
        return ()
    return tuple(each.name for each in reversed(fields(kind)))


def _repeated(names: Iterable[object]) -> list[object]:
    return [name for name, count in Counter(names).items() if count > 1]


def _check_names(program: core.Program) -> dict[str, core.Buffer]:
    """Checks that a name means one thing, and gives the buffers that the body uses."""
    buffers: dict[str, core.Buffer] = {}
    for part in parts(program.body):
        if isinstance(part, core.Buffer):
            _require(buffers.setdefault(part.name, part) == part, f"two different buffers are named {part.name}")
            _require(min(part.rows, part.cols, part.copies, part.pages) > 0, f"buffer {part.name} is empty")
        elif isinstance(part, core.Tensor):
            _require(part in program.tensors, f"tensor {part.name} is not the program's tensor of that name")
    parameters = [tensor.name for tensor in program.tensors] + [argument.name for argument in program.arguments]
    twice = _repeated([*parameters, *program.dims, *buffers]) + _repeated(each.name for each in program.channels)
    _require(not twice, f"names are declared twice: {twice}")
    return buffers


def _parameters(program: core.Program) -> set[str]:
    return {*program.dims, *(argument.name for argument in program.arguments if argument.dtype.kind == "int")}


def _check_symbols(node: object, known: set[str], span: Span | None = None) -> None:
    used = {name for part in parts(node) if isinstance(part, Expr) for name in part.symbols()}
    _require(used <= known, f"undefined symbols: {', '.join(sorted(used - known))}", span)


def _check_signature(program: core.Program) -> None:
    ranges = tuple(guard for guard in program.guards if not (guard.call and guard.call.op == "eq"))
    _check_symbols((program.blocks, ranges), _parameters(program))  # an equality names a dim that is compiled in
    for tensor in program.tensors:
        _require(len(tensor.shape) == len(tensor.strides), f"tensor {tensor.name} needs one stride for each dim")
        _check_symbols((tensor.shape, tensor.strides), _parameters(program) | {core.CORES})
    scratch = [tensor.name for tensor in program.tensors if tensor.role == "scratch"]
    _require(program.relay in (None, *scratch), f"the relay {program.relay} is not a scratch tensor")


def _define(name: str, known: set[str]) -> set[str]:
    _require(name not in known, f"{name} is shadowed")
    return known | {name}


def _check_body(body: core.Body, known: set[str], side: str | None, chip: Chip | None) -> None:
    for stmt in body:
        match stmt:
            case core.Let(name, value):
                _check_symbols(value, known)
                known = _define(name, known)
            case core.Delay(name, value, trips):
                known = _define(name, known)
                _check_symbols(value, known)
                _require(trips > 0, f"{name} is delayed by {trips} trips")
            case core.Acquire() | core.Release():
                _check_symbols(stmt.page, known)
            case core.Fence() | core.GridBarrier() | core.Stage():
                pass
            case core.Loop(var, start, stop, step, inner, span):
                _check_symbols((start, stop, step), known, span)
                _require(step.terms or step.const > 0, f"the loop over {var} has step {step}", span)
                _require(start.terms or start.const >= 0, f"the loop over {var} starts at {start}", span)
                _check_body(inner, _define(var, known), side, chip)
            case core.If(condition, then, otherwise):
                _check_symbols(condition, known)
                _check_body(then, known, side, chip)
                _check_body(otherwise, known, side, chip)
            case core.Section():
                _require(side is None, "a section is inside another")
                _check_body(stmt.body, known, stmt.side, chip)
            case core.Work():
                _check_work(stmt, known, side, chip)
                if isinstance(stmt, core.ScalarLoad):
                    known = _define(stmt.name, known)
            case _:
                assert_never(stmt)


def _check_work(work: core.Work, known: set[str], side: str | None, chip: Chip | None) -> None:
    span, kind = getattr(work, "span", None), type(work).__name__
    inside = list(parts(work))
    own = {getattr(part, "var", "") for part in inside}
    if isinstance(work, registers.Function):
        _check_symbols((work.pointers, work.scalars), known)
        own.update(scalar.name for scalar in work.scalars)
    _check_symbols(work, known | own, span)
    _require(side is None or work.side in (None, side), f"{kind} of the {work.side} side is in a {side} section", span)
    for written in work.writes:
        _require(isinstance(written, core.Buffer) or written.role != "in", f"input {written.name} is written", span)
    for part in inside:
        if isinstance(part, core.Window):
            rank = len(part.tensor.shape)
            _require(len(part.origin) == len(part.step) == rank, f"{part.tensor.name} needs {rank} indices", span)
        elif isinstance(part, vector.Block):
            _check_block(part)
    match work:
        case core.Move():
            _check_move(work, chip)
        case core.Mmad(acc, a, b, m, n, k):
            spaces = acc.space, a.space, b.space
            _require(spaces == (Space.L0C, Space.L0A, Space.L0B), "Mmad needs tiles in L0C, L0A and L0B", span)
            _require(a.dtype is b.dtype or work.scaled, f"Mmad multiplies {a.dtype} by {b.dtype}", span)
            _check_sizes((m, n, k), span)
        case core.Clear(target):
            _require(target.space is Space.L1, f"Clear fills {target.space}, not l1", span)
        case core.ScalarLoad(_, source):
            _require(source.space in (Space.GM, Space.UB), f"ScalarLoad reads {source.space}", span)
        case _:
            pass


def _check_sizes(sizes: tuple[Expr, ...], span: Span | None) -> None:
    _require(all(size.terms or size.const > 0 for size in sizes), f"sizes {sizes} must be at least 1", span)


def _check_move(move: core.Move, chip: Chip | None) -> None:
    source, target, span = move.source, move.target, move.span
    path, what = (source.space, target.space), f"a Move from {source.space} to {target.space}"
    _require(path in PATHS | DIRECT_PATHS, f"{what} has no path", span)
    if chip:
        _require(path in chip.features.paths, f"{what} has no path on {chip.name}", span)
    converts = source.space is Space.L0C or (source.dtype, target.dtype) == (u8, e8m0)
    _require(source.dtype is target.dtype or converts, f"{what} cannot convert {source.dtype}", span)
    _require(not move.scales or source.space is Space.L1, f"{what} takes no scales", span)
    _require(not move.transpose or source.space is Space.L1, f"{what} cannot transpose", span)
    _require(not move.halves or path == (Space.L0C, Space.UB), f"{what} cannot be split in halves", span)
    _require(not move.height or path == (Space.L0C, Space.GM), f"{what} takes no height", span)
    _require(not move.atomic or isinstance(target, core.Window), f"{what} cannot be atomic", span)
    _check_sizes((move.rows, move.cols), span)


def _check_block(block: vector.Block) -> None:
    _check_sizes((block.rows, block.cols), block.span)
    for size, most in zip((block.rows, block.cols), block.capacity, strict=True):
        _require(size.terms or size.const <= most, f"a block's size {size} exceeds its capacity {most}", block.span)
    for buffer in (*block.reads, *block.writes):
        _require(buffer.space is Space.UB, f"vector work touches {buffer.name} in {buffer.space}", block.span)
    values: set[str] = set()
    for node in block.nodes:
        if isinstance(node, vector.Write | vector.Fold):
            _require(node.value in values, f"value {node.value} is not defined", block.span)
            continue
        for operand in node.args if isinstance(node, vector.Apply) else ():
            _require(operand in values, f"value {operand} is not defined", block.span)
        values = _define(node.name, values)
    directions = {node.along for node in block.nodes if isinstance(node, vector.Fold)}
    _require(len(directions) < 2, "a block folds along both rows and columns", block.span)


def _check_channels(program: core.Program, buffers: Mapping[str, core.Buffer]) -> None:
    for channel in program.channels:
        _require(channel.slots > 0, f"channel {channel.name} has no slots")
        for name in buffers.keys() & channel.buffers:
            copies = buffers[name].pages if channel.paged else buffers[name].copies
            _require(copies == channel.slots, f"{name} has {copies} copies but its channel has {channel.slots} slots")


def _check_protocol(program: core.Program) -> None:
    parted = program.sections.items() or [(None, program.body)]
    for side, body in parted:
        expanded = any(isinstance(stmt, core.Loop) and stmt.pipeline for stmt in core.walk(body))
        protocol = _Protocol(program.channels, side, expanded)
        for name, done in protocol.follow(body, {}).items():
            _require(protocol.channels[name].once and done > 1, f"channel {name} ends in mid-cycle")


class _Protocol:
    """Follows each channel of one kind of core through its cycle: fill, hand over, use, hand back."""

    def __init__(self, channels: tuple[core.Channel, ...], side: str | None, expanded: bool) -> None:
        self.channels = {channel.name: channel for channel in channels}
        self.cycles = {channel.name: self._cycle(channel, side) for channel in channels}
        # The steps of a skewed channel stand in their order only until its pipeline is expanded.
        self.unordered = {channel.name for channel in channels if channel.skewed and expanded}
        self.guarding: dict[str, list[core.Channel]] = {}
        for channel in channels:
            for name in () if channel.name in self.unordered else channel.buffers:
                self.guarding.setdefault(name, []).append(channel)

    @staticmethod
    def _cycle(channel: core.Channel, side: str | None) -> list[Step]:
        fill: list[Step] = [core.Acquire(channel.name, "producer"), core.Release(channel.name, "producer")]
        use: list[Step] = [core.Acquire(channel.name, "consumer"), core.Release(channel.name, "consumer")]
        if channel.crosses and side is not None:
            return fill if side == channel.side else use
        return fill + use

    def follow(self, body: core.Body, before: Phases) -> Phases:
        phases = dict(before)
        for stmt in body:
            match stmt:
                case core.Acquire() | core.Release() if stmt.channel not in self.unordered:
                    self._advance(stmt, phases)
                case core.Loop():
                    self._agree(phases, self.follow(stmt.body, phases), f"a trip of the loop over {stmt.var}")
                case core.If():
                    then, phases = self.follow(stmt.then, phases), self.follow(stmt.otherwise, phases)
                    self._agree(then, phases, f"the branch on {stmt.condition}")
                case core.Work():
                    self._check_access(stmt, phases)
                case core.Acquire() | core.Release() | core.Let() | core.Delay() | core.Fence() | core.GridBarrier():
                    pass
                case core.Stage() | core.Section():
                    pass
                case _:
                    assert_never(stmt)
        return phases

    def _advance(self, step: Step, phases: Phases) -> None:
        _require(step.channel in self.channels, f"channel {step.channel} is not declared")
        cycle, done = self.cycles[step.channel], phases.pop(step.channel, 0)
        due = cycle[done]
        cause = f"channel {step.channel}: the {step.end}'s {type(step).__name__} comes where "
        _require((type(step), step.end) == (type(due), due.end), cause + f"the {due.end}'s {type(due).__name__} is due")
        if done + 1 < len(cycle):
            phases[step.channel] = done + 1

    @staticmethod
    def _agree(one: Phases, other: Phases, where: str) -> None:
        unpaired = sorted({name for name, _ in one.items() ^ other.items()})
        _require(not unpaired, f"{where} leaves Acquire and Release unpaired on {', '.join(unpaired)}")

    def _holds(self, channel: core.Channel, pipe: Pipe, phases: Phases) -> bool:
        due = self.cycles[channel.name][phases.get(channel.name, 0)]
        return isinstance(due, core.Release) and pipe == getattr(channel, due.end)

    def _check_access(self, work: core.Work, phases: Phases) -> None:
        for storage in (*work.reads, *work.writes):
            if channels := self.guarding.get(storage.name):
                held = any(self._holds(channel, work.pipe, phases) for channel in channels)
                cause = f"{work.pipe} touches {storage.name} without holding channel {channels[0].name}"
                _require(held, cause, getattr(work, "span", None))


def _check_placements(program: core.Program, buffers: Iterable[core.Buffer], chip: Chip | None) -> None:
    capacities: dict[Space, int] = (
        {space: chip.capacity(space) for space in Space if space is not Space.GM} if chip else {}
    )
    for buffer in buffers:
        name, unit = buffer.name, LEAST_ALIGNMENT[buffer.space]
        _require(name in program.placements, f"buffer {name} has no placement")
        place = program.placements[name]
        _require(place.buffer == buffer, f"the placement of {name} is for another buffer")
        _require(place.address >= 0 and place.address % unit == 0, f"{name} at {place.address} is not {unit}-aligned")
        if buffer.copies > 1:
            _require(place.stride % unit == 0, f"the slots of {name} are not {unit}-aligned")
            _require(place.stride >= buffer.slot_bytes, f"the slots of {name} overlap")
        end = place.address + (buffer.copies - 1) * place.stride + buffer.slot_bytes
        room = capacities.get(buffer.space, end)
        _require(end <= room, f"{name} ends at byte {end} of {buffer.space}, which has {room}")


def _check_flags(channels: tuple[core.Channel, ...], chip: Chip | None) -> None:
    taken: dict[tuple[object, ...], core.Channel] = {}
    for channel in channels:
        count = 1 if channel.crosses else channel.slots
        counts = len(channel.full), len(channel.free)
        _require(counts == (count, 0 if channel.once else count), f"channel {channel.name} has {counts} flag ids")
        ways = (channel.producer, channel.consumer, channel.full), (channel.consumer, channel.producer, channel.free)
        for setter, waiter, ids in ways:
            pool = ("crossing",) if channel.crosses else (channel.side, setter, waiter)
            for flag in ids:
                if chip:
                    limit = chip.features.cross_core_flags if channel.crosses else chip.features.flags_per_pair
                    _require(0 <= flag < limit, f"channel {channel.name} uses flag {flag}, but there are {limit}")
                if other := taken.get((*pool, flag)):
                    _require(other.once and channel.once, f"{other.name} and {channel.name} share flag {flag}")
                taken[*pool, flag] = channel
