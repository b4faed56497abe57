"""`range` over the dim of a `whole` axis."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.snippets import snippet
from tiledsl.errors import KernelError

CONVOLUTION = """
k = td.whole(K)
for n in td.tasks(N):
    y[n] = sum(x[n + tap] * w[tap] for tap in range(K))
"""
PARAMETERS = "x: In[f32, N + K - 1], w: In[f32, K], y: Out[f32, N]"


@pytest.mark.parametrize("soc", ["Ascend950PR_9579", "Ascend910B1"])
def test_each_size_is_unrolled_by_itself(soc):
    kernel, x = snippet(CONVOLUTION, PARAMETERS).options(soc=soc), np.arange(100, dtype=np.float32) % 7
    for taps in (3, 4, 3):  # which round up to the same power of two
        w = np.arange(1, taps + 1, dtype=np.float32)
        assert_array_equal(kernel(x, w), np.correlate(x, w))
        assert_array_equal(kernel.eager(x, w), np.correlate(x, w))


def test_the_masks_of_many_copies_are_right_and_grow_only_with_their_number():
    body = """
    k = td.whole(K)
    for n in td.tasks(N):
        total = td.zeros(f32, n)
        for tap in range(K):
            total += td.where(w[tap] > 0, x[n + tap], total)
        y[n] = total
    """
    kernel = snippet(body, "x: In[f32, N], w: In[f32, K], y: InOut[f32, N]")
    x, w = np.arange(70, dtype=np.float32), np.float32([1, 0, 1, 1, 0, 1, 1, 0, 1, 0])
    found, expected = -x, -x
    kernel(x, w, found)
    kernel.eager(x, w, expected)
    assert_array_equal(found, expected)
    passes = (kernel.options(schedule="tile n=64").emit(to="passes", shape={"N": 70, "K": taps}) for taps in (10, 20))
    few, many = (text.partition("# after apply_masks")[2].partition("# after")[0].count("= and(") for text in passes)
    assert 0 < many < 2.5 * few


@pytest.mark.parametrize(
    ("body", "shape", "message"),
    [
        (CONVOLUTION, {"K": 257}, "257 times, over the limit of 256"),
        (CONVOLUTION, {}, "needs the size of K"),
        (CONVOLUTION.replace("td.whole(K)", "0"), {"K": 3}, "after their td.whole"),
    ],
)
def test_refusals(body, shape, message):
    with pytest.raises(KernelError, match=message):
        snippet(body, PARAMETERS).emit(to="tile-ir", shape=shape)
