"""A combiner that is split among cores skips dead lanes, as it does in one piece."""

import numpy as np
import pytest

import tiledsl as td
from support.lowering import A2, A5, checked_run
from support.snippets import snippet

PARAMETERS = "x: In[f32, M, N], f: In[i32, N], z: Out[f32, M]"
COMBINERS = """
    @td.combiner
    def top(a, b):
        return (td.maximum(a[0], b[0]),)

    @td.combiner
    def best(a, b):
        return td.maximum(a[0], b[0]), td.where(b[0] > a[0], b[1], a[1])

    @td.combiner
    def both(a, b):
        return td.maximum(a[0], b[0]), a[1] + b[1]
"""
M, N = 9, 12
X = -1 - np.random.default_rng(0).permutation(M * N).reshape(M, N).astype(np.float32)  # a stray 0 would win
GIVEN = {"x": X, "f": np.arange(N, dtype=np.int32) % 2}


def folding(*lines, result="s"):
    body = [
        "for m in td.tasks(M):",
        "    s, t = td.full(f32, -999, m), td.zeros(f32, m)",
        "    for k in td.steps(td.each(N)):",
        *(f"        {line}" for line in lines),
        f"    z[m] = {result}",
    ]
    return snippet("\n".join(body), PARAMETERS, COMBINERS)


CASES = {
    "a part with no live step": (folding("(s,) = top((s,), (x[m, k - 7],))"), X[:, :5].max(1)),
    "rows that are never live": (folding("(s,) = top((s,), (x[m + 2, k],))"), [*X[2:].max(1), -999, -999]),
    "through a branch": (
        folding("(s,) = top((s,), (x[m, k - 5] if f[k] > 0 else x[m, k - 4],))"),
        X[:, 0:8:2].max(1),
    ),
    "through a carried value": (
        folding("v = x[m, k - 5]", "for j in td.steps(td.each(2)):", "    v = v * 2", "(s,) = top((s,), (v,))"),
        4 * X[:, :7].max(1),
    ),
    "through another combiner": (
        folding("(s,) = top((s,), top((x[m, k - 5],), (x[m, k - 6],)))"),
        X[:, :7].max(1),
    ),
    "padded": (folding("(s,) = top((s,), (td.where(k >= 5, x[m, k - 5], -500),))"), X[:, :7].max(1)),
    "an argmax": (
        folding("s, t = best((s, t), (x[m, k - 5], td.full(f32, k, m)))", result="t"),
        X[:, :7].argmax(1) + 5,
    ),
}


@pytest.mark.sweep(2)
@pytest.mark.parametrize("soc", [A5, A2])
@pytest.mark.parametrize("name", CASES)
def test_dead_lanes_are_skipped(name, soc):
    kernel, expected = CASES[name]
    run = checked_run(kernel, {"M": M, "N": N}, "tile m=4; split k=3", soc, given=GIVEN)
    assert np.array_equal(run.outputs["z"], expected)


@pytest.mark.parametrize("soc", [A5, A2])
def test_results_that_are_skipped_apart_are_not_split(soc):
    kernel = folding("s, t = both((s, t), (x[m, k - 5] if f[k] > 0 else x[m, k], x[m, k]))", result="s + t")
    with pytest.raises(td.ScheduleError, match="may skip some results of its combiner and not others"):
        checked_run(kernel, {"M": M, "N": N}, "split k=3", soc, given=GIVEN)
    checked_run(kernel, {"M": M, "N": N}, "", soc, given=GIVEN)
