"""The check passes right runs, and fails the errors that a compiler makes: a lost tile, a lost tail, a wrong factor."""

import random

import numpy as np
import pytest

from support.differential import define
from support.examples import EXAMPLES
from support.generated import generate
from support.lowering import A5
from support.snippets import snippet
from tiledsl.language.eager import run_eager
from tiledsl.runtime.reference import make_reference

SHAPE = {"M": 24, "N": 40, "K": 2050}
OPERANDS = {
    "loaded": "(x[m, k] * 3).to({})",
    "computed": "(td.tanh(x[m, k]) * 50).to({})",
}


def reference(kernel, shape, dtype=None, **options):
    problem = kernel.options(soc=A5)._problem((), shape, dtype, None)
    return make_reference(kernel.fn, problem, kernel._dtypes(dtype, ()), **options)


def outputs(checked, run):
    arrays = {name: array.copy() for name, array in checked.case.arrays.items()}
    run(**arrays, **checked.case.scalars)
    return {name: arrays[name] for name in checked.expected}


def failed(checked, found):
    return [verdict.name for verdict in checked.compare(found).verdicts if verdict.problem]


def scaled(array, factor=1.02):
    wide = array.astype(np.float64) * factor
    return (np.rint(wide) if array.dtype.kind == "i" else wide).astype(array.dtype)


def linear(dtype, operand):
    wide = "i32" if dtype == "i8" else "f32"
    body = f"""
        for m, n in td.tasks(M, N):
            acc = td.zeros({wide}, m, n)
            for k in td.steps(K, stop=K - lost):
                acc += td.dot({OPERANDS[operand].format(f"td.{dtype}")}, w[k, n], over=k)
            y[m, n] = acc.to(f32)
            z[m, n] = x[m, n] * 2
    """
    tensors = f"x: In[f32, M, K], w: In[td.{dtype}, K, N], y: Out[f32, M, N], z: Out[f32, M, N]"
    return snippet(body, f"{tensors}, lost: i32 = 0")


@pytest.mark.sweep(2)
@pytest.mark.parametrize("operand", OPERANDS)
@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16", "f8e4m3", "f8e5m2", "i8"])
def test_a_product(dtype, operand):
    kernel = linear(dtype, operand)
    checked = reference(kernel, SHAPE)
    right = outputs(checked, kernel.options(soc=A5, schedule="tile k=96"))
    assert not failed(checked, right)
    for lost in (32, 2):  # a tile of K, and its tail
        short = reference(kernel, SHAPE, scalars={"lost": lost}).expected
        assert failed(checked, short) == ["y"]
    assert failed(checked, right | {"z": scaled(right["z"], 1.0001)}) == ["z"]
    assert failed(checked, right | {"y": scaled(right["y"], 1.02)}) == ["y"]
    right["y"][-1, -3:] = 0
    assert failed(checked, right) == ["y"]


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f8e4m3", "f8e5m2", "i8"])
def test_a_narrow_output(dtype):
    body = f"""
        for m, n in td.tasks(M, N):
            y[m, n] = (td.tanh(x[m, n]) * 100).to(td.{dtype})
    """
    checked = reference(snippet(body, f"x: In[f32, M, N], y: Out[td.{dtype}, M, N]"), {"M": 24, "N": 100})
    unrounded = np.tanh(checked.case.arrays["x"].astype(np.float64)) * 100
    for factor, wrong in ((1, []), (1.02, ["y"])):
        found = (np.rint if dtype == "i8" else np.asarray)(unrounded * factor).astype(checked.expected["y"].dtype)
        assert failed(checked, {"y": found}) == wrong


def test_noise_reaches_an_output_through_scratch():
    body = """
        for m, n in td.tasks(M, N):
            between[m, n] = td.exp(x[m, n]).to(bf16)
        for m, n in td.tasks(M, N):
            y[m, n] = between[m, n].to(f32) * 2
    """
    kernel = snippet(body, "x: In[f32, M, N], between: td.Scratch[bf16, M, N], y: Out[f32, M, N]")
    checked = reference(kernel, {"M": 24, "N": 100})
    y = checked.expected["y"].copy()
    y[0, 0] *= 1 + 2**-8  # one element rounded the other way
    assert not failed(checked, {"y": y})
    assert failed(checked, {"y": scaled(y, 1.01)})


@pytest.mark.sweep(3)
@pytest.mark.parametrize(
    ("name", "dtype"), [(name, dtype) for name, example in EXAMPLES.items() for dtype in example.dtypes], ids=str
)
def test_two_per_cent_on_any_output_of_an_example(name, dtype):
    example = EXAMPLES[name]
    scalars = {"scale": 0.125} if "attention" in name else {}
    checked = reference(example.kernel, example.shapes[0], {"T": dtype}, scalars=scalars)
    for output, array in checked.expected.items():
        with np.errstate(all="ignore"):
            assert failed(checked, checked.expected | {output: scaled(array)}) == [output]


@pytest.mark.sweep(3)
@pytest.mark.parametrize("seed", range(12))
def test_a_generated_kernel_passes_with_other_tiles(seed):
    rng = random.Random(seed)
    generated = generate(rng, effort=3, fp8=True)
    kernel, shape = define(generated.source), generated.shape(rng)
    integers = {name: array for name, array in generated.arrays(shape, 0).items() if array.dtype.kind == "i"}
    inputs = {each.name for each in generated.tensors if each.role == "In"}
    checked = reference(kernel, shape, given={name: integers[name] for name in integers.keys() & inputs})
    arrays = {name: array.copy() for name, array in checked.case.arrays.items()}
    run_eager(kernel.fn, arrays, checked.case.scalars, shape, {}, 23)
    assert not failed(checked, arrays)
