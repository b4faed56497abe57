"""How many trials the autotuner needs, beside random search, plain TPE and exhaustive search. This is a simulation.

The card is our cost model with every constant moved by up to 2x either way (anew for each seed), 3% noise, and an
effect that the model lacks: a quarter more time when the last tile axis is a multiple of a size that the seed picks.
Spaces are narrowed until exhaustive search can find their true optimum. Illegal schedules cost no method a trial.

    python benchmarks/autotune_quality.py [--seeds 10] [--pairs 8]
"""

import argparse
import functools
import math
import random
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

import optuna
from named import target_named

from tiledsl.autotune.candidate import Candidate, appraise
from tiledsl.autotune.measure.remeasurement import Remeasurement
from tiledsl.autotune.search.local_search import LocalSearch
from tiledsl.autotune.search.narrowing import parse_space
from tiledsl.autotune.search.sampler import Sampler, positions
from tiledsl.autotune.store.trials import Trial
from tiledsl.autotune.tuning import make_space
from tiledsl.cli.target import read_target
from tiledsl.codegen.cost import load_costs
from tiledsl.codegen.cost.constants import DESCRIPTIONS, names_for
from tiledsl.codegen.cost.pricing import price
from tiledsl.codegen.cost.workload import workload
from tiledsl.codegen.scheduling.space import Point, Space
from tiledsl.schedule import Schedule

NEAR, BUDGET, CAP, NOISE = 1.03, 30, 300, 0.03
ROWS = "tile m=1|2|4|8|16|37 n=128|256|384|512|1024|1536|2048|4096; cores 28|42|56; buffers 1|2|3; hoist n|none"
CUBE = "tile m=32|64|96|128|192|256 n=32|64|96|128|192|256 k=64|128|256|512; buffers 1|2; order linear|grouped=4"
SKINNY = "tile m=16 n=16|32|48|64|96|128|192|256 k=64|128|192|256|512|1024; cores 14|28; buffers 1|2|3; split k=1|2|4"
LONG = "tile m=1|2|4 n=512|1024|1536|2048|3072|4096|8192|16384; cores 4|16|56; buffers 1|2|3; hoist n|none; unroll 1|2"
PAIRS = [
    ("add", "M=2048,N=4096", ROWS),
    ("rmsnorm", "M=2048,N=4096", ROWS),
    ("matmul", "M=2048,N=2048,K=2048", CUBE),
    ("softmax", "M=64,N=151936", LONG),
    ("gated", "M=512,N=11008", ROWS),
    ("layer_norm", "M=300,N=5120", ROWS),
    ("matmul", "M=16,N=4096,K=8192", SKINNY),
    ("linear_silu", "M=1000,N=3072,K=768", CUBE),
]


class Arena:
    """One kernel and shape. Every schedule is lowered once, for all seeds and methods."""

    def __init__(self, name: str, shape: str, narrowing: str) -> None:
        self.problem = problem = read_target(target_named(name), [shape], soc="Ascend950PR_9579").problem()
        self.costs = load_costs(problem.chip)
        wide, default = make_space(problem, Schedule(), narrowing, self.costs)
        named = parse_space(narrowing)
        for name, value in wide.choices(default).items():  # every other knob stays at the default
            named.setdefault(name, [value])
        self.space = Space(problem, Schedule(), named)
        self.default = self.space.nearest(wide.schedule(default))
        self.appraise = functools.cache(lambda schedule: appraise(problem, schedule, self.costs))
        found = {point: self.appraise(self.space.schedule(point)) for point in self.space.everything()}
        self.legal = {point: each for point, each in found.items() if isinstance(each, Candidate)}
        distinct = {each.fingerprint: each for each in self.legal.values()}
        self.loads = {key: (each.schedule, workload(each.program, problem)) for key, each in distinct.items()}


