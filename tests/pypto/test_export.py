"""`tiledsl export`: the files that it writes run, follow Gym's rules and leave the user's work alone."""

import ast
import json
import os
import re
from pathlib import Path

import pytest

from support import pypto_kernels as kernels
from support.cli import tiledsl
from support.gym import imported, run_tests
from support.lowering import problem_of
from support.probes import PROBES, SHAPE
from tiledsl.autotune.store import winners
from tiledsl.cli.loading import load_kernel
from tiledsl.codegen.cost import estimate
from tiledsl.codegen.gym import exporting
from tiledsl.codegen.scheduling.choose import choose
from tiledsl.errors import CheckError, InputError
from tiledsl.ir import core
from tiledsl.ownership import Stamps
from tiledsl.schedule import Schedule

torch = pytest.importorskip("torch")
SMALL = {"M": 5, "N": 70, "K": 40, "B": 7}
TARGET = (f"{kernels.__file__}:scaled", "--shape", "M=5,N=70")


def export(kernel, folder, shape=SMALL, schedule="cores 2", **options):
    dims = {dim: shape[dim] for dim in kernel._definition.signature.dims}
    return kernel.options(schedule=schedule).export(shape=dims, gym=folder, **options)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def contract_of(done):
    text = next(path for path in done.files if path.name == "SPEC.md").read_text()
    assert not re.search(r"\{\{[^{}]+\}\}", text)
    (block,) = re.findall(r"(?ms)^```json machine-contract\n(.*?)^```$", text)
    return json.loads(block)


@pytest.mark.sweep(3)
@pytest.mark.parametrize("name", PROBES)
def test_the_generated_reference_agrees_with_the_kernel(name, tmp_path):
    assert run_tests(export(PROBES[name], tmp_path, SHAPE), "two_tails")


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("signed_indices", {}),
        ("extremes", {}),
        ("chosen_weights", {}),
        ("indices_first", {}),
        ("float_operations", {"F": "bf16"}),
        ("integer_operations", {"Z": "i8"}),
        ("integer_operations", {"Z": "i64"}),
        ("converted", {"S": "f32", "T": "f8e4m3"}),
        ("converted", {"S": "f8e5m2", "T": "i8"}),
        ("converted", {"S": "i64", "T": "bool_"}),
    ],
)
def test_the_reference_has_every_dtype_and_kind_of_index(name, dtype, tmp_path):
    assert run_tests(export(getattr(kernels, name), tmp_path, dtype=dtype, layout="custom"), "target")


def test_the_repo_layout(tmp_path):
    done = export(kernels.scaled, tmp_path, model="qwen3")
    assert [path.relative_to(tmp_path).as_posix() for path in done.files] == [
        "src/pypto_gym/ops/pypto_pro/qwen3/scaled/scaled_impl.py",
        "src/pypto_gym/ops/pypto_pro/qwen3/scaled/README.md",
        "tests/ops/pypto_pro/qwen3/scaled/scaled_golden.py",
        "tests/ops/pypto_pro/qwen3/scaled/test_scaled.py",
    ]
    assert len(run_tests(done)) == done.files[3].read_text().count('@pytest.mark.soc("950")') == 5
    assert f"{done.schedule}\n" in done.files[1].read_text()
    assert f"{done.time_us:.1f} us | estimated" in done.files[1].read_text()


def test_the_custom_layout_follows_gyms_rules(tmp_path):
    done = export(PROBES["gated"], tmp_path, SHAPE, layout="custom")
    files = {path.name: path.read_text() for path in done.files}
    assert files.keys() == {
        *("test_gated.py", "gated_golden.py", "gated_golden_cpu.py", "precision_compare.py"),
        *("SPEC.md", "DESIGN.md", "module_interfaces.yaml", ".orchestrator_state.json"),
    }
    test = ast.parse(files["test_gated.py"])
    imports = [ast.unparse(node) for node in test.body if isinstance(node, ast.Import | ast.ImportFrom)]
    assert "import pypto_pro.language as pl" in imports
    assert all(re.match(r"(import|from) (pypto_pro|torch)\b", line) for line in imports)
    assert files["test_gated.py"].count("@pl.jit") == 1 and "assert_close" not in files["test_gated.py"]
    assert not re.search(r"import.*pypto|from pypto", files["gated_golden.py"] + files["gated_golden_cpu.py"])
    assert set(json.loads(files[".orchestrator_state.json"])["stage_status"].values()) == {"pending"}

    host = [node for node in test.body if re.match(r"gated_wrapper|_check", getattr(node, "name", ""))]
    calls = [node.func for function in host for node in ast.walk(function) if isinstance(node, ast.Call)]
    metadata = {"dim", "stride", "numel"}
    assert {call.attr for call in calls if isinstance(call, ast.Attribute)} <= {*metadata, "empty"}
    assert sum(isinstance(call, ast.Subscript) for call in calls) == 1  # the launch


