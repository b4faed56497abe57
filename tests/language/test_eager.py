"""What the language means, checked on the eager run against values worked out with plain NumPy."""

import math
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tiledsl as td
from support.snippets import snippet
from tiledsl.frontend import parse
from tiledsl.ir import ops
from tiledsl.language.eager import run_eager
from tiledsl.language.signature import signature_of

X = np.array([[1, 5, 5, -2, 3], [-1, -7, -1, -4, -3], [0, 2, 9, 4, 9]], np.float32)
OLD = 77
ROWS = "x: In[f32, M, N], ids: In[i32, M], y: Out[f32, M, N], r: Out[f32, M]"


def run(body, x=X, ids=(0, 1, 2), parameters=ROWS):
    """The outputs, which must be the same with every tile size. Elements that are not written hold OLD."""
    kernel, results = snippet(body, parameters), []
    parse(kernel.fn, {})
    for tiles in (None, 1, 2):
        y, r = np.full(x.shape, OLD, np.float32), np.full(len(x), OLD, np.float32)
        arrays = {"x": x, "ids": np.array(ids, np.int32), "y": y, "r": r}
        run_eager(kernel.fn, arrays, {}, dict(zip("MN", x.shape, strict=True)), {}, tiles)
        results.append((y, r))
        assert_array_equal(y, results[0][0])
        assert_array_equal(r, results[0][1])
    return results[0]


def tile(line, **inputs):
    return run(f"for m, n in td.tasks(M, N):\n    {line}", **inputs)[0]


def row(value, **inputs):
    return run(f"n = td.whole(N)\nfor m in td.tasks(M):\n    r[m] = {value}", **inputs)[1].tolist()


def carried(start, update, bounds="", **inputs):
    body = f"for m in td.tasks(M):\n  s = {start}\n  for n in td.steps(N{bounds}):\n    {update}\n  r[m] = s.to(f32)"
    return run(body, **inputs)[1].tolist()


def test_a_lane_past_the_edge_is_dead_and_is_not_stored():
    assert_array_equal(tile("y[m, n] = x[m, n + 1] - x[m, n - 1]")[0], [OLD, 4, -7, -2, OLD])


def test_where_is_live_as_the_side_it_chose():
    assert_array_equal(tile("y[m, n] = td.where(n.pos > 1, x[m, n - 2], x[m, n - 1])")[0], [OLD, 1, 1, 5, 5])


def test_a_mask_skips_lanes():
    assert_array_equal(tile("td.store(y[m, n], 1, mask=x[m, n] > 2)"), np.where(X > 2, 1, OLD))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("td.sum(td.exp(0 * x[m, n + 3]), n)", [2, 2, 2]),
        ("td.sum(x[m, n + N], n)", [0, 0, 0]),
        ("td.max(x[m, n + N], n)", [-math.inf] * 3),
        ("td.min(x[m, n + N].to(f16), n)", [math.inf] * 3),
        ("td.max(x[m, n + N].to(i8), n)", [-128] * 3),
        ("td.max(x[m, n] > 3, n)", [1, 0, 1]),
        ("td.argmax(x[m, n], n)", [1, 0, 2]),
        ("td.argmax(x[m, n], n, where=x[m, n] > 0)", [1, -1, 2]),
        ("td.argmax(x[m, n] - math.inf, n, where=n.pos > 2)", [3, 3, 3]),
        ("td.argmax(td.sqrt(x[m, n]), n)", [3, 0, 2]),
        ("td.sum(x[m + 1, n], n)", [-16, 24, 0]),
        ("td.dot(x[m, n], x[0, n + 3], over=n)", [13, -19, 6]),
        ("td.dot(1 / (x[m, n] - 3), 0 * x[0, n + 1], over=n)", [0, 0, 0]),
        ("td.dot(x[m, n].to(i8), x[m, n].to(i8) * 10, over=n)", [640, 760, 1820]),
    ],
)
def test_reductions_ignore_dead_lanes(value, expected):
    assert row(value) == expected


def test_maxima_and_minima_pass_on_nan():
    assert_array_equal(row("td.max(td.sqrt(x[m, n]), n)"), [np.nan, np.nan, 3])
    assert_array_equal(row("td.minimum(td.sqrt(x[m, 0]), 0)"), [0, np.nan, 0])


