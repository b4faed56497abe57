"""Runs a generated kernel eagerly and through a back end, and compares the two."""

import contextlib
import hashlib
import linecache

import numpy as np

from support.schedules import random_schedule
from tiledsl.chips import find_chip
from tiledsl.codegen.pipeline import lower
from tiledsl.codegen.problem import Problem
from tiledsl.codegen.scheduling.choose import choose
from tiledsl.codegen.scheduling.traits import traits_of
from tiledsl.frontend import parse
from tiledsl.language.eager import run_eager
from tiledsl.runtime.case import Case
from tiledsl.runtime.device import choose_device
from tiledsl.runtime.executable import Executable
from tiledsl.schedule import Schedule

SCALARS = {"gain": 2.0, "shift": 3}


def define(source, name="generated"):
    """The kernel that `source` defines, with its text kept where a notebook keeps its cells."""
    file = f"<kernel {hashlib.sha1(source.encode()).hexdigest()[:8]}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    namespace = {}
    exec(compile(source, file, "exec"), namespace)
    return namespace[name]


def eager_outputs(kernel, arrays, shape, tiles=None):
    outputs = {name: array.copy() for name, array in arrays.items()}
    run_eager(kernel.fn, outputs, SCALARS, shape, {}, tiles)
    return outputs


def assert_same(generated, found, expected, context):
    for tensor in generated.tensors:
        if tensor.role in ("Out", "InOut"):
            got, wanted = (each[tensor.name].astype(np.float64) for each in (found, expected))
            wrong = np.argwhere(~np.isclose(got, wanted, rtol=0 if tensor.exact else 2e-5, atol=0, equal_nan=True))
            if len(wrong):
                at = tuple(wrong[0].tolist())
                problem = f"{tensor.name}{list(at)} is {got[at]}, not {wanted[at]} ({len(wrong)} of {got.size} wrong)"
                raise AssertionError(f"{problem}; {context}")


def on_emulator(program, soc):
    executable = Executable(program, choose_device(soc, "emulator"))
    return lambda case: executable.run(case).outputs


def on_pypto_model(program, soc):
    from support.pypto_model import run_program

    return lambda case: run_program(program, case.arrays, case.scalars)


def _schedule(problem, rng):
    """A random one or, now and then and whenever those tiles are too large, the one that a user would get."""
    if rng.random() < 0.9:
        with contextlib.suppress(AssertionError):
            draws = min(40, traits_of(problem).most_lowerings // 8)  # a long kernel is slow to refuse
            return random_schedule(problem, rng, rng.choice([64, 64, 128, 256]), draws)[0]
    return choose(problem, Schedule())[0]


def check_back_end(generated, rng, soc, back_end, shapes=3):
    """Compiles for one random shape and schedule, then runs that program at up to `shapes` shapes that it serves."""
    kernel, first = define(generated.source), generated.shape(rng)
    problem = Problem(parse(kernel.fn, {}), find_chip(soc), first, integers={"shift": SCALARS["shift"]})
    problem = problem.printed_as("pypto" if back_end is on_pypto_model else "ascendc")
    schedule = _schedule(problem, rng)
    program = lower(problem, schedule, check=True)
    others = [generated.shape(rng) | {dim: first[dim] for dim in first.keys() & {"D"}} for _ in range(4 * shapes)]
    served = [shape for shape in others if all(guard.evaluate(shape | SCALARS) for guard in program.guards)]
    run = back_end(program, soc)
    for seed, shape in enumerate([first, *served][:shapes]):
        arrays, context = generated.arrays(shape, seed), f"{soc}, compiled for {first}, run at {shape}, {schedule}"
        expected = eager_outputs(kernel, arrays, shape)
        if generated.reference:
            assert_same(generated, expected, generated.reference(arrays, shape), f"the eager run at {shape}")
        try:
            found = run(Case(arrays, SCALARS, shape))
        except Exception as error:
            error.add_note(context)
            raise
        assert_same(generated, found, expected, context)
