"""The scheduled IR's text reads back exactly, after every pass."""

import random
from itertools import takewhile

import pytest

from support import pipelined
from support.differential import define
from support.equality import same
from support.examples import EXAMPLES
from support.generated import generate
from support.lowering import A2, A5, problem_of
from tiledsl import InputError
from tiledsl.codegen.pipeline import passes
from tiledsl.codegen.scheduling.choose import choose
from tiledsl.ir import scheduled as sir
from tiledsl.ir.scheduled.parse import parse_program
from tiledsl.ir.scheduled.text import format_program
from tiledsl.schedule import Schedule


def programs(problem, schedule=""):
    steps = passes(problem, choose(problem, Schedule.parse(schedule))[0])
    return list(takewhile(lambda step: isinstance(step[1], sir.Program), steps))


def assert_read_back(problem, schedule=""):
    previous = None
    for name, program in programs(problem, schedule):
        if program != previous:
            assert same(parse_program(format_program(program)), program), name
        previous = program


@pytest.mark.sweep(3)
@pytest.mark.parametrize(("name", "soc"), [(name, (A5, A2)[at % 2]) for at, name in enumerate(EXAMPLES)])
def test_examples(name, soc):
    assert_read_back(problem_of(EXAMPLES[name].kernel, EXAMPLES[name].shapes[0], soc))


@pytest.mark.parametrize("schedule", ["tile m=32 n=32 k=32; reuse a over n groups=2", "tile k=32; split k=3"])
def test_reuse_and_split(schedule):
    assert_read_back(problem_of(EXAMPLES["matmul"].kernel, {"M": 70, "N": 90, "K": 200}), schedule)


@pytest.mark.parametrize("name", pipelined.CASES)
def test_pipelines(name):
    case = pipelined.CASES[name]
    assert_read_back(problem_of(case.kernel, case.shapes[0], case.socs[-1]), f"{case.schedule}; stages {case.loop}=3")


@pytest.mark.parametrize("seed", range(8))
def test_generated_kernels(seed):
    generated = generate(rng := random.Random(seed), effort=5)
    assert_read_back(problem_of(define(generated.source), generated.shape(rng), (A5, A2)[seed % 2]))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("scheduled-ir 1", "scheduled-ir 2", "version 2, newer than 1"),
        ("phase {", "phase [", "cannot be read at line"),
        ("buffer x_ub", "buffer other", "uses the buffer x_ub, but does not declare it"),
    ],
)
def test_bad_text_is_refused(old, new, message):
    text = format_program(programs(problem_of(EXAMPLES["add"].kernel, {"M": 70, "N": 90}))[-1][1])
    with pytest.raises(InputError, match=message):
        parse_program(text.replace(old, new))
