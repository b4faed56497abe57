"""Bit operations mean what they do in NumPy: eagerly, on both chips, in PyPTO-Pro and in the torch reference."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.differential import on_emulator, on_pypto_model
from support.lowering import A2, A5, problem_of, program_of
from support.snippets import snippet
from tiledsl.codegen.gym.reference import Reference
from tiledsl.runtime.case import Case

SHAPE = {"M": 5, "N": 150}
SEED = 2**31 - 77
RNG = np.random.default_rng(0)
Q, X, W = (RNG.integers(np.iinfo(kind).min, np.iinfo(kind).max, (5, 150), kind) for kind in ("i1", "i4", "i8"))
ROW, COL = np.indices(X.shape, np.int32)
MIX = """
def mix(h):
    h = (h ^ ((h >> 16) & 0xFFFF)) * -2048144789
    return h ^ (h << 13) ^ ((h >> 13) & 0x7FFFF)
"""


def mix(h):
    """The same on unsigned integers."""
    h = h.astype(np.uint32)
    h = (h ^ (h >> 16)) * np.uint32(0x85EBCA6B)
    return (h ^ (h << 13) ^ (h >> 13)).astype(np.int32)


WRAPPED = np.full(X.shape, SEED, np.int32) * 1664525
CASES = {
    "(q[b, n] << 4) >> 4": (Q & 7) - (Q & 8),
    "(q[b, n] >> 4) & 15": Q.view(np.uint8) // 16,
    "~q[b, n] | x[b, n] ^ w[b, n]": ~Q | X ^ W,
    "(w[b, n] << 13) ^ (w[b, n] >> 40) ^ 0x123456789A": (W << 13) ^ (W >> 40) ^ 0x123456789A,
    "x[b, n] & td.LOWEST | x[b, 0]": X & -(2**31) | X[:, :1],
    "mix(b * N + n.pos + mix(seed * 1664525))": mix(ROW * 150 + COL + mix(WRAPPED)),
    "(seed * 1664525) >> 7": WRAPPED >> 7,
    "(N << 24) + (9 | N) + ~N": (np.full(X.shape, 150, np.int32) << 24) + (9 | 150) + ~150,
    "(x[b, n] > 0) ^ (q[b, n] > 0) ^ (b > 1)": (X > 0) ^ (Q > 0) ^ (ROW > 1),
    "x[b >> 1, n ^ 1]": X[ROW >> 1, COL ^ 1],
    "1 if (b << 31) < 0 else 2": 2 - ROW % 2,
    "1 if (b > 0) ^ (b > 2) else 2": np.where((ROW > 0) & (ROW <= 2), 1, 2),
}
KERNEL = snippet(
    "for b, n in td.tasks(td.each(M), N):\n"
    + "".join(f"    y[{at}, b, n] = {case}\n" for at, case in enumerate(CASES)),
    f"q: In[i8, M, N], x: In[i32, M, N], w: In[i64, M, N], y: Out[i64, {len(CASES)}, M, N], seed: i32",
    MIX,
)


def check(found):
    for result, (case, expected) in zip(found, CASES.items(), strict=True):
        assert_array_equal(result, expected, err_msg=case)


def test_eagerly():
    check(KERNEL.eager(Q, X, W, seed=SEED))


@pytest.mark.parametrize(("soc", "back_end"), [(A5, on_emulator), (A2, on_emulator), (A5, on_pypto_model)])
def test_compiled(soc, back_end):
    if back_end is on_pypto_model:
        pytest.importorskip("torch")
    arrays = {"q": Q, "x": X, "w": W, "y": np.zeros((len(CASES), *X.shape), np.int64)}
    check(back_end(program_of(KERNEL, SHAPE, "tile n=128", soc), soc)(Case(arrays, {"seed": SEED}, SHAPE))["y"])


def test_in_the_torch_reference():
    scope = {"torch": (torch := pytest.importorskip("torch"))}
    exec(Reference(problem_of(KERNEL, SHAPE).kernel).function("golden", "", wide=False), scope)
    check(scope["golden"](*map(torch.from_numpy, (Q, X, W)), seed=SEED).numpy())
