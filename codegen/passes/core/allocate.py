"""Gives every buffer its address. Buffers whose lives do not overlap share memory."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import accumulate, islice

import numpy as np

from tiledsl.chips import Chip
from tiledsl.chips.hardware import ALIGNMENT
from tiledsl.dtypes import i8
from tiledsl.errors import Span
from tiledsl.ir import core
from tiledsl.ir import expr as ex
from tiledsl.ir.core import Space
from tiledsl.ir.expr import round_up

from ...overflow import CapacityError, Origins
from ..context import Options
from .banks import bank_sides

_LISTED = 5  # of the largest shares of a memory, in a message
_MOST_GAPS = 16  # between skewed regions that are alive at once, as a guess


def capacity(chip: Chip, space: Space) -> float:
    return float("inf") if space is Space.GM else chip.capacity(space)


@dataclass(eq=False)
class _Region:
    """`slots` slots of `stride` bytes, with each buffer at its offset in every slot."""

    offsets: dict[core.Buffer, int]
    stride: int
    slots: int
    life: range
    address: int = 0
    period: int = 1  # the address is `remainder` past a multiple of this
    remainder: int = 0

    @property
    def size(self) -> int:
        return self.stride * self.slots

    @property
    def end(self) -> int:
        return self.address + self.size


def allocate(program: core.Program, options: Options) -> core.Program:
    """Places the rings of channels for whole task loops, since their pipes run ahead, and the rest by liveness.

    Gaps keep the two sources of a tensor call in different banks, unless there is no room for them.
    """
    placements: dict[str, core.Placement] = {}
    lives = _Lives(program)
    buffers = {buffer.name: buffer for buffer in lives.spans}
    rings = [turns for channel in program.channels for turns in _turns(channel, buffers, lives)]
    for space in Space:
        skew = options.chip.features.bank_skew if space is Space.UB and not options.saves_room else 0
        regions = [region for turns in rings if (region := _ring(turns, space, lives, skew))]
        ringed = {buffer for region in regions for buffer in region.offsets}
        loose = (buffer for buffer in lives.spans if buffer.space is space and buffer not in ringed)
        for buffer in sorted(loose, key=lambda buffer: -buffer.slot_bytes):
            regions.append(_Region({buffer: 0}, round_up(buffer.slot_bytes, ALIGNMENT[space]), 1, lives.of(buffer)))
        skewed = _skewed(regions, program.body, skew) if skew else regions
        if skew and (top := _pack(skewed)) <= capacity(options.chip, space):
            regions = skewed
        else:
            top = _pack(_tightest(regions) if options.saves_room else regions)
        if top > capacity(options.chip, space):
            gaps = min(sum(region.slots + 1 for region in skewed if region.period > 1), _MOST_GAPS) * skew
            raise _overflow(space, top, gaps, regions, lives, Origins(program), options)
        for region in regions:
            placements |= {
                buffer.name: core.Placement(buffer, region.address + offset, region.stride)
                for buffer, offset in region.offsets.items()
            }
        if space is Space.GM and top:
            program = _with_relay(program, top, options)
    return replace(program, placements=placements)


def _turns(channel: core.Channel, buffers: dict[str, core.Buffer], lives: _Lives) -> Iterable[list[list[core.Buffer]]]:
    """For each phase, the sets of buffers that take turns with a slot. Phases share a ring's flags, not its place."""
    names, phases = iter(channel.buffers), defaultdict[int, list[list[core.Buffer]]](list)
    for count in channel.turns:
        if together := [buffers[name] for name in islice(names, count) if name in buffers]:
            phases[lives.phase_of[together[0]]].append(together)
    return phases.values()


def _ring(turns: list[list[core.Buffer]], space: Space, lives: _Lives, skew: int) -> _Region | None:
    """Buffers that are filled together are often the two sources of one call, so they start in different banks."""
    offsets, stride = {}, 0
    for together in turns:
        offset = previous = 0
        for buffer in together:
            if buffer.space is space:
                if skew and offset and (offset - previous) % (2 * skew) == 0:
                    offset += skew
                offsets[buffer] = previous = offset
                offset += round_up(buffer.slot_bytes, ALIGNMENT[space])
        stride = max(stride, offset)
    if not offsets:
        return None
    first = next(iter(offsets))
    start = lives.phase_of[first] * _PHASE
    return _Region(offsets, stride, first.copies, range(start, start + _PHASE))


def _skewed(regions: list[_Region], body: core.Body, skew: int) -> list[_Region]:
    """The regions, bound to the banks in which their calls conflict least. The slots of a ring all start alike."""
    homes = {buffer: (region, offset) for region in regions for buffer, offset in region.offsets.items()}
    sides = bank_sides(body, homes, skew)

    def bound(region: _Region) -> _Region:
        stride = round_up(region.stride, 2 * skew) if region.slots > 1 else region.stride
        return replace(region, stride=stride, period=2 * skew, remainder=sides[region] * skew)

    return [bound(region) if region in sides else region for region in regions]


