"""`td.take` and tiles of more than two axes: what they compute on both chips, and what they cost."""

import sys
from pathlib import Path

import numpy as np
import pytest

from support.lowering import A2, A5, checked_run, problem_of, program_of
from support.snippets import snippet
from tiledsl import CheckError, KernelError
from tiledsl.chips.hardware import Space
from tiledsl.codegen.passes.tile.outer_axes import OuterAxes
from tiledsl.codegen.passes.tile.rank import reduce_rank
from tiledsl.dtypes import parse_dtype
from tiledsl.frontend import parse
from tiledsl.ir import core, tile
from tiledsl.ir.tile.parse import parse_kernel
from tiledsl.ir.tile.text import format_kernel
from tiledsl.ops.recurrent import gated_delta_rule

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
from primitives.axes import grouped_attention

both_chips = pytest.mark.parametrize("soc", [A5, A2])

FORMS = snippet(
    """
    j, h, g, r = td.whole(4 * K), td.whole(2 * K), td.whole(4), td.whole(K)
    for m in td.tasks(M):
        v = x[m, j] * 2
        odd[m, h] = td.take(v, j, 2 * h + 1)
        last[m] = td.take(v, j, 4 * K - 1)
        tops[m, g] = td.max(td.take(v, j, g * K + r), r)
        picked[m, r] = td.take(v, j, ids[m, r])
        shifted[m, j] = td.take(v, j, j - 1)
        total[m] = td.sum(td.take(v, j, g * K + r), (g, r))
    """,
    "x: In[f32, M, 4 * K], ids: In[i32, M, K], odd: Out[f32, M, 2 * K], last: Out[f32, M], tops: Out[f32, M, 4], "
    "picked: Out[f32, M, K], shifted: InOut[f32, M, 4 * K], total: Out[f32, M]",
)
SQUARE = snippet(
    """
    i, j, k = td.whole(N), td.whole(N), td.whole(N)
    for m in td.tasks(td.each(M)):
        x = a[m, i, j] + a[m, j, i]
        y[m, i, j] = td.dot(td.take(x, j, k), td.take(x, i, k), over=k)
    """,
    "a: In[f16, M, N, N], y: Out[f32, M, N, N]",
)


def integers(*shape, dtype=np.float32, low=-4, high=5):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


@both_chips
def test_each_form_of_take(soc):
    x, ids, before = integers(7, 36), integers(7, 9, dtype=np.int32, low=-1, high=36), integers(7, 36) + 50
    found = checked_run(FORMS, {"M": 7, "K": 9}, "", soc, given={"x": x, "ids": ids, "shifted": before}).outputs
    v = 2 * x
    expected = {
        "odd": v[:, 1::2],
        "last": v[:, -1],
        "tops": v.reshape(7, 4, 9).max(2),
        "picked": np.where(ids < 0, 0, np.take_along_axis(v, ids, 1)),
        "shifted": np.concatenate([before[:, :1], v[:, :-1]], 1),
        "total": v.sum(1),
    }
    for name, wanted in expected.items():
        np.testing.assert_array_equal(found[name], wanted, name)


def test_the_eager_run_reports_a_gather_past_the_end():
    with pytest.raises(CheckError, match=r"index 8 is past the end of .* 8 lanes"):
        FORMS.eager(integers(1, 8), np.array([[0, 8]], np.int32), shifted=integers(1, 8))


def test_the_text_of_a_take_reads_back():
    text = format_kernel(parse(FORMS.fn, {}))
    assert " = take " in text
    assert format_kernel(parse_kernel(text)) == text


@both_chips
def test_a_matrix_is_squared_from_one_copy_in_l1(soc):
    shape, a = {"M": 3, "N": 20}, integers(3, 20, 20, dtype=np.float16)
    x = (a + a.swapaxes(1, 2)).astype(np.float64)
    np.testing.assert_array_equal(checked_run(SQUARE, shape, "", soc, given={"a": a}).outputs["y"], x @ x)
    moves = (stmt for stmt in core.walk(program_of(SQUARE, shape, "", soc).body) if isinstance(stmt, core.Move))
    assert len({move.target.buffer for move in moves if move.target.space is Space.L1}) == 1


