"""Loops between neighbouring offsets cover their dim once, in the estimate and in the roofline."""

import pytest

import tiledsl as td
from support.costing import estimate_of
from support.lowering import A2, A5, problem_of
from tiledsl import In, Out, f16, f32, i32, i64
from tiledsl.codegen.cost import roofline

M, N, K, B = td.dims("M N K B")
SHAPE = {"M": 4096, "N": 128, "B": 16}
X_BYTES = 4096 * 128 * 4


@td.kernel
def segments(x: In[f32, M, N], cuts: In[i32, B + 1], y: Out[f32, B, N]):
    for b, n in td.tasks(td.each(B), N):
        total = td.zeros(f32, n)
        for m in td.steps(M, start=cuts[b], stop=cuts[b + 1]):
            total += td.sum(x[m, n], m)
        y[b, n] = total


@td.kernel
def blocks(x: In[f32, M, N], cuts: In[i64, 2, B + 1], y: Out[f32, B, N]):
    for b, n in td.tasks(td.each(B), N):
        total = td.zeros(f32, n)
        for m in td.steps(M, start=cuts[1, b] * 8, stop=cuts[1, b + 1] * 8):
            total += td.sum(x[m, n], m)
        y[b, n] = total


@td.kernel
def pairs(x: In[f32, M, N], cuts: In[i32, 2 * B], y: Out[f32, B, N]):
    for b, n in td.tasks(td.each(B), N):
        total = td.zeros(f32, n)
        for m in td.steps(M, start=cuts[2 * b], stop=cuts[2 * b + 1]):
            total += td.sum(x[m, n], m)
        y[b, n] = total


@td.kernel
def two_tensors(x: In[f32, M, N], starts: In[i32, B + 1], stops: In[i32, B + 1], y: Out[f32, B, N]):
    for b, n in td.tasks(td.each(B), N):
        total = td.zeros(f32, n)
        for m in td.steps(M, start=starts[b], stop=stops[b + 1]):
            total += td.sum(x[m, n], m)
        y[b, n] = total


@td.kernel
def causal_scores(q: In[f16, M, K], k: In[f16, M, K], cuts: In[i32, B + 1], y: Out[f32, M]):
    d = td.whole(K)
    for b in td.tasks(td.each(B)):
        for i in td.steps(M, start=cuts[b], stop=cuts[b + 1]):
            total = td.zeros(f32, i)
            for j in td.steps(M, start=cuts[b], stop=i.pos + 1):
                total += td.sum(td.dot(q[i, d], k[j, d], over=d), j)
            td.store(y[i], total, unique=True)


@pytest.mark.parametrize("soc", [A5, A2])
@pytest.mark.parametrize("kernel", [segments, blocks])
def test_segments_share_their_dim_and_it_says_so(kernel, soc):
    found = estimate_of(kernel, soc=soc, **SHAPE)
    assert found.counters.read["x"] == X_BYTES
    assert any("cuts are taken to rise evenly" in note for note in found.notes)
    assert not any("full length" in note for note in found.notes)
    assert roofline(problem_of(kernel, SHAPE, soc)).vector_ops < 1.1 * 4096 * 128 * 2


@pytest.mark.parametrize("kernel", [pairs, two_tensors])
def test_ranges_that_may_overlap_stay_at_full_length(kernel):
    found = estimate_of(kernel, **SHAPE)
    assert found.counters.read["x"] == 16 * X_BYTES
    assert any("full length" in note for note in found.notes)


def test_a_loop_within_a_segment_stays_within_it():
    shape = {"M": 8192, "K": 64, "B": 8}
    needed = 8 * (1024 * 1025 // 2) * 64
    assert roofline(problem_of(causal_scores, shape)).macs == pytest.approx(needed, rel=0.01)
    assert needed <= estimate_of(causal_scores, "tile i=128 j=128", **shape).counters.macs <= 1.2 * needed


@pytest.mark.parametrize("sizes", [{"B": 0}, {"M": 0}, {"M": 5}])
def test_empty_segments_are_priced(sizes):
    shape = SHAPE | sizes
    assert estimate_of(segments, **shape).counters.read.get("x", 0) == bool(shape["B"]) * shape["M"] * 128 * 4
    assert roofline(problem_of(segments, shape)).time_us >= 0
