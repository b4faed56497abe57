"""The search for a schedule lowers a bounded number of operations, however many a kernel unrolls to."""

import pytest

from support.lowering import checked_run, problem_of, program_of
from support.snippets import snippet
from tiledsl import ScheduleError
from tiledsl.codegen.pipeline import lower
from tiledsl.codegen.scheduling import traits

COPIES = """
    i, j, c = td.whole(N), td.whole(K), td.whole(3)
    for m, t in td.tasks(M, 2):
        y[t, m] = td.max(td.dot(x[i, m, j, t], w[j, c], over=j), (i, c))
    """


def copies():
    return snippet(COPIES, "x: In[f16, N, M, K, 2], w: In[f16, K, 3], y: Out[f32, 2, M]")


@pytest.fixture
def lowered(monkeypatch):
    """The schedules that are lowered, under a limit that makes every kernel a long one."""
    schedules = []

    def counted(problem, schedule):
        schedules.append(schedule)
        return lower(problem, schedule)

    monkeypatch.setattr("tiledsl.codegen.scheduling.choose.lower", counted)
    monkeypatch.setattr(traits, "_MOST_LOWERED", 1)
    return schedules


def test_unrolled_copies_count_towards_the_limit():
    few, many = (traits.traits_of(problem_of(copies(), {"M": 16, "N": n, "K": 64})) for n in (2, 64))
    assert many.most_lowerings < 50 < few.most_lowerings


def test_the_search_stops_and_takes_the_smallest_tiles(lowered):
    body = """
        k, n, r = td.whole(K), td.whole(N), td.whole(Z)
        for m in td.tasks(M):
            y[m, n] = td.dot(a[m, k], b[k, n], over=k) + td.sum(x[m, r], r)
        """
    kernel = snippet(body, "a: In[f16, M, K], b: In[f16, K, N], x: In[f32, M, Z], y: Out[f32, M, N]")
    shape = {"M": 32, "N": 16, "K": 16, "Z": 40_000}
    assert any("only 4 schedules were tried" in note for note in program_of(kernel, shape).notes)
    assert len(lowered) == 5


def test_what_is_found_in_time_is_right(lowered):
    checked_run(copies(), {"M": 3, "N": 3, "K": 16})
    assert len(lowered) <= 4


def test_a_kernel_that_cannot_fit_is_refused_after_few_tries(lowered):
    body = "n = td.whole(N)\nfor m in td.tasks(M):\n    y[m, n] = td.cumsum(td.exp(x[m, n]), n)"
    with pytest.raises(ScheduleError, match="no schedule fits"):
        program_of(snippet(body, "x: In[f32, M, N], y: Out[f32, M, N]"), {"M": 64, "N": 1 << 22})
    assert len(lowered) <= 10
