"""Checks and times a microbenchmark on a card."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping

import numpy as np

from tiledsl.calibration.suite import Microbenchmark
from tiledsl.errors import CheckError
from tiledsl.runtime.case import Case
from tiledsl.runtime.device import Device
from tiledsl.runtime.executable import Executable
from tiledsl.runtime.layout import Array

WARM_UPS, REPEATS = 3, 7
BATCH_US, BATCH_LIMIT = 2000.0, 500  # the work, and the most launches, between one pair of events


def case_of(benchmark: Microbenchmark) -> Case:
    """Inputs of ones, and outputs of NaN."""
    dims = benchmark.problem.shape
    arrays = {
        tensor.name: np.full(
            [extent.evaluate(dims) for extent in tensor.shape], 1 if tensor.role == "in" else np.nan, tensor.dtype.numpy
        )
        for tensor in benchmark.problem.kernel.tensors
    }
    return Case(arrays, {}, dims)


def check(benchmark: Microbenchmark, outputs: Mapping[str, Array]) -> None:
    for name, array in outputs.items():
        expected = benchmark.expected(name)
        if not 0.999 * expected <= float(array.min()) <= float(array.max()) <= 1.001 * expected:
            cause = f"the microbenchmark '{benchmark.name}' gave a wrong {name}, so nothing was calibrated"
            raise CheckError(cause, "report it, with the output of `tiledsl doctor`")


def time_on(device: Device, benchmark: Microbenchmark) -> float:
    """The median of several batches of launches, in microseconds. A wrong result has no time."""
    with Executable(benchmark.program, device).stage(case_of(benchmark)) as staged:
        staged.run(WARM_UPS)
        check(benchmark, staged.fetch())
        launches = min(math.ceil(BATCH_US / max(staged.time(), 1e-3)), BATCH_LIMIT)
        return statistics.median(staged.time(launches) for _ in range(REPEATS))
