"""Arithmetic on run-time scalars gives one answer eagerly and compiled, or else the eager run says why not."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tiledsl as td
from support.snippets import snippet


def of_scalars(*values):
    lines = "".join(f"    y[{at}, n] = {value} #!\n" for at, value in enumerate(values))
    return snippet(f"for n in td.tasks(2):\n{lines}", f"y: Out[f32, {len(values)}, 2], zero: f32 = 0.0, none: i32 = 0")


@pytest.mark.parametrize(
    "value",
    [
        "math.log(zero)",
        "math.sqrt(zero - 1)",
        "math.exp(zero + 1000)",
        "1 / math.sqrt(zero)",
        "1 / float(none)",
        "float(zero) ** -1",
        "float(zero - 1) ** 0.5",
    ],
)
def test_where_python_has_no_result_the_eager_run_names_the_line(value):
    with pytest.raises(td.KernelError, match="the compiled kernel gives inf or NaN") as caught:
        of_scalars(value).eager()
    assert caught.value.span.text == f"y[0, n] = {value} #!"
    assert "td.log" in caught.value.fix


def test_the_forms_that_the_error_advises_follow_ieee_in_both_runs():
    cases = {
        "td.log(zero)": -math.inf,
        "td.sqrt(zero - 1)": math.nan,
        "td.exp(zero + 1000)": math.inf,
        "1 / td.sqrt(zero)": math.inf,
        "-1 / none.to(f32)": -math.inf,
        "zero / none": math.nan,
        "1 // none + 1 % none": 0,
        "zero ** -1": math.inf,
        "(zero - 1) ** 0.5": math.nan,
    }
    kernel = of_scalars(*cases)
    for run in (kernel.eager, kernel.options(device="emulator")):
        assert_array_equal(run(np.zeros((len(cases), 2), np.float32))[:, 0], list(cases.values()))
