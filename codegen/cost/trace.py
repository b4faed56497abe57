"""Follows one block through its program, and lists the events of its cube core and its first vector core.

A long loop is shortened to a few trips that fill its pipeline, a few that are timed between `MARK` and `SKIP`, and
its last ones. The timeline repeats the timed trips for those left out, so the list does not grow with the shape.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from tiledsl.ir import core
from tiledsl.ir.tile import Side

from .counts import load_of
from .data import Lookup
from .skeleton import Branch, Part, Skeleton, Step, TimedLoop

PIPES: tuple[core.Pipe, ...] = tuple(pipe for pipe in core.Pipe if pipe is not core.Pipe.ALL)
PIPE_INDEX = {pipe: index for index, pipe in enumerate(PIPES)}
SCALAR = PIPE_INDEX[core.Pipe.S]

# An event is (kind, pipe, argument).
WORK = 0  # the index of a job
WAIT = 1  # the index of a queue of tokens
SET = 2
FENCE = 3
COMPUTE = 4  # a `ScalarWork`
WAIT_PEER = 5  # as WAIT and SET, for a queue between the cube core and its vector cores
SET_PEER = 6
MARK = 7
SKIP = 8  # (how many times the events since MARK repeat, the pipes and the queues they use, whether they cross)
DRAIN = 9  # whether all cores meet here

Event = tuple[int, int, Any]
Job = tuple[core.Work, tuple[int, ...]]
_Lines = dict[str, tuple[int, ...]]  # what each `Delay` holds, oldest first

_TAIL = 3  # last trips that may differ: an edge tile, and a pipeline of two stages running out
_UNEVEN_TRIPS = 64  # a loop that given data steers is followed whole, up to so many trips


@dataclass(slots=True, eq=False)
class _Piece:
    events: list[Event] = field(default_factory=list)
    load: float = 0.0

    def append(self, other: _Piece) -> None:
        self.events += other.events
        self.load += other.load


@dataclass(frozen=True, slots=True)
class Trace:
    """`jobs` are the distinct pieces of work, with their sizes. `tokens` is how many each queue starts with."""

    events: dict[Side, list[Event]]
    jobs: list[Job]
    tokens: list[int]
    load: float


class _Tracer:
    def __init__(self, skeleton: Skeleton) -> None:
        self.channels = {channel.name: channel for channel in skeleton.program.channels}
        self.full_queue = {name: 2 * index for index, name in enumerate(self.channels)}  # the next is its free queue
        self.mixed = skeleton.mixed
        self.side: Side = "vector"
        self.jobs: list[Job] = []
        self.steps: dict[tuple[Step, tuple[int, ...]], tuple[Event, float]] = {}
        self.pieces: dict[Part, dict[tuple[object, ...], tuple[_Piece, _Lines]]] = {}
        self.lines: _Lines = {}
        self.lag = _longest_lag(skeleton)

    def tokens(self) -> list[int]:
        counts = [count for channel in self.channels.values() for count in (0, 0 if channel.once else channel.slots)]
        return [*counts, 0, 0]  # the last two queues join the sides at a rendezvous

    def piece(self, part: Part, values: dict[str, int]) -> _Piece:
        """The events of a body. Equal inputs give the same object."""
        known = self.pieces.setdefault(part, {})
        key = (*[values[name] for name in part.inputs], *map(self.lines.get, part.delays))
        if key not in known:
            piece = self._follow(part, dict(values))
            known[key] = piece, {name: self.lines[name] for name in part.delays if name in self.lines}
        piece, lines = known[key]
        self.lines |= lines
        return piece

    def _follow(self, part: Part, values: dict[str, int]) -> _Piece:
        piece = _Piece([(COMPUTE, SCALAR, part.scalar)] if any(part.scalar) else [])
        for node in part.nodes:
            if isinstance(node, Step):
                event, load = self._work(node, tuple([size.evaluate(values) for size in node.sizes]))
                piece.events.append(event)
                piece.load += load
            elif isinstance(node, core.Let):
                values[node.name] = node.value.evaluate(values)
            elif isinstance(node, Lookup):
                values[node.name] = node.evaluate(values)
            elif isinstance(node, core.Delay):
                values[node.name], *rest = self.lines.get(node.name) or (0,) * node.trips
                self.lines[node.name] = *rest, node.value.evaluate(values)
            elif isinstance(node, Branch):
                piece.append(self.piece(node.then if node.condition.evaluate(values) else node.otherwise, values))
            elif isinstance(node, TimedLoop):
                self._loop(node, values, piece)
            else:
                piece.events += self._signal(node)
        return piece

    def _work(self, step: Step, sizes: tuple[int, ...]) -> tuple[Event, float]:
        found = self.steps.get((step, sizes))
        if found is None:
            event = (WORK, PIPE_INDEX[step.work.pipe], len(self.jobs))
            self.jobs.append((step.work, sizes))
            found = self.steps[step, sizes] = event, load_of(step, list(sizes)) if step.counted else 0.0
        return found

    def _signal(self, signal: core.Acquire | core.Release | core.Fence | core.GridBarrier) -> list[Event]:
        if isinstance(signal, core.Fence):
            return [(DRAIN, SCALAR, False) if signal.pipe is core.Pipe.ALL else (FENCE, PIPE_INDEX[signal.pipe], None)]
        if isinstance(signal, core.GridBarrier):
            own, other = (2 * len(self.channels) + (side == self.side) for side in ("cube", "vector"))
            meeting = [(DRAIN, SCALAR, False), (SET_PEER, SCALAR, own), (WAIT_PEER, SCALAR, other)]
            events = [*(meeting if self.mixed and not signal.one_side else ()), (DRAIN, SCALAR, True)]
            return events * (1 + (signal.cards and not signal.last))
        channel = self.channels[signal.channel]
        producing, waiting = signal.end == "producer", isinstance(signal, core.Acquire)
        on_free = producing == waiting
        if on_free and channel.once:
            return []
        kinds = (SET_PEER, WAIT_PEER) if channel.crosses else (SET, WAIT)
        pipe = PIPE_INDEX[channel.producer if producing else channel.consumer]
        return [(kinds[waiting], pipe, self.full_queue[channel.name] + on_free)]

    def _loop(self, timed_loop: TimedLoop, values: dict[str, int], piece: _Piece) -> None:
        loop, body = timed_loop.loop, timed_loop.body
        trips = range(loop.start.evaluate(values), loop.stop.evaluate(values), loop.step.evaluate(values))
        if not trips:
            return
        inside = dict(values)

        def trip(index: int) -> _Piece:
            inside[loop.var] = trips[index]
            return self.piece(body, inside)

        channels = [self.channels[name] for name in body.channels]
        crosses = any(channel.crosses for channel in channels) or (loop.var == core.ROUND and self.mixed)
        if crosses:  # both sides must leave out the same trips, so their own channels play no part
            warm, timed = max(4, self.lag + 1), max([2, *(each.slots for each in channels if each.crosses)])
        else:
            slots = [channel.slots for channel in channels]
            warm, timed = max([2, *slots]), max(2, math.lcm(*slots))
        bubbles = loop.pipeline.drain if loop.pipeline and crosses else 0  # the other side may have fewer
        tail = _TAIL + max(self.lag - 1, 0) * crosses + bubbles
        whole = body.uneven and len(trips) - bubbles <= _UNEVEN_TRIPS
        if whole or len(trips) <= warm + timed + tail:
            pieces, skipped = [trip(index) for index in range(len(trips))], 0
        else:
            middle = max((len(trips) - tail + warm - timed) // 2, warm)
            chosen = (*range(warm), *range(middle, middle + timed), *range(len(trips) - tail, len(trips)))
            pieces, skipped = [trip(index) for index in chosen], len(trips) - len(chosen)
        if not crosses and not whole:  # last trips that are like the timed ones tell nothing new
            while len(pieces) > warm + timed and all(
                _alike(pieces[warm + timed], other) for other in pieces[warm : warm + timed]
            ):
                del pieces[warm + timed]
                skipped += 1
        self._shortened(pieces, slice(warm, warm + timed), skipped, body, crosses, piece)

    def _shortened(
        self, pieces: list[_Piece], timed: slice, skipped: int, body: Part, crosses: bool, piece: _Piece
    ) -> None:
        if not skipped:
            for trip in pieces:
                piece.append(trip)
            return
        sample = _Piece()
        for trip in pieces[timed]:
            sample.append(trip)
        for trip in pieces[: timed.start]:
            piece.append(trip)
        repeats = skipped / len(pieces[timed])
        pipes = tuple({SCALAR, *[event[1] for event in sample.events]})
        queues = tuple(self.full_queue[name] + free for name in body.channels for free in (0, 1))
        piece.events += [(MARK, SCALAR, pipes), *sample.events, (SKIP, SCALAR, (repeats, pipes, queues, crosses))]
        piece.load += sample.load * (1 + repeats)
        for trip in pieces[timed.stop :]:
            piece.append(trip)


def _longest_lag(skeleton: Skeleton) -> int:
    """The most trips by which any work of the program runs late."""
    loops = (stmt for stmt in core.walk(skeleton.program.body) if isinstance(stmt, core.Loop))
    return max((loop.pipeline.drain for loop in loops if loop.pipeline), default=0) if skeleton.mixed else 0


def _alike(one: _Piece, other: _Piece) -> bool:
    return one is other or (one.load == other.load and one.events == other.events)


def executions(events: list[Event]) -> dict[Event, float]:
    """How often each piece of work runs, with the trips that the trace leaves out."""
    times: dict[Event, float] = defaultdict(float)
    weights = [1.0]
    for event in reversed(events):
        kind, _, argument = event
        if kind == SKIP:
            weights.append(weights[-1] * (1 + argument[0]))
        elif kind == MARK:
            weights.pop()
        elif kind in (WORK, COMPUTE):
            times[event] += weights[-1]
    return times


def trace(skeleton: Skeleton, block: int) -> Trace:
    tracer = _Tracer(skeleton)
    values = {**skeleton.values, core.CORE: block, core.SUBCORE: 0}
    pieces = {}
    for side, part in skeleton.parts.items():
        tracer.side = side
        pieces[side] = tracer.piece(part, values)
    return Trace(
        events={side: piece.events for side, piece in pieces.items()},
        jobs=tracer.jobs,
        tokens=tracer.tokens(),
        load=sum(piece.load for piece in pieces.values()),
    )
