"""Every example matches its float64 reference on the emulated Ascend 950, under random legal schedules."""

import random

import numpy as np
import pytest

from support.examples import EXAMPLES, copies
from support.lowering import A5, problem_of
from support.schedules import random_schedule
from tiledsl.schedule import Order, Schedule

LONG = 151_936
LONG_ROWS = {
    **{name: {"M": 2, "N": LONG} for name, example in EXAMPLES.items() if set(example.shapes[0]) == {"M", "N"}},
    **{name: {"M": 2, "H": 2, "D": LONG // 2} for name in ("rope", "rope_interleaved")},
    "gelu": {"N": 2 * LONG},
}


def scheduled(example, shape, dtype, seed):
    schedule, _ = random_schedule(problem_of(example.kernel, shape, T=dtype), random.Random(f"{example.name} {seed}"))
    return schedule


def run(example, shape, dtype, schedule):
    inputs = example.inputs(shape, dtype)
    outputs = example.kernel.options(soc=A5, schedule=schedule)(**copies(inputs))
    example.check(inputs, outputs)
    return outputs if isinstance(outputs, tuple) else (outputs,)


@pytest.mark.sweep(3)
@pytest.mark.parametrize(
    ("name", "dtype"), [(name, dtype) for name, example in EXAMPLES.items() for dtype in example.dtypes], ids=str
)
def test_every_shape(name, dtype):
    example = EXAMPLES[name]
    schedule = scheduled(example, example.shapes[0], dtype, dtype)
    for shape in example.shapes:
        run(example, shape, dtype, schedule)


@pytest.mark.sweep(4)
@pytest.mark.parametrize("name", LONG_ROWS)
def test_a_long_row(name):
    example = EXAMPLES[name]
    for dtype in example.dtypes:
        run(example, LONG_ROWS[name], dtype, scheduled(example, LONG_ROWS[name], dtype, "long"))


@pytest.mark.parametrize(
    ("name", "tiles"),
    [
        ("layernorm", "m=3 n=200"),
        ("softmax", "m=5 n=128"),
        ("linear_silu", "m=32 n=48 k=64"),
        ("attention", "i=32 j=48"),
    ],
)
def test_hoisting_folding_buffering_cores_and_order_change_no_bit(name, tiles):
    example = EXAMPLES[name]
    shape, dtype, base = example.shapes[0], example.dtypes[0], Schedule.parse(f"tile {tiles}")
    plain = Schedule(cores=1, fold=(), hoist=(), buffers=1, unroll=1, order=Order(), split={})
    tuned = Schedule(cores=3, hoist=tuple(base.tile), buffers=3, unroll=2, order=Order("diagonal"))
    unsplit = Schedule(split=dict.fromkeys(base.tile, 1))
    first, second = (run(example, shape, dtype, base | each | unsplit) for each in (plain, tuned))
    for a, b in zip(first, second, strict=True):
        assert np.array_equal(a.view(np.uint8), b.view(np.uint8))
