"""A loop whose lanes each stop at a step of their own ends with the last of them, and is priced so."""

import numpy as np
import pytest

import tiledsl as td
from support.forms import RUNS, outputs_of
from support.lowering import A2, A5, problem_of, program_of
from support.snippets import snippet
from tiledsl.analysis.lane_stops import last_stops
from tiledsl.codegen.cost import estimate, roofline

BODY = """
for m, n in td.tasks(M, N):
    v, count = x[m, n], counts[m, n + 1]
    stop = {}
    for i in td.steps(td.each(40)):
        v = td.where(i < stop, v * 0.5 + 1, v)
    y[m, n] = v
"""
PARAMETERS = "x: In[f32, M, N], counts: In[i32, M, N], y: Out[f32, M, N], gain: f32 = 2.0, shift: i32 = 3"
KERNEL = snippet(BODY.format("count - 1"), PARAMETERS)
LARGE = {"M": 1024, "N": 1024}


@pytest.mark.parametrize("run", RUNS)
def test_each_lane_takes_its_own_steps(run):
    counts = np.arange(5 * 70, dtype=np.int32).reshape(5, 70) % 7
    counts[:2, :65], counts[2, 3], counts[4, 69] = -5, 2**30, 12
    x = np.full((5, 70), 1026, np.float32)
    steps = np.clip(np.pad(counts[:, 1:], ((0, 0), (0, 1))) - 1, 0, 40)
    found = outputs_of(run, KERNEL, {"x": x, "counts": counts}, {"y": x * 0}, {"M": 5, "N": 70}, "tile m=2 n=64")
    np.testing.assert_allclose(found["y"], 2 + 1024 / 2.0**steps, 1e-6)


@pytest.mark.parametrize("soc", [A5, A2])
def test_the_estimate_follows_the_greatest_stop_and_is_the_longest_without_data(soc):
    program, problem = program_of(KERNEL, LARGE, "tile m=4 n=1024", soc), problem_of(KERNEL, LARGE, soc)
    counts, times = np.ones((1024, 1024), np.int32), []
    for most in (3, 20, 41):
        counts[77, 5] = most
        given = problem.given({"counts": counts})
        times.append(estimate(program, given).time_us)
        assert roofline(given).attainable.time_us < times[-1]
    assert 2 * times[0] < times[1] < times[2] == pytest.approx(estimate(program, problem).time_us, 1e-3)


def test_a_recording_keeps_the_extremes_of_a_large_tensor():
    x, counts = np.zeros((2048, 1024), np.float32), np.full((2048, 1024), 2, np.int32)
    with td.recording(run=False) as calls:
        KERNEL(x, counts)
        counts[-1, -1] = 30
        KERNEL(x, counts)
    assert 2 * calls[0].time_us < calls[1].time_us


@pytest.mark.parametrize(
    ("stop", "expected"),
    [
        ("td.abs(count)", 100),
        ("3 - count * 2", 203),
        ("td.minimum(count, 5)", 5),
        ("td.log2(td.abs(count.to(f32)) / 2).to(i32)", 6),
        ("count * 2**30", None),  # it may wrap
        ("td.log(count.to(f32)).to(i32)", None),
        ("(9 / count.to(f32)).to(i32)", None),
        ("count & 3", None),
        ("count + v.to(i32)", None),
    ],
)
def test_the_greatest_stop_is_a_true_bound_or_unknown(stop, expected):
    kernel = problem_of(snippet(BODY.format(stop), PARAMETERS), LARGE).kernel
    assert last_stops(kernel, {"counts": (-100, 10)}).get("i.stop") == expected