class Card:
    kind = "measured"

    def __init__(self, arena: Arena, seed: int) -> None:
        self.rng = rng = random.Random(f"{arena.problem.kernel.name} {arena.problem.shape} {seed}")
        moved = {}
        for name in names_for(arena.problem.chip.arch):
            value = getattr(arena.costs.constants, name) * 2 ** rng.uniform(-1, 1)
            moved[name] = min(value, 1.0) if DESCRIPTIONS[name].unit == "share" else value
        constants = replace(arena.costs.constants, **moved)
        period = rng.choice([128, 256] if arena.space.traits.matmuls else [512, 1024, 2048])
        self.truth = {
            key: price(load, constants).time_us * (1 if list(schedule.tile.values())[-1] % period else 1.25)
            for key, (schedule, load) in arena.loads.items()
        }
        self.optimum = min(self.truth.values())

    def measure(self, candidate: Candidate) -> float:
        return self.truth[candidate.fingerprint] * math.exp(self.rng.gauss(0, NOISE))

    def regret(self, candidate: Candidate) -> float:
        return self.truth[candidate.fingerprint] / self.optimum


def ours(arena: Arena, card: Card, seed: int, trials: list[Trial]) -> Iterator[Candidate]:
    local = LocalSearch(arena.space, arena.default, arena.costs, seed, lambda _, schedule, __: arena.appraise(schedule))
    sampler = Sampler(local, (), True, seed)
    while (point := sampler.propose(trials)) is not None:
        each = local.candidates[point]
        facts = str(each.schedule), each.fingerprint, each.estimate_us, each.pipes
        trials.append(Trial(len(trials), point, *facts, "ok", time_us=card.measure(each)))
        yield each


def plain_tpe(arena: Arena, card: Card, seed: int) -> Iterator[Candidate]:
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    distributions = {name: each for name, each in positions(arena.space).items() if not each.single()}
    while True:
        trial = study.ask(distributions)
        point: Point = tuple(trial.params.get(parameter.name, 0) for parameter in arena.space.parameters)
        candidate = arena.legal.get(point)
        study.tell(trial, card.measure(candidate) if candidate else math.inf)
        if candidate:
            yield candidate


def at_random(arena: Arena, seed: int) -> list[Candidate]:
    distinct = list({each.fingerprint: each for each in arena.legal.values()}.values())
    return random.Random(seed).sample(distinct, len(distinct))


def needed(card: Card, tried: Iterable[Candidate]) -> int:
    """Trials until one is truly within `NEAR` of the optimum, or `CAP`."""
    return next((at for at, each in enumerate(islice(tried, CAP), 1) if card.regret(each) <= NEAR), CAP)


def contest(arena: Arena, seed: int) -> dict[str, float]:
    card, trials = Card(arena, seed), list[Trial]()
    search = ours(arena, card, seed, trials)
    first = list(islice(search, BUDGET))
    verdict = Remeasurement(arena.space, arena.costs, card, lambda _: {}).decide(trials, arena.default)
    winner = next(each for each in first if str(each.schedule) == verdict.schedule)
    return {
        "default": card.regret(first[0]) - 1,
        "winner": card.regret(winner) - 1,
        "ours": needed(card, chain(first, search)),
        "TPE": needed(card, plain_tpe(arena, card, seed)),
        "random": needed(card, at_random(arena, seed)),
        "exhaustive": len(card.truth),
    }


def row(title: str, results: list[dict[str, float]]) -> str:
    medians = {key: statistics.median(each[key] for each in results) for key in results[0]}
    worst = statistics.quantiles([each["winner"] for each in results], n=10, method="inclusive")[-1]
    counts = " ".join(f"{medians[key]:10g}" for key in ("ours", "TPE", "random", "exhaustive"))
    return f"{title:36} {medians['default']:8.1%} {medians['winner']:8.1%} {worst:8.1%} {counts}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--pairs", type=int, default=len(PAIRS))
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print(f"Simulated card; medians over {options.seeds} seeds. Left: time above the optimum, before and after")
    print(f"{BUDGET} trials. Right: trials until one is within {NEAR - 1:.0%} of it, counted up to {CAP}.")
    print(f"{'':36} {'default':>8} {'winner':>8} {'its p90':>8} {'ours':>10} {'TPE':>10} {'random':>10} exhaustive")
    everything = []
    for name, shape, narrowing in PAIRS[: options.pairs]:
        arena = Arena(name, shape, narrowing)
        results = [contest(arena, seed) for seed in range(options.seeds)]
        print(row(f"{name} {shape}", results), flush=True)
        everything += results
    print(row("all", everything))


if __name__ == "__main__":
    main()
