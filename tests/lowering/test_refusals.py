"""What lowering refuses, and what it says."""

import re
import sys

import numpy as np
import pytest

import tiledsl as td
from support.examples import EXAMPLES
from support.lowering import A2, A5, checked_run, program_of
from support.probes import PROBES, SHAPE
from tiledsl import In, InOut, Out, f16, f32, i32, i64
from tiledsl.errors import InputError, KernelError, ScheduleError
from tiledsl.schedule import Schedule

M, N, K = td.dims("M N K")
BIG = {"M": 8192, "N": 8192, "K": 8192}


@pytest.mark.parametrize(
    ("name", "schedule", "words"),
    [
        ("rmsnorm", "tile q=8", "'tile' names q.*use one of: m, n"),
        ("rmsnorm", "fold n", "not an axis of a task loop"),
        ("rmsnorm", "inner n=16", "leave out 'inner'"),
        ("rmsnorm", "cores 57", "has 56 vector cores"),
        ("rmsnorm", "buffers 4", "the most is 3"),
        ("rmsnorm", "l2 z=bypass", "use one of: x, w, y"),
        ("add", "split n=2", "not a steps loop directly in a task"),
        ("add", "split q=2", "use one of: m, n"),
        ("add", "tile m=5000 n=1", "5000 rows along m.*4095"),
        ("matmul", "cores 29", "has 28 cube cores"),
        ("matmul", "inner k=24", "not a multiple of 16.*inner k=32"),
        ("matmul_int8", "inner k=48", "not a multiple of 32"),
        ("matmul", "tile m=512 n=256", "bytes of L0C"),
        ("matmul", "reuse a over m", "use one of: a over n, b over m"),
        ("matmul", "tile m=256; reuse a over n", "bytes of L1"),
    ],
)
def test_an_illegal_schedule_is_refused_with_its_numbers(name, schedule, words):
    with pytest.raises(ScheduleError, match=re.compile(words, re.DOTALL)):
        program_of(EXAMPLES[name].kernel, BIG, schedule)


def test_a_scalar_that_the_task_writes_cannot_steer_both_kinds_of_core():
    @td.kernel
    def counted(a: In[f16, M, K], count: InOut[i32, M], y: Out[f32, M]):
        k = td.whole(K)
        for m in td.tasks(td.each(M)):
            total = td.zeros(f32)
            for n in td.steps(M, stop=count[m]):
                total += td.sum(td.dot(a[m, k], a[n, k], over=k), n)
            y[m] = total
            count[m] = count[m] + 1

    with pytest.raises(KernelError, match="write count in a later task loop"):
        program_of(counted, {"M": 8, "K": 64})


def test_a_vector_result_cannot_steer_the_cube():
    @td.kernel
    def routed(score: In[f32, M], a: In[f16, M, K], b: In[f16, N, K], y: Out[f32, N]):
        m, k = td.whole(M), td.whole(K)
        for n in td.tasks(N):
            if td.argmax(score[m], m) > 0:
                y[n] = td.dot(a[0, k], b[n, k], over=k)

    with pytest.raises(KernelError, match="cannot steer a dot"):
        program_of(routed, {"M": 8, "N": 64, "K": 64})


def test_a_carried_counter_cannot_steer_the_cube():
    @td.kernel
    def packed(skip: In[i32, M], a: In[f16, M, K], b: In[f16, N, K], y: Out[f32, M, N]):
        k = td.whole(K)
        for n in td.tasks(N):
            row = 0
            for m in td.steps(td.each(M)):
                if row < M:
                    y[m, n] = td.dot(a[m, k], b[n, k], over=k)
                row += skip[m]

    with pytest.raises(KernelError, match="without carrying it through a loop"):
        program_of(packed, {"M": 8, "N": 64, "K": 64})


def test_a_refused_split_names_what_is_in_the_way():
    with pytest.raises(ScheduleError, match="cannot split j: top and den and acc must be read only") as refusal:
        program_of(PROBES["windowed"], SHAPE, "split j=2")
    assert "@td.combiner" in refusal.value.fix
    with pytest.raises(ScheduleError, match="cannot split n: it stores to y"):
        program_of(PROBES["running"], SHAPE, "split n=2")


def test_the_default_schedule_gives_every_task_loop_all_the_cores():
    program = program_of(EXAMPLES["rmsnorm_backward"].kernel, {"M": 4096, "N": 32768})
    assert 32768 // Schedule.parse(program.schedule).tile["column"] >= 40


def test_positions_past_i32_are_refused():
    with pytest.raises(InputError, match="positions along n as i32"):
        program_of(PROBES["running"], {"M": 1, "N": 2**31})


def test_fp8_is_refused_by_name_where_the_chip_has_none():
    @td.kernel
    def narrow(x: In[f32, N], y: Out[td.f8e4m3, N]):
        for n in td.tasks(N):
            y[n] = x[n].to(td.f8e4m3)

    with pytest.raises(KernelError, match="f8e4m3, which Ascend910B1 does not have"):
        program_of(narrow, {"N": 64}, soc=A2)


def test_a_bound_near_the_end_of_i32_or_i64_does_not_overflow():
    @td.kernel
    def windowed(x: In[f32, M, M], y: Out[f32, M], window: i64):
        for m in td.tasks(M):
            total = td.zeros(f32, m)
            for n in td.steps(M, start=m.pos - window, stop=m.pos + 1):
                total += td.sum(x[m, n], n)
            y[m] = total

    kernel = windowed.options(soc=A5)
    for window in (2**31 - 1, 2**32 + 1, sys.maxsize):
        assert kernel(np.ones((9, 9), np.float32), window=window).tolist() == list(range(1, 10))


def test_axes_of_no_lanes_store_nothing_and_reduce_to_their_identity():
    @td.kernel
    def shorter(x: In[f32, M, K], y: Out[f32, M], z: Out[f32, M, N]):
        k = td.whole(K)
        for m in td.tasks(M):
            y[m] = td.sum(x[m, k], k) + 1
        for m, n in td.tasks(td.each(M - 5), td.each(N - 5)):
            z[m, n] = 1.0

    run = checked_run(shorter, {"M": 3, "N": 2, "K": 0})
    assert run.outputs["y"].tolist() == [1, 1, 1]
    assert run.counters.gm_write_bytes == 12


def test_the_default_schedule_shrinks_rows_that_also_index_a_vector():
    program = program_of(PROBES["ragged_rows"], SHAPE | {"M": 1, "N": 200_000}, "tile n=8192")
    assert "m=1 " in program.schedule


def test_a_ragged_loop_that_cannot_be_dealt_points_to_the_rest_of_its_task():
    @td.kernel
    def counted(x: In[f32, M, N], y: Out[f32, M, N], count: InOut[i32, M]):
        for m in td.tasks(td.each(M)):
            count[m] += 1
            for n in td.steps(N, stop=m + 5):
                y[m, n] = x[m, n]

    with pytest.raises(ScheduleError, match="or be read outside it") as refusal:
        program_of(counted, {"M": 2, "N": 640}, "tile n=64; split n=3")
    assert "a task loop of its own" in refusal.value.fix
