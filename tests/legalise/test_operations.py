"""Every operation and cast in every dtype, on extreme and random values, against the eager run's meaning."""

import functools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from support import blocks
from tiledsl.chips import FEATURES
from tiledsl.dtypes import DTYPES, bf16, bool_, f32, i8, i32, i64
from tiledsl.ir import ops
from tiledsl.ir.expr import sym
from tiledsl.ir.formulas import FORMULAS, MAX_ANGLE
from tiledsl.ir.tile import Argument
from tiledsl.ir.vector import Apply, Read, Splat, Vector, Write

SHAPE = 14, 128  # the most whose division of i64 fits the UB of a 910B
SIZE = math.prod(SHAPE)
HELD = {arch: [each for each in DTYPES if each in FEATURES[arch].dtypes] for arch in blocks.SOCS}
TYPED = [(arch, dtype) for arch, dtypes in HELD.items() for dtype in dtypes]
SAMPLE = f32, i32, bool_  # one of each kind, since a build takes seconds

# The most that an f32 result may differ from the true one, in ulps. All others are exact.
ULPS = {"div": 1, "exp": 1, "log": 1, "sqrt": 1} | {formula.name: formula.ulps for formula in FORMULAS if formula.ulps}
ULPS["pow"] = 2  # and as many for each unit of the exponent
CONSTANTS = {"float": (0.0, -0.0, 1.5, -math.inf, 2.0), "int": (0, 1, -1, 8, 7, -128), "bool": (0, 1)}


def edges(dtype):
    if dtype.kind == "int":
        powers = [2**bits + step for bits in (7, 15, 24, 31, 32, 47, 62) for step in (-1, 0, 1)]
        ties = [
            2**top + 2 ** (top - bits) + step for top, bits in ((25, 8), (30, 8), (60, 8), (50, 24)) for step in (1, -1)
        ]
        values = [sign * value for value in (0, 1, 2, 3, 7, *powers, *ties) for sign in (1, -1)]
        return [dtype.lowest, *(value for value in values if dtype.lowest < value <= dtype.highest), dtype.highest]
    info = ml_dtypes.finfo(dtype.numpy)
    sizes = [0.0, 1e-5, 0.5, 0.75, 1, 1.5, 2.5, 4, 10, 89, 127.5, 464, 65520, 2.0**31, 1.5 * 2**32, 2.0**63, math.inf]
    sizes += [dtype.highest, float(info.smallest_normal), float(info.smallest_subnormal)]
    return [math.nan, *(sign * size for size in sizes for sign in (1, -1))]