def test_cumsum_counts_dead_lanes_as_zero_and_is_live_where_its_source_is():
    y, _ = run("n = td.whole(N)\nfor m in td.tasks(M):\n    y[m, n] = td.cumsum(x[m, n - 1], n)")
    assert_array_equal(y[0], [OLD, 1, 6, 11, 9])


def test_bounds_may_differ_by_row():
    assert carried("0.0", "s += td.sum(x[m, n], n)", ", start=m.pos, stop=ids[m]", ids=(2, 0, 99)) == [6, 0, 22]
    assert carried("0", "s += td.sum(n.pos, n)", ", stop=m.pos + 2") == [1, 3, 6]


def test_a_row_with_no_live_lane_keeps_what_it_carries():
    update = "s = td.maximum(s, td.max(x[m, n], n) + 0 * td.min(x[m, n], n))"  # NaN if no lane is live
    assert carried("-9.0", update, ", stop=ids[m]", ids=(2, 0, 1)) == [5, -9, 0]


def test_a_carried_lane_whose_update_is_dead_keeps_its_value():
    assert carried("1.0", "s += td.sum(x[m, n], n) * x[m + 2, 1]") == [25, 1, 1]


def test_a_carried_number_becomes_a_tile_even_without_trips():
    assert carried("4.0", "s += td.sum(x[m, n], n)", ", stop=0") == [4, 4, 4]


def test_indices_from_data_mean_none_when_negative():
    assert_array_equal(tile("y[m, n] = x[ids[m], n] + 1", ids=(2, -1, 0)), [X[2] + 1, [1] * 5, X[0] + 1])
    assert_array_equal(tile("y[m, n] = x[m, n + ids[0]] + 1", ids=(-2, 0, 0))[0], [1, 1, 2, 6, 6])
    assert_array_equal(tile("y[m, n] = x[m, n + ids[0]]", ids=(3, 0, 0))[0], [-2, 3, OLD, OLD, OLD])


SCATTER = "for m, n in td.tasks(td.each(M), N):\n    td.store(y[ids[m], n], x[m, n], unique=True)"


def test_a_scatter_skips_negative_rows():
    assert_array_equal(run(SCATTER, ids=(2, -1, -1))[0], [[OLD] * 5, [OLD] * 5, X[0]])


@pytest.mark.parametrize("body", [SCATTER, "for m, n in td.tasks(M, N):\n    y[m, n] = x[ids[m], n]"])
def test_an_index_past_the_end_is_reported(body):
    with pytest.raises(td.CheckError, match=r"index 3 is past the end of dim 0 of ., which has size 3") as caught:
        run(body, ids=(0, 3, 1))
    assert "ids[m]" in caught.value.span.text


def test_a_broken_promise_is_reported():
    with pytest.raises(td.CheckError, match=r"unique=True, but more than one task touches y\[1, 0\]"):
        run(SCATTER, ids=(1, 0, 1))
    with pytest.raises(td.CheckError, match="more than one task touches"):
        run(SCATTER.replace("x[m, n]", "y[m, n]"), ids=(1, 2, 0), parameters=ROWS.replace("y: Out", "y: InOut"))


def test_integer_division_floors_and_gives_zero_for_zero():
    assert row("(ids[m] - 7) // ids[m] * 10 + (ids[m] - 7) % ids[m]", ids=(0, 2, -4)) == [0, -29, 17]


def test_each_f16_operation_rounds():
    assert row("(x[m, 0].to(f16) + 2048) - 2048") == [0, -1, 0]
    assert row("(x[m, 0].to(f16) + 2048 * M) - 2048 * M") == [1, -1, 0]


@pytest.mark.parametrize(
    ("numbers", "source", "dtype", "expected"),
    [
        ([0.5, 1.5, -2.5, 300, -np.inf, np.nan], np.float32, td.i8, [0, 2, -2, 127, -128, 0]),
        ([3e9, -3e9], np.float32, td.i32, [2**31 - 1, -(2**31)]),
        ([1e19, -1e19], np.float32, td.i64, [2**63 - 1, -(2**63)]),
        ([2**40, -200], np.int64, td.i8, [127, -128]),
        ([1e6, 2049, 2**-24], np.float32, td.f16, [np.inf, 2048, 2**-24]),
        ([1e6, -np.inf, np.nan], np.float32, td.f8e4m3, [448, -448, np.nan]),
        ([2**25 + 2**17 + 1, -(2**25) - 2**17 - 1, 257], np.int32, td.bf16, [2**25 + 2**18, -(2**25) - 2**18, 256]),
    ],
)
def test_conversions_round_to_even_and_saturate(numbers, source, dtype, expected):
    converted = ops.convert(np.array(numbers, source), dtype)
    assert converted.dtype == dtype.numpy
    assert_array_equal(converted.tolist(), expected)


