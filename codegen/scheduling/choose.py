"""Completes a schedule: a few guesses are shrunk until they fit, and the cost model picks one and improves it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, reduce
from itertools import islice
from math import inf
from operator import or_
from typing import TYPE_CHECKING

from tiledsl.chips import Chip
from tiledsl.errors import ScheduleError
from tiledsl.ir import core, tile
from tiledsl.ir.expr import round_up
from tiledsl.schedule import Schedule

from ..overflow import CapacityError, ShortageError
from ..pipeline import lower
from ..problem import BackEnd, Invariance, Problem
from .advice import advised
from .defaults import fallbacks, first_guesses, leanest
from .greedy import Priced, descend
from .invariance import Rounding, reference_problem, rounding_of
from .knobs import Knobs
from .knobs.flatten import FlattenKnob
from .knobs.footprint import SMALL
from .knobs.knob import Start
from .knobs.lanes import LanesKnob
from .traits import Traits

if TYPE_CHECKING:
    from ..cost import Costs, Estimate

# Steps are taken while fewer schedules than this, for each task loop, have been lowered. A long kernel gets fewer.
_MOST_LOWERINGS = 6
_FEWEST_STEPS = 2  # that are allowed where the guesses have used those up
_MOST_STATEMENTS = 240  # of the tile IR, over all those lowerings


def choose(problem: Problem, partial: Schedule, costs: Costs | None = None) -> tuple[Schedule, core.Program]:
    """A complete schedule that keeps every choice of `partial`, and its program. Like a call, it sees no data."""
    try:
        return choose_plainly(problem, partial, costs)
    except ShortageError as error:

        def complete(at: Problem, given: Schedule) -> Schedule:
            invariance = at.invariance and replace(at.invariance, given=given)
            return choose_plainly(replace(at, invariance=invariance), given, costs)[0]

        raise advised(error, problem, partial, complete) from None


def choose_plainly(problem: Problem, partial: Schedule, costs: Costs | None) -> tuple[Schedule, core.Program]:
    """As `choose`, but a schedule that does not fit is refused at once, with no search for one that does."""
    if (fixed := invariant_rounding(problem)) is None:
        return _choose(problem, partial, costs)
    found = _choose(problem, fixed.pinned | partial, costs)
    fixed.require(problem, found[0])
    return found


def invariant_rounding(problem: Problem) -> Rounding | None:
    """What a batch-invariant problem must keep. No calibration and no stored winner has a say in it."""
    if problem.invariance is None:
        return None
    at = reference_problem(problem)
    return _rounding_at(at.kernel, at.chip, tuple(at.shape.items()), at.back_end, problem.invariance)


@lru_cache(maxsize=256)
def _rounding_at(
    kernel: tile.Kernel, chip: Chip, shape: tuple[tuple[str, int], ...], back_end: BackEnd, invariance: Invariance
) -> Rounding:
    from ..cost.table import shipped_costs

    problem = Problem(kernel, chip, dict(shape), back_end=back_end)
    return rounding_of(problem, _choose(problem, invariance.given, shipped_costs(chip))[0], invariance.dims)


def _choose(problem: Problem, partial: Schedule, costs: Costs | None) -> tuple[Schedule, core.Program]:
    knobs = Knobs(replace(problem, tensors={}), partial)
    knobs.check(partial)
    found = _Choice(knobs, partial, costs).make()
    layouts = Schedule(flatten=knobs[FlattenKnob].proposal(partial)), Schedule(lanes=knobs[LanesKnob].proposal(partial))
    for layout in (layout for layout in layouts if layout != Schedule()):
        from ..cost import estimate

        with suppress(ScheduleError):
            other = _choose(problem, partial | layout, costs)
            found = min(found, other, key=lambda each: estimate(each[1], knobs.traits.problem, costs).time_us)
    return found


class _Choice:
    """The schedules that have been lowered and priced on the way to one default."""

    def __init__(self, knobs: Knobs, partial: Schedule, costs: Costs | None) -> None:
        self._knobs, self._partial, self._costs, self._problem = knobs, partial, costs, knobs.traits.problem
        self._lowered: dict[Schedule, core.Program | ScheduleError] = {}
        self._guesses: dict[Schedule, Schedule] = {}  # for each schedule that fits, the choices that it follows from
        self._estimates: dict[Schedule, Estimate] = {}
        self._is_tiled = knobs.traits.tile.keys() <= partial.tile.keys()
        self._most = inf if self._is_tiled else knobs.traits.most_lowerings

    def make(self) -> tuple[Schedule, core.Program]:
        knobs, partial = self._knobs, self._partial
        # A schedule that we printed must come back as it is, though it does not mention the splits that it lacks.
        closed = knobs.is_complete(partial)
        guesses = self._try_guesses([[partial]] if closed else first_guesses(knobs.traits, partial))
        for knob in knobs:
            if alternative := knob.alternative([self._program(schedule) for schedule in self._guesses]):
                for guess in [self._guesses[self._fastest(self._guesses)]] if self._guesses else guesses:
                    self._fit(guess | alternative)
        if not self._guesses:
            *_, error = self._lowered.values()
            short = any(isinstance(outcome, ShortageError) for outcome in self._lowered.values())
            if short and self._is_tiled and (small := self._fit(guesses[0] | SMALL)):
                return small, self._program(small)
            if short and not closed and (slower := self._fall_back(guesses[0])):
                return slower
            assert isinstance(error, ScheduleError)
            raise error
        best = self._fastest(self._guesses)
        if not (closed or partial.tile or self._is_spent):
            best = self._improved(best)
        return best, self._program(best)

    @property
    def _is_spent(self) -> bool:
        return len(self._lowered) >= self._most

    def _try_guesses(self, by_task_loop: list[list[Schedule]]) -> list[Schedule]:
        """Tries each task loop's guesses beside the best so far of the others. Gives those of the last round."""
        picks = [options[0] for options in by_task_loop]
        for at, options in enumerate(by_task_loop):
            guesses = [reduce(or_, (*picks[:at], option, *picks[at + 1 :])) for option in options]
            fitting = {fit: option for guess, option in zip(guesses, options, strict=True) if (fit := self._fit(guess))}
            if fitting and at + 1 < len(picks):
                picks[at] = fitting[self._fastest(fitting)]
        return guesses

    def _fit(self, guess: Schedule) -> Schedule | None:
        """The complete schedule that a guess leads to, once it is shrunk to fit."""
        schedule = self._knobs.complete(guess | self._partial)
        for schedule, outcome in self._shrunk(guess):
            if isinstance(outcome, core.Program):
                kept = Schedule(tile=schedule.tile, buffers=schedule.buffers, buffers_of=schedule.buffers_of)
                self._guesses[schedule] = guess | kept
        return schedule if schedule in self._guesses else None

    def _shrunk(self, guess: Schedule) -> Iterator[tuple[Schedule, core.Program | ScheduleError]]:
        """As `_shrinking`, for as long as lowerings are left."""
        tries = _shrinking(guess, self._partial, self._knobs, self._lowered)
        while not self._is_spent and (tried := next(tries, None)):
            self._lowered.update([tried])
            yield tried

    def _fall_back(self, guess: Schedule) -> tuple[Schedule, core.Program] | None:
        """The first of the slower schedules that lowers. If even the leanest overflows a memory, no other is tried."""
        lean, least = next(_shrinking(leanest(self._knobs.traits), self._partial, self._knobs, {}))
        if isinstance(least, CapacityError):
            return None
        for slower in fallbacks(guess, self._knobs.traits):
            for schedule, outcome in self._shrunk(slower):
                if isinstance(outcome, core.Program):
                    return schedule, outcome
        if self._is_spent and isinstance(least, core.Program):
            note = f"the kernel is so long that only {self._most} schedules were tried, so its tiles are the smallest"
            return lean, replace(least, notes=(*least.notes, note))
        return None

    def _program(self, schedule: Schedule) -> core.Program:
        program = self._lowered[schedule]
        assert isinstance(program, core.Program)
        return program

    def _estimate(self, schedule: Schedule) -> Estimate:
        from ..cost import estimate

        if schedule not in self._estimates:
            self._estimates[schedule] = estimate(self._program(schedule), self._problem, self._costs)
        return self._estimates[schedule]

    def _fastest(self, schedules: Collection[Schedule]) -> Schedule:
        return min(schedules, key=lambda schedule: self._estimate(schedule).time_us if len(schedules) > 1 else 0)

    def _improved(self, best: Schedule) -> Schedule:
        from ..cost import roofline

        body = self._problem.kernel.body
        budget = min(_MOST_LOWERINGS, _MOST_STATEMENTS * len(body) // max(len(tile.walk(body)), 1)) * len(body)
        steps = max(budget - len(self._lowered), min(budget // 2, _FEWEST_STEPS))
        if not steps or not (start := self._priced(self._guesses[best], best)).start.estimate.blocks:
            return best
        roof_us = roofline(self._problem, self._costs).attainable.time_us
        return descend(start, roof_us, self._knobs, self._price, steps).start.schedule

    def _price(self, guess: Schedule) -> Priced | None:
        """A guess as it is, if it fits."""
        schedule = self._knobs.complete(guess | self._partial)
        self._lowered.update(islice(_shrinking(guess, self._partial, self._knobs, self._lowered), 1))
        return self._priced(guess, schedule) if isinstance(self._lowered[schedule], core.Program) else None

    def _priced(self, guess: Schedule, schedule: Schedule) -> Priced:
        return Priced(guess, Start(schedule, self._estimate(schedule)), self._program(schedule))


def _shrinking(
    guess: Schedule, partial: Schedule, knobs: Knobs, tried: dict[Schedule, core.Program | ScheduleError]
) -> Iterator[tuple[Schedule, core.Program | ScheduleError]]:
    """Lowers ever smaller versions of a guess until one fits, or `partial` leaves nothing to shrink."""
    smaller: Schedule | None = guess
    while smaller and (schedule := knobs.complete(smaller | partial)) not in tried:
        try:
            yield schedule, lower(knobs.traits.problem, schedule)
            return
        except ScheduleError as error:
            yield schedule, error
            if not isinstance(error, CapacityError):
                return
            change = next(filter(None, (knob.make_room(schedule, error, partial) for knob in knobs)), None)
            roomy = replace(smaller, slice=guess.slice, buffers_of=guess.buffers_of)
            smaller = smaller | change if change else _shrink(roomy, error, partial, knobs.traits)


def _shrink(guess: Schedule, error: CapacityError, partial: Schedule, traits: Traits) -> Schedule | None:
    """Shrinks the open tile that costs least to shrink, in the task loop that overflowed, or else drops a buffer."""
    tiles = {**guess.tile, **partial.tile}
    for part in traits.by_task_loop() if len(traits.task_loops) > 1 else ():
        if part.task_loops[0].span in error.loops and (smaller := _shrink(guess, error, partial, part)):
            return smaller
    names = _culprits(error, traits, tiles)
    loops = {
        name: loop for name, loop in traits.tile.items() if name not in partial.tile and tiles[name] > loop.granule
    }
    ranked = sorted(loops, key=lambda name: (name not in names, loops[name].granule, -tiles[name]))
    if not ranked:
        fewer = (guess.buffers or 1) - 1
        if fewer and partial.buffers is None:
            return replace(guess, buffers=fewer)
        return _below_granule(guess, partial, traits) if error.space is core.Space.UB else None
    name, block = ranked[0], loops[ranked[0]].granule
    size = tiles[name] // 2 if traits.matmuls else int(tiles[name] / max(error.excess, 1.25))
    if not traits.matmuls and size >= block:  # as even a cut as that size allows
        size = -(-loops[name].extent // -(-max(loops[name].extent, 1) // (size // block * block)))
    return replace(guess, tile={**guess.tile, name: min(round_up(max(size, 1), block), tiles[name] - 1)})


def _culprits(error: CapacityError, traits: Traits, tiles: Mapping[str, int]) -> set[str | None]:
    """The loops whose tiles fill the memory that overflowed."""
    results = {name for found in traits.matmuls for name in (found.m, found.n)}
    depths = {found.k for found in traits.matmuls}
    if error.knob:
        return {error.knob}
    if error.space is core.Space.UB:
        lanes = {shape: traits.lanes(shape, tiles) for shape in traits.vector_shapes}
        return {name for shape, size in lanes.items() if 2 * size >= max(lanes.values()) for name in shape}
    return results if error.space is core.Space.L0C else results | depths


def _below_granule(guess: Schedule, partial: Schedule, traits: Traits) -> Schedule | None:
    """The last resort: halves the largest open tile, although that wastes lanes."""
    open_tiles = {name: size for name in traits.tile if name not in partial.tile and (size := guess.tile[name]) > 1}
    if not open_tiles:
        return None
    name = max(open_tiles, key=open_tiles.__getitem__)
    return replace(guess, tile={**guess.tile, name: open_tiles[name] // 2})
