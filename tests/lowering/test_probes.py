"""Each path through lowering gives the eager run's answer, on both architectures, under random schedules."""

import random

import pytest

from support.lowering import A2, A5, checked_run, problem_of
from support.probes import PROBES, SHAPE
from support.schedules import random_schedule


@pytest.mark.parametrize("soc", [A5, A2])
@pytest.mark.parametrize("name", PROBES)
def test_probe_matches_the_eager_run(name, soc):
    schedule, _ = random_schedule(problem_of(PROBES[name], SHAPE, soc), random.Random(f"{name} {soc}"))
    checked_run(PROBES[name], SHAPE, schedule, soc)


@pytest.mark.parametrize("soc", [A5, A2])
@pytest.mark.parametrize("name", ["triangular", "gated"])
def test_every_axis_of_a_dot_can_step_through_l0(name, soc):
    checked_run(PROBES[name], SHAPE, "tile m=48 n=64 k=64; inner m=16 n=48 k=32; cores 2", soc)
