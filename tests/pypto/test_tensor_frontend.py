"""The export for PyPTO's tensor front end: its text, its files, and its results on the vendor's interpreter."""

import ast
import importlib.util
import json
import re
import sys
import types
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import tiledsl as td
from support.examples import EXAMPLES
from support.lowering import A2, A5, problem_of
from tiledsl import In, Out, f32, i32
from tiledsl.codegen.emit.pypto_tensor.helpers import HELPERS
from tiledsl.codegen.gym import tensor_layouts
from tiledsl.codegen.gym.interpreter import interpreter
from tiledsl.errors import CheckError, InputError, KernelError, ToolchainError
from tiledsl.schedule import Schedule

M, N = td.dims("M N")
ROWS = {"M": 2048, "N": 4096}
HEADS = {"B": 1, "G": 2, "R": 4, "S": 2048, "L": 2048, "D": 128}
SMALL = {"schedule": "tile m=8 n=32", "soc": A2}


@pytest.fixture(scope="module")
def machine():
    if not all(map(importlib.util.find_spec, ("torch", "pypto"))):
        pytest.skip("needs the verify extra")
    with interpreter() as running:
        yield running


def emitted(name, shape, **options):
    return EXAMPLES[name].kernel.options(soc=A2, **options).emit(to="pypto-tensor", shape=shape)


@pytest.mark.parametrize(("name", "shape", "most"), [("rmsnorm", ROWS, 50), ("attention", HEADS, 120)])
def test_the_text_is_short_and_its_dims_are_dynamic(name, shape, most):
    text = emitted(name, shape)
    assert len(text.splitlines()) <= most
    assert "2048" not in text[text.index("_wrapper(") :]
    assert "pypto.DYNAMIC" in text


def test_helpers_loop_only_as_gyms_lint_allows():
    nodes = list(ast.walk(ast.parse("\n".join(HELPERS.values()))))
    assert not any(isinstance(node, ast.comprehension | ast.While) for node in nodes)
    assert all(ast.unparse(node.iter).startswith("range(") for node in nodes if isinstance(node, ast.For))


def test_knobs_reach_their_counterparts():
    text = emitted("matmul", dict.fromkeys("MNK", 1024), schedule="tile m=128 n=256 k=256; inner k=64; buffers 2")
    assert "pypto.set_cube_tile_shapes([128, 128], [64, 256], [256, 256])" in text
    assert '"cube_nbuffer_setting": {-1: 2}' in text


@td.kernel
def low_bits(x: In[i32, M, N], y: Out[i32, M, N]):
    for m, n in td.tasks(M, N):
        y[m, n] = x[m, n] & 15


@td.kernel
def column_sums(x: In[f32, M, N], y: td.InOut[f32, N]):
    for m, n in td.tasks(td.each(M), N):
        td.atomic_add(y[n], x[m, n])


@td.kernel
def best(x: In[f32, M, N], y: Out[f32, M, 4]):
    n, k = td.whole(N), td.whole(4)
    for m in td.tasks(M):
        y[m, k], _ = td.topk(x[m, n], n, into=k)


@td.kernel
def offsets(x: In[i32, M, N], y: Out[i32, M, N]):
    n = td.whole(N)
    for m in td.tasks(M):
        y[m, n] = td.cumsum(x[m, n], n)


@pytest.mark.parametrize(
    ("kernel", "what"),
    [(low_bits, "bitand of i32"), (column_sums, "atomic_add"), (best, "topk"), (offsets, "cumsum of i32")],
)
def test_what_the_front_end_lacks_is_refused_by_name(kernel, what, tmp_path):
    with pytest.raises(KernelError, match=f"tensor front end has no .*{what}"):
        kernel.options(soc=A2).export(shape={"M": 64, "N": 64}, gym=tmp_path)
    assert not any(tmp_path.iterdir())


def test_an_axis_that_is_walked_singly_gets_a_note(tmp_path):
    done = EXAMPLES["embedding"].kernel.options(**SMALL).export(shape={"M": 64, "V": 9, "N": 64}, gym=tmp_path)
    assert done.schedule.tile["m"] == 1
    assert any("m is walked one index at a time" in note for note in done.notes)


@pytest.mark.parametrize(
    ("soc", "given", "frontend"), [(A2, None, "tensor"), (A5, "tensor", "tensor"), (A5, None, "pro")]
)
def test_the_chip_chooses_the_front_end(soc, given, frontend, tmp_path):
    done = EXAMPLES["add"].kernel.options(soc=soc).export(shape=ROWS, gym=tmp_path, frontend=given)
    assert done.frontend == frontend
    assert (tmp_path / f"src/pypto_gym/ops/pypto_{frontend}/experimental/vector/add/add_impl.py").exists()
    assert (done.time_us is None) == (frontend == "tensor")


