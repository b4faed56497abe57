"""How long the compiler takes, and how that grows with the kernel and with the shape.

    python benchmarks/compile_time.py

Each figure is the median CPU time of several runs in a warm process. "To source" starts from the Python function and
includes choosing the default schedule.
"""

import runpy
import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

from named import kernel_named

import tiledsl as td
from tiledsl.chips import find_chip
from tiledsl.codegen.cost import estimate, load_costs
from tiledsl.codegen.pipeline import lower
from tiledsl.codegen.problem import Problem
from tiledsl.codegen.scheduling.choose import choose
from tiledsl.frontend import parse
from tiledsl.language.signature import plain_function
from tiledsl.schedule import Schedule

CHIPS = "Ascend950PR_9579", "Ascend910B1"
CASES = [
    ("add", {"M": 4096, "N": 4096}),
    ("rmsnorm", {"M": 2048, "N": 4096}),
    ("rmsnorm", {"M": 2**24, "N": 4096}),
    ("softmax", {"M": 2048, "N": 4096}),
    ("layer_norm", {"M": 2048, "N": 4096}),
    ("matmul", {"M": 1024, "N": 1024, "K": 1024}),
    ("matmul", {"M": 65536, "N": 65536, "K": 65536}),
    ("attention", {"B": 1, "G": 8, "R": 4, "S": 2048, "L": 2048, "D": 128}),
]
CHAIN = """
import tiledsl as td
T, (M, N) = td.dtype_var("T", td.f16), td.dims("M N")

@td.kernel
def chain(x: td.In[T, M, N], y: td.Out[T, M, N]):
    for m in td.tasks(M):
        n = td.whole(N)
        v = x[m, n].to(td.f32)
{body}
        y[m, n] = v.to(T)
"""
LINK = "        v = v * td.rsqrt(td.sum(v * v, n) / N + 1e-6)\n        v = td.where(v > 0, v, td.exp(v) - {})\n"


def milliseconds(work, runs=5):
    work()
    times = []
    for _ in range(runs):
        start = time.process_time()
        work()
        times.append(1e3 * (time.process_time() - start))
    return statistics.median(times)


def peak_megabytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def report(label, fn, shape, soc):
    def to_source():
        return td.kernel(plain_function(fn)).options(soc=soc).emit(shape=shape)

    problem = Problem(parse(fn, {"T": td.f16}), find_chip(soc), shape)
    schedule, costs = choose(problem, Schedule())[0], load_costs(problem.chip)
    priced = milliseconds(lambda: estimate(lower(problem, schedule), problem, costs))
    print(f"{label:44}{milliseconds(to_source):12.1f}{priced:18.1f}{peak_megabytes(to_source):10.1f}")


def main():
    for soc in CHIPS:
        print(f"{soc + ', measured':44}{'to source ms':>12}{'lower+estimate ms':>18}{'peak MB':>10}")
        for name, shape in CASES:
            kernel = kernel_named(name)
            report(f"{name} {'x'.join(map(str, shape.values()))}", kernel.fn, shape, soc)
        with tempfile.TemporaryDirectory() as folder:
            for links in (10, 100):
                path = Path(folder, f"chain{links}.py")
                path.write_text(CHAIN.format(body="".join(LINK.format(at) for at in range(links))))
                report(
                    f"a kernel of {2 * links} lines", runpy.run_path(str(path))["chain"].fn, {"M": 2048, "N": 512}, soc
                )
        print()


if __name__ == "__main__":
    main()
