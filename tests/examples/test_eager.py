"""Every example's eager run matches its own float64 reference, whatever the tiles."""

import inspect

import numpy as np
import pytest

from support.examples import EXAMPLES, FOLDER, copies
from tiledsl.language.eager import run_eager

every_example = pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)


def test_the_catalogue_lists_every_example():
    files = sorted(FOLDER.glob("*.py"))
    assert sorted(each.path for each in EXAMPLES.values() if not each.library) == files
    assert [path.name for path in files if f"[{path.name}]" not in (FOLDER / "README.md").read_text()] == []


@pytest.mark.parametrize("name", [name for name, example in EXAMPLES.items() if not example.library])
def test_a_kernel_has_at_most_30_lines(name):
    assert len(inspect.getsourcelines(EXAMPLES[name].kernel.fn)[0]) <= 30


@every_example
def test_the_eager_run_matches_the_reference(example):
    for dtype in example.dtypes:
        for shape in example.shapes:
            inputs = example.inputs(shape, dtype)
            example.check(inputs, example.kernel.eager(**copies(inputs)))


@every_example
def test_small_tiles_give_the_same_answer(example):
    shape = example.shapes[0]
    inputs = example.inputs(shape)
    outputs = copies(inputs)
    run_eager(example.kernel.fn, outputs, outputs, shape, example.variables(), tiles=29)
    example.check(inputs, outputs)


@every_example
def test_the_tolerance_notices_one_element_that_is_slightly_off(example):
    inputs = example.inputs(example.shapes[0])
    for name in example.expected(inputs):
        outputs = copies(inputs)
        example.kernel.eager(**outputs)
        flat = outputs[name].reshape(-1)
        flat[np.abs(flat).argmax()] *= 0.99
        with pytest.raises(AssertionError):
            example.check(inputs, outputs)
