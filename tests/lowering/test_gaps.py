"""A strided load moves the gaps between its elements too, which must not meet a store to them."""

import pytest

from support.lowering import A2, A5, checked_run
from support.snippets import snippet

PARAMETERS = "x: In[f32, M, N], y: InOut[f32, M, 2 * N + 4], z: Out[f32, M, N]"
SHAPE = {"M": 9, "N": 200}
BODIES = {
    "a masked store beside a plain one": """
        for m, n in td.tasks(M, N):
            y[m, 2 * n] = x[m, n]
            total = td.zeros(f32, m)
            for k in td.steps(N):
                total += td.sum(x[m, k], k)
            td.store(y[m, 2 * n + 1], total, mask=x[m, n] > 0)
            z[m, n] = y[m, 2 * n]
    """,
    "a load after a store to its gaps": """
        for m, n in td.tasks(M, N):
            y[m, 2 * n] = x[m, n]
            total = td.zeros(f32, m)
            for k in td.steps(N):
                total += td.sum(x[m, k], k)
            z[m, n] = y[m, 2 * n + 1] + total
    """,
    "backwards": """
        for m, n in td.tasks(M, N):
            y[m, 2 * N - 2 * n] = x[m, n]
            total = td.zeros(f32, m)
            for k in td.steps(N):
                total += td.sum(x[m, k], k)
            z[m, n] = y[m, 2 * N + 1 - 2 * n] + total
    """,
    "gaps that the next task writes": """
        for m, n in td.tasks(M, N):
            y[m, 2 * n] = y[m, 2 * n + 3] + x[m, n]
    """,
    "gaps that the trip before wrote": """
        for m in td.tasks(M):
            for n in td.steps(N):
                y[m, 2 * n + 4] = y[m, 2 * n + 1] + x[m, n]
    """,
    "gaps that belong to another task": """
        for h, m, n in td.tasks(td.each(2), M, N):
            y[m, 2 * n + h] += x[m, n]
    """,
    "pairs that are swapped in place": """
        for m in td.tasks(M):
            for n in td.steps(N):
                even, odd = y[m, 2 * n], y[m, 2 * n + 1]
                y[m, 2 * n] = odd - even
                y[m, 2 * n + 1] = even + odd
    """,
}


@pytest.mark.parametrize("soc", [A5, A2])
@pytest.mark.parametrize("name", BODIES)
def test_there_is_no_race(name, soc):
    steps = " k=64" if "for k in" in BODIES[name] else ""  # a loop of several trips parts the store from the load
    checked_run(snippet(BODIES[name], PARAMETERS), SHAPE, f"tile m=2 n=64{steps}; buffers 2; cores 3", soc)


@pytest.mark.parametrize("soc", [A5, A2])
def test_pairs_updated_in_place_still_move_as_whole_rows(soc):
    kernel = snippet(BODIES["pairs that are swapped in place"], PARAMETERS)
    run = checked_run(kernel, SHAPE, "tile m=2 n=64; buffers 2; cores 3", soc)
    assert run.bytes_read["y"] > 1.9 * 9 * 400 * 4  # each of the two loads takes the other's elements along
