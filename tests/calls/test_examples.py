"""The examples on emulated Ascend 910B chips, under random schedules and at the limits of each field."""

import random

import numpy as np
import pytest

import tiledsl as td
from support.examples import EXAMPLES, copies
from support.lowering import A2, problem_of, program_of
from support.schedules import random_schedule
from support.tracing import trace
from tiledsl.codegen.scheduling.choose import choose
from tiledsl.errors import InputError, KernelError, ScheduleError
from tiledsl.ir import core
from tiledsl.ir.calls import RowByRow
from tiledsl.schedule import Schedule


def run(name, shape, schedule="", soc=A2, dtype=None):
    example = EXAMPLES[name]
    inputs = example.inputs(shape, dtype)
    traced = trace(example.kernel.options(soc=soc, schedule=schedule), **copies(inputs))
    example.check(inputs, traced.result)
    return traced


@pytest.mark.sweep(2)
@pytest.mark.parametrize("soc", ["Ascend910B1", "Ascend910B4-1"])
@pytest.mark.parametrize("name", EXAMPLES)
def test_every_shape(name, soc):
    example, rng = EXAMPLES[name], random.Random(f"{name} {soc}")
    dtype = rng.choice(example.dtypes)
    schedule, _ = random_schedule(problem_of(example.kernel, example.shapes[0], soc, T=dtype), rng)
    for shape in example.shapes:
        problem = problem_of(example.kernel, shape, soc, T=dtype)
        try:
            choose(problem, schedule)
        except ScheduleError:  # a wider head, or a row that now fits one tile, may need more UB
            schedule, _ = random_schedule(problem, rng)
        run(name, shape, schedule, soc, dtype)


@pytest.mark.parametrize(
    ("name", "shape", "tiles"),
    [
        pytest.param("rmsnorm", {"M": 600, "N": 50}, "m=290 n=64", id="290 rows"),
        pytest.param("cross_entropy", {"M": 300, "N": 50}, "m=258 n=64", id="258 rows of masks"),
        pytest.param("softmax", {"M": 2, "N": 17_000}, "m=1 n=17000", id="266 repeats in a row"),
        pytest.param("layernorm", {"M": 5, "N": 4_300}, "m=3 n=4300", id="rows of 8,600 bytes"),
        pytest.param("cross_entropy", {"M": 3, "N": 151_936}, "", id="a vocabulary"),
    ],
)
def test_past_the_8_bit_fields(name, shape, tiles):
    run(name, shape, f"tile {tiles}; buffers 1" if tiles else "")


def test_a_sum_down_more_than_255_rows():
    M, N = td.dims("M N")

    @td.kernel
    def totals(x: td.In[td.i32, M, N], y: td.Out[td.i32, N]):
        for n in td.tasks(N):
            total = td.zeros(td.i32, n)
            for m in td.steps(M):
                total += td.sum(x[m, n], m)
            y[n] = total

    x = np.random.default_rng(0).integers(-(2**20), 2**20, (1300, 70), np.int32)
    assert np.array_equal(totals.options(soc=A2, schedule="tile m=600 n=64; buffers 1; split m=1")(x), x.sum(0))


@pytest.mark.parametrize(("name", "long"), [("matmul", "K"), ("matmul", "N"), ("linear_silu", "K")])
def test_a_pitch_past_16_bits(name, long):
    schedule = "tile m=16 n=128 k=128; split k=1; cores 4"
    for pitch in (65_535, 65_536, 70_001):
        run(name, {"M": 3, "N": 5, "K": 7} | {long: pitch}, schedule)


def test_a_fixed_pitch_is_decided_when_compiling():
    def product(pitch):
        M, N = td.dims("M N")

        @td.kernel
        def kernel(a: td.In[td.f16, M, pitch], b: td.In[td.f16, N, pitch], c: td.Out[td.f32, M, N]):
            for m, n in td.tasks(M, N):
                acc = td.zeros(td.f32, m, n)
                for k in td.steps(pitch):
                    acc += td.dot(a[m, k], b[n, k], over=k)
                c[m, n] = acc

        body = core.walk(program_of(kernel, {"M": 32, "N": 32}, "split k=1", A2).body)
        return {type(stmt) for stmt in body if isinstance(stmt, core.Work) and stmt.pipe is core.Pipe.MTE2}

    assert (product(65_535), product(65_536)) == ({core.Move}, {RowByRow})


def test_a_pitch_past_32_bits_is_refused():
    with pytest.raises(InputError, match="too large for Ascend910B1"):
        program_of(EXAMPLES["add"].kernel, {"M": 2, "N": 2**31}, "tile m=2 n=1024", A2)


def test_fp8_is_refused_by_name():
    N = 64

    @td.kernel
    def narrow(x: td.In[td.f32, N], y: td.Out[td.f8e4m3, N]):
        for n in td.tasks(N):
            y[n] = x[n].to(td.f8e4m3)

    with pytest.raises(KernelError, match="f8e4m3, which Ascend910B1 does not have"):
        program_of(narrow, {}, soc=A2)


@pytest.mark.parametrize("name", ["layernorm", "softmax"])
def test_the_rows_of_a_tile_change_no_bit(name):
    """Tall tiles fold by strips and short ones by rows, in one order."""
    shape, base = {"M": 20, "N": 300}, Schedule.parse("tile n=320; split n=1")
    short, tall = (run(name, shape, base | Schedule(tile={"m": rows}), dtype=td.bf16).result for rows in (1, 16))
    assert np.array_equal(short.view(np.uint8), tall.view(np.uint8))


def test_one_long_row_is_folded_over_the_cores():
    assert run("add", {"M": 1, "N": 4_000_000}).counters.cores_used >= 43


def test_causal_attention_skips_tiles_and_writes_only_its_output_and_its_hand_offs():
    traced = run("attention", {"B": 1, "G": 1, "R": 1, "S": 2048, "L": 2048, "D": 64}, "tile i=128 j=128; buffers 1")
    assert traced.counters.macs <= 0.55 * 2 * 2048 * 2048 * 64
    assert {name for name, size in traced.bytes_written.items() if size} == {"o", traced.program.relay}