def test_the_npu_reference_keeps_the_operators_dtypes(tmp_path):
    with imported(export(PROBES["gated"], tmp_path, SHAPE, layout="custom")) as module:
        import gated_golden
        from precision_compare import check_precision

        expected = gated_golden.gated_golden(*gated_golden._make_inputs("cpu"))
        assert expected.dtype == torch.float16
        assert check_precision(module.gated_wrapper(*gated_golden._make_inputs("cpu")), expected)[0]


@pytest.mark.parametrize("name", ["strided", "recurrence", "masked_store", "windowed"])
def test_the_contract_is_consistent(name, tmp_path):
    contract = contract_of(export(PROBES[name], tmp_path, SHAPE, layout="custom"))
    tensors = contract["inputs"] + contract["outputs"]
    assert len({tensor["name"] for tensor in tensors}) == len(tensors)
    assert contract["supported_dtypes"] == list(dict.fromkeys(tensor["dtype"] for tensor in tensors))
    for case in contract["p0_cases"]:
        shapes = case["input_shapes"] | case["output_shapes"]
        sizes = (zip(tensor["shape"], shapes[tensor["name"]], strict=True) for tensor in contract["inputs"])
        symbols = {dim: size for pairs in sizes for dim, size in pairs if str(dim).isidentifier()}
        assert symbols.keys() == contract["dynamic_axes_ranges"].keys()
        assert all(low <= symbols[dim] <= high for dim, (low, high) in contract["dynamic_axes_ranges"].items())
        assert all([eval(str(dim), {}, symbols) for dim in t["shape"]] == shapes[t["name"]] for t in tensors)


