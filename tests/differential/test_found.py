"""Kernels of the kinds in which the generated ones found faults."""

import pytest

from support.lowering import A2, A5, checked_run
from support.snippets import snippet

FOUND = {
    "a running sum of values that are computed again where needed": """
        for m in td.tasks(M):
            total = td.zeros(f32, m)
            for n in td.steps(N):
                v = h[m, n].to(f32)
                y[m, n] = total + td.cumsum(v, n)
                total += td.sum(v, n)
            k = td.whole(K)
            r[m] = td.sum(td.cumsum(k.pos, k), k)
    """,
    "a masked scalar store beside a dot": """
        for m in td.tasks(td.each(M)):
            n, k = td.whole(N), td.whole(K)
            best = td.argmax(td.dot(x[m, n], w[n, k], over=n), k)
            td.store(picks[m], best, mask=best > 2)
    """,
    "an integer scalar that is updated in place": """
        for m in td.tasks(td.each(M)):
            picks[m] += 2
    """,
    "transfers that are known to be empty": """
        for m in td.tasks(M):
            n = td.whole(N)
            y[m, n + N] = x[m, n] * 2
            r[m] = td.sum(x[m, n + N], n)
    """,
}
PARAMETERS = (
    "x: In[f32, M, N], h: In[f16, M, N], w: In[f32, N, K], y: InOut[f32, M, N], r: InOut[f32, M], picks: InOut[i32, M]"
)


def test_the_default_schedule_goes_below_full_registers_if_it_must():
    body = """
        for m, n in td.tasks(M, N):
            y[n, 2 * m] = x[m, n.pos // 2] + x[m, n.pos // 3] + x[m, n]
    """
    checked_run(snippet(body, "x: In[f32, M, N], y: InOut[f32, N, 2 * M]"), {"M": 70, "N": 70}, soc=A2)


@pytest.mark.parametrize("soc", [A5, A2])
@pytest.mark.parametrize("name", FOUND)
def test_it_matches_the_eager_run(name, soc):
    checked_run(snippet(FOUND[name], PARAMETERS), {"M": 9, "N": 70, "K": 5}, "buffers 2; cores 2", soc)
