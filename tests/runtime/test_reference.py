"""Seeded inputs, and the comparison with the eager run."""

import numpy as np
import pytest

import tiledsl as td
from support import sample_kernels as kernels
from support.released import kernels_in
from support.snippets import snippet
from tiledsl.errors import InputError
from tiledsl.runtime.compare import compare
from tiledsl.runtime.reference import make_reference
from tiledsl.runtime.tolerance import Tolerance


def reference(kernel, dtype=None, seed=0, given=None, scalars=None, **shape):
    problem = kernel._problem((), shape, dtype, None)
    return make_reference(kernel.fn, problem, kernel._dtypes(dtype, ()), scalars=scalars, seed=seed, given=given)


def test_inputs_follow_the_seed():
    first, again, other = (reference(kernels.axpy, seed=seed, M=2, N=9).case.arrays for seed in (1, 1, 2))
    assert np.array_equal(first["x"], again["x"])
    assert not np.array_equal(first["x"], other["x"])
    assert not np.array_equal(first["x"], first["y"])


def test_indices_cover_their_table():
    ids = reference(kernels.gather_rows, V=7, M=200, N=2).case.arrays["ids"]
    assert set(ids) == set(range(7))


def test_pages_that_are_multiplied_into_rows_stay_inside():
    body = """
        for m, n in td.tasks(M, N):
            y[m, n] = x[pages[m.pos // 4] * 4 + m.pos % 4, n]
    """
    kernel = snippet(body, "x: In[f32, 4 * K, N], pages: In[i32, (M + 3) // 4], y: Out[f32, M, N]")
    assert set(reference(kernel, M=400, N=2, K=7).case.arrays["pages"]) == set(range(7))


@pytest.mark.parametrize(("rows", "none"), [(20, 0), (23, 3)])
def test_scatter_slots_are_distinct(rows, none):
    slots = reference(kernels.scatter_rows, V=5, M=rows, N=2).case.arrays["slots"]
    assert sorted(slots) == [-1] * none + list(range(20))


def test_offsets_rise_from_start_to_end():
    starts = reference(kernels.segment_sum, N=100, B=5).case.arrays["starts"]
    assert list(starts) == sorted(starts)
    assert (starts[0], starts[-1]) == (0, 100)


def test_lengths_reach_the_last_page():
    paged = kernels_in("examples/paged_attention.py")["paged_attention"]  # which makes no inputs of its own
    checked = reference(paged, scalars={"scale": 1}, B=3, G=1, R=1, P=7, S=16, W=4, D=16)
    assert checked.case.arrays["lengths"].max() == 4 * 16


def test_inputs_turn_positive_for_a_kernel_that_needs_it():
    assert np.isfinite(reference(kernels.logarithm, N=100).expected["y"]).all()


def test_an_output_of_nothing_but_nan_proves_nothing():
    checked = reference(kernels.logarithm, given={"x": -np.ones(9, np.float32)}, N=9)
    assert "all NaN" in str(checked.compare(checked.expected))


def test_a_huge_shape_is_refused_at_once():
    with pytest.raises(InputError, match="smaller shape"):
        reference(kernels.axpy, M=10**7, N=10**7)


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("fault", [np.nan, np.inf, 0.0, "scaled", "unwritten"])
def test_one_wrong_element_fails(dtype, fault):
    checked = reference(kernels.axpy, dtype, M=8, N=100)
    z = checked.expected["z"].copy()
    assert checked.compare({"z": z}).passed
    at = np.unravel_index(np.argmax(z), z.shape)
    z[at] = {"scaled": z[at] * 1.02, "unwritten": checked.case.arrays["z"][at]}.get(fault, fault)
    (verdict,) = checked.compare({"z": z}).verdicts
    assert verdict.wrong == 1
    assert f"z[{at[0]}, {at[1]}]" in verdict.problem
    assert (verdict.nan, verdict.infinite) == (fault is np.nan, fault is np.inf)


def test_writing_what_should_be_left_fails_even_with_nan():
    checked = reference(kernels.keep_positive, M=4, N=50)
    y = checked.expected["y"].copy()
    assert checked.compare({"y": y}).verdicts[0].unwritten == (checked.case.arrays["x"] <= 0).sum()
    y[np.isnan(y)] = np.nan
    assert "should be unwritten" in str(checked.compare({"y": y}))


@pytest.mark.parametrize("rows", [1, 24])
def test_a_long_sum_may_take_any_order_but_lose_no_term(rows):
    checked = reference(kernels.row_sum, M=rows, N=151_936)
    x = checked.case.arrays["x"]
    one_by_one = np.cumsum(x, axis=1, dtype=np.float32)[:, -1]
    assert checked.compare({"total": one_by_one}).passed
    assert not checked.compare({"total": one_by_one - 1}).passed


def test_quantised_values_may_differ_by_one_but_only_rarely():
    checked = reference(kernels.quantise, N=5000)
    q = checked.expected["q"].copy()
    inner = np.flatnonzero(np.abs(q.astype(int)) < 100)
    q[inner[:5]] += 1
    assert checked.compare({"q": q}).passed
    q[inner[0]] += 1
    assert not checked.compare({"q": q}).passed
    truncated = np.clip(np.trunc(checked.case.arrays["x"] * 40), -128, 127).astype(np.int8)
    assert "rounded the other way" in str(checked.compare({"q": truncated}))


def test_other_integers_must_be_exact():
    expected = np.array([2**60, 5])
    assert not compare({"i": expected + np.array([1, 0])}, {"i": expected}, {"i": Tolerance(1e-3)}).passed


def test_a_large_fill_value_hides_no_error():
    expected = np.concatenate([np.full(900, -3e38), np.linspace(1, 2, 100)]).astype(np.float32)
    actual = expected.copy()
    actual[-1] += 0.01
    assert not compare({"s": actual}, {"s": expected}, {"s": Tolerance(1e-5)}).passed


def test_a_gate_after_a_sum_does_not_magnify_its_noise():
    sums = np.random.default_rng(0).normal(0, 60, 50_000)
    expected, actual = ({"y": (z / (1 + np.exp(-z))).astype(np.float32)} for z in (sums, sums + 3e-5))
    assert compare(actual, expected, {"y": Tolerance(7e-5)}).passed


def test_a_softmax_of_long_dots_is_judged_by_the_error_of_its_logits():
    @td.kernel
    def router(x: td.In[td.f16, 300, 4096], w: td.In[td.f16, 64, 4096], p: td.Out[td.f32, 300, 64]):
        e, k = td.whole(64), td.whole(4096)
        for m in td.tasks(300):
            logits = td.dot(x[m, k], w[e, k], over=k)
            weights = td.exp(logits - td.max(logits, e))
            p[m, e] = weights / td.sum(weights, e)

    checked = reference(router)
    x, w = (checked.case.arrays[name].astype(np.float32) for name in "xw")
    logits = sum(np.outer(x[:, k], w[:, k]) for k in range(4096))  # in the cube's order
    weights = np.exp(logits - logits.max(1, keepdims=True))
    right = weights / weights.sum(1, keepdims=True)
    assert checked.compare({"p": right}).passed
    assert not checked.compare({"p": right * np.float32(1.002)}).passed
