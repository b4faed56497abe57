"""Stores that could race: between the two vector cores beside a cube core, and by writing back skipped lanes."""

import numpy as np
import pytest

from support.lowering import A2, A5, checked_run, program_of
from support.snippets import snippet
from tiledsl.ir.core import SUBCORE
from tiledsl.ir.core.text import format_program

MIXED = "x: In[f16, M, K], w: In[f16, 3, K, N], at: In[i32, 3], y: InOut[f32, M + 4, N], z: InOut[f32, 3, M + 4, N]"
SHAPE = {"M": 40, "N": 24, "K": 16}


def beside_a_dot(store, bounds=""):
    body = f"""
        k = td.whole(K)
        for n in td.tasks(N):
            for t in td.steps(td.each(3)):
                for m in td.steps(M{bounds}):
                    v = td.dot(x[m, k], w[t, k, n], over=k) + 1
                    {store}
    """
    return snippet(body, MIXED)


REVISITS = {
    "an update of shifted rows": ("y[m + 2 - t, n] += v", ""),
    "a lone store to shifted rows": ("y[m + t, n] = v", ""),
    "rows shifted by data": ("y[m + at[t], n] = 2 * y[m + at[t], n] + v", ""),
    "tiles that move with their start": ("y[m, n] += v", ", start=3 * t"),
    "halves that move with their stop": ("y[m, n] = v", ", stop=M - 5 * t"),
    "a masked store": ("td.store(y[m + t, n], v, mask=m.pos % 3 != t)", ""),
    "a store from the cube": ("y[m + t, n] = td.dot(x[m, k], w[t, k, n], over=k); z[t, m, n] = v", ""),
}


@pytest.mark.sweep(2)
@pytest.mark.parametrize("soc", [A5, A2])
@pytest.mark.parametrize("name", REVISITS)
def test_rows_that_a_task_revisits_stay_on_one_vector_core(name, soc):
    given = {"at": np.array([3, 0, 1], np.int32)}
    checked_run(beside_a_dot(*REVISITS[name]), SHAPE, "tile m=32 n=16", soc, given=given)


@pytest.mark.parametrize(
    ("store", "bounds", "halved"),
    [
        ("y[m + 1, n] += v", "", True),
        ("z[t, m + t, n] += v", ", start=t", True),
        ("y[m + t, n] += v", "", False),
    ],
)
def test_both_vector_cores_work_where_they_cannot_meet(store, bounds, halved):
    text = format_program(program_of(beside_a_dot(store, bounds), SHAPE, "tile m=32 n=16"))
    assert SUBCORE in text
    assert ("m_mine" in text) == halved


SKIPS = {
    "two triangles": """
        for m, n in td.tasks(M, M):
            td.store(y[n, m], -x[m, n], mask=n.pos > m.pos, unique=True)
            td.store(y[m, n], x[m, n], mask=n.pos >= m.pos)
    """,
    "lanes outside per-row bounds": """
        for m in td.tasks(M):
            for n in td.steps(M, stop=M - m.pos):
                y[m, n] = x[m, n]
            for k in td.steps(M, start=m.pos + 1):
                td.store(y[M - 1 - m, k], -x[m, k], unique=True)
    """,
    "lanes that an update would read": """
        for m in td.tasks(M):
            for n in td.steps(M, stop=M - m.pos):
                td.store(y[m, n], y[m, n] + x[m, n], unique=True)
            for k in td.steps(M, start=m.pos + 1):
                td.store(y[M - 1 - m, k], y[M - 1 - m, k] - x[m, k], unique=True)
    """,
    "lanes that a reduction would read": """
        for m in td.tasks(M):
            total = td.zeros(f32, m)
            for n in td.steps(M, stop=M - 1 - m.pos):
                total += td.sum(y[m, n], n)
            for k in td.steps(M, start=m.pos):
                td.store(y[M - 1 - m, k], total, unique=True)
    """,
    "lanes that are dead on one side of a choice": """
        for m, n in td.tasks(M, M):
            y[m, n] = td.where(n.pos % 2 == 0, x[m, n], x[m, n + M])
            td.store(y[M - 1 - m, n], -x[m, n], mask=n.pos % 2 == 1, unique=True)
    """,
}


@pytest.mark.sweep(2)
@pytest.mark.parametrize("soc", [A5, A2])
@pytest.mark.parametrize("name", SKIPS)
def test_skipped_lanes_are_left_to_the_task_that_was_promised_them(name, soc):
    checked_run(snippet(SKIPS[name], "x: In[f32, M, M], y: InOut[f32, M, M]"), {"M": 21}, "tile m=8 n=16", soc)
