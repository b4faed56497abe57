"""Top-k: what it computes in each back end, what is refused, and how a run of one is judged."""

import random

import numpy as np
import pytest

from support.differential import assert_same, check_back_end, define, eager_outputs, on_emulator, on_pypto_model
from support.lowering import A2, A5, checked_run, problem_of, program_of
from support.ranking import generate_ranking
from support.snippets import snippet
from tiledsl import KernelError, ScheduleError, TiledslError
from tiledsl.autotune.store.kernel_key import ir_digest
from tiledsl.codegen.emit import pypto
from tiledsl.codegen.gym.reference import Reference
from tiledsl.codegen.pipeline import passes
from tiledsl.codegen.scheduling.choose import choose
from tiledsl.frontend import parse
from tiledsl.ir import core, scheduled
from tiledsl.ir.core import parse as core_parse
from tiledsl.ir.core import text as core_text
from tiledsl.ir.scheduled import parse as scheduled_parse
from tiledsl.ir.scheduled import text as scheduled_text
from tiledsl.ir.tile.parse import parse_kernel
from tiledsl.ir.tile.text import format_kernel
from tiledsl.runtime.reference import make_reference
from tiledsl.schedule import Schedule

PARAMETERS = "x: In[f32, M, N], y: Out[f32, M, K], ids: Out[i32, M, K]"
SHAPE = {"M": 5, "N": 300, "K": 40}


def folded(*lines, start="td.full(i32, -1, m, k)", parameters=PARAMETERS):
    head = ["k = td.whole(K)", "for m in td.tasks(M):", f"    values, at = td.full(f32, -math.inf, m, k), {start}"]
    body = ["    for n in td.steps(N):", *(f"        {line}" for line in lines)]
    return snippet("\n".join([*head, *body, "    y[m, k], ids[m, k] = values, at"]), parameters)


def fold_of(scores, **options):
    return folded(f"values, at = td.topk({scores}, n, into=k, prior=(values, at))", **options)


FOLD = fold_of("x[m, n]")


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        count = metafunc.config.getoption("--kernels")
        metafunc.parametrize("seed", random.sample(range(1 << 30), count) if count else range(8))


@pytest.mark.sweep(3)
def test_generated_kernels_on_the_emulator(seed):
    rng = random.Random(seed)
    check_back_end(generate_ranking(rng), rng, (A5, A2)[seed % 2], on_emulator, shapes=2)


@pytest.fixture
def threshold_at_any_size(monkeypatch):
    """On the Ascend 950, a tile selects by a threshold whenever it has twice the lanes of the result."""
    monkeypatch.setattr("tiledsl.codegen.ops.topk.threshold._MANY", 1)
    monkeypatch.setattr("tiledsl.codegen.ops.topk.threshold._LANES_PER_BIT", 0)


@pytest.mark.sweep(2)
def test_generated_kernels_that_select_by_a_threshold(seed, threshold_at_any_size):
    rng = random.Random(seed)
    check_back_end(generate_ranking(rng, (9, 12, 20), ("f32", "f16", "bf16", "i8")), rng, A5, on_emulator, shapes=1)


@pytest.mark.sweep(3)
@pytest.mark.parametrize("number", range(3))
def test_generated_kernels_on_the_pypto_model(number):
    pytest.importorskip("torch")
    rng = random.Random(number)
    check_back_end(generate_ranking(rng, (2, 5, 9), ("f32", "bf16", "i32")), rng, A5, on_pypto_model, shapes=1)


def test_pypto_refuses_what_needs_the_sort_unit():
    problem = problem_of(FOLD, SHAPE).printed_as("pypto")
    with pytest.raises(TiledslError, match=r"td\.topk of u32 or i64, or of more than 32 lanes") as refusal:
        pypto.emit(choose(problem, Schedule())[1])
    assert "td.topk" in refusal.value.span.text