def test_the_cases_have_tails_and_several_tiles_for_a_core(tmp_path):
    done = export(kernels.scaled, tmp_path, {"M": 64, "N": 256}, "tile m=4 n=64; cores 20", layout="custom")
    shapes = {case["name"]: case["input_shapes"]["x"] for case in contract_of(done)["p0_cases"]}
    tails = {name: (rows % 4 > 0) + (cols % 64 > 0) for name, (rows, cols) in shapes.items()}
    assert tails == {"target": 0, "aligned": 0, "one_tail": 1, "two_tails": 2, "several_tiles": 2}
    assert shapes["one_tail"][1] != shapes["two_tails"][1]
    rows, cols = shapes["several_tiles"]
    assert -(-rows // 4) * -(-cols // 64) > 20


@pytest.mark.parametrize(
    ("dtype", "golden", "errors", "passes"),
    [
        (torch.float16, 1.0, [0.003] * 100, True),
        (torch.float16, 1.0, [0.005] * 2, False),
        (torch.float16, 1.0, [0.09], True),
        (torch.float16, 1.0, [0.11], False),
        (torch.bfloat16, 1.0, [0.024] * 100, True),
        (torch.float32, 0.0, [2e-5] * 2, False),
        (torch.float32, 0.0, [float("nan")], False),
        (torch.float32, 0.0, [float("inf")], False),
        (torch.int32, 5, [1], False),
    ],
)
def test_the_comparison_has_gyms_thresholds(dtype, golden, errors, passes, tmp_path):
    with imported(export(kernels.scaled, tmp_path)) as module:
        expected = torch.full((100,), golden)
        actual = (expected + torch.tensor(errors + [0] * (100 - len(errors)))).to(dtype)
        assert module.check_precision(actual, expected)[0] == passes


def test_a_wrong_kernel_fails_its_tests(tmp_path):
    done = export(kernels.scaled, tmp_path)
    done.files[0].write_text(done.files[0].read_text().replace("vf.muls(", "vf.adds("))
    with pytest.raises(AssertionError, match="within tolerance"):
        run_tests(done)


def test_the_stored_winner_is_used(tmp_path):
    problem = problem_of(kernels.scaled, SMALL)
    winner, _ = choose(problem, Schedule.parse("tile m=3 n=64; cores 2; buffers 3"))
    winners.store([winners.winner_of(problem, winner, "estimated", 1.0)])
    done = export(kernels.scaled, tmp_path, schedule=None)
    assert (done.schedule.tile, done.schedule.buffers) == ({"m": 3, "n": 64}, 3)
    assert "the schedule is the stored winner" in done.notes[0]


@pytest.mark.parametrize("kind", ["estimated", "measured"])
def test_a_winner_that_gym_does_not_allow_is_the_start_of_a_search(kind, tmp_path):
    shape = {"M": 16, "N": 16, "K": 16384}
    problem = problem_of(kernels.product, shape)
    winner, program = choose(problem, Schedule.parse("tile k=32; split k=16"))
    winners.store([winners.winner_of(problem, winner, kind, 1.25)])
    stripped, default, done = (export(kernels.product, tmp_path, shape, s, layout="custom") for s in (winner, "", None))
    assert not done.schedule.split and done.time_us < 0.8 * stripped.time_us and done.time_us <= default.time_us
    (note,) = done.notes
    assert all(f"{each:.2f} us, estimated" in note for each in (estimate(program, problem).time_us, done.time_us))
    assert "'split k=16'" in note and ("1.25 us, measured" in note) == (kind == "measured")


def test_only_the_custom_layout_does_without_a_workspace(tmp_path):
    schedule = "tile k=16; split k=3; l2 a=bypass; cores 4"
    done = export(kernels.product, tmp_path, SHAPE, schedule, layout="custom")
    assert not done.schedule.split and done.files[0].read_text().count("torch.empty(") == 1
    assert "'split k=3' is left out" in done.notes[0] and "l2 and unroll" in done.notes[1]
    assert done.notes[0] in done.files[5].read_text()
    kept = export(kernels.product, tmp_path, SHAPE, schedule)
    assert kept.schedule.split == {"k": 3} and len(kept.notes) == 1
    assert len(run_tests(kept)) >= 5


def test_what_gym_would_object_to_is_said(tmp_path):
    assert "workspace mean" in export(PROBES["centred"], tmp_path, layout="custom").notes[0]
    assert not export(PROBES["centred"], tmp_path).notes
    assert "no name for fp8" in export(kernels.product, tmp_path, dtype="f8e4m3", layout="custom").notes[0]


REFERENCES = """
import math
import tiledsl
import torch.nn.functional as functional

ONE = math.cos(0)

def unused():
    return tiledsl

def unit(x):
    return functional.relu(x) - functional.relu(-x) * ONE

def right(x, factor):
    return unit(x) * factor

def wrong(x, factor):
    return x

def impure(x, factor):
    return unused()

def broken(x, factor):
    return x @ x

def short(x):
    return x

def local(x, factor):
    from my_neighbour import same
    return same(x) * factor

def array(x, factor):
    return right(x, factor).numpy()

def nothing(x, factor):
    pass

def pair(x, factor):
    return x, x

CONFIG, STEPS, LATE = {}, [], None
CONFIG["a"] = 2; tiledsl.dims("Q")
CONFIG.update(b=3)
for key in "cd":
    CONFIG[key] = 5
try:
    HALF = 0.5
except ValueError:
    HALF = 0

def fill(table):
    table["e"] = 7

def prepare():
    global LATE
    LATE = 11

def step(function):
    STEPS.append(function)

@step
def undo(x):
    return x / 11550

fill(CONFIG)
prepare()
print(CONFIG, unused())

def configured(x, factor):
    return STEPS[0](x * factor * math.prod(CONFIG.values()) * LATE) * HALF * 2

if __name__ == "__main__":
    CONFIG["a"] = unused()
"""


@pytest.mark.parametrize("layout", ["repo", "custom"])
def test_the_users_own_reference_is_copied_with_what_it_needs(layout, tmp_path):
    from tiledsl.cli.loading import run_file

    (tmp_path / "mine.py").write_text(REFERENCES)
    mine = run_file(tmp_path / "mine.py")
    done = export(kernels.scaled, tmp_path, layout=layout, reference=mine.right)
    golden = next(path for path in done.files if path.name == "scaled_golden.py").read_text()
    assert "def unit(x):" in golden and "unused" not in golden
    assert run_tests(done, "target")
    with pytest.raises(CheckError, match="the reference and the kernel disagree"):
        export(kernels.scaled, tmp_path / "other", layout=layout, reference=mine.wrong)
    assert not (tmp_path / "other").exists()


def test_what_the_top_level_does_to_a_references_constants_is_copied_too(tmp_path):
    (tmp_path / "mine.py").write_text(REFERENCES)
    result = tiledsl("export", *TARGET, "--gym", tmp_path, "--reference", f"{tmp_path}/mine.py:configured", "--json")
    assert result.status == 0, result.err
    assert not re.search("unused|print|dims", Path(result.json["files"][2]).read_text())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--reference", "{folder}/mine.py:local"), "my_neighbour.py, which is not exported"),
        (("--reference", "{folder}/mine.py:array"), "returns a numpy.ndarray\nfix: return y as a torch tensor"),
        (("--reference", "{folder}/mine.py:nothing"), "returns None"),
        (("--reference", "{folder}/mine.py:pair"), "returns 2 tensors, and the kernel writes 1"),
        (("--reference", "{folder}/mine.py:impure"), "needs tiledsl, which a reference in PyPTO-Gym may not import"),
        (("--reference", "{folder}/mine.py:short"), "give it the parameters (x, factor)"),
        (("--reference", "{folder}/mine.py:broken"), "the reference raised RuntimeError at M="),
        (("--reference", "absent"), "has no function absent"),
        (("--layout", "flat"), "use repo or custom"),
        (("--model", "../outside"), "cannot name a Python package"),
        (("--model", "qwen3", "--layout", "custom"), "leave --model out"),
        (("--soc", "Ascend910B1", "--frontend", "pro"), "supports only A5"),
        (("--schedule", "tile m=4000 n=4096"), "bytes of UB"),
    ],
)
def test_bad_requests_are_refused_and_write_nothing(options, message, tmp_path):
    (tmp_path / "mine.py").write_text(REFERENCES)
    (tmp_path / "my_neighbour.py").write_text("def same(x): return x")
    result = tiledsl("export", *TARGET, "--gym", tmp_path / "gym", *(item.format(folder=tmp_path) for item in options))
    assert (result.status, message in result.err) == (2, True), result.err
    assert not (tmp_path / "gym").exists()


