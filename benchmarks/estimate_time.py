"""The CPU time of one estimate, on a usual shape and on a far larger one: `python benchmarks/estimate_time.py`."""

import runpy
import time
from pathlib import Path

from tiledsl.codegen.cost import estimate, load_costs

EXAMPLES = Path(__file__).parents[1] / "examples"
CHIPS = ("Ascend950PR_9579", "Ascend910B1")
SHAPES = {
    "rmsnorm": lambda scale: {"M": 2048 * scale**2, "N": 4096},
    "matmul": lambda scale: dict.fromkeys("MNK", 4096 * scale),
    "attention": lambda scale: {"B": 2 * scale, "G": 4, "R": 4, "S": 4096 * scale, "L": 4096 * scale, "D": 128},
}


def milliseconds(name, soc, scale):
    kernel = runpy.run_path(str(EXAMPLES / f"{name}.py"))[name].options(soc=soc)
    problem = kernel._problem((), SHAPES[name](scale), None, {})
    program, costs = kernel._plan(problem).program, load_costs(problem.chip)
    times = []
    for _ in range(15):
        start = time.process_time()
        estimate(program, problem, costs)
        times.append(time.process_time() - start)
    return 1000 * sorted(times)[len(times) // 2]


def main():
    print(f"| Measured CPU time | {' | '.join(f'{soc}: usual, 32x larger' for soc in CHIPS)} |")
    print("|---" * (1 + len(CHIPS)) + "|")
    for name in SHAPES:
        cells = [", ".join(f"{milliseconds(name, soc, scale):.1f} ms" for scale in (1, 32)) for soc in CHIPS]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