@both_chips
@pytest.mark.parametrize(("dtype", "schedule"), [("f16", ""), ("bf16", "inner j=16; buffers 2")])
def test_a_power_goes_from_l0c_to_l1_without_the_vector_cores(soc, dtype, schedule):
    kernel = snippet(
        f"""
        i, j, k = td.whole(N), td.whole(N), td.whole(N)
        for m in td.tasks(td.each(M)):
            x = a[m, i, j]
            for _ in range(2):
                x = td.dot(td.take(x.to({dtype}), j, k), td.take(x.to({dtype}), i, k), over=k)
            y[m, i, j] = x
        """,
        f"a: In[{dtype}, M, N, N], y: Out[f32, M, N, N]",
    )
    shape, schedule = {"M": 5, "N": 37}, f"cores 2; {schedule}"
    a = integers(5, 37, 37, dtype=parse_dtype(dtype).numpy, low=-1, high=2)
    found = checked_run(kernel, shape, schedule, soc, given={"a": a}).outputs["y"]
    np.testing.assert_array_equal(found, np.linalg.matrix_power(a.astype(np.float64), 4))
    assert Space.UB not in {at.buffer.space for at in program_of(kernel, shape, schedule, soc).placements.values()}


@both_chips
def test_a_dot_with_a_batch_axis_and_packed_rows_that_leave_their_tensor(soc):
    kernel = snippet(
        """
        r, k, n = td.whole(3), td.whole(K), td.whole(N)
        for b, m in td.tasks(Z, M):
            y[b, m, r, n] = td.dot(a[b, m + 1, r, k], w[b, k, n], over=k) + (m.pos * r.pos).to(f32)
        """,
        "a: In[f16, Z, M, 3, K], w: In[f16, Z, K, N], y: Out[f32, Z, M, 3, N]",
    )
    shape = {"Z": 2, "M": 13, "K": 24, "N": 18}
    a, w = integers(2, 13, 3, 24, dtype=np.float16), integers(2, 24, 18, dtype=np.float16)
    expected = np.einsum("bmrk,bkn->bmrn", np.pad(a[:, 1:], ((0, 0), (0, 1), (0, 0), (0, 0))), w, dtype=np.float64)
    found = checked_run(kernel, shape, "tile m=16", soc, given={"a": a, "w": w}).outputs["y"]
    np.testing.assert_array_equal(found, expected + np.outer(range(13), range(3))[..., None])
    assert tile.axes_of(reduce_rank(problem_of(kernel, shape).kernel, shape))["m"].extent.evaluate(shape) == 39


@both_chips
@pytest.mark.parametrize("heads", [1, 6])
def test_attention_with_packed_tokens_and_heads(soc, heads):
    shape, rng = {"B": 2, "S": 3, "L": 45, "G": 2, "R": heads, "D": 24}, np.random.default_rng(0)
    q, k, v = (rng.normal(size=(2, *size, 24)).astype(np.float16) for size in ((3, 2 * heads), (45, 2), (45, 2)))
    found = checked_run(grouped_attention, shape, "tile r=16 j=32", soc, given={"q": q, "k": k, "v": v}).outputs["o"]
    keys, values = (np.repeat(each.astype(np.float64), heads, 2) for each in (k, v))
    p = np.exp(np.einsum("bihd,bjhd->bhij", q, keys) * 0.088) * np.tri(3, 45, 42)
    np.testing.assert_allclose(found, np.einsum("bhij,bjhd->bihd", p / p.sum(3, keepdims=True), values), atol=2e-3)


@both_chips
@pytest.mark.parametrize("schedule", ["", "tile h=2 e=48; cores 1; buffers 2; stages n=4"], ids=["default", "staged"])
def test_the_chunked_delta_rule_is_the_recurrence(soc, schedule):
    rng, tokens = np.random.default_rng(0), (1, 150, 2)
    q, k, v = (rng.normal(size=(*tokens, width)) for width in (24, 24, 40))
    q, k = (each / np.linalg.norm(each, axis=3, keepdims=True) for each in (q, k))
    given = {"q": q.astype(np.float16), "k": k.astype(np.float16), "v": v.astype(np.float16)}
    given |= {"gate": -0.1 * rng.random(tokens, np.float32), "beta": rng.random(tokens, np.float32)}
    given["gate"][0, 70] = -np.inf, -1e6  # each resets its head's state
    first, shape = rng.standard_normal((1, 2, 24, 40), np.float32), {"B": 1, "S": 150, "H": 2, "D": 24, "E": 40}
    found = checked_run(gated_delta_rule, shape, schedule, soc, given=given | {"first": first}).outputs
    expected, states = np.zeros(v.shape), first[0].astype(np.float64)
    for at in np.ndindex(tokens):
        q, k, v, gate, beta = (each[at].astype(np.float64) for each in given.values())
        states[at[2]] *= np.exp(gate)
        states[at[2]] += beta * np.outer(k, v - k @ states[at[2]])
        expected[at] = q @ states[at[2]]
    np.testing.assert_allclose(found["o"], expected, atol=4e-3)
    np.testing.assert_allclose(found["last"][0], states, atol=4e-3)


