"""The long top-k of `benchmarks/primitives/topk.py`, and a plain router, against references in float64."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import tiledsl as td
from tiledsl import In, Out, f32, i32

T = td.dtype_var("T", td.f16, f32)
M, E, K = td.dims("M E K")


@td.kernel
def route(
    x: In[T, *M, E],
    bias: In[f32, E] | None = None,
    *,
    weights: Out[f32, *M, K],
    ids: Out[i32, *M, K],
    normalise: bool = True,
):
    e, k = td.whole(E), td.whole(K)
    for m in td.tasks(M):
        score = td.sigmoid(x[m, e].to(f32))
        _, picks = td.topk(score if bias is None else score + bias[e], e, into=k)
        w = td.take(score, e, picks)
        weights[m, k] = w / td.sum(w, k) if normalise else w
        ids[m, k] = picks


def first(scores, count):
    return np.argsort(-scores, -1, kind="stable")[..., :count]


def sigmoid(x):
    return 1 / (1 + np.exp(-x.astype(np.float64)))


def assert_routed(found, score, picks):
    weights = np.take_along_axis(score, picks, -1)
    np.testing.assert_array_equal(found[1], picks)
    np.testing.assert_allclose(found[0], weights / weights.sum(-1, keepdims=True), rtol=1e-5)


@pytest.fixture(params=["Ascend950PR_9579", "Ascend910B2"])
def soc(request):
    return request.param


@pytest.fixture
def topk(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    return importlib.import_module("benchmarks.primitives.topk")


def test_route(soc):
    logits = np.random.default_rng(0).normal(size=(3, 5, 70)).astype(np.float16)
    assert_routed(route.options(soc=soc)(logits, K=8), sigmoid(logits), first(sigmoid(logits), 8))


def test_sorted_top(topk, soc):
    x = np.random.default_rng(3).integers(0, 500, (2, 15001)).astype(np.float32)
    y, ids = topk.sorted_top.options(soc=soc)(x, K=2048)
    np.testing.assert_array_equal(ids, first(x.astype(np.float64), 2048))
    np.testing.assert_array_equal(y, np.take_along_axis(x, ids, 1))
