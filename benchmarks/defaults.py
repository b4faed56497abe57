"""How near the default schedule comes to a 50-trial sweep, and how long it takes to choose. Times are estimated.

    python benchmarks/defaults.py [-k REGEX] [--cache FILE.json] [--rows FILE.py]

The default never bypasses L2, and has `math fast` only with a dot. The `plain` ratio holds the winner to the same.
`--cache` keeps each sweep's winner, which later runs price afresh; delete it when the compiler changes.
`--rows` adds the `ROWS` of a file, each of which starts with a kernel, a chip, a dtype and a shape.
"""

import argparse
import json
import re
import runpy
import statistics
import time
from dataclasses import replace
from pathlib import Path

from named import kernel_named

from tiledsl.autotune.search.local_search import LocalSearch
from tiledsl.autotune.search.sampler import Sampler
from tiledsl.autotune.store.trials import Trial
from tiledsl.autotune.tuning import USUAL_TRIALS, make_space
from tiledsl.codegen.cost import estimate, load_costs
from tiledsl.codegen.scheduling.choose import choose
from tiledsl.schedule import Schedule

CHIPS = "Ascend950PR_9579", "Ascend910B1"
SHAPES = {
    "add": {"M": 4096, "N": 4096},
    "add_rms_norm_quant": {"M": 2048, "N": 7168},
    "attention": {"B": 1, "G": 8, "R": 4, "S": 2048, "L": 2048, "D": 128},
    "batched_matmul": {"B": 32, "M": 512, "N": 512, "K": 128},
    "cross_entropy": {"M": 512, "N": 32000},
    "decode_attention": {"B": 4, "G": 8, "R": 4, "L": 4096, "D": 128},
    "embedding": {"M": 4096, "V": 32000, "N": 4096},
    "activate": {"N": 2048 * 4096},
    "grouped_linear": {"M": 8192, "E": 8, "N": 4096, "K": 2048},
    "append_kv": {"B": 256, "G": 8, "D": 128, "E": 128, "P": 256, "S": 128},
    "layer_norm": {"M": 2048, "N": 4096},
    "linear_silu": {"M": 1000, "N": 3072, "K": 768},
    "matmul": {"M": 16, "N": 4096, "K": 8192},
    "linear_w8a8": {"M": 2048, "N": 4096, "K": 4096},
    "paged_attention": {"B": 4, "G": 8, "R": 4, "P": 256, "S": 128, "W": 32, "D": 128, "E": 128},
    "rmsnorm": {"M": 2048, "N": 4096},
    "norm_backward": {"M": 2048, "N": 4096},
    "rope": {"M": 4096, "H": 32, "D": 64},
    "softmax": {"M": 64, "N": 151936},
    "gated": {"M": 512, "N": 11008},
}
FIXED = {"activate": {"activation": "gelu"}, "linear_w8a8": {"bias": None}, "norm_backward": {"dtotal": None}}


def rows(file):
    for name, shape in SHAPES.items():
        kernel = kernel_named(name, **FIXED.get(name, {}))
        yield from ((kernel, soc, None, shape) for soc in CHIPS)
    yield from ((kernel_named("rope", interleaved=True), soc, None, {"M": 2048, "H": 32, "D": 64}) for soc in CHIPS)
    if file:
        yield from (row[:4] for row in runpy.run_path(file)["ROWS"])


def sweep(problem, costs):
    """The fastest schedule among the tuner's trials, whether or not it would replace the default."""
    space, default = make_space(problem, Schedule(), "", costs)
    sampler, trials = Sampler(LocalSearch(space, default, costs, 0), (), False, 0), []
    while len(trials) < USUAL_TRIALS and (point := sampler.propose(trials)) is not None:
        each = sampler.local.candidates[point]
        time_us = each.estimate_us
        trials.append(Trial(len(trials), point, str(each.schedule), each.fingerprint, time_us, (), "ok", "", time_us))
    return min(trials, key=lambda trial: trial.time_us).schedule


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-k", default="", metavar="REGEX", help="only the rows whose labels match")
    parser.add_argument("--cache", type=Path, metavar="FILE.json")
    parser.add_argument("--rows", metavar="FILE.py")
    parser.add_argument("--schedules", action="store_true", help="also print both schedules")
    options = parser.parse_args()
    winners = json.loads(options.cache.read_text()) if options.cache and options.cache.exists() else {}
    print(f"{'':72}{'default us':>11}{'swept us':>11}{'ratio':>7}{'plain':>12}{'CPU ms (measured)':>19}")
    ratios = []
    for kernel, soc, dtype, shape in rows(options.rows):
        label = f"{kernel.name} {soc} {'x'.join(map(str, shape.values()))}"
        if not re.search(options.k, label):
            continue
        problem = kernel.options(soc=soc)._problem((), shape, dtype, None)
        costs = load_costs(problem.chip)
        if label not in winners:
            winners[label] = sweep(problem, costs)
            if options.cache:
                options.cache.write_text(json.dumps(winners, indent=1))
        start = time.process_time()
        schedule, program = choose(problem, Schedule())
        spent, default = 1e3 * (time.process_time() - start), estimate(program, problem).time_us
        winner = Schedule.parse(winners[label])
        plain = replace(winner, l2={}, math=schedule.math)
        swept = [estimate(choose(problem, each)[1], problem).time_us for each in (winner, plain)]
        ratios.append([default / each for each in swept])
        print(
            f"{label:72}{default:11.1f}{swept[0]:11.1f}{ratios[-1][0]:7.2f}{ratios[-1][1]:12.2f}{spent:19.0f}",
            flush=True,
        )
        if options.schedules:
            print(f"    default  {schedule}\n    swept    {winners[label]}")
    for name, column in zip(("the sweep", "the plain sweep"), zip(*ratios, strict=True), strict=False):
        print(f"against {name}: median {statistics.median(column):.2f}, worst {max(column):.2f}")


if __name__ == "__main__":
    main()
