"""Greedy steps on the cost model, from the best first guess towards the roof."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from tiledsl.ir import core
from tiledsl.ir.core import Space
from tiledsl.schedule import Schedule

from .knobs import Knobs
from .knobs.knob import Start
from .traits import Traits

_LEAST_HOPE = 0.05
_LEAST_GAIN = 0.02
_SLACK = 1.2  # not all that a memory holds grows with its largest tile


class Priced(NamedTuple):
    """A schedule that fits. Its `guess` leaves open what follows from the tiles."""

    guess: Schedule
    start: Start
    program: core.Program


def descend(
    best: Priced, roof_us: float, knobs: Knobs, price: Callable[[Schedule], Priced | None], budget: int
) -> Priced:
    """Tries the most hopeful step that any knob offers, `budget` times at most, and keeps each that gains."""
    failed: set[Schedule] = set()
    for _ in range(budget):
        estimate = best.start.estimate
        gap = max(estimate.core_us - max(roof_us, estimate.dram_us), 0.0) / estimate.time_us
        offers = (step for knob in knobs for step in knob.steps(best.start, gap))
        steps = [step for step in offers if step.hope >= _LEAST_HOPE and step.change not in failed]
        steps = [step for step in steps if not _outgrows(best, step.change, knobs.traits)]
        if not steps:
            break
        change = max(steps, key=lambda step: step.hope).change
        found = price(best.guess | change)
        if found and found.start.estimate.time_us < (1 - _LEAST_GAIN) * estimate.time_us:
            failed.add(Schedule(tile={name: best.start.schedule.tile[name] for name in change.tile}))  # the way back
            best = found
        else:
            failed.add(change)
    return best


def _outgrows(best: Priced, change: Schedule, traits: Traits) -> bool:
    """Whether larger tiles are sure to overflow a memory, which saves lowering them."""
    tiles = best.start.schedule.tile
    if change.buffers == 1:
        return False
    before, after = _largest_tiles(traits, tiles), _largest_tiles(traits, {**tiles, **change.tile})
    for space in before:
        placements = (each for each in best.program.placements.values() if each.buffer.space is space)
        used = max((each.address + each.buffer.copies * each.stride for each in placements), default=0)
        if (
            after[space] > before[space]
            and used * after[space] > _SLACK * traits.problem.chip.capacity(space) * before[space]
        ):
            return True
    return False


def _largest_tiles(traits: Traits, tiles: Mapping[str, int]) -> dict[Space, int]:
    """In lanes."""
    dots = [[traits.size(name, tiles) for name in (found.m, found.n, found.k)] for found in traits.matmuls]
    return {
        Space.UB: max((traits.lanes(shape, tiles) for shape in traits.vector_shapes or traits.shapes), default=0),
        Space.L1: sum((m + n) * k for m, n, k in dots),
    }