def test_erf_matches_the_standard_library():
    points = np.concatenate([np.linspace(-7, 7, 4001), [1e-30, np.inf, np.nan]])
    np.testing.assert_allclose(ops.OPS["erf"].numpy(points), [math.erf(at) for at in points], rtol=1e-8)


def test_print_shows_tiles_and_is_ignored_by_the_frontend(capsys):
    kernel = snippet("for m, n in td.tasks(M, N):\n    print(f'{N} {m}', x[m, n + 4])\n    y[m, n] = 0", ROWS)
    parse(kernel.fn, {})
    assert not capsys.readouterr().out
    kernel.eager(X, np.zeros(3, np.int32))
    assert capsys.readouterr().out.startswith("5 m=0:3 f32[m=0:3, n=0:5]\n[[3.0 -- -- -- --]")


def test_the_debugger_stops_inside_a_kernel(tmp_path):
    script = tmp_path / "带 空格.py"
    script.write_text(
        "import numpy as np, tiledsl as td\n"
        "N = td.dims('N')\n"
        "@td.kernel\n"
        "def double(x: td.In[td.f32, N], y: td.Out[td.f32, N]):\n"
        "    for n in td.tasks(N):\n"
        "        数 = x[n] * 2\n"
        "        breakpoint()\n"
        "        y[n] = 数\n"
        "print(double.eager(np.ones(2, 'f')), '数' in double.emit(shape={'N': 2}, to='tile-ir'))\n",
        encoding="utf-8",
    )
    done = subprocess.run([sys.executable, script], input="p 数 + N\nc\n", capture_output=True, text=True, check=True)
    assert "f32[n=0:2]\n[4. 4.]" in done.stdout
    assert "[2. 2.] True" in done.stdout


def test_dims_are_solved_from_expressions():
    signature = signature_of(snippet("pass", "a: In[T, 2 * N + 1, M * K], b: In[T, K, N // 4], c: Out[T, Z]").fn)
    assert signature.solve_dims({"a": (19, 6), "b": (3, 2)}, {"Z": 0}) == {"N": 9, "K": 3, "M": 2, "Z": 0}
    for shapes, message in [
        ({"a": (18, 6)}, r"dim 0 of a is 18, which is not N \* 2 \+ 1 for any whole N"),
        ({"a": (19, 6), "b": (3, 3)}, r"dim 1 of b is 3, but must be N // 4, with N = 9 from a"),
        ({"a": (19,)}, "must have rank 2"),
        ({"a": (19, 6), "b": (3, 2)}, "nothing fixes the dim Z of snippet\nfix: pass c"),
    ]:
        with pytest.raises(td.InputError, match=message):
            signature.solve_dims(shapes)
    with pytest.raises(td.InputError, match=r"b is bf16, but must be f16 \(T is f16, as a is\)"):
        signature.solve_dtypes({"a": td.f16, "b": td.bf16})


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ("a", "parameter a has no annotation"),
        ("a: In[M, N]", "must start with a dtype"),
        ("a: In[f32, 'M']", "'M' cannot be a dim of a"),
        ("a: In[f32, M], b: f16", "parameter b cannot be of type f16"),
        ("a: In[f32, M], b: i32 = 0.5", "the default 0.5 of b is not an i32"),
        ("N: In[f32, N]", "N names both a dim and a parameter"),
        ("*a", r"cannot take \*a"),
        ("a: 'In[f32, Q]'", "name 'Q' is not defined"),
    ],
)
def test_a_bad_signature_is_refused_at_its_def(parameters, cause):
    with pytest.raises(td.KernelError, match=cause) as caught:
        signature_of(snippet("pass", parameters).fn)
    assert caught.value.span.text.startswith("def snippet")


def test_lowest_is_that_of_the_dtype_it_meets():
    assert row("td.minimum(x[m, 0].to(bf16), td.LOWEST)") == [float(ml_dtypes.finfo(ml_dtypes.bfloat16).min)] * 3
    assert row("td.maximum(x[m, 0].to(i8), -td.LOWEST)") == [127] * 3
