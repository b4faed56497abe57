"""Loops that data bounds, split or not, are priced from the given tensors, or else at their longest."""

import numpy as np
import pytest

import tiledsl as td
from support.cli import tiledsl
from support.costing import estimate_of, ragged_sum
from support.lowering import A2, A5, checked_run, problem_of, program_of
from tiledsl import In, Out, f16, f32, i32
from tiledsl.codegen.cost import count, estimate, roofline
from tiledsl.ops.online_softmax import merge

B, H, P, S, W, D, M, N = td.dims("B H P S W D M N")


@td.kernel
def paged(q: In[f16, B, H, D], kv: In[f16, P, S, D], table: In[i32, B, W], lengths: In[i32, B], o: Out[f32, B, H, D]):
    d = td.whole(D)
    for b, h in td.tasks(td.each(B), H):
        length = lengths[b]
        state = td.full(f32, td.LOWEST, h), td.zeros(f32, h), td.zeros(f32, h, d)
        for w in td.steps(td.each(W), stop=(length + S - 1) // S):
            page = table[b, w]
            for j in td.steps(S, stop=length - w * S):
                s = td.dot(q[b, h, d], kv[page, j, d], over=d) * 0.1
                top = td.maximum(td.max(s, j), td.LOWEST)
                p = td.exp(s - top)
                state = merge(state, (top, td.sum(p, j), td.dot(p.to(f16), kv[page, j, d], over=j)))
        _, den, acc = state
        o[b, h, d] = td.where(den > 0, acc / den, 0)


@td.kernel
def packed(q: In[f16, M, D], k: In[f16, M, D], cuts: In[i32, B + 1], o: Out[f32, M, D]):
    d = td.whole(D)
    for b, i in td.tasks(td.each(B), M):
        first, length = cuts[b], cuts[b + 1] - cuts[b]
        acc = td.zeros(f32, i, d)
        for j in td.steps(M, stop=length):
            s = td.dot(q[i, d], k[first + j, d], over=d) * 0.1
            acc += td.dot(s.to(f16), k[first + j, d], over=j)
        if b == 0:
            td.store(o[i, d], acc, unique=True)


@td.kernel
def ranges(x: In[f32, N], cuts: In[i32, 2 * B], y: Out[f32, B]):
    for b in td.tasks(td.each(B)):
        total = td.zeros(f32)
        for n in td.steps(N, start=cuts[2 * b], stop=cuts[2 * b + 1]):
            total += td.sum(x[n], n)
        y[b] = total


@td.kernel
def window(x: In[f32, B, N], lengths: In[i32, B], y: Out[f32, B]):
    for b in td.tasks(td.each(B)):
        total, length = td.zeros(f32), lengths[b]
        for n in td.steps(N, start=length - 512, stop=length):
            total += td.sum(x[b, n], n)
        y[b] = total


@td.kernel
def short_only(x: In[f32, B, N], lengths: In[i32, B], y: Out[f32, B]):
    for b in td.tasks(td.each(B)):
        total, length = td.zeros(f32), lengths[b]
        if length <= N:
            for n in td.steps(N, stop=length):
                total += td.sum(x[b, n], n)
        y[b] = total


@td.kernel
def between(x: In[f32, B, N], edges: In[f16, B, 2], y: Out[f32, B], scale: f32 = 0.5):
    for b in td.tasks(td.each(B)):
        total, first = td.zeros(f32), td.floor(edges[b, 0] * scale).to(i32)
        for n in td.steps(N, start=first, stop=td.maximum(edges[b, 1] * scale, 9).to(i32) + first):
            total += td.sum(x[b, n], n)
        y[b] = total


PAGES = {"B": 3, "H": 16, "P": 9, "S": 32, "W": 7, "D": 64}
CASES = [
    (paged, PAGES | {"H": 21}, "tile h=16 j=32; split w=3", {"lengths": [200, 0, 33]}),
    (paged, PAGES, "tile h=16 j=16; split w=1; cores 2", {"lengths": [1, 224, 70]}),
    (packed, {"M": 150, "D": 32, "B": 4}, "tile i=80 j=32; split j=1; cores 3", {"cuts": [0, 100, 100, 117, 150]}),
    (ranges, {"N": 1000, "B": 3}, "tile n=128; split n=3", {"cuts": [5, 900, 70, 70, 300, 1000]}),
    (short_only, {"N": 300, "B": 3}, "tile n=128", {"lengths": [301, 7, 300]}),
]


def totals(counters):
    return [getattr(counters, name) for name in ("gm_read_bytes", "gm_write_bytes", "macs", "transfers")]


@pytest.mark.sweep(2)
@pytest.mark.parametrize("soc", [A5, A2])
@pytest.mark.parametrize(("kernel", "shape", "schedule", "values"), CASES)
def test_counts_from_given_tensors_equal_the_emulators(kernel, shape, schedule, values, soc):
    given = {name: np.array(each, np.int32) for name, each in values.items()}
    run = checked_run(kernel, shape, schedule, soc, given=given)
    model = count(program_of(kernel, shape, schedule, soc), problem_of(kernel, shape, soc).given(given))
    assert totals(model) == totals(run.counters)


@pytest.mark.parametrize("soc", [A5, A2])
def test_a_split_loop_without_data_counts_as_the_emulator_does_at_full_length(soc):
    schedule = "tile h=16 j=32; split w=3"
    run = checked_run(paged, PAGES, schedule, soc, given={"lengths": np.full(3, 7 * 32, np.int32)})
    assert totals(count(program_of(paged, PAGES, schedule, soc), problem_of(paged, PAGES, soc))) == totals(run.counters)


@pytest.mark.parametrize(("kernel", "lanes"), [(ranges, 8192), (window, 512), (short_only, 8192)])
def test_loops_without_data_are_as_long_as_they_can_be(kernel, lanes):
    schedule = "tile n=128" if kernel is short_only else "tile n=128; split n=4"
    assert estimate_of(kernel, schedule, N=8192, B=3).counters.read["x"] == 3 * lanes * 4


@pytest.mark.parametrize("soc", [A5, A2])
def test_bounds_that_are_computed_from_floats_follow_the_tensors_and_the_arguments(soc):
    x, edges = np.ones((3, 1000), np.float32), np.array([[2.5, 0], [40.25, 100], [7, 300]], np.float16)
    kernel = between.options(soc=soc, schedule="tile n=128; split n=1")
    with td.recording() as calls:
        lanes = kernel(x, edges, scale=2).sum()
        kernel(x, edges, scale=0.1)
    found = kernel.explain(x, edges, arguments={"scale": 2}, levers=False)
    assert found.estimate.counters.read["x"] == 4 * lanes == 4 * (9 + 200 + 600)
    assert calls[1].time_us < calls[0].time_us == pytest.approx(found.time_us)


def test_one_long_paged_sequence_is_split_by_default():
    found = paged.options(soc=A2).explain(shape=PAGES | {"B": 1, "S": 128, "W": 64, "D": 128}, levers=False)
    assert found.schedule.split["w"] > 4


def test_one_long_row_among_many_short_ones_is_not_missed():
    shape, lengths = {"M": 2000, "N": 2**20}, np.full(2000, 64, np.int32)
    lengths[1234] = 2**20
    program, problem = program_of(ragged_sum, shape, "tile n=4096"), problem_of(ragged_sum, shape)
    uneven = problem.given({"lengths": lengths})
    alone = estimate_of(ragged_sum, "tile n=4096; split n=1", M=1, N=2**20)
    assert estimate(program, uneven).counters.read["x"] == roofline(uneven).read["x"] == 4 * lengths.sum()
    assert alone.core_us < estimate(program, uneven).core_us < 3 * alone.core_us


def test_tensors_of_another_shape_are_not_used():
    problem = problem_of(ragged_sum, {"M": 4, "N": 640}).given({"lengths": np.zeros(5, np.int32)})
    assert roofline(problem).read["x"] == 4 * 640 * 4


def test_explain_and_tune_follow_example_tensors_but_the_default_does_not():
    x, lengths = np.zeros((4, 100_000), np.float32), np.array([10, 0, 500, 64], np.int32)
    kernel = ragged_sum.options(soc=A5)
    given, assumed = (
        kernel.explain(x, lengths, levers=False),
        kernel.explain(shape={"M": 4, "N": 100_000}, levers=False),
    )
    assert given.schedule == assumed.schedule
    assert given.estimate.counters.read["x"] == 4 * 574
    assert given.estimate.notes[0] == "the values of lengths are those of the given tensors"
    assert kernel.tune(x, lengths, trials=1).as_dict()["default"]["time_us"] == pytest.approx(given.time_us)


def test_the_command_follows_its_inputs(tmp_path):
    np.savez(tmp_path / "in.npz", lengths=np.array([100, 600], np.int32))
    options = ["--shape", "N=4096", "--inputs", tmp_path / "in.npz", "--no-levers", "--json"]
    found = tiledsl("explain", f"{__file__}:window", "--schedule", "split n=1", *options).json
    assert found["gm_read_bytes"] == 4 * (100 + 512) + 8
