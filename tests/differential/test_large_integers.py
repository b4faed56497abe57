"""Large and negative integers in indices, bounds and masks act as Python's do, in every way that a kernel runs.

The usual run is short and always the same. With `--kernels N` each test takes N fresh seeds, and prints any that fails.
"""

import random

import numpy as np
import pytest

from support.differential import define, on_emulator, on_pypto_model
from support.large_integers import generate
from support.lowering import A2, A5
from support.schedules import random_schedule
from tiledsl.chips import find_chip
from tiledsl.codegen.gym.reference import Reference
from tiledsl.codegen.pipeline import lower
from tiledsl.codegen.problem import Problem
from tiledsl.frontend import parse
from tiledsl.language.eager import run_eager
from tiledsl.runtime.case import Case

USUAL = {"test_the_eager_run": 40, "test_the_emulator": 3, "test_the_pypto_model": 4, "test_the_gym_reference": 20}


def pytest_generate_tests(metafunc):
    metafunc.parametrize(
        "seed", range(metafunc.config.getoption("--kernels") or USUAL[metafunc.function.__name__]), indirect=True
    )


@pytest.fixture
def seed(request):
    chosen = random.randrange(10**9) if request.config.getoption("--kernels") else request.param
    print(f"seed {chosen}")
    return chosen


def check(seed, prepare):
    """`prepare(kernel, example)` gives a function from a case to its outputs."""
    example = generate(random.Random(seed))
    run = prepare(define(example.source), example)
    for scalars, expected in example.calls:
        found = run(Case({name: array.copy() for name, array in example.arrays.items()}, scalars, example.shape))
        for name, wanted in expected.items():
            context = f"{name} at {example.shape} with {scalars}\n{example.source}"
            np.testing.assert_array_equal(found[name], wanted.astype(np.float32), context)


def compiled(back_end, soc, seed):
    def prepare(kernel, example):
        problem = Problem(parse(kernel.fn, {}), find_chip(soc), example.shape, integers=example.calls[0][0])
        schedule, _ = random_schedule(problem, random.Random(seed), largest=64)
        return back_end(lower(problem, schedule, check=True), soc)

    return prepare


def test_the_eager_run(seed):
    def prepare(kernel, example):
        def run(case):
            run_eager(kernel.fn, case.arrays, case.scalars, example.shape, {}, 23)
            return case.arrays

        return run

    check(seed, prepare)


@pytest.mark.sweep(3)
@pytest.mark.parametrize("soc", [A5, A2])
def test_the_emulator(seed, soc):
    check(f"{seed} on {soc}", compiled(on_emulator, soc, seed))


def test_the_pypto_model(seed):
    pytest.importorskip("torch")
    check(seed, compiled(on_pypto_model, A5, seed))


def test_the_gym_reference(seed):
    torch = pytest.importorskip("torch")

    def prepare(kernel, example):
        reference, scope = Reference(parse(kernel.fn, {})), {"torch": torch}
        exec(reference.function("golden", "", wide=False), scope)

        def run(case):
            tensors = (torch.from_numpy(case.arrays[tensor.name]) for tensor in reference.interface.tensors)
            results = zip(reference.interface.written, scope["golden"](*tensors, **case.scalars), strict=True)
            return {tensor.name: result.numpy() for tensor, result in results}

        return run

    check(seed, prepare)
