"""How long the emulator takes to build and to run kernels with all its checks on, and the memory it needs.

python benchmarks/emulator.py [--soc Ascend950PR_9579]

These are CPU times of this host. They say nothing of a card. The exit status is 1 if a target is missed.
"""

import argparse
import os
import resource
import runpy
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[1] / "examples"
ROWS = COLUMNS = 4096
SIDE = 1024
ROUNDS = 5


def numpy_rmsnorm(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    wide = x.astype(np.float32)
    return (wide / np.sqrt((wide * wide).mean(axis=1, keepdims=True) + 1e-6) * w.astype(np.float32)).astype(np.float16)


def cpu_seconds(who: int, call: Callable[[], object]) -> float:
    before = resource.getrusage(who)
    call()
    after = resource.getrusage(who)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def fastest(call: Callable[[], object]) -> float:
    return min(cpu_seconds(resource.RUSAGE_SELF, call) for _ in range(ROUNDS))


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def normal(rows: int, columns: int) -> np.ndarray:
    """Drawn a row at a time, so that no temporary raises the peak of memory."""
    rng, values = np.random.default_rng(rows), np.empty((rows, columns), np.float16)
    for row in values:
        row[:] = rng.standard_normal(columns)
    return values


def measure(soc: str) -> list[tuple[str, float, float]]:
    """Each figure, with its target."""
    norm, product = (
        runpy.run_path(str(EXAMPLES / f"{name}.py"))[name].options(soc=soc) for name in ("rmsnorm", "matmul")
    )
    w = normal(1, COLUMNS)[0]
    build = cpu_seconds(resource.RUSAGE_CHILDREN, lambda: norm(normal(8, COLUMNS), w))

    idle = peak_bytes()
    x = normal(ROWS, COLUMNS)
    emulated = fastest(lambda: norm(x, w))
    memory = (peak_bytes() - idle) / (2 * x.nbytes + w.nbytes)
    plain = fastest(lambda: numpy_rmsnorm(x, w))
    np.testing.assert_allclose(norm(x, w), numpy_rmsnorm(x, w), rtol=2e-3, atol=1e-6)
    print(f"RMSNorm {ROWS}x{COLUMNS} f16: {emulated:.3f} s emulated, {plain:.3f} s in NumPy (measured)")

    a = normal(SIDE, SIDE)
    np.testing.assert_allclose(product(a, a), a.astype(np.float32) @ a.astype(np.float32), rtol=2e-3, atol=1e-2)
    return [
        ("first build of RMSNorm, s", build, 3),
        ("RMSNorm time, x NumPy", emulated / plain, 2),
        ("RMSNorm memory, x its tensors", memory, 3),
        (f"{SIDE}-cubed f16 matmul, s", fastest(lambda: product(a, a)), 2),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--soc", default="Ascend950PR_9579")
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(TILEDSL_HOME=home, TILEDSL_DEVICE="emulator")
        figures = measure(parser.parse_args().soc)
    for name, value, target in figures:
        print(f"{name:32}{value:6.2f}  (measured; target {target}){'' if value <= target else '  MISSED'}")
    return int(any(value > target for _, value, target in figures))


if __name__ == "__main__":
    sys.exit(main())
