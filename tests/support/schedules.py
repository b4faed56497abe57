"""Random legal schedules."""

import random
from dataclasses import replace

from tiledsl.codegen.scheduling.choose import choose_plainly
from tiledsl.codegen.scheduling.knobs import Knobs
from tiledsl.codegen.scheduling.knobs.drain import DrainKnob
from tiledsl.codegen.scheduling.knobs.flatten import FlattenKnob
from tiledsl.codegen.scheduling.knobs.hoist import HoistKnob
from tiledsl.codegen.scheduling.knobs.lanes import LanesKnob
from tiledsl.codegen.scheduling.knobs.order import OrderKnob
from tiledsl.codegen.scheduling.knobs.pack import PackKnob
from tiledsl.codegen.scheduling.knobs.reuse import ReuseKnob
from tiledsl.codegen.scheduling.knobs.slice import SliceKnob
from tiledsl.codegen.scheduling.knobs.stages import StagesKnob
from tiledsl.errors import ScheduleError
from tiledsl.schedule import Order, Reuse, Schedule

MOST_TRIPS = 400  # of one loop, so that a long row is not cut into crumbs


def random_schedule(problem, rng, largest=None, draws=40):
    """A complete schedule, drawn by a `random.Random`, that lowers; and its program. `largest` caps tiles."""
    knobs = Knobs(problem)
    refusals = []
    for _ in range(draws):
        try:
            return choose_plainly(problem, _with_flatten(_draw(knobs, rng, largest), knobs, rng), None)
        except ScheduleError as error:
            refusals.append(error.cause)
    raise AssertionError(f"no legal schedule in {draws} draws: {refusals[-3:]}")


def _draw(knobs, rng, largest=None):
    def some(items, chance):
        return [item for item in items if rng.random() < chance]

    traits = knobs.traits
    on_cube = {name for found in traits.matmuls for name in (found.m, found.n, found.k)}
    tiles = {name: _tile(loop, name in on_cube, rng) for name, loop in traits.tile.items()}
    tiles = {name: min(size, largest or size) for name, size in tiles.items()}
    reuse = tuple(Reuse(*pair, rng.randint(1, 3)) for pair in some(knobs[ReuseKnob].pairs, 0.15)[:1])
    return Schedule(
        tile=tiles,
        inner={name: traits.inner[name] * rng.randint(1, 4) for name in some(traits.inner, 0.5)},
        slice=_slices(knobs, rng),
        cores=rng.choice([1, 2, 3, 5, traits.cores]),
        fold=tuple(some(traits.task_axes, 0.8)),
        hoist=tuple(some(knobs[HoistKnob].axes, 0.5)),
        buffers=rng.randint(1, 3),
        buffers_of={name: rng.randint(1, 2) for name in some(traits.tensors, 0.15)},
        stages={name: rng.randint(1, 4) for name in knobs[StagesKnob].loops},
        reuse=reuse,
        pack=tuple(some(knobs[PackKnob].tensors, 0.3)),
        split={name: rng.randint(2, 5) for name in some(traits.splittable, 0.35) + some(traits.dealable, 0.7)},
        order=rng.choice([Order(), Order("grouped", 2), Order("diagonal")]) if knobs[OrderKnob].applies else None,
        l2=dict.fromkeys(some(traits.tensors, 0.1), "bypass"),
        drain=dict.fromkeys(some(knobs[DrainKnob].unaligned, 0.5), "ub"),
        unroll=rng.choice([1, 1, 2, 4]) if traits.register_loops else None,
        lanes=_lanes(knobs, random.Random(f"lanes {tiles}")),
        math=random.Random(str(tiles)).choice(["exact", "fast"]),  # so that a seed keeps its other choices
    )


def _lanes(knobs, rng):
    rows = [shape[0] for shape in knobs.traits.shapes if len(shape) == 2 and shape[0] in knobs.traits.tile]
    return (rng.choice(rows),) if rows and knobs[LanesKnob].applies and rng.random() < 0.2 else None


def _slices(knobs, rng):
    relayed = [found for found in knobs[SliceKnob].relayed if rng.random() < 0.5]
    return {found.m: rng.choice([3, 8]) for found in relayed} | {found.n: 32 for found in relayed}


def _with_flatten(schedule, knobs, rng):
    """Mostly, one of the runs of axes that the kernel can flatten, if there are any."""
    runs = [tuple(axis.knob for axis in axes) for axes, _ in knobs[FlattenKnob].runs()]
    return replace(schedule, flatten=rng.choice(runs)) if runs and rng.random() < 0.7 else schedule


def _tile(loop, on_cube, rng):
    sizes = [16, 32, 48, 64, 128] if on_cube else [24, 64, 100, 128, 256, 1024] if loop.lanes else [1, 2, 3, 8, 13]
    return max(rng.choice(sizes), -(-loop.extent // MOST_TRIPS))
