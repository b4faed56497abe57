"""Fits one architecture's constants to published timings."""

import math
from collections import Counter

from tiledsl.codegen.cost.constants import DESCRIPTIONS
from tiledsl.codegen.cost.fitting import Prior, fit
from tiledsl.codegen.cost.pricing import price
from tiledsl.codegen.cost.table import REFERENCE_CHIPS, Entry, published_costs

# The constants to fit, and the factor by which the published or assumed value may well be wrong.
_SHARED = {
    **{"dram_bandwidth": 1.2, "dram_write_cost": 1.15, "dram_run_overhead": 3, "unaligned_overhead": 4},
    **{"l2_bandwidth": 1.1, "l2_usable": 1.1, "transfer_setup": 2, "miss_run_overhead": 3},
    **{"l2_latency": 1.5, "dram_latency": 1.5, "store_latency": 1.5, "latency_overlap": 2},
    **{
        "ub_load_rate": 1.2,
        "ub_miss_rate": 1.5,
        "l1_load_rate": 1.08,
        "l1_miss_rate": 1.5,
        "mmad_setup": 2,
        "transfer_row": 2,
    },
}
DOUBTS = {
    3510: _SHARED | {"load_store": 1.3, "function_call": 1.5, "issue_window": 1.5, "unroll_gain": 2},
    2201: _SHARED
    | {"launch": 3, "vector_core_start": 2, "cube_core_start": 2, "l2_warm": 2, "l2_dirty": 2, "cold_instruction": 3}
    | {"ub_store_rate": 1.3, "l0c_store_rate": 1.5, "call_setup": 1.5, "call_latency": 1.5, "scalar_issue": 2},
}
# SKUs differ in their memory. And one was timed inside inference runs, where L2 holds the work of earlier kernels.
PER_CHIP = ("dram_bandwidth", "l2_warm", "l2_dirty")

# The relative error to expect. A ladder states its tiling, while a library kernel's is unknown.
_LADDER_NOISE, _PIPE_NOISE, _OPERATOR_NOISE = 0.03, 0.1, 0.08
_SHORT_ROWS = 4  # more short launches than this of one operator say little more
LONG_US = 20


def _key(name, chip):
    return f"{name} of {chip.name}" if name in PER_CHIP and chip.name != REFERENCE_CHIPS[chip.arch] else name


def costs_for(chip, values):
    """A chip's table with fitted values in it."""
    entries = {
        name: Entry(values[key], "fitted", "") for name in DOUBTS[chip.arch] if (key := _key(name, chip)) in values
    }
    return published_costs(chip).updated(entries)


def _trust(timings):
    """The noise and the weight of each figure."""
    short = Counter(timing.group for timing in timings if timing.time_us < LONG_US)
    for timing in timings:
        weight = min(_SHORT_ROWS / short[timing.group], 1) if timing.time_us < LONG_US else 1
        yield _LADDER_NOISE if timing.is_ladder else _OPERATOR_NOISE, weight
        yield from [(_PIPE_NOISE, 1)] * len(timing.pipes_us)


def starting_entry(name, chip):
    if _key(name, chip).startswith("l2_dirty of"):  # timed among other kernels, so nothing is known of what L2 held
        return Entry(0.5, "assumed", "")
    if _key(name, chip).startswith("dram_bandwidth of"):  # the published figure is the reference chip's
        return Entry(chip.ini_bytes_per_s / 1e9, "documented", "")
    return published_costs(chip).entries[name]


def train(timings):
    """The fit for timings of one architecture. It is made twice, as the constants steer the choice of schedules."""
    timings = [timing for timing in timings if not timing.unexplained]
    first = _fit(timings, [timing.first_workload for timing in timings])
    costs = {timing.chip: costs_for(timing.chip, first.values) for timing in timings}
    return _fit(timings, [timing.workload(costs[timing.chip]) for timing in timings])


def _fit(timings, workloads):
    chips = list(dict.fromkeys(timing.chip for timing in timings))
    priors = {}
    for chip in chips:
        for name, doubt in DOUBTS[chip.arch].items():
            most = 1 if DESCRIPTIONS[name].unit == "share" else math.inf
            priors[_key(name, chip)] = Prior(starting_entry(name, chip).value, doubt, most)

    def predict(values):
        constants = {chip.name: costs_for(chip, values).constants for chip in chips}
        times = []
        for timing, workload in zip(timings, workloads, strict=True):
            priced = price(workload, constants[timing.chip.name])
            times += [priced.time_us, *(priced.pipes[name] for name in timing.pipes_us)]
        return times

    measured = [time for timing in timings for time in (timing.time_us, *timing.pipes_us.values())]
    return fit(predict, measured, priors, *zip(*_trust(timings), strict=True))