def test_the_eager_run_and_the_torch_reference():
    torch = pytest.importorskip("torch")
    for rng in map(random.Random, range(30)):
        generated, scope = generate_ranking(rng, dtypes=("f32", "f16", "i8", "i64")), {"torch": torch}
        kernel, shape = define(generated.source), {dim: size % 20 or 5 for dim, size in generated.shape(rng).items()}
        arrays = generated.arrays(shape, 0)
        expected = generated.reference(arrays, shape)
        assert_same(generated, eager_outputs(kernel, arrays, shape, tiles=7), expected, generated.source)
        exec(Reference(parse(kernel.fn, {})).function("golden", "", wide=False), scope)
        y, ids = scope["golden"](*map(torch.from_numpy, list(arrays.values())[:-2]))
        assert_same(generated, {"y": y.numpy(), "ids": ids.numpy()}, expected, generated.source)


@pytest.mark.parametrize("soc", [A5, A2])
def test_a_split_fold_keeps_ties_and_tells_minus_infinity_from_a_missing_lane(soc):
    x = np.random.default_rng(0).choice(np.float32([-np.inf] * 40 + [1, 2, np.nan]), (5, 300))
    run = checked_run(FOLD, SHAPE, "tile m=2 n=24; split n=9", soc, given={"x": x})
    assert (run.outputs["ids"] == np.argsort(-np.nan_to_num(x, nan=9), 1, kind="stable")[:, :40]).all()


@pytest.mark.parametrize(("soc", "length", "count"), [(A5, 4096, 4096), (A2, 4100, 3)])
def test_the_longest_sort_and_many_levels_of_merges(soc, length, count):
    kernel = snippet(
        """
        n, k = td.whole(N), td.whole(K)
        for m in td.tasks(M):
            y[m, k], ids[m, k] = td.topk(x[m, n], n, into=k, largest=False)
        """,
        PARAMETERS,
    )
    checked_run(kernel, {"M": 2, "N": length, "K": count}, soc=soc)


@pytest.mark.parametrize(
    ("soc", "schedule"),
    [
        (A5, "tile m=32 n=64"),
        (A2, "tile m=32 n=64; slice m=4; stages n=2"),
        (A5, "tile m=32 n=96; slice m=4; stages n=2"),
    ],
)
def test_a_fold_of_dots(soc, schedule, threshold_at_any_size):
    parameters = "q: In[i8, M, 32], keys: In[i8, N, 32], y: Out[f32, M, K], ids: Out[i32, M, K]"
    kernel = folded(
        "d = td.whole(32)",
        "values, at = td.topk(td.dot(q[m, d], keys[n, d], over=d).to(f32), n, into=k, prior=(values, at))",
        parameters=parameters,
    )
    checked_run(kernel, {**SHAPE, "M": 37}, schedule, soc)


@pytest.mark.parametrize("soc", [A5, A2])
def test_a_long_prior_fills_up_in_each_part_of_a_split(soc):
    x = np.random.default_rng(0).choice(np.float32([-np.inf] * 9 + [-0.0, 0, -np.nan]), (3, 1000))
    checked_run(FOLD, {"M": 3, "N": 1000, "K": 257}, "tile m=2 n=128; split n=2", soc, given={"x": x})


def few_kinds(dtype, shape):
    """Rows with many ties and every extreme. One is all -inf, and one has distinct numbers."""
    rng = np.random.default_rng(0)
    x = rng.choice([-np.inf] * 20 + [-3, -1e-7, -0.0, 0, 2**-24, 1, 1.001] * 3 + [np.inf, np.nan, -np.nan], shape)
    x[0], x[1] = -np.inf, rng.normal(size=shape[1])
    return x.astype(dtype)


@pytest.mark.parametrize(
    ("dtype", "loop", "scores", "largest", "schedule"),
    [
        ("f32", "N", "x[m, n]", True, "tile m=1 n=6208"),
        ("f16", "N, start=9", "x[m, n]", False, "tile m=2 n=3712; split n=2; buffers 1"),
        ("f16", "N, stop=m.pos * 5000 + 70", "x[m, n - 2]", True, "tile m=2 n=3712; buffers 1"),
    ],
)
def test_a_long_fold_selects_by_a_threshold(dtype, loop, scores, largest, schedule):
    body = f"""
    k = td.whole(K)
    for m in td.tasks(M):
        values, at = td.full({dtype}, 7, m, k), td.full(i32, -1, m, k)
        for n in td.steps({loop}):
            values, at = td.topk({scores}, n, into=k, largest={largest}, prior=(values, at))
        y[m, k], ids[m, k] = values, at
    """
    kernel, shape = snippet(body, PARAMETERS.replace("f32", dtype)), {"M": 3, "N": 12500, "K": 700}
    assert "Squeeze" in core_text.format_program(program_of(kernel, shape, schedule)).title()
    checked_run(kernel, shape, schedule, given={"x": few_kinds(f"float{dtype[1:]}", (3, 12500))})


