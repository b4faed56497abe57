"""The cube path in every dtype and orientation, with ragged sizes. The data are small integers, so sums are exact."""

import itertools

import numpy as np
import pytest

import tiledsl as td
from support.lowering import A2, A5
from support.tracing import trace
from tiledsl import In, Out
from tiledsl.dtypes import bf16, f8e4m3, f8e5m2, f16, f32, i8, i32

M, N, K = td.dims("M N K")
SCHEDULE = "tile m=64 n=64 k=128; inner k=64; cores 2"
# One element; an odd number of fractals each way; several tiles with tails.
SIZES = [(1, 1, 1), (40, 9, 70), (81, 112, 200)]


def orientations(dtype, result):
    @td.kernel
    def products(
        a: In[dtype, M, K],
        a_t: In[dtype, K, M],
        b: In[dtype, K, N],
        b_t: In[dtype, N, K],
        c: Out[result, M, N],
        c_at: Out[result, M, N],
        c_bt: Out[result, M, N],
        c_both: Out[result, M, N],
    ):
        for m, n in td.tasks(M, N):
            plain, left = td.zeros(result, m, n), td.zeros(result, m, n)
            right, both = td.zeros(result, m, n), td.zeros(result, m, n)
            for k in td.steps(K):
                plain += td.dot(a[m, k], b[k, n], over=k)
                left += td.dot(a_t[k, m], b[k, n], over=k)
                right += td.dot(a[m, k], b_t[n, k], over=k)
                both += td.dot(a_t[k, m], b_t[n, k], over=k)
            c[m, n] = plain
            c_at[m, n] = left
            c_bt[m, n] = right
            c_both[m, n] = both

    return products


def operands(dtype, m, n, k):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-4, 5, (m, k)), rng.integers(-4, 5, (k, n))
    return a.astype(dtype.numpy), b.astype(dtype.numpy), a @ b


@pytest.mark.sweep(3)
@pytest.mark.parametrize(
    ("soc", "dtype"), [*itertools.product((A5, A2), (f16, bf16, f32, i8)), (A5, f8e4m3), (A5, f8e5m2)], ids=str
)
def test_every_orientation(soc, dtype):
    kernel = orientations(dtype, i32 if dtype is i8 else f32).options(soc=soc, schedule=SCHEDULE)
    for size in reversed(SIZES):
        a, b, product = operands(dtype, *size)
        for result in kernel(a, a.T.copy(), b, b.T.copy()):
            np.testing.assert_array_equal(result, product)


@pytest.mark.sweep(3)
@pytest.mark.parametrize("dtype", [f16, f32, i8], ids=str)
@pytest.mark.parametrize("soc", [A5, A2])
def test_through_the_vector_cores_and_back(soc, dtype):
    result = i32 if dtype is i8 else f32

    @td.kernel
    def doubled(a: In[dtype, M, K], b: In[dtype, K, N], c: Out[result, M, N]):
        for m, n in td.tasks(M, N):
            acc = td.zeros(result, m, n)
            for k in td.steps(K):
                acc += td.dot(a[m, k] * 2, b[k, n], over=k)
            c[m, n] = acc + 1

    for size in reversed(SIZES):
        a, b, product = operands(dtype, *size)
        np.testing.assert_array_equal(doubled.options(soc=soc, schedule=SCHEDULE)(a, b), product * 2 + 1)


@pytest.mark.sweep(3)
@pytest.mark.parametrize("result", [f16, bf16, f32], ids=str)
@pytest.mark.parametrize("soc", [A5, A2])
def test_the_cube_keeps_infinities(soc, result):
    @td.kernel
    def matmul(a: In[f32, M, K], b: In[f32, K, N], c: Out[result, M, N]):
        for m, n in td.tasks(M, N):
            acc = td.zeros(f32, m, n)
            for k in td.steps(K):
                acc += td.dot(a[m, k], b[k, n], over=k)
            c[m, n] = acc.to(result)

    a = np.array([[1.00390625], [70_000], [-np.inf], [np.nan]], np.float32)
    got = matmul.options(soc=soc)(a, np.ones((1, 1), np.float32))
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(got.astype(np.float32), a.astype(result.numpy).astype(np.float32))


@pytest.mark.parametrize("soc", [A5, A2])
def test_cube_cores_alone_meet_between_task_loops(soc):
    @td.kernel
    def cubed(a: In[f32, M, M], square: td.Scratch[f32, M, M], c: Out[f32, M, M]):
        for m, n in td.tasks(M, M):
            acc = td.zeros(f32, m, n)
            for k in td.steps(M):
                acc += td.dot(a[m, k], a[k, n], over=k)
            square[m, n] = acc
        for m, n in td.tasks(M, M):
            acc = td.zeros(f32, m, n)
            for k in td.steps(M):
                acc += td.dot(a[m, k], square[k, n], over=k)
            c[m, n] = acc

    a = operands(f32, 100, 1, 100)[0]
    run = trace(cubed.options(soc=soc, schedule=SCHEDULE), a)
    assert "__schedmode__(1) __global__ __mix__(1, 0)" in run.source
    np.testing.assert_array_equal(run.result, a @ a @ a)
