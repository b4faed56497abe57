"""Every example exports, and the exported files are right on the model."""

import pytest

from support.examples import EXAMPLES
from support.gym import run_tests
from support.lowering import problem_of
from support.pypto_model import run_source
from tiledsl.codegen.emit.pypto import installed
from tiledsl.codegen.scheduling.choose import choose
from tiledsl.codegen.scheduling.traits import traits_of
from tiledsl.schedule import Schedule

pytest.importorskip("torch")


@pytest.mark.sweep(name=["rmsnorm", "rope_interleaved", "matmul_int8", "attention", "embedding"])
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_exported_example(name, tmp_path):
    """Small tiles on two cores, so that each core has several and the shapes stay quick to run."""
    example = EXAMPLES[name]
    shape, dtype = example.shapes[0], example.dtypes[-1]
    problem = problem_of(example.kernel, shape, T=dtype)
    traits = traits_of(problem)
    on_cube = {knob for matmul in traits.matmuls for knob in (matmul.m, matmul.n, matmul.k)}
    tiles = {knob: 32 if knob in on_cube else 96 if loop.lanes else 4 for knob, loop in traits.tile.items()}
    inputs = example.inputs(shape, dtype)
    scalars = {argument.name: inputs[argument.name] for argument in example.signature.arguments}
    kernel = example.kernel.options(schedule=Schedule(tile=tiles, cores=2))
    done = kernel.export(shape=shape, dtype={"T": dtype}, arguments=scalars, gym=tmp_path)

    assert done.parsed == installed.is_installed()
    assert run_tests(done, "several_tiles")
    _, program = choose(problem, done.schedule)
    example.check(inputs, run_source(done.files[0].read_text(), program, inputs, scalars))
