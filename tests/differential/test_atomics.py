"""Atomic updates and scatters: what they compute in each back end, what is refused, and how a run of one is judged."""

import random

import numpy as np
import pytest

from support.differential import assert_same, check_back_end, define, eager_outputs, on_pypto_model
from support.lowering import A2, A5, checked_run, problem_of, program_of
from support.scattering import generate_scattering
from support.snippets import snippet
from tiledsl import CheckError, KernelError, TiledslError
from tiledsl.chips.hardware import Space
from tiledsl.codegen.emit import pypto
from tiledsl.codegen.gym.reference import Reference
from tiledsl.frontend import parse
from tiledsl.ir import core
from tiledsl.ir.tile.parse import parse_kernel
from tiledsl.ir.tile.text import format_kernel
from tiledsl.runtime.reference import make_reference

PARAMETERS = "x: In[f32, M, N], ids: In[i32, M], y: InOut[f32, K, N], z: Out[f32, K, N], q: InOut[i8, K]"
SHAPE = {"M": 70, "N": 37, "K": 5}

BACKWARD = snippet(
    """
    d = td.whole(K)
    for j in td.tasks(M):
        total = td.zeros(f32, j, d)
        for i in td.steps(M, start=j.pos):
            p = (td.dot(q[i, d], k[j, d], over=d) > 0).to(f16)
            total += td.dot(p, q[i, d], over=i)
            td.atomic_add(dq[i, d], td.dot(p, k[j, d], over=j))
        dk[j, d] = total
    """,
    "q: In[f16, M, K], k: In[f16, M, K], dq: InOut[f32, M, K], dk: Out[f32, M, K]",
)


def tiled(*lines):
    return snippet("for m, n in td.tasks(M, N):" + "".join(f"\n    {line}" for line in lines), PARAMETERS)


@pytest.mark.parametrize("soc", [A5, A2])
def test_a_causal_backward_pass_adds_from_the_cube(soc):
    shape, schedule = {"M": 75, "K": 32}, "tile i=32 j=16; cores 2"
    q, k, dq = np.random.default_rng(0).integers(-3, 4, (3, 75, 32)).astype(np.float32)
    given = {"q": q.astype(np.float16), "k": k.astype(np.float16), "dq": dq}
    p = np.tril(q @ k.T > 0)
    outputs = checked_run(BACKWARD, shape, schedule, soc, given=given).outputs
    np.testing.assert_array_equal(outputs["dq"], dq + p @ k)
    moves = (stmt for stmt in core.walk(program_of(BACKWARD, shape, schedule, soc).body) if isinstance(stmt, core.Move))
    assert {move.source.space for move in moves if move.atomic} == {Space.L0C}


@pytest.mark.parametrize("soc", [A5, A2])
def test_a_histogram_a_total_and_a_masked_index_past_the_end(soc):
    kernel = snippet(
        """
        for k in td.tasks(K):
            counts[k] = 0
        for m in td.tasks(M):
            td.atomic_add(counts[ids[m]], 1)
            td.atomic_add(total[0], td.sum(ids[m], m) * 2, mask=N > 3)
            for n in td.steps(N):
                td.atomic_max(y[2 * ids[m], n], x[m, n], mask=2 * ids[m] < K)
        """,
        "x: In[f32, M, N], ids: In[i32, M], counts: Out[i32, K], total: InOut[i32, 1], y: InOut[f32, K, N]",
    )
    ids = np.arange(70, dtype=np.int32) ** 2 % 6 - 1
    given = {"ids": ids, "total": np.ones(1, np.int32)}
    outputs = checked_run(kernel, SHAPE, "tile m=16; cores 3", soc, given=given).outputs
    assert outputs["counts"].tolist() == np.bincount(ids[ids >= 0], minlength=5).tolist()
    assert outputs["total"].tolist() == [1 + 2 * ids.sum()]


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_a_run_may_differ_by_order_but_not_by_a_term(dtype):
    body = "for m, n in td.tasks(M, N):\n    td.atomic_add(y[ids[m], n], x[m, n])"
    kernel = snippet(body, f"x: In[{dtype}, M, N], ids: In[i32, M], y: InOut[{dtype}, K, N]")
    reference = make_reference(kernel.fn, problem_of(kernel, {"M": 400, "N": 64, "K": 20}), {})
    x, ids, y = (reference.case.arrays[name] for name in ("x", "ids", "y"))

    def passes(rows):
        np.add.at(total := y.copy(), ids[rows], x[rows])
        return reference.compare({"y": total}).passed

    rows = np.random.default_rng(1).permutation(np.flatnonzero(ids >= 0))
    assert passes(rows)
    assert not passes(rows[1:])


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["td.atomic_add(y[ids[m], n], y[0, n])"], "this load touches y, which td.atomic_add updates"),
        (["td.atomic_add(y[m, n], 1)", "y[m, n] = 0"], "this store touches y"),
        (["td.atomic_add(y[m, n], 1)", "td.atomic_max(y[m, n], 1)"], "this td.atomic_max touches y"),
        (["td.atomic_add(z[m, n], 1)"], "z is read before anything is stored"),
        (["td.atomic_add(q[m], 1)"], "but q is i8"),
        (["td.atomic_add(y, 1)"], "td.atomic_add needs the place"),
        (["y[ids[m], n] = x[m, n]"], "two of its lanes may name one element"),
        (["td.atomic_add(y[0, n], 1)"], "once for each tile of m"),
        (["td.atomic_add(y[0, n], td.max(x[m, n], m))"], "once for each tile of m"),
        (["td.atomic_max(y[0, n], td.sum(x[m, n], m))"], "once for each tile of m"),
        (["td.atomic_max(y[0, n], -td.max(x[m, n], m))"], "once for each tile of m"),
        (["td.atomic_add(y[0, n], td.sum(x[m, n], m) + 1)"], "once for each tile of m"),
        (["s = td.sum(x[m, n], m)", "td.atomic_add(y[0, n], s * s)"], "once for each tile of m"),
        (["s = td.sum(x[m, n], m)", "td.atomic_add(y[0, n], s, mask=s > 0)"], "once for each tile of m"),
        (["td.atomic_add(y[0, n], td.sum(x[m, n], m).to(i32))"], "once for each tile of m"),
        (["td.atomic_add(y[m, n], td.sum(x[m, n], m))"], "td.sum along the task axis m"),
        (["for k in td.steps(K):", "    td.atomic_add(y[m, n], x[m, n])"], "once for each tile of k"),
        (["for k in td.steps(K, stop=m.pos):", "    td.atomic_add(y[k, n], td.sum(x[m, n], m))"], "each tile of m"),
    ],
)
def test_refusals(lines, cause):
    with pytest.raises(KernelError, match=cause):
        parse(tiled(*lines).fn, {})