@pytest.mark.parametrize(
    ("options", "message"), [({"frontend": "tile"}, "no front end 'tile'"), ({"verify": True}, "only the tensor")]
)
def test_a_bad_request_is_refused(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        EXAMPLES["add"].kernel.options(soc=A5).export(shape=ROWS, gym=tmp_path, **options)


def test_another_pypto_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr("importlib.metadata.version", lambda _: "0.2.1")
    with pytest.raises(ToolchainError, match=r"pypto 0\.2\.0, but 0\.2\.1 is installed"):
        EXAMPLES["add"].kernel.options(soc=A2).export(shape=ROWS, gym=tmp_path, verify=True)


@pytest.mark.parametrize("layout", ["repo", "custom"])
def test_the_exported_tests_run_and_can_fail(layout, tmp_path, monkeypatch):
    """With the wrapper of a right and of a wrong operator in torch, and the CPU as the card."""
    pytest.importorskip("torch")
    done = EXAMPLES["add"].kernel.options(**SMALL).export(shape={"M": 9, "N": 70}, gym=tmp_path, layout=layout)
    texts = {path.name: path.read_text() for path in done.files}
    assert not any(" us " in text or "estimated" in text for text in texts.values())
    if layout == "custom":
        assert set(json.loads(texts[".orchestrator_state.json"])["stage_status"].values()) == {"pending"}
    imports = (node.module for node in ast.parse(texts["test_add.py"]).body if isinstance(node, ast.ImportFrom))
    (name,) = (name for name in imports if name.endswith("add_impl"))
    assert any(str(path).endswith(f"/{name.replace('.', '/')}.py") for path in done.files)
    monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(add_wrapper=lambda x, y, z: x + y))
    monkeypatch.setattr(sys, "path", list(sys.path))
    scope = {"__file__": str(next(path for path in done.files if path.name == "test_add.py")), "__name__": "test_add"}
    exec(texts["test_add.py"], scope)
    del sys.modules["add_golden"]
    scope["_get_device"] = lambda: "cpu"
    scope["test_add_level0_two_tails"]()
    scope["add_wrapper"] = lambda x, y, z: x - y
    with pytest.raises(AssertionError):
        scope["test_add_level1_target"]()


def test_a_verified_export_says_so(machine, tmp_path):
    done = EXAMPLES["rmsnorm"].kernel.options(**SMALL).export(shape=ROWS, gym=tmp_path, verify=machine)
    assert all(shape["M"] % 8 and shape["N"] % 32 for shape in done.verified)
    assert next(path for path in done.files if path.name == "README.md").read_text().count("| passed |") == 1


@pytest.mark.parametrize(
    ("wrong", "message"),
    [("- ", "differs from the reference"), ("/ 0.0 + ", "is not the reference's")],
    ids=["in the report", "that the report misses"],
)
def test_a_planted_error_fails_and_nothing_is_written(wrong, message, machine, tmp_path, monkeypatch):
    def planted(*args, build=tensor_layouts.build):
        module = build(*args)
        return replace(module, source=re.sub(r"\+ (?=pypto\.view\(y)", wrong, module.source))

    monkeypatch.setattr(tensor_layouts, "build", planted)
    with pytest.raises(CheckError, match=message):
        EXAMPLES["add"].kernel.options(**SMALL).export(shape=ROWS, gym=tmp_path, verify=machine)
    assert not any(tmp_path.iterdir())


def test_an_error_that_is_small_only_because_the_result_is_fails(machine, tmp_path, monkeypatch):
    """No element of this softmax reaches Gym's absolute tolerance."""

    def halved(*args, build=tensor_layouts.build):
        module = build(*args)
        source, count = re.subn(r"pypto\.DT_BF16\)(?=, \[m, n)", r"\g<0> * 0.5", module.source)
        assert count == 1
        return replace(module, source=source)

    kernel = EXAMPLES["softmax"].kernel.options(soc=A2, schedule="tile m=2 n=256", dtype=td.bf16)
    assert kernel.export(shape=ROWS, gym=tmp_path, verify=machine).verified
    monkeypatch.setattr(tensor_layouts, "build", halved)
    with pytest.raises(CheckError, match="y: the RMS error is"):
        kernel.export(shape=ROWS, gym=tmp_path, verify=machine)


@td.kernel
def quantised(x: In[f32, M, N], q: Out[td.i8, M, N]):
    for m, n in td.tasks(M, N):
        q[m, n] = (x[m, n] * 100).to(td.i8)


def nudged(x):
    """Rounds a few values that are near a boundary the other way."""
    return (x * 100 + 0.005).round().char()