def carrying(update):
    body = f"""
        j = td.whole(K)
        for m in td.tasks(M):
            s = td.zeros(f32, m, j)
            for n in td.steps(N):
                {update}
            y[m, j] = s
        """
    return snippet(body, "x: In[f32, M, N, K], y: Out[f32, M, K]")


@pytest.mark.filterwarnings("error")
def test_a_take_of_a_partial_sum_is_proved_and_may_be_split():
    kernel, x = carrying("s += td.take(td.sum(x[m, n, j], n), j, K - 1 - j)"), integers(3, 70, 5)
    found = checked_run(kernel, {"M": 3, "N": 70, "K": 5}, "tile n=16; split n=2", given={"x": x}).outputs["y"]
    np.testing.assert_array_equal(found, x.sum(1)[:, ::-1])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "update",
    ["s = td.take(s, j, K - 1 - j) + td.sum(x[m, n, j], n)", "s += td.take(td.max(x[m, n, j], n), j, 0)"],
)
def test_a_take_does_not_hide_a_dependence_on_the_tile_size(update):
    with pytest.raises((KernelError, RuntimeWarning), match="tile size"):
        parse(carrying(update).fn, {})


def test_a_race_along_a_third_axis_is_refused():
    kernel = snippet("for m, n, k in td.tasks(M, N, K):\n y[m, n, k] = y[m, n, k + 1]", "y: InOut[f32, M, N, K]")
    with pytest.raises(KernelError, match="task"):
        parse(kernel.fn, {})


def test_unrolling_is_limited():
    body = """
        i, j, k = td.whole(N), td.whole(N), td.whole(N)
        for m in td.tasks(td.each(M)):
            y[m] = td.sum(x[i, j, k], (i, j, k))
        """
    with pytest.raises(KernelError, match="65 copies, over the limit of 64"):
        program_of(snippet(body, "x: In[f32, N, N, N], y: Out[f32, M]"), {"M": 1, "N": 65})


def test_so_is_the_work_of_all_the_copies():
    body = """
        i, j, k = td.whole(N), td.whole(N), td.whole(N)
        for m in td.tasks(td.each(M)):
            v = x[i, j, k]
            for _ in range(400):
                v = td.abs(v)
            y[m] = td.sum(v, (i, j, k))
        """
    with pytest.raises(KernelError, match="adds over 20,000 operations"):
        program_of(snippet(body, "x: In[f32, N, N, N], y: Out[f32, M]"), {"M": 1, "N": 64})


@pytest.mark.parametrize(("index", "lanes"), [("2", [2, 2, 2]), ("g - 1", [None, 0, 1])])
def test_a_take_of_the_last_copy_or_of_none(index, lanes):
    body = f"""
        g = td.whole(3)
        for m, n in td.tasks(M, N):
            v = x[m, g, n]
            y[m, g, n] = td.take(v, g, {index}) + v
        """
    kernel, x = snippet(body, "x: In[f32, M, 3, N], y: InOut[f32, M, 3, N]"), integers(5, 3, 70)
    found = checked_run(kernel, {"M": 5, "N": 70}, given={"x": x, "y": x}).outputs["y"]
    for at, lane in enumerate(lanes):
        np.testing.assert_array_equal(found[:, at], x[:, at] + (0 if lane is None else x[:, lane]))