def test_the_eager_run_finds_a_scatter_that_repeats():
    body = "for n in td.tasks(N):\n    for m in td.steps(M):\n        td.store(y[ids[m], n], 1, unique=True)"
    arrays = {"ids": np.array([0, 2, 2], np.int32), "y": np.zeros((3, 1), np.float32)}
    with pytest.raises(CheckError, match=r"writes y\[2, 0\] more than once"):
        eager_outputs(snippet(body, "ids: In[i32, M], y: InOut[f32, M, N]"), arrays, {"M": 3, "N": 1})


def test_the_text_of_the_ir_reads_back():
    kernel = parse(tiled("td.atomic_min(y[ids[m], n], x[m, n])").fn, {})
    assert parse_kernel(format_kernel(kernel)) == kernel


def test_pypto_refuses_an_atomic_maximum():
    with pytest.raises(TiledslError, match=r"td\.atomic_max"):
        pypto.emit(program_of(tiled("td.atomic_max(y[ids[m], n], x[m, n])"), SHAPE))


@pytest.mark.sweep(2)
@pytest.mark.parametrize("seed", range(4))
def test_the_pypto_model(seed):
    pytest.importorskip("torch")
    rng = random.Random(seed)
    check_back_end(generate_scattering(rng, ("add", "add", "store")), rng, A5, on_pypto_model, shapes=1)


def test_the_torch_reference():
    torch = pytest.importorskip("torch")
    for rng in map(random.Random, range(30)):
        generated, scope = generate_scattering(rng), {"torch": torch}
        if "bf16, M" in generated.source:  # NumPy cannot hand it to torch
            continue
        shape = {dim: size or 5 for dim, size in generated.shape(rng).items()}
        arrays = generated.arrays(shape, 0)
        exec(Reference(parse(define(generated.source).fn, {})).function("golden", "", wide=False), scope)
        found = scope["golden"](*map(torch.from_numpy, arrays.values()))
        assert_same(generated, {"y": found.numpy()}, generated.reference(arrays, shape), generated.source)


@pytest.mark.parametrize("soc", [A5, A2])
def test_a_sliding_window_is_loaded_once_for_each_tile(soc):
    kernel = snippet(
        "k = td.whole(K)\nfor m in td.tasks(M):\n    y[m] = td.sum(td.load(x[m + k - 2]) * taps[k], k)",
        "x: In[f32, M], taps: In[f32, K], y: Out[f32, M]",
    )
    x, taps = np.arange(2100, dtype=np.float32) % 17, np.array([1, -2, 3, 5, 7], np.float32)
    shape, schedule = {"M": 2100, "K": 5}, "tile m=64; cores 2"
    outputs = checked_run(kernel, shape, schedule, soc, given={"x": x, "taps": taps}).outputs
    np.testing.assert_array_equal(outputs["y"], np.correlate(x, taps, "same"))
    moves = (stmt for stmt in core.walk(program_of(kernel, shape, schedule, soc).body) if isinstance(stmt, core.Move))
    assert all(move.cols.value != 1 for move in moves)
