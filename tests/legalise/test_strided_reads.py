"""Reads with other strides on the Ascend 910B, which are gathers."""

import numpy as np
import pytest

import tiledsl as td
from support.lowering import A2
from tiledsl import In, Out

T = td.dtype_var("T", td.f32, td.f16, td.i8)
M, N = td.dims("M N")


@td.kernel
def turn(x: In[T, M, N], y: Out[T, N, M]):
    for m, n in td.tasks(M, N):
        y[n, m] = x[m, n]


@pytest.mark.parametrize(("dtype", "tile"), [("float32", "m=64 n=64"), ("float16", "m=24 n=70"), ("int8", "m=96 n=40")])
def test_a_transposition_needs_no_clamp_of_its_offsets(dtype, tile):
    x = np.random.default_rng(0).integers(-99, 99, (131, 75)).astype(dtype)
    kernel = turn.options(soc=A2, schedule=f"tile {tile}")
    assert "Maxs(" not in kernel.emit(x)
    np.testing.assert_array_equal(kernel(x), x.T)
