"""A kernel has the key that release 0.1.0 gave it, so the winners and studies that users stored are still found.

Never record these keys again. If one fails, the frontend now builds another tile IR for an unchanged kernel: build the
old IR where it was right, or have `autotune/store/kernel_key.py` write the new IR in the old words.
"""

import dataclasses
import json
from pathlib import Path

import pytest

from support.differential import define
from support.released import kernels_in
from support.sample_kernels import axpy
from support.snippets import snippet
from tiledsl import f32
from tiledsl.autotune.store.kernel_key import ir_digest
from tiledsl.codegen.problem import Problem
from tiledsl.dtypes import DType, parse_dtype
from tiledsl.frontend import parse
from tiledsl.ir import tile
from tiledsl.ir.expr import Expr

STORED = Path(__file__).parent / "v1"
KEYS = json.loads((STORED / "keys.json").read_text())
PRELUDE, *GENERATED = (STORED / "generated_kernels.txt").read_text().split("# key ")


def key_of(kernel, strided=()):
    return ir_digest(Problem(kernel, None, {}, frozenset(strided)))


def parsed(case):
    file, name, *dtypes = case.split()
    return parse(kernels_in(file)[name].fn, {each.split("=")[0]: parse_dtype(each.split("=")[1]) for each in dtypes})


@pytest.mark.parametrize("case", KEYS)
def test_a_written_kernel_keeps_its_key(case):
    assert key_of(parsed(case)) == KEYS[case]


@pytest.mark.parametrize("entry", GENERATED, ids=lambda entry: entry[:16])
def test_a_generated_kernel_keeps_its_key(entry):
    key, source = entry.split("\n", 1)
    assert key_of(parse(define(PRELUDE + source).fn, {})) == key, source


def test_strided_tensors_are_part_of_the_key():
    assert key_of(parse(axpy.fn, {"T": f32}), "yx") == "e9fa1b187022ef2a"


def test_the_key_ignores_class_names_new_fields_and_reprs(monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Renamed(tile.Tasks):
        stage: int = 0

    case = "examples/attention.py attention T=f16"
    kernel = parsed(case)
    body = tuple(Renamed(**{f.name: getattr(old, f.name) for f in dataclasses.fields(old)}) for old in kernel.body)
    for kind in (Expr, DType):
        monkeypatch.setattr(kind, "__repr__", lambda self: "other")
        monkeypatch.setattr(kind, "__str__", lambda self: "other")
    assert key_of(dataclasses.replace(kernel, body=body)) == KEYS[case]


@pytest.mark.filterwarnings("ignore:this combiner is not associative")
@pytest.mark.parametrize(
    ("lines", "key"),
    [
        ("v = x[m, n] * min(1.0, gain / x[0, 0], gain)", "989d7f7ba0c49205"),
        ("rows = (x[m, n] * c for c in (1, 2)); v = sum(rows)", "c0de405026e6466c"),
        ("v = x[m, 2 * n - (1 if ids[0] > 0 else 2)]", "9859b6459ed21792"),
        (
            "v = x[m, n]\n    for k in td.steps(td.each(K)):\n"
            "        v = td.combiner(lambda a, b: a / 2 + b)(v, w[n, k])",
            "7b0fb6c125071535",
        ),
    ],
)
def test_guards_and_generators_change_no_key(lines, key):
    assert key_of(parse(snippet(f"for m, n in td.tasks(M, N):\n    {lines}\n    y[m, n] = v").fn, {})) == key
