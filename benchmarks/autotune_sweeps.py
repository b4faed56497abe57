"""Offline sweeps: how long the whole command takes, and how near 30 trials come to 400. All times are estimated.

python benchmarks/autotune_sweeps.py [speed] [convergence]
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time

from named import target_named

from tiledsl.autotune.search.local_search import LocalSearch
from tiledsl.autotune.search.sampler import Sampler
from tiledsl.autotune.store.trials import Trial
from tiledsl.autotune.tuning import make_space
from tiledsl.cli.target import read_target
from tiledsl.codegen.cost import load_costs

SOC = "Ascend950PR_9579"
RMSNORM = "rmsnorm", "M=2048,N=4096"
ATTENTION = "attention", "B=1,G=8,R=4,S=2048,L=2048,D=128"
CONVERGING = [
    RMSNORM,
    ("add", "M=1,N=4000000"),
    ("softmax", "M=64,N=151936"),
    ("rope", "M=4096,H=32,D=64"),
    ("matmul", "M=16,N=4096,K=8192"),
    ("linear_silu", "M=1000,N=3072,K=768"),
    ATTENTION,
]


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def sweep(name: str, shape: str, trials: int) -> float:
    """Runs the command in an empty home, so that it includes making the database and building the winner."""
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, "-m", "tiledsl.cli", "autotune", target_named(name), "--shape", shape]
        command += ["--trials", str(trials), "--soc", SOC, "--device", "emulator", "-o", home, "--json"]
        command += ["--arg", "scale=0.088"] * (name == "attention")
        wall, cpu = time.perf_counter(), cpu_seconds()
        done = subprocess.run(command, env=os.environ | {"TILEDSL_HOME": home}, check=True, capture_output=True)
        wall, cpu = time.perf_counter() - wall, cpu_seconds() - cpu
    ran = json.loads(done.stdout)["trials"]
    print(f"{name:10} {ran:5} trials {wall:6.1f} s, {cpu:6.1f} s of CPU (measured)", flush=True)
    return cpu


def speed() -> None:
    sweep(*RMSNORM, 50)
    sweep(*ATTENTION, 100)
    hundred, thousand = sweep(*RMSNORM, 100), sweep(*RMSNORM, 1000)
    print(f"1,000 trials take {thousand / hundred:.1f} times as long as 100")


def convergence() -> None:
    print(f"{'best estimate, us':44} {'default':>9} {'30 trials':>9} {'400':>9} {'gap':>6}")
    for name, shape in CONVERGING:
        target = read_target(target_named(name), [shape], soc=SOC)
        costs = load_costs(target.chip)
        space, default = make_space(target.problem(), target.schedule, "", costs)
        sampler, trials = Sampler(LocalSearch(space, default, costs, 0), (), False, 0), list[Trial]()
        while len(trials) < 400 and (point := sampler.propose(trials)) is not None:
            each = sampler.local.candidates[point]
            trials.append(
                Trial(len(trials), point, "", each.fingerprint, each.estimate_us, (), "ok", "", each.estimate_us)
            )
        first, few, many = (min(trial.estimate_us for trial in trials[:count]) for count in (1, 30, 400))
        print(f"{f'{name} {shape}':44} {first:9.2f} {few:9.2f} {many:9.2f} {few / many - 1:6.1%}", flush=True)


if __name__ == "__main__":
    for part in (speed, convergence):
        if not sys.argv[1:] or part.__name__ in sys.argv[1:]:
            part()
