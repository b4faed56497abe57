"""The torch reference that an export generates agrees with the eager run, on kernels that nobody wrote."""

import random

import pytest

from support.differential import SCALARS, assert_same, define, eager_outputs
from support.generated import generate
from support.pypto_model import to_numpy, to_torch
from support.taking import generate_many_axes, generate_taking
from tiledsl.codegen.gym.reference import Reference
from tiledsl.frontend import parse

torch = pytest.importorskip("torch")


@pytest.mark.sweep(4)
@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("family", [generate, generate_taking, generate_many_axes])
def test_a_generated_kernel(family, seed):
    rng = random.Random(seed)
    generated = family(rng)
    kernel = define(generated.source)
    reference = Reference(parse(kernel.fn, {}))
    scope = {"torch": torch}
    exec(source := reference.function("golden", "", wide=False), scope)

    shape = {dim: max(size, 4) for dim, size in generated.shape(rng).items()}  # an export has no empty tensor
    arrays = generated.arrays(shape, seed)
    for tensor in reference.interface.written:
        if tensor.role == "out":
            arrays[tensor.name][...] = 0
    results = scope["golden"](*(to_torch(arrays[tensor.name]) for tensor in reference.interface.tensors), **SCALARS)
    results = results if isinstance(results, tuple) else (results,)
    found = {tensor.name: to_numpy(result) for tensor, result in zip(reference.interface.written, results, strict=True)}
    assert_same(generated, found, eager_outputs(kernel, arrays, shape), f"{shape}\n{generated.source}\n{source}")