@functools.cache
def operands(dtype):
    """Two arrays, which start with pairs of edge values."""
    rng = np.random.default_rng(0)
    if dtype is bool_:
        return tuple(rng.random((2, *SHAPE)) < 0.5)
    if dtype.kind == "int":
        data = rng.integers(dtype.lowest, dtype.highest, (2, SIZE)) >> rng.integers(0, dtype.size * 8, (2, SIZE))
    else:
        data = rng.standard_normal((2, SIZE)) * np.exp2(rng.choice([-12, -3, 0, 0, 0, 2, 7, 40], (2, SIZE)))
    special = np.array(edges(dtype), data.dtype)
    pairs = np.array(np.meshgrid(special, special)).reshape(2, -1)
    data[:, : 3 * SIZE // 4] = np.resize(rng.permutation(pairs, axis=1).T[:SIZE], (3 * SIZE // 4, 2)).T
    data[0, : len(special)] = special
    with np.errstate(all="ignore"):
        return tuple(data.astype(dtype.numpy).reshape(2, *SHAPE))


def operations(dtype):
    """Those that take any operands."""
    names = [op.name for op in ops.OPS.values() if op.rule != "convert" and op.name not in ops.FUSED]
    return [name for name in names if ops.operand_dtype(name, dtype) is dtype]


def shifts(dtype):
    amounts = (0, 1, 4, 7, 16, 31, 32, 33, 63) if dtype.kind == "int" else ()
    return [(op, bits) for op in ops.SHIFTS for bits in amounts if bits < 8 * dtype.size]


def constant_cases(dtype):
    """An operation with a constant on one side: its name, the constant's place, and the constant's index."""
    if dtype not in (f32, bf16, i8, i32, bool_):
        return []
    chosen = {"sub", "maximum", "lt", "floordiv", "mod", "and", "xor", "bitand", "bitxor"}.intersection(
        operations(dtype)
    )
    indices = range(len(CONSTANTS[dtype.kind]))
    return [(op, 1, index) for op in sorted(chosen) for index in indices] + [
        (op, 0, 2 % len(indices)) for op in sorted(chosen)
    ]


def vector(result, dtype, *nodes, source):
    """Stores the node called `out`, which may use `a`, `b` and the mask `c`."""
    inputs = {"a": source, "b": source, "c": bool_}
    reads = [Read(name, blocks.dense(blocks.buffer(f"{name}_{kind}", kind, *SHAPE))) for name, kind in inputs.items()]
    write = Write(blocks.dense(blocks.buffer(result, dtype, *SHAPE)), "out")
    return Vector((blocks.block([*reads, *nodes, write], SHAPE),), 1)


def arguments(op):
    return {1: ("a",), 2: ("a", "b"), 3: ("c", "a", "b")}[ops.OPS[op].arity]


def vectors(arch, dtype):
    for op in operations(dtype):
        result = ops.result_dtype(op, dtype)
        yield vector(op, result, Apply("out", result, op, arguments(op)), source=dtype)
    for op, place, index in constant_cases(dtype):
        result = ops.result_dtype(op, dtype)
        nodes = (
            Splat("k", dtype, CONSTANTS[dtype.kind][index]),
            Apply("out", result, op, ("a", "k") if place else ("k", "a")),
        )
        yield vector(f"{op}_{place}_{index}", result, *nodes, source=dtype)
    for op, bits in shifts(dtype):
        yield vector(f"{op}_{bits}", dtype, Splat("k", dtype, bits), Apply("out", dtype, op, ("a", "k")), source=dtype)
    for target in HELD[arch]:
        yield vector(f"to_{target}", target, Apply("out", target, "cast", ("a",)), source=dtype)
        if target is not dtype and ops.can_view(dtype, target):
            yield vector(f"as_{target}", target, Apply("out", target, "view", ("a",)), source=dtype)
    yield vector("argument", dtype, Splat("out", dtype, "number"), source=dtype)
    yield vector("expression", dtype, Splat("out", dtype, sym("N") - 5), source=dtype)


@functools.cache
def built(arch, dtype):
    return blocks.executable(blocks.program_of(list(vectors(arch, dtype)), ("N",), (Argument("number", f32),), arch))


@functools.cache
def results(arch, dtype, size=0):
    a, b = operands(dtype)
    contents = {f"a_{dtype}": a, f"b_{dtype}": b, "c_bool_": operands(bool_)[1]}
    return blocks.run(built(arch, dtype), contents, {"N": size}, {"number": -2.5})[0]


def assert_same(got, expected):
    """Equal bits, but for the payload of a NaN."""
    assert got.dtype == expected.dtype
    if got.dtype.kind not in "iub":
        got, expected = (np.where(x != x, np.nan, x.astype(np.float32)).view(np.int32) for x in (got, expected))
    np.testing.assert_array_equal(got, expected)


def is_subnormal(x):
    return (x != 0) & (np.abs(x) < np.finfo(np.float32).smallest_normal)


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.sweep(dtype=SAMPLE)
@pytest.mark.parametrize(
    ("arch", "dtype", "op"), [(*typed, op) for typed in TYPED for op in operations(typed[1])], ids=str
)
def test_operation(arch, dtype, op):
    named = dict(zip("ab", operands(dtype), strict=True)) | {"c": operands(bool_)[1]}
    args = [named[name] for name in arguments(op)]
    got = results(arch, dtype)[op]
    if op in ("maximum", "minimum"):  # NumPy leaves the sign of the larger of two zeros open
        assert_same(got + got.dtype.type(0), ops.evaluate(op, dtype, *args) + got.dtype.type(0))
    elif op not in ULPS:
        assert_same(got, ops.evaluate(op, dtype, *args))
    else:
        wide = [arg.astype(np.float64) for arg in args]
        true = ops.OPS[op].numpy(*wide)
        flushed = functools.reduce(np.logical_or, map(is_subnormal, [*wide, true]))  # by the chip, as documented
        got, true = got.astype(np.float64)[~flushed], true[~flushed]
        rounded = true.astype(dtype.numpy)
        plain = np.isfinite(rounded) & (true != 0)
        assert_same(got[~plain].astype(dtype.numpy), rounded[~plain])
        ulp = np.abs(np.spacing(rounded[plain] / dtype.numpy.type(2)).astype(np.float64)) * 2
        if op == "pow":
            ulp *= 1 + np.fmin(np.abs(wide[1][~flushed][plain]), 256) * (dtype is f32)
        assert np.max(np.abs(got - true)[plain] / ulp) <= (ULPS[op] if dtype is f32 else 0.501)


@pytest.mark.sweep(dtype=SAMPLE)
@pytest.mark.parametrize(("arch", "dtype"), [typed for typed in TYPED if constant_cases(typed[1])], ids=str)
def test_constant_operands(arch, dtype):
    a = operands(dtype)[0]
    for op, place, index in constant_cases(dtype):
        constant = np.full(SHAPE, CONSTANTS[dtype.kind][index], dtype.numpy)
        got, expected = (
            results(arch, dtype)[f"{op}_{place}_{index}"],
            ops.evaluate(op, dtype, *((a, constant) if place else (constant, a))),
        )
        zero = got.dtype.type(0.0 if op == "maximum" else -0.0)
        assert_same(got + zero, expected + zero)


@pytest.mark.sweep(dtype=SAMPLE)
@pytest.mark.parametrize(("arch", "dtype"), [typed for typed in TYPED if shifts(typed[1])], ids=str)
def test_shifts(arch, dtype):
    a = operands(dtype)[0]
    for op, bits in shifts(dtype):
        assert_same(results(arch, dtype)[f"{op}_{bits}"], a << bits if op == "shl" else a >> bits)


@pytest.mark.parametrize("arch", HELD)
def test_large_angles_keep_their_accuracy_even_beside_a_zero(arch):
    rng = np.random.default_rng(0)
    quarters = np.arange(1, int(MAX_ANGLE * 2 / np.pi), 3) * (np.pi / 2)
    closest = quarters[np.argsort(np.abs(quarters - quarters.astype(np.float32)))[:SIZE]]
    for angles in (closest, np.exp2(rng.uniform(0, 24, SIZE)), np.linspace(1e6, MAX_ANGLE, SIZE)):
        x = (angles.reshape(SHAPE) * rng.choice([-1, 1], SHAPE)).astype(np.float32)
        found = blocks.run(built(arch, f32), {"a_f32": x}, {"N": 0}, {"number": 0.0})[0]
        for op in ("sin", "cos"):
            true = getattr(np, op)(x.astype(np.float64))
            assert np.max(np.abs(found[op] - true) / np.spacing(np.abs(true).astype(np.float32))) <= ULPS[op]


@pytest.mark.parametrize("arch", HELD)
def test_an_angle_past_the_range_gives_nan(arch):
    x = np.resize(np.array([2**24 + 2, -(2**24) - 2, 1e30, np.inf], np.float32), SHAPE)
    found = blocks.run(built(arch, f32), {"a_f32": x}, {"N": 0}, {"number": 0.0})[0]
    for op in ("sin", "cos"):
        assert np.isnan(found[op]).all()
        assert np.isnan(ops.evaluate(op, f32, x)).all()


def nearest_bf16(integer):
    """In exact arithmetic, since NumPy goes through f32 and so rounds twice."""
    unit = 2 ** max(abs(integer).bit_length() - 8, 0)
    return float(round(Fraction(integer, unit)) * unit)


@pytest.mark.sweep(source=SAMPLE)
@pytest.mark.parametrize(
    ("arch", "source", "target"), [(*typed, to) for typed in TYPED for to in HELD[typed[0]]], ids=str
)
def test_cast(arch, source, target):
    values = operands(source)[0]
    if source.kind == "int" and target is bf16:
        values = np.array([[nearest_bf16(value) for value in row] for row in values.tolist()], np.float32)
    assert_same(results(arch, source)[f"to_{target}"], ops.convert(values, target))


@pytest.mark.sweep(dtype=SAMPLE)
@pytest.mark.parametrize(("arch", "dtype"), TYPED, ids=str)
def test_views(arch, dtype):
    for target in HELD[arch]:
        if target is not dtype and ops.can_view(dtype, target):
            assert results(arch, dtype)[f"as_{target}"].tobytes() == operands(dtype)[0].tobytes()


@pytest.mark.parametrize("arch", HELD)
def test_powers_of_two_are_exact(arch):
    exponents = np.resize(np.arange(-149, 128, dtype=np.float32), SHAPE)
    powers = np.exp2(exponents.astype(np.float64)).astype(np.float32)

    def run(a, b):
        return blocks.run(built(arch, f32), {"a_f32": a, "b_f32": b}, {"N": 0}, {"number": 0.0})[0]

    assert_same(run(exponents, powers)["exp2"], powers)
    assert_same(run(powers, powers)["log2"], exponents)
    assert_same(run(np.full(SHAPE, 2, np.float32), exponents)["pow"], powers)


@pytest.mark.parametrize("arch", HELD)
def test_a_remainder_is_exact_for_any_bits(arch):
    a, b = np.random.default_rng(0).integers(0, 2**32, (2, *SHAPE), np.uint32).view(np.float32)
    assert_same(blocks.run(built(arch, f32), {"a_f32": a, "b_f32": b}, {"N": 0}, {"number": 0.0})[0]["mod"], a % b)


@pytest.mark.sweep(dtype=SAMPLE)
@pytest.mark.parametrize(("arch", "dtype"), TYPED, ids=str)
def test_scalars_are_converted(arch, dtype):
    assert_same(results(arch, dtype)["argument"], ops.convert(np.full(SHAPE, -2.5, np.float32), dtype))
    for size in (0, 5, 1005, *([2**40 + 2**31 + 5] if dtype is i64 else [])):
        assert_same(results(arch, dtype, size)["expression"], ops.convert(np.full(SHAPE, size - 5), dtype))


@pytest.mark.parametrize("arch", HELD)
def test_erf_keeps_its_accuracy_all_along_its_one_formula(arch):
    for low, high in ((0, 0.25), (0.25, 1), (1, 2), (2, 4.5)):
        x = np.linspace(low, high, SIZE + 1, dtype=np.float32)[1:].reshape(SHAPE)
        found = blocks.run(built(arch, f32), {"a_f32": x}, {"N": 0}, {"number": 0.0})[0]["erf"]
        true = np.vectorize(math.erf)(x.astype(np.float64))
        assert np.max(np.abs(found - true) / np.spacing(true.astype(np.float32))) <= ULPS["erf"]
    assert found.max() == found[-1, -1] == 1
