"""Constants, optional tensors, tensors of no dims, starred dims and dims by name, wherever a kernel is used."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tiledsl as td
from support.cli import tiledsl
from support.gym import run_tests
from support.snippets import snippet
from tiledsl import In, Out, f32
from tiledsl.autotune.store import winners
from tiledsl.errors import InputError, KernelError

M, N, K = td.dims("M N K")
X = np.arange(420, dtype=np.float32).reshape(2, 3, 70) % 9 - 4
BIAS, TWO = X[0, 1].copy(), np.array(2, np.float32)


@td.kernel
def affine(
    x: In[f32, *M, N],
    scale: In[f32, ()],
    bias: In[f32, N] | None = None,
    *,
    y: Out[f32, *M, N],
    act: str = "none",
    negate: bool = False,
    times: td.Const[int] = 1,
):
    for m, n in td.tasks(M, N):
        v = x[m, n]
        for _ in range(times):
            v = v * scale[()]
        v = v if bias is None else v + bias[n]
        if act == "relu":
            v = td.maximum(v, 0)
        y[m, n] = -v if negate else v


@td.kernel
def total(x: In[f32, N], loss: Out[f32], copy: Out[f32, N] | None = None):
    for _ in td.tasks(td.each(1)):
        loss_so_far = td.zeros(f32)
        for n in td.steps(N):
            loss_so_far += td.sum(x[n], n)
            if copy is not None:
                copy[n] = x[n]
        loss[()] = loss_so_far


@td.kernel
def head(x: In[f32, M, N], y: Out[f32, M, K]):
    for m, k in td.tasks(M, K):
        y[m, k] = x[m, k]


@pytest.mark.parametrize("soc", [None, "Ascend950PR_9579", "Ascend910B1"])
def test_each_call_gets_its_own_specialisation(soc):
    call = affine.options(soc=soc) if soc else affine.eager
    assert_array_equal(call(X, TWO), 2 * X, strict=True)
    assert_array_equal(call(X, TWO, BIAS, act="relu", negate=True, times=2), -np.maximum(4 * X + BIAS, 0), strict=True)
    assert_array_equal(call(X, np.float32(3), bias=None), 3 * X, strict=True)


@pytest.mark.parametrize("x", [X[0, 0], X[0], X[None], X[:, :2], X[:0]], ids=lambda x: str(x.shape))
def test_starred_dims_are_any_number(x):
    assert_array_equal(affine.eager(x, TWO), 2 * x, strict=True)
    y = np.zeros_like(x)
    assert affine.eager(x, TWO, y=y) is y
    assert_array_equal(y, 2 * x)


def test_a_lone_dim_may_be_starred_or_unpacked():
    helpers = 'S = td.dims("S")\n(U,) = td.dims("U")'
    kernel = snippet(
        "for s, u in td.tasks(S, U):\n    y[s, u] = x[s, u]", "x: In[f32, *S, U], y: Out[f32, *S, U]", helpers
    )
    assert_array_equal(kernel.eager(X), X, strict=True)


def test_outputs_of_no_dims_and_optional_outputs():
    loss, copy = total(BIAS)
    assert (loss.shape, loss, copy) == ((), BIAS.sum(), None)
    own = np.zeros((), np.float32)
    loss, copy = total.eager(BIAS, own, np.zeros_like(BIAS))
    assert loss is own
    assert own == BIAS.sum()
    assert_array_equal(copy, BIAS)


@pytest.mark.parametrize("call", [head, head.eager], ids=["emulator", "eager"])
def test_a_dim_by_name(call):
    for size in (8, 7):
        assert_array_equal(call(X[0], K=size), X[0, :, :size], strict=True)
    with pytest.raises(InputError, match=r"K=\.\.\."):
        call(X[0])
    with pytest.raises(InputError, match="N = 5"):
        call(X[0], K=8, N=5)
    with pytest.raises(InputError, match=r"dim K is 8\.0"):
        call(X[0], K=8.0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"negate": "no"}, "True or False"),
        ({"times": 1.5}, "times is int"),
        ({"times": True}, "times is int"),
        ({"scale": BIAS}, "must have no dims"),
        ({"x": TWO}, "rank 1 or more"),
        ({"y": np.zeros((3, 2, 70), np.float32)}, r"\*M is \[3, 2\] in y, but \[2, 3\] in x"),
        ({"y": np.zeros((2, 4, 70), np.float32)[:, :3]}, "cannot be viewed"),
        ({"y": X}, "overlaps x"),
        ({"relu": True}, r"takes no relu(?s:.*)act=\.\.\."),
    ],
)
def test_bad_calls_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        affine(**{"x": X, "scale": TWO} | change)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("s: In[f32, *M, *N]", "star one dim"),
        ("s: td.Scratch[f32, M] | None", "cannot be optional"),
        ("s: td.Const[list]", "must be an int"),
        ("s: bool = 3", "s is bool"),
        ("s: In[f32]", r"write s\[\(\)\]"),
        ("s: In[f32, M] | None = None", "indexes None"),
    ],
)
def test_bad_kernels_are_refused(parameters, message):
    with pytest.raises(KernelError, match=message):
        snippet("for m in td.tasks(M):\n    y[m] = s[m]", f"y: Out[f32, M], {parameters}").emit(
            to="tile-ir", arguments={"s": None}
        )


def test_each_specialisation_has_its_own_winner():
    affine.tune(X, TWO, arguments={"act": "relu"}, trials=2)
    assert len(winners.read(winners.path())) == 1
    claimed = [
        bool(winners.claims(affine._for_arguments(arguments)[0]._problem((), {"M": 6, "N": 70}, None, None)))
        for arguments in ({"act": "relu", "bias": None}, {"act": "relu"}, {"bias": None})
    ]
    assert claimed == [True, False, False]


def test_the_command_line_chooses_a_specialisation(tmp_path):
    np.savez(tmp_path / "in.npz", x=X, scale=TWO)
    target = f"{__file__}:affine", "--inputs", tmp_path / "in.npz"
    result = tiledsl("run", *target, "--arg", "bias=None,negate=false", "--json").json
    assert (result["passed"], result["shape"]) == (True, {"M": 6, "N": 70})
    text = tiledsl("compile", *target, "--arg", "act=relu", "--to", "tile-ir").out
    assert "maximum" in text
    assert "bias" in text
    assert "True or False" in tiledsl("run", *target, "--arg", "negate=maybe").err


def test_an_export_is_one_specialisation(tmp_path):
    pytest.importorskip("torch")
    done = affine.options(schedule="cores 2").export(X, TWO, arguments={"act": "relu"}, gym=tmp_path)
    assert run_tests(done, "two_tails")
    assert any("act='relu'" in note and "bias=None" in note for note in done.notes)


def test_torch_ops():
    torch = pytest.importorskip("torch")
    x, two, checks = torch.from_numpy(X), torch.tensor(2.0), ("test_schema", "test_faketensor")
    op = affine.torch_op("tiledsl_test::affine")
    assert torch.equal(op(x, two), 2 * x)
    got = op(x, two, x[0, 1], act="relu", negate=True, times=2)
    assert torch.equal(got, -(4 * x + x[0, 1]).relu())
    torch.library.opcheck(op, (x, two), test_utils=checks)
    op = total.torch_op("tiledsl_test::total")
    assert op(x[0, 1]).shape == ()
    torch.library.opcheck(op, (x[0, 1],), test_utils=checks)
    assert torch.equal(head.torch_op("tiledsl_test::head")(x[0], K=8), x[0, :, :8])
    torch.library.opcheck(torch.ops.tiledsl_test.head.sized, (x[0],), {"K": 8}, test_utils=checks)