_PHASE = 1 << 32  # statements are numbered from a multiple of this after each rendezvous


class _Lives:
    """From which statement to which each buffer holds something."""

    def __init__(self, program: core.Program) -> None:
        self.spans: dict[core.Buffer, list[int]] = {}
        self.phase_of: dict[core.Buffer, int] = {}
        self.loops_in: defaultdict[int, set[Span]] = defaultdict(set)  # by phase
        self._loops: list[tuple[range, tuple[str, ...]]] = []  # inner ones first, each with what its pipeline keeps
        for body in program.sections.values():
            self._at = 0
            self._loops = []  # only the vector section, which comes last, has buffers outside rings
            self._survey(body)

    def _survey(self, body: core.Body) -> None:
        for stmt in body:
            start = self._at = self._at + 1
            if isinstance(stmt, core.Work):
                for buffer in (*stmt.reads, *stmt.writes):
                    if isinstance(buffer, core.Buffer):
                        self.spans.setdefault(buffer, [start, start])[1] = start
                        self.phase_of[buffer] = start // _PHASE
            elif isinstance(stmt, core.GridBarrier):
                self._at = (start // _PHASE + 1) * _PHASE
            for inner in core.bodies(stmt):
                self._survey(inner)
            if isinstance(stmt, core.Loop):
                self.loops_in[start // _PHASE].add(stmt.span)
                self._loops.append((range(start, self._at + 1), stmt.pipeline.keeps if stmt.pipeline else ()))

    def of(self, buffer: core.Buffer) -> range:
        """A buffer that enters a loop lives through all of it, and so does one that its pipeline keeps."""
        first, last = self.spans[buffer]
        for loop, keeps in self._loops:
            if (first in loop) != (last in loop) or buffer.name in keeps:
                first, last = min(first, loop[0]), max(last, loop[-1])
        return range(first, last + 1)


def _tightest(regions: list[_Region]) -> list[_Region]:
    """The order, of a few usual ones, in which first fit leaves the least in gaps."""
    return min(
        regions,
        sorted(regions, key=lambda region: -len(region.life)),
        sorted(regions, key=lambda region: -len(region.life) * region.size),
        sorted(regions, key=lambda region: (region.life.start, -region.size)),
        sorted(regions, key=lambda region: (-region.life.stop, -region.size)),
        key=_pack,
    )


def _pack(regions: list[_Region]) -> int:
    """First fit, in the given order. Returns the bytes used."""
    births, deaths = np.array([(each.life.start, each.life.stop) for each in regions], np.int64).reshape(-1, 2).T
    starts, ends = np.zeros((2, len(regions)), np.int64)
    for at, region in enumerate(regions):
        rivals = np.flatnonzero((births[:at] < deaths[at]) & (births[at] < deaths[:at]))
        rivals = rivals[starts[rivals].argsort()]
        free = np.maximum.accumulate(np.append(0, ends[rivals]))  # before each rival, and after the last
        free += (region.remainder - free) % region.period
        region.address = int(free[np.append(free[:-1] + region.size <= starts[rivals], True).argmax()])
        starts[at], ends[at] = region.address, region.end
    return int(ends.max(initial=0))


def _overflow(
    space: Space, top: int, gaps: int, regions: list[_Region], lives: _Lives, origins: Origins, options: Options
) -> CapacityError:
    """Its excess counts `gaps` more bytes, so that the next tile to be tried leaves room to avoid bank conflicts."""
    room = capacity(options.chip, space)
    sizes: Counter[str] = Counter()
    # The fullest moment is at the start of some life. Buffers that have no part in it are not the cause.
    changes: Counter[int] = Counter()
    for region in regions:
        changes.update({region.life.start: region.size, region.life.stop: -region.size})
    held = dict(zip(sorted(changes), accumulate(changes[at] for at in sorted(changes)), strict=True))
    moment = max(sorted({region.life.start for region in regions}), key=held.__getitem__)
    fullest = [region for region in regions if moment in region.life]
    for region in fullest:
        sizes[origins.of(region.offsets) + (f" ({region.slots} buffers)" if region.slots > 1 else "")] += region.size
    shares = [f"{size:,} for {name}" for name, size in sizes.most_common(_LISTED)]
    if rest := top - sum(size for _, size in sizes.most_common(_LISTED)):
        shares.append(f"{rest:,} for the rest")
    return CapacityError(
        f"the kernel needs {top:,} bytes of {space.name}, and {options.chip.name} has {room:,}: {'; '.join(shares)}",
        "use smaller tiles or fewer buffers",
        origins.line(max(fullest, key=lambda region: region.size).offsets),
        space=space,
        excess=top / (room - gaps),
        loops=lives.loops_in[fullest[0].life.start // _PHASE],
    )


def _with_relay(program: core.Program, size: int, options: Options) -> core.Program:
    shape = program.blocks, ex.const(size)
    relay = core.Tensor(options.names.fresh("relay"), "scratch", i8, shape, (ex.const(size), ex.ONE))
    return replace(program, tensors=(*program.tensors, relay), relay=relay.name)