def test_the_command_says_what_it_wrote_and_what_it_did_not_check(tmp_path):
    result = tiledsl("export", *TARGET, "--gym", tmp_path, "--arg", "factor=0.25", "--name", "Quarter", "--json")
    assert (result.status, result.json["name"], result.json["kind"]) == (0, "quarter", "estimated")
    assert '"factor": 0.25' in Path(result.json["files"][-1]).read_text()
    assert "not run" in tiledsl("export", *TARGET, "--gym", tmp_path).out


def test_untouched_files_are_replaced_even_after_a_change_of_line_endings(tmp_path):
    for path in export(kernels.scaled, tmp_path, schedule="tile m=2", layout="custom").files:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    done = export(kernels.scaled, tmp_path, schedule="tile m=3", layout="custom")
    assert "tile m=3" in done.files[0].read_text()
    assert ".orchestrator_state.json" not in {path.name for path in done.files}


@pytest.mark.parametrize("change", [lambda text: text + "# mine\n", lambda text: "# mine\n" + text, lambda text: ""])
def test_a_changed_file_is_kept_unless_forced(change, tmp_path):
    path = export(kernels.scaled, tmp_path).files[-1]
    path.write_text(changed := change(path.read_text()))
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"(?s)your changes to .*test_scaled.py.*--force"):
        export(kernels.scaled, tmp_path, schedule="tile m=3")
    assert contents(tmp_path) == before
    export(kernels.scaled, tmp_path, force=True)
    assert path.read_text() != changed and contents(tmp_path).keys() == before.keys()