def test_integers_that_the_tests_let_differ_may_differ_on_the_interpreter(machine, tmp_path):
    kernel = quantised.options(soc=A2, schedule="tile m=32 n=64")
    assert kernel.export(shape=ROWS, gym=tmp_path, reference=nudged, verify=machine).verified


@td.kernel
def extremes(x: In[f32, N], whole: Out[i32, N], log: Out[f32, N], power: Out[f32, N], scaled: Out[f32, N], k: i32):
    for n in td.tasks(N):
        whole[n] = x[n].to(i32)
        log[n] = td.log1p(x[n])
        power[n] = x[n] ** 1.5
        scaled[n] = x[n] * (k * k) + k // 2


def test_extreme_values_on_the_interpreter(machine):
    from support.interpreted import interpreted

    x = np.array([np.inf, -np.inf, np.nan, 2**31, 2**31 - 128, -3e9, 1e20, 2.5, -0.5, 1e-9], np.float32)
    expected = dict(zip(("whole", "log", "power", "scaled"), extremes.eager(x, k=-70001), strict=True))
    arrays = {"x": x} | {name: np.zeros_like(array) for name, array in expected.items()}
    problem = problem_of(extremes, {"N": len(x)}, A2)
    found = interpreted(machine, problem, Schedule.parse("tile n=32"), arrays, {"k": -70001}, expected)
    np.testing.assert_array_equal(found.pop("whole"), expected["whole"])
    for name, array in found.items():
        np.testing.assert_allclose(array, expected[name], rtol=1e-5, err_msg=name)


@td.kernel
def shifted(x: In[f32, M, N], y: Out[f32, M, N], by: f32 = 1.0):
    for m, n in td.tasks(M, N):
        y[m, n] = x[m, n] + by


def test_arithmetic_never_gets_an_infinite_scalar(tmp_path, monkeypatch):
    """The wrapper refuses one, unless the operator was exported for it."""
    torch = pytest.importorskip("torch")
    monkeypatch.setitem(sys.modules, "pypto", mock.MagicMock())
    exec(shifted.options(**SMALL).emit(to="pypto-tensor", shape=ROWS), scope := {})
    with pytest.raises(ValueError, match="by must be finite"):
        scope["shifted_wrapper"](torch.ones(2, 3), by=-np.inf)
    done = shifted.options(**SMALL).export(shape=ROWS, arguments={"by": -np.inf}, gym=tmp_path)
    exec(text := done.files[0].read_text(), scope)
    scope["shifted_wrapper"](torch.ones(2, 3), by=-np.inf)
    assert "pypto.full([1, 1], by," in text
    assert "+ by" not in text


@pytest.mark.parametrize(
    ("name", "shape", "schedule"),
    [
        ("attention", {"B": 1, "G": 1, "R": 2, "S": 40, "L": 21, "D": 32}, "tile i=32 j=16"),
        ("paged_attention", {"B": 3, "G": 1, "R": 3, "P": 4, "S": 20, "W": 2, "D": 32, "E": 32}, "tile r=16 j=16"),
    ],
)
def test_an_example_on_the_interpreter(name, shape, schedule, machine):
    from support.interpreted import check_example

    check_example(machine, EXAMPLES[name], shape, schedule)


@td.kernel
def picks(x: In[f32, M, N], at: In[i32, M, 4], y: Out[f32, M, 4], first: Out[i32, M]):
    n, k = td.whole(N), td.whole(4)
    for m in td.tasks(M):
        scores = td.tanh(x[m, n])
        y[m, k] = td.take(scores, n, at[m, k])
        first[m] = td.argmax(scores, n)


def test_composed_operations_on_the_interpreter(machine):
    from support.interpreted import interpreted

    rng = np.random.default_rng(0)
    x, at = rng.integers(-4, 5, (11, 24)).astype(np.float32) / 2, rng.integers(-2, 26, (11, 4), np.int32)
    taken = np.where((at >= 0) & (at < 24), np.take_along_axis(np.tanh(x), at.clip(0, 23), 1), 0)
    arrays = {"x": x, "at": at, "y": np.zeros((11, 4), np.float32), "first": np.zeros(11, np.int32)}
    problem, expected = problem_of(picks, {"M": 11, "N": 24}, A2), {"y": taken, "first": x.argmax(1)}
    found = interpreted(machine, problem, Schedule.parse("tile m=8"), arrays, {}, expected)
    np.testing.assert_allclose(found["y"], taken, atol=1e-6)
    np.testing.assert_array_equal(found["first"], expected["first"])


def test_generated_kernels_on_the_interpreter(machine):
    from support.interpreted import check_generated

    passed = 0
    for seed in range(100):
        try:
            check_generated(machine, seed)
        except KernelError:
            continue
        if (passed := passed + 1) == 4:
            return
    pytest.fail(f"the front end expressed only {passed} kernels")
