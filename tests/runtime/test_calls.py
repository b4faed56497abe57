"""Calling a kernel on host arrays."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import tiledsl as td
from support.sample_kernels import M, N, axpy, keep_positive, row_sum, shifted, swap_halves, twice
from support.tracing import trace
from tiledsl import In, Out, f32
from tiledsl.errors import InputError, ToolchainError
from tiledsl.runtime.faults import KernelFaultError
from tiledsl.schedule import Schedule


def numbers(*shape, seed=0, dtype=np.float32):
    """Small integers, on which arithmetic is exact."""
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(dtype)


X, Y = numbers(5, 70), numbers(5, 70, seed=1)


@pytest.mark.parametrize("call", [axpy, axpy.eager], ids=["emulator", "eager"])
def test_outputs_are_allocated_or_filled_and_returned(call):
    assert_array_equal(call(X, Y), 2 * X + Y)
    z = np.empty_like(X)
    assert call(X, z=z, y=Y, a=np.float16(3)) is z
    assert_array_equal(z, 3 * X + Y)


def test_a_launch_with_a_grid_is_shown_the_call():
    with pytest.raises(InputError, match=r"axpy takes no grid.*\nfix: call it as axpy\(x, y, z, a=...\)"):
        axpy[(5,)](X, Y)
    with pytest.raises(TypeError, match="not iterable"):
        iter(axpy)


def test_dtypes_follow_the_arrays():
    z = axpy(X.astype(ml_dtypes.bfloat16), Y.astype(ml_dtypes.bfloat16))
    assert z.dtype == ml_dtypes.bfloat16
    assert_array_equal(z.astype(np.float32), 2 * X + Y)


def test_unwritten_elements_stay():
    assert_array_equal(keep_positive(X, Y.copy()), np.where(X > 0, X, Y))


def test_scratch_is_the_runtimes():
    assert_array_equal(twice(X[0]), (X[0] + 1) * 2)


def test_integer_arguments_change_between_calls():
    for by in (1, -(2**20), np.int64(7)):
        assert_array_equal(shifted(X[0], by=by), X[0] + by)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("call", [axpy, axpy.eager], ids=["emulator", "eager"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda z: ((X.astype(np.float64), Y, z), {}), "x is float64"),
        (lambda z: ((X.astype(">f4"), Y, z), {}), "x is >f4"),
        (lambda z: ((X, Y.astype(np.float16), z), {}), "y is f16, but must be f32"),
        (lambda z: ((X[0], Y, z), {}), "rank"),
        (lambda z: ((X, Y[:4], z), {}), "dim 0 of y is 4"),
        (lambda z: ((X.tolist(), Y, z), {}), "x must be a tensor, not list"),
        (lambda z: ((X, z, z), {}), "z is written, but overlaps y"),
        (lambda z: ((X, z[::-1], z), {}), "z is written, but overlaps y"),
        (lambda z: ((X, Y, as_strided(z, z.shape, (4, 4))), {}), "its elements overlap"),
        (lambda z: ((X, Y, read_only(z)), {}), "read-only"),
        (lambda z: ((X, Y, z, 2.0), {}), "scalars go by keyword"),
        (lambda z: ((X,), {"z": z}), "needs the tensor y"),
        (lambda z: ((X, Y, z), {"x": X}), "got x twice"),
        (lambda z: ((X, Y, z), {"b": 1}), "takes no b"),
        (lambda z: ((X, Y, z), {"a": "2"}), "pass a number"),
        (lambda z: ((X, Y, z), {"a": 1e39}), "too large for f32"),
    ],
)
def test_bad_calls_are_refused_before_anything_is_written(call, arguments, message):
    z = np.full_like(X, 77)
    args, kwargs = arguments(z)
    with pytest.raises(InputError, match=message):
        call(*args, **kwargs)
    assert (z == 77).all()


@pytest.mark.parametrize(
    ("scalars", "message"), [({}, "needs the scalar by"), ({"by": 1.5}, "an integer"), ({"by": 2**31}, "not fit")]
)
def test_bad_integer_arguments(scalars, message):
    with pytest.raises(InputError, match=message):
        shifted(X[0], **scalars)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "unknown device"),
        ({"timeout": 0}, "positive"),
        ({"schedule": 3}, "pass text"),
        ({"dtype": "i8"}, "T cannot be i8"),
        ({"soc": "Ascend310"}, "unknown chip"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        axpy.options(**options)


def test_slices_of_one_array_run_in_place_and_leave_the_gaps():
    fused = numbers(5, 3 * 70)
    before = fused.copy()
    left, middle, right = np.split(fused, 3, axis=1)
    run = trace(swap_halves, left, right)
    assert {"x.stride0", "y.stride0"} <= set(run.program.dims)
    assert run.result[0] is left
    assert_array_equal(fused, np.hstack(np.split(before, 3, axis=1)[::-1]))
    assert_array_equal(middle, before[:, 70:140])


def test_layouts_that_no_kernel_can_use_still_give_the_answer():
    frame = np.full((5, 140), 77, np.float32)
    x, y = np.asfortranarray(X), np.broadcast_to(Y[0], Y.shape)
    axpy(x, y, frame[::-1, ::2])
    assert_array_equal(frame[::-1, ::2], 2 * X + Y[0])
    assert (frame[:, 1::2] == 77).all()


def test_an_empty_call_needs_no_build(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    run = trace(axpy.options(), X[:0], Y[:0])
    assert run.result.shape == (0, 70)
    assert run.counters.launches == 0


def test_without_a_compiler_only_running_is_refused(monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", "")
    kernel = axpy.options()
    with pytest.raises(ToolchainError, match=r"needs a C\+\+ compiler"):
        kernel(X, Y)
    assert "__global__" in kernel.emit(X, Y)
    assert_array_equal(kernel.eager(X, Y), 2 * X + Y)


def test_a_call_outside_the_guards_gets_another_variant():
    @td.kernel
    def negate(x: In[f32, M, N], y: Out[f32, M, N]):
        n = td.whole(N)
        for m in td.tasks(M):
            y[m, n] = -x[m, n]

    inputs = numbers(5, 70), numbers(6, 70), numbers(5, 100)
    runs = [trace(negate, x) for x in inputs]
    assert runs[0].program is runs[1].program is not runs[2].program
    for run, x in zip(runs, inputs, strict=True):
        assert_array_equal(run.result, -x)


def test_a_much_larger_call_is_scheduled_afresh():
    kernel = row_sum.options()
    few, many = (trace(kernel, numbers(rows, 512)).counters.cores_used for rows in (1, 2048))
    assert few < many


def store_winner(schedule):
    from tiledsl.autotune.store import winners

    problem = axpy._problem((X, Y), None, None, None)
    winners.store([winners.winner_of(problem, Schedule.parse(schedule), "estimated", 1.0)])


def test_a_stored_winner_is_used_unasked_and_a_given_schedule_overrides_it():
    kernel = axpy.options()
    assert "m=3" not in trace(kernel, X, Y).program.schedule
    store_winner("tile m=3")
    assert "m=3" in trace(kernel, X, Y).program.schedule
    assert "tile m=2" in kernel.options(schedule="tile m=2").emit(X, Y)


def test_a_winner_that_does_not_fit_is_passed_over():
    store_winner("tile gone=3")
    with pytest.warns(UserWarning, match="stored winner"):
        assert_array_equal(axpy.options()(X, Y), 2 * X + Y)


def test_threads_share_a_kernel():
    kernels = axpy.options(), axpy.options(soc="Ascend950PR_9589")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda a: kernels[a % 2](X, Y, a=a), range(24)))
    for a, z in enumerate(results):
        assert_array_equal(z, a * X + Y)


def test_a_fault_names_the_kernels_line_and_writes_nothing():
    def drop_waits(source):
        return "\n".join("" if "<HardEvent::MTE2_V>" in line else line for line in source.split("\n"))

    z = np.full_like(X, 77)
    with pytest.raises(KernelFaultError, match="emulator: race") as caught:
        trace(axpy, X, Y, z, edit_source=drop_waits)
    assert caught.value.span.text.startswith("z[m, n] =")
    assert (z == 77).all()
    assert_array_equal(axpy(X, Y), 2 * X + Y)