@both_chips
def test_both_vector_cores_have_the_positions_that_their_half_of_an_operand_takes(soc):
    body = """
        j, k, e = td.whole(16), td.whole(16), td.whole(2)
        for m in td.tasks(M):
            scaled = (x[m, k] * td.take(j.pos + 1, j, 15 - k)).to(f16)
            y[e, m] = td.take(td.dot(scaled, w[k, e], over=k), e, 1 - e)
        """
    kernel = snippet(body, "x: In[f32, M, 16], w: In[f16, 16, 2], y: Out[f32, 2, M]")
    x, w = integers(7, 16), integers(16, 2).astype(np.float16)
    found = checked_run(kernel, {"M": 7}, "tile m=16", soc, given={"x": x, "w": w}).outputs["y"]
    np.testing.assert_array_equal(found, ((x * np.arange(16, 0, -1)) @ w).T[::-1])


@both_chips
def test_an_operand_whose_index_the_first_vector_core_computes_is_not_halved(soc):
    body = """
        k = td.whole(16)
        for z, m in td.tasks(td.each(Z), M):
            y[z, m] = td.abs(td.dot(x[z ^ 1, m, k].to(f16), w[k], over=k))
        """
    kernel = snippet(body, "x: In[f32, Z, M, 16], w: In[f16, 16], y: Out[f32, Z, M]")
    x, w = integers(2, 7, 16), integers(16).astype(np.float16)
    found = checked_run(kernel, {"Z": 2, "M": 7}, "tile m=16", soc, given={"x": x, "w": w}).outputs["y"]
    np.testing.assert_array_equal(found, np.abs(x[::-1] @ w))


@pytest.mark.parametrize(
    ("soc", "scores", "groups", "size", "unrolled"),
    [
        (A5, "td.take(x[m, e] * 1, e, g.pos * K + r.pos)", 6, 24, "g"),
        (A2, "td.take(x[m, e] * 1, e, g * K + r)", 24, 6, "r"),
        (A2, "x[m, g * K + r]", 8, 8, "g"),
    ],
)
def test_the_shorter_axis_of_a_reshaping_is_unrolled(soc, scores, groups, size, unrolled):
    body = f"""
        e, g, r, two = td.whole(N * K), td.whole(N), td.whole(K), td.whole(2)
        for m in td.tasks(M):
            tops = td.max({scores}, r)
            y[m, e] = td.take(tops - td.min(td.topk(tops, g, into=two)[0], two), g, e.pos // K)
        """
    kernel, shape = snippet(body, "x: In[f32, M, N * K], y: Out[f32, M, N * K]"), {"M": 5, "N": groups, "K": size}
    assert OuterAxes(problem_of(kernel, shape).kernel, shape).names == {unrolled}
    x = integers(5, groups * size, high=999)
    tops, found = x.reshape(5, groups, size).max(2), checked_run(kernel, shape, "", soc, given={"x": x}).outputs["y"]
    np.testing.assert_array_equal(found, np.repeat(tops - np.sort(tops)[:, -2:-1], size, 1))


@both_chips
def test_a_sum_of_axes_in_an_index_moves_whole_rows_where_it_stays_inside(soc):
    body = """
        g, r = td.whole(3), td.whole(40)
        for m in td.tasks(M):
            v = x[m, g * 40 + r]
            td.store(y[m, g * 40 + r], v + td.sum(v, (g, r)), unique=True)
        """
    kernel = snippet(body, "x: In[f32, M, N], y: InOut[f32, M, N]").options(soc=soc, schedule="tile m=4")
    for width in (120, 130, 100):  # the last group of the last passes the end, where it loads 0 and stores nothing
        x = integers(7, width)
        kernel(x, y := x.copy())
        np.testing.assert_array_equal(y, x + x[:, :120].sum(1, keepdims=True) * (np.arange(width) < 120))
    assert kernel.explain(shape={"M": 8, "N": 120}, levers=False).estimate.counters.transfers == 2 * 3 * 2


@pytest.mark.parametrize(("size", "outer"), [(32, "g"), (512, "m")])
def test_rows_stay_where_one_alone_is_a_small_tile(size, outer):
    body = """
        e, g, r = td.whole(8 * K), td.whole(8), td.whole(K)
        for m in td.tasks(M):
            y[m] = td.sum(td.max(td.take(x[m, e], e, g * K + r), r), g)
        """
    kernel, shape = snippet(body, "x: In[f32, M, 8 * K], y: Out[f32, M]"), {"M": 999, "K": size}
    assert OuterAxes(problem_of(kernel, shape).kernel, shape).names == {outer}