def test_a_newer_export_is_not_replaced(tmp_path):
    path = export(kernels.scaled, tmp_path).files[0]
    path.write_text(path.read_text().replace("tiledsl export v1", "tiledsl export v2"))
    with pytest.raises(InputError, match="exported by a newer tiledsl"):
        export(kernels.scaled, tmp_path)


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize(("owner", "method"), [(os, "fsync"), (Path, "replace")])
def test_a_failure_at_any_step_leaves_everything_as_it_was(owner, method, error, tmp_path, monkeypatch):
    Stamps().write({tmp_path / "a.py": "old\n"}, force=False)
    files = {tmp_path / name: "new\n" for name in ("a.py", "deep/er/b.md", "c.py")}
    before, real = contents(tmp_path), getattr(owner, method)
    for step in range(3):
        calls = iter(range(100))

        def failing(*args, calls=calls, step=step, **kwargs):
            if next(calls) == step:
                raise error
            return real(*args, **kwargs)

        monkeypatch.setattr(owner, method, failing)
        with pytest.raises(InputError if isinstance(error, OSError) else KeyboardInterrupt):
            Stamps().write(files, force=False)
        assert contents(tmp_path) == before


def test_a_file_where_a_folder_must_go(tmp_path):
    (tmp_path / "tests").write_text("mine")
    with pytest.raises(InputError, match="nothing was written"):
        export(kernels.scaled, tmp_path)
    assert contents(tmp_path) == {tmp_path / "tests": b"mine"}


ODD_NAMES = '''
import tiledsl as td
行, blocks = td.dims("行 blocks")

@td.kernel
def {name}(half: td.In[td.f32, 行, blocks], pl: td.In[td.f32, blocks], torch: td.Out[td.f32, 行, blocks],
           结果: td.Out[td.f32, 行], min: td.f32 = 0.5, device: td.i32 = 2):
    """{{{{unfilled}}}} ``` "quoted" \\\\"""
    for core in td.tasks(行):
        vf = td.zeros(td.f32, core)
        for range in td.steps(blocks):
            torch[core, range] = half[core, range] * min + pl[range]  # 注释 \'\'\' """ \\\\
            vf += td.sum(half[core, range], range)
        结果[core] = vf * device
'''


@pytest.mark.parametrize(
    ("name", "op"),
    [("delete", "delete_op"), ("Lambda", "lambda_op"), ("归一化", "u5f52u4e00u5316"), ("test", "op_test")],
)
@pytest.mark.parametrize("layout", ["repo", "custom"])
def test_odd_names_give_valid_files(name, op, layout, tmp_path):
    path = tmp_path / 'it\'s "核" class.py'
    path.write_text(ODD_NAMES.format(name=name), encoding="utf-8")
    done = export(load_kernel(str(path))[1], tmp_path / "out 'x' 出", {"行": 5, "blocks": 70}, layout=layout)
    assert done.name == op and run_tests(done, "target")
    if layout == "custom":
        contract = contract_of(done)
        names = [*contract["default_params"], *(tensor["name"] for tensor in contract["inputs"] + contract["outputs"])]
        assert all(re.fullmatch(r"[a-z][a-z0-9_]*", name) for name in names)


def test_a_name_with_quotes_stays_a_name(tmp_path):
    done = export(kernels.scaled, tmp_path, name='../a "b"\n')
    assert done.name == "a_b" and run_tests(done, "target")


def test_the_estimate_prices_the_fences_that_the_export_has(tmp_path, monkeypatch):
    priced = []
    monkeypatch.setattr(
        exporting, "estimate", lambda program, *rest: priced.append(program) or estimate(program, *rest)
    )
    done = export(PROBES["windowed"], tmp_path, SHAPE, "tile i=32 j=32; cores 2")
    assert "MemBarMode.VV_ALL" in done.files[0].read_text()
    assert core.Fence(core.Pipe.V) in core.walk(priced[0].body)