@pytest.mark.parametrize(("dtype", "prior"), [("u8", "None"), ("i16", "(y[m, k], ids[m, k] % 9 - 2)")])
def test_a_threshold_among_integers(dtype, prior):
    body = f"""
    n, k = td.whole(N), td.whole(K)
    for m in td.tasks(td.each(M)):
        y[m, k], ids[m, k] = td.topk(x[m, n], n, into=k, largest=False, prior={prior})
    """
    kernel = snippet(body, PARAMETERS.replace("f32", f"td.{dtype}").replace("Out", "td.InOut"))
    limits = np.iinfo({"u8": np.uint8, "i16": np.int16}[dtype])
    x = np.random.default_rng(0).integers(limits.min, limits.max, (2, 4700), limits.dtype, endpoint=True)
    checked_run(kernel, {"M": 2, "N": 4700, "K": 130}, given={"x": x})


def test_an_unrolled_top_k_may_keep_no_lanes():
    body = """
    g, n, k = td.whole(3), td.whole(N), td.whole(K)
    for m in td.tasks(M):
        _, at = td.topk(td.sum(x[m, g, n], n), g, into=k)
        r[m] = 1 + td.sum(td.take(x[m, g, n], g, at), (k, n))
    """
    kernel = snippet(body, "x: In[f32, M, 3, N], sizes: In[i8, K], r: Out[f32, M]")
    assert checked_run(kernel, {"M": 2, "N": 5, "K": 0}).outputs["r"].tolist() == [1, 1]


def test_the_axes_of_a_top_k_may_be_unrolled():
    """Both `g` and `two` are outer axes of tiles of three, and a lane of `g` is dead."""
    kernel = snippet(
        """
        g, r, two = td.whole(6), td.whole(K), td.whole(2)
        for m in td.tasks(M):
            _, first = td.topk(x[m, g + 1, 0], g, into=two, largest=False)
            best, at = td.topk(x[m, g + 1, 1] + td.sum(x[m, g, r], r), g, into=two, prior=(x[m, two, 2], first))
            y[m, two, r] = best * x[m, 0, r] + at
        """,
        "x: In[i32, M, 6, K], y: Out[i32, M, 2, K]",
    )
    checked_run(kernel, {"M": 9, "K": 70})


@pytest.mark.parametrize(
    ("shape", "schedule"), [(SHAPE, "tile n=160; split n=2"), ({"M": 1, "N": 20000, "K": 128}, "tile n=8192")]
)
def test_every_text_reads_back(shape, schedule):
    problem = problem_of(FOLD, shape)
    assert parse_kernel(format_kernel(problem.kernel)) == problem.kernel
    for name, program in passes(problem, choose(problem, Schedule.parse(schedule))[0]):
        if name in ("split_reductions", "fuse"):
            assert isinstance(program, scheduled.Program)
            text = scheduled_text.format_program(program)
            assert scheduled_text.format_program(scheduled_parse.parse_program(text)) == text
    assert isinstance(program, core.Program)
    text = core_text.format_program(program)
    assert core_text.format_program(core_parse.parse_program(text)) == text


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["values, at = td.topk(x[m, n], n, into=k)"], "no plain fold"),
        (["values, at = td.topk(x[m, n], n, into=k, prior=(values * 2, at))"], "no plain fold"),
        (["values, at = td.topk(x[m, n] - td.max(x[m, n], n), n, into=k, prior=(values, at))"], "no plain fold"),
        (["values, at = td.topk(x[m, n] + td.min(values, k), n, into=k, prior=(values, at))"], "no plain fold"),
        (["values, at = td.topk(x[m, n], n, into=k, prior=(values, at))"] * 2, "no plain fold"),
        (["values, at = td.topk(x[m, n], n, into=n)"], "make it with td.whole"),
        (["values, at = td.topk(x[m, n], m, into=k)"], "along the task axis m"),
        (["values, at = td.topk(x[m, n], k, into=k)"], "its operand has m, n"),
        (["values, at = td.topk(x[m, n] > 0, n, into=k)"], "not bool_"),
        (["values, at = td.topk(x[m, n], n, into=k, largest=1)"], "True or False"),
        (["values, at = td.topk(x[m, n], n, into=k, prior=values)"], "the pair that td.topk gives"),
        (["values, at = td.topk(x[m, n], n, into=k, prior=(at, values))"], "f32 values and i32 positions"),
    ],
)
def test_refusals(lines, message):
    with pytest.raises(KernelError, match=message) as refusal:
        problem_of(folded(*lines), SHAPE)
    assert "td.topk" in refusal.value.span.text


