"""Arithmetic on run-time scalars gives one answer eagerly and compiled, or else the eager run says why not."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tiledsl as td
from support.lowering import A2, A5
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


@pytest.mark.parametrize("soc", [None, A5, A2])
def test_a_float_to_a_run_time_integer_power(soc):
    kernel = snippet(
        "for m, n in td.tasks(M, N):\n"
        "    y[0, m, n] = base[m] ** power[n]\n"
        "    y[1, m, n] = b ** step\n"
        "    y[2, m, n] = (-0.5) ** N * base[m].to(bf16) ** (step - step)\n"
        "    y[3, m, n] = base[m + M] ** power[n]",
        "base: In[f32, M], power: In[i32, N], y: Out[f32, 4, M, N], b: f32, step: i32",
    )
    base = np.array([0, 1, -1, 0.9, 0.999, -0.999, -2, 7.3, math.inf, -math.inf, math.nan], np.float32)
    power = np.array([0, 1, 2, 3, -1, -2, 37, 10_001, 2**24 + 1], np.int32)
    run = kernel.options(soc=soc, device="emulator") if soc else kernel.eager
    y = run(base, power, np.full((4, len(base), len(power)), 77, np.float32), b=0.0, step=3)
    with np.errstate(all="ignore"):
        true = (base.astype(np.float64)[:, None] ** power).astype(np.float32)
    plain = np.isfinite(true) & (true != 0)
    assert_array_equal(y[0][~plain], true[~plain])
    size = np.abs(true[plain])
    assert np.all(np.abs(y[0][plain] - true[plain]) <= np.spacing(size) * (1 + 3 * np.abs(np.log(size))))
    assert_array_equal(y[1], 0)
    np.testing.assert_allclose(y[2], -(0.5**9), rtol=1e-6)
    assert_array_equal(y[3], 77)
