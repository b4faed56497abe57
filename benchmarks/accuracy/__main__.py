"""Cross-validates the cost model on published timings: `python benchmarks/accuracy`.

With `--write` it also fits all the timings and rewrites the shipped cost tables. Nothing in it is random.
"""

import argparse
import itertools
import sys
from pathlib import Path

from timings import read_timings
from training import DOUBTS, LONG_US, PER_CHIP, costs_for, starting_entry, train

from tiledsl.codegen.cost.fitting import error_band
from tiledsl.codegen.cost.pricing import price
from tiledsl.codegen.cost.table import REFERENCE_CHIPS, Entry
from tiledsl.errors import KernelError

FOLDS = 5
TABLES = Path(__file__).parents[2] / "codegen/cost/tables"


def usable_timings():
    usable = []
    for timing in read_timings():
        try:
            if timing.first_workload.blocks:
                usable.append(timing)
        except KernelError as error:
            print(f"left out: {timing.group} {timing.name}: {error.cause}")
    return usable


def folds(timings):
    """Operators are dealt out row by row. A ladder stays whole, so the fit that it tests sees none of it."""
    ladders = sorted({timing.group for timing in timings if timing.is_ladder})
    places = [ladders.index(timing.group) if timing.is_ladder else row for row, timing in enumerate(timings)]
    for fold in range(FOLDS):
        held_out = [timing for timing, place in zip(timings, places, strict=True) if place % FOLDS == fold]
        yield [timing for timing in timings if timing not in held_out], held_out


def cross_validate(timings):
    """Each timing's estimate under constants, and a schedule, that were found without it."""
    estimates = {}
    for fold, (seen, held_out) in enumerate(folds(timings), 1):
        print(f"NpuArch {timings[0].chip.arch}: fold {fold} of {FOLDS}", file=sys.stderr)
        values = train(seen).values
        for timing in held_out:
            costs = costs_for(timing.chip, values)
            estimates[timing] = price(timing.workload(costs), costs.constants).time_us
    return estimates


def ordered_pairs(timings, times):
    """Of the pairs of one ladder that differ by more than 5%, how many are in the right order. A tie is wrong."""
    right = total = 0
    for one, other in itertools.permutations(timings, 2):
        if one.is_ladder and one.group == other.group and one.time_us > 1.05 * other.time_us:
            total += 1
            right += times[one] > 1.001 * times[other]
    return f"{right} of {total}" if total else ""


def selections(timings):
    operators = [timing for timing in timings if not timing.is_ladder and not timing.unexplained]
    ladders = [timing for timing in timings if timing.is_ladder and timing.program is None]
    yield f"910B operators of {LONG_US} us and up", [timing for timing in operators if timing.time_us >= LONG_US]
    yield "910B operators without softmax and cast", [t for t in operators if t.group not in ("softmax", "cast")]
    yield "910B operators, all", operators
    yield "Ladders that schedules express", ladders
    for arch in REFERENCE_CHIPS:
        yield f"- on NpuArch {arch}", [timing for timing in ladders if timing.chip.arch == arch]
    yield "Ladders that only read", [timing for timing in timings if timing.program and not timing.unexplained]
    unexplained = [timing for timing in timings if timing.unexplained]
    yield "Left out: vocabulary-sized matmuls, m <= 4", [timing for timing in unexplained if not timing.is_ladder]
    yield "Left out: all cores read one narrow matrix", [timing for timing in unexplained if timing.is_ladder]


def print_table(estimates):
    roofs = {timing: timing.roofline_us for timing in estimates}
    print("| Timings | Rows | Model: median, 90th percentile | Roofline | Model: pairs in order | Roofline |")
    print("|---|---|---|---|---|---|")
    for title, chosen in selections(list(estimates)):
        measured = [timing.time_us for timing in chosen]
        bands = [error_band([times[timing] for timing in chosen], measured, "") for times in (estimates, roofs)]
        cells = [f"{band.median:.1%}, {band.p90:.1%}" for band in bands]
        cells += [ordered_pairs(chosen, times) for times in (estimates, roofs)]
        print(f"| {title} | {len(chosen)} | {' | '.join(cells)} |")


def write_tables(timings, estimates):
    """One table for each chip with timings. The reference chip's has the constants that the architecture shares."""
    fitted = train(timings)
    tested = [timing for timing in timings if not timing.unexplained and timing.group not in ("softmax", "cast")]
    chips = " and ".join(sorted({timing.chip.name for timing in tested}))
    source = f"{FOLDS}-fold cross-validation on {len(tested)} published timings of {chips}"
    band = error_band([estimates[timing] for timing in tested], [timing.time_us for timing in tested], source)
    for chip in dict.fromkeys(timing.chip for timing in timings):
        names = list(DOUBTS[chip.arch] if chip.name == REFERENCE_CHIPS[chip.arch] else PER_CHIP)
        after = costs_for(chip, fitted.values)
        entries = {
            name: Entry(after.entries[name].value, "fitted", f"published timings, from {old.value:g} ({old.kind})")
            for name in names
            if (old := starting_entry(name, chip)).value != after.entries[name].value
        }
        origin = f"fitted to published timings, {sum(timing.chip == chip for timing in timings)} of them on this chip"
        path = TABLES / f"{chip.name}.json"
        path.write_text(after.updated(entries, origin=origin, error=band).text(list(entries)), encoding="utf-8")
        print(f"wrote {path}", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="fit all the timings, and rewrite the shipped tables")
    parser.add_argument("--rows", action="store_true", help="also print every timing and its estimate")
    options = parser.parse_args()
    timings, estimates = usable_timings(), {}
    for arch in REFERENCE_CHIPS:
        own = [timing for timing in timings if timing.chip.arch == arch]
        estimates |= cross_validate(own)
        if options.write:
            write_tables(own, estimates)
    for timing in timings if options.rows else ():
        times = f"measured {timing.time_us:10.1f} us, estimated {estimates[timing]:10.1f} us"
        print(f"{timing.group:20} {timing.name:32} {times} {estimates[timing] / timing.time_us - 1:+6.0%}")
    print_table(estimates)


if __name__ == "__main__":
    main()