def test_a_stored_winner_is_for_one_end_of_the_order():
    smallest = folded("values, at = td.topk(x[m, n], n, into=k, largest=False, prior=(values, at))")
    assert ir_digest(problem_of(FOLD, SHAPE)) != ir_digest(problem_of(smallest, SHAPE))


def test_the_limit_on_k():
    with pytest.raises(KernelError, match="at most 4,096 lanes, and k has 4,097"):
        program_of(FOLD, {**SHAPE, "K": 4097})


def test_a_start_that_may_be_out_of_order_is_not_split():
    with pytest.raises(ScheduleError, match="start from the positions -1"):
        program_of(fold_of("x[m, n]", start="k.pos"), SHAPE, "tile n=64; split n=2")


def judged(scores, change):
    """Whether the check passes a right run after `change`. Lanes 3, 7 and 9 lead each row, and differ in a last bit."""
    x = np.tile(np.linspace(-1, 0, 12, dtype=np.float32), (2, 1))
    x[:, [3, 7, 9, 5]] = 1 + 2.0**-22, 1 + 2.0**-23, 1, 0.999
    kernel = fold_of(scores)
    reference = make_reference(kernel.fn, problem_of(kernel, {"M": 2, "N": 12, "K": 4}), {}, given={"x": x})
    outputs = {name: array.copy() for name, array in reference.expected.items()}
    assert outputs["ids"][1].tolist() == [3, 7, 9, 5]
    outputs["ids"][1] = change
    return reference.compare(outputs).passed


@pytest.mark.parametrize(
    ("scores", "change", "passes"),
    [
        ("td.exp(x[m, n])", [7, 3, 9, 5], True),
        ("td.exp(x[m, n])", [9, 3, 7, 5], True),
        ("td.exp(x[m, n])", [3, 7, 5, 9], False),
        ("td.exp(x[m, n])", [3, 3, 9, 5], False),
        ("td.exp(x[m, n])", [3, 7, 9, 11], False),
        ("td.exp(x[m, n])", [3, 7, 9, -1], False),
        ("x[m, n]", [7, 3, 9, 5], False),
        ("x[m, n] * 2", [7, 3, 9, 5], False),
        ("x[m, n] * 2 + 1", [7, 3, 9, 5], True),
    ],
)
def test_only_near_ties_of_inexact_scores_may_differ(scores, change, passes):
    assert judged(scores, change) == passes


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(("steps", "passes"), [(1, True), (8, False)])
def test_a_rounding_may_move_a_score_among_many_ties(monkeypatch, largest, steps, passes):
    """Some scores of the run round the other way, and so pass dozens of equal ones. The eager run takes four tiles."""
    monkeypatch.setattr("tiledsl.language.eager.loops._LANES_PER_TILE", 1)
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 24, (3, 1000))
    kernel = folded(
        "scores = td.exp(x[m, n]).to(bf16)" if largest else "scores = -td.exp(x[m, n]).to(bf16)",
        f"values, at = td.topk(scores.to(f32), n, into=k, largest={largest}, prior=(values, at))",
    )
    x = np.float32(np.log(1.5 + codes / 128))
    reference = make_reference(kernel.fn, problem_of(kernel, {"M": 3, "N": 1000, "K": 200}), {}, given={"x": x})
    moved = codes + rng.choice([-steps, steps, *[0] * 50], codes.shape)
    ids = np.argsort(-moved, 1, kind="stable")[:, :200].astype(np.int32)
    assert reference.compare({"y": reference.expected["y"], "ids": ids}).passed == passes
