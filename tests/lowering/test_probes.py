"""Each path through lowering gives the eager run's answer, on both architectures, under random schedules."""

import random

import pytest

import tiledsl as td
from support.lowering import A2, A5, checked_run, problem_of, program_of
from support.probes import PROBES, SHAPE
from support.schedules import random_schedule
from tiledsl import In, Out, f16, f32


@pytest.mark.sweep(2)
@pytest.mark.parametrize("soc", [A5, A2])
@pytest.mark.parametrize("name", PROBES)
def test_probe_matches_the_eager_run(name, soc):
    schedule, _ = random_schedule(problem_of(PROBES[name], SHAPE, soc), random.Random(f"{name} {soc}"))
    checked_run(PROBES[name], SHAPE, schedule, soc)


@pytest.mark.parametrize("soc", [A5, A2])
@pytest.mark.parametrize("name", ["triangular", "gated"])
def test_every_axis_of_a_dot_can_step_through_l0(name, soc):
    checked_run(PROBES[name], SHAPE, "tile m=48 n=64 k=64; inner m=16 n=48 k=32; cores 2", soc)


@pytest.mark.parametrize("soc", [A5, A2])
def test_a_reused_operand_that_the_vector_cores_prepare(soc):
    @td.kernel
    def upside_down(a: In[f16, 40, 130], b: In[f16, 70, 130], y: Out[f32, 40, 70]):
        for m, n in td.tasks(40, 70):
            acc = td.zeros(f32, m, n)
            for k in td.steps(130):
                acc += td.dot(a[39 - m, k], b[n, k], over=k)
            y[m, n] = acc

    run = checked_run(upside_down, {}, "tile m=16 n=16 k=32; split k=1; reuse a over n groups=1", soc)
    assert run.bytes_read["a"] == 40 * 130 * 2


@pytest.mark.sweep(3)
@pytest.mark.parametrize("soc", [A5, A2])
@pytest.mark.parametrize("sizes", [(8192, 8192), (1, 200_000), (200_000, 3)], ids=str)
def test_a_default_schedule_is_found_at_any_size(sizes, soc):
    for name, kernel in PROBES.items():
        shape = SHAPE | dict(zip("MN", sizes, strict=True)) | {"K": 4096, "S": sizes[0], "L": sizes[1]}
        assert program_of(kernel, shape, soc=soc).placements, name
