"""`i16`, `u32`, the storage dtypes and dots with scales, against values that are worked out in NumPy."""

import ml_dtypes
import numpy as np
import pytest

import tiledsl as td
from benchmarks.primitives.low_bit import mxfp4, mxfp8, w4a16
from support.forms import RUNS, check_forms, outputs_of
from support.low_bits import E2M1, nibbles
from support.lowering import A2, A5, checked_run, problem_of
from support.snippets import snippet
from tiledsl.ir.tile.parse import parse_kernel
from tiledsl.ir.tile.text import format_kernel
from tiledsl.runtime.reference import make_reference

RNG = np.random.default_rng(0)
SHAPE = {"M": 3, "N": 70}
EVERY = "for m, n in td.tasks(M, N):\n    "


@pytest.mark.parametrize("run", RUNS)
def test_i16_and_u32(run):
    u, v = RNG.integers(0, 2**32, (2, 3, 70), np.uint32)
    u[0, :3] = 0, 2**31, 2**32 - 1
    h, x = u.astype(np.int16), (RNG.standard_normal((3, 70)) * 10.0 ** RNG.integers(0, 11, 70)).astype(np.float32)
    expected = {
        "(u[m, n] * 0x9E3779B1 + v[m, n]) >> 7": (u * 0x9E3779B1 + v) >> 7,
        "td.where(u[m, n] < v[m, n], ~u[m, n], u[m, n] % 1000)": np.where(u < v, ~u, u % 1000),
        "u[m, n] + h[m, n]": u.astype(np.int64) + h,
        "u[m, n].to(f32)": u.astype(np.float32),
        "x[m, n].to(td.u32)": np.clip(np.rint(x.astype(np.float64)), 0, 2**32 - 1).astype(np.uint32),
        "x[m, n].view(td.u32) >> 31": (x < 0).astype(np.uint32),
        "h[m, n] * 3 - 5": h * 3 - 5,
        "x[m, n].to(td.i16)": np.clip(np.rint(x), -(2**15), 2**15 - 1).astype(np.int16),
        "h[m, n] + (shift * 20000).to(td.i16)": h + np.int16(32767),
        "u[m, v[m, n] % 70]": np.take_along_axis(u, v % 70, 1),
        "td.where(n.pos > 0, u[m, n - 1], 1)": np.pad(u[:, :-1], ((0, 0), (1, 0)), constant_values=1),
    }
    check_forms(run, {"u": u, "v": v, "h": h, "x": x}, expected)


@pytest.mark.parametrize("run", RUNS)
def test_i4_is_loaded_and_stored_at_even_and_odd_places(run):
    kernel = snippet(
        EVERY + "y[m, n] = w[m, n] + w[m, 2 * n + 1].to(f32) * 16\n    q[m, n + 1] = (x[m, n] + v[m, n - 1]).to(td.i4)",
        "w: In[td.i4, M, 2 * N], v: In[td.i4, M, N], x: In[f32, M, N], y: Out[f32, M, N], q: InOut[td.i4, M, N], "
        "gain: f32, shift: i32",
    )
    w, v, q = RNG.integers(-8, 8, (3, 140)), RNG.integers(-8, 8, (3, 70)), RNG.integers(-8, 8, (3, 70))
    x = RNG.integers(-20, 20, (3, 70)).astype(np.float32) / 2
    inputs, outputs = {"w": nibbles(w), "v": nibbles(v), "x": x}, {"y": np.zeros_like(x), "q": nibbles(q)}
    found = outputs_of(run, kernel, inputs, outputs, SHAPE, "tile m=2 n=64")
    q[:, 2:] = np.clip(np.rint(x[:, 1:-1] + v[:, :-2]), -8, 7)
    np.testing.assert_array_equal(found["y"], w[:, :70] + w[:, 1::2] * 16)
    np.testing.assert_array_equal(found["q"], nibbles(q), strict=True)


@pytest.mark.parametrize(("soc", "cast"), [(A5, "Cast<int4x2_t, half"), (A2, "int4b_t")])
@pytest.mark.parametrize(("rows", "cols"), [(1, 2002), (37, 134)])
def test_i4_is_packed_by_the_cast_of_the_chip(soc, cast, rows, cols):
    kernel = snippet(EVERY + "q[m, n] = x[m, n].to(td.i4)", "x: In[f32, M, N], q: Out[td.i4, M, N]")
    kernel, x = kernel.options(soc=soc, device="emulator"), RNG.integers(-10, 10, (rows, cols)).astype(np.float32)
    np.testing.assert_array_equal(kernel(x), nibbles(np.clip(x, -8, 7).astype(int)))
    assert cast in kernel.emit(x)


@pytest.mark.parametrize("run", [A5, A2])
def test_an_index_may_name_each_byte_in_turn_but_not_each_half(run):
    kernel = snippet(
        EVERY + "y[m, n] = w[m, n.pos // 2 * 2].to(f32)", "w: In[td.i4, M, N], y: Out[f32, M, N], gain: f32, shift: i32"
    )
    w = RNG.integers(-8, 8, (3, 70))
    found = outputs_of(run, kernel, {"w": nibbles(w)}, {"y": np.zeros((3, 70), np.float32)}, SHAPE, "tile n=64")
    np.testing.assert_array_equal(found["y"], np.repeat(w[:, ::2], 2, 1))


def test_such_an_operand_does_not_go_to_the_microscaling_cube():
    body = """
    k = td.whole(64)
    for m, n in td.tasks(M, M):
        y[m, n] = td.dot(a[m, k.pos // 2 * 2], a[n, k], over=k, scales=(s[m, k.pos // 32], s[n, k.pos // 32]))
    """
    kernel = snippet(body, "a: In[td.f4e2m1, M, 64], s: In[td.e8m0, M, 2], y: Out[f32, M, M]").options(soc=A5)
    codes = RNG.integers(0, 16, (5, 64))
    found = kernel(nibbles(codes), np.full((5, 2), 127, np.uint8))
    np.testing.assert_array_equal(found, np.repeat(E2M1[codes[:, ::2]], 2, 1) @ E2M1[codes].T)


@pytest.mark.parametrize("run", [run for run in RUNS if run != A2])
def test_fp4_and_scales_are_rounded_and_read_as_ml_dtypes_has_them(run):
    kernel = snippet(
        EVERY + "q[m, n] = x[m, n].to(td.f4e2m1)\n    s[m, n] = z[m, n].to(td.e8m0)\n"
        "    y[m, n] = w[m, n].to(f32)\n    t[m, n] = c[m, n]",
        "x: In[f32, M, N], z: In[f32, M, N], w: In[td.f4e2m1, M, N], c: In[td.e8m0, M, N], q: Out[td.f4e2m1, M, N], "
        "s: Out[td.e8m0, M, N], y: Out[f32, M, N], t: Out[f32, M, N], gain: f32, shift: i32",
    )
    codes = np.arange(256, dtype=np.uint8).reshape(2, 128)
    x, z = (codes.astype(np.float32) - 128) / 16, np.exp2(RNG.uniform(-125, 126, (2, 128))).astype(np.float32)
    rounded, exponents = x.astype(ml_dtypes.float4_e2m1fn).view(np.uint8), z.astype(ml_dtypes.float8_e8m0fnu).view("u1")
    x[0, :2], rounded[0, :2] = (np.nan, np.inf), (0, 7)
    z[0, :6], exponents[0, :6] = (0, 2.0**-127, np.inf, np.nan, -4, 1.5), (0, 0, 254, 255, 129, 128)
    outputs = {"q": nibbles(codes), "s": codes.copy(), "y": np.zeros_like(x), "t": np.zeros_like(x)}
    found = outputs_of(run, kernel, {"x": x, "z": z, "w": nibbles(codes), "c": codes}, outputs, {"M": 2, "N": 128}, "")
    np.testing.assert_array_equal(found["q"], nibbles(rounded))
    np.testing.assert_array_equal(found["s"], exponents)
    np.testing.assert_array_equal(found["y"], E2M1[codes % 16])
    np.testing.assert_array_equal(found["t"], np.where(codes == 255, np.nan, 2.0 ** (codes - 127.0)))


@pytest.mark.parametrize(("soc", "cast"), [(A5, "int4x2_t"), (A2, "int4b_t")])
def test_w4a16_uses_the_cast_of_the_chip_and_matches_float64(soc, cast):
    x, scale = RNG.standard_normal((5, 640)).astype(np.float16), (RNG.integers(1, 64, (37, 5)) / 64).astype(np.float16)
    w, kernel = RNG.integers(-8, 8, (37, 640)), w4a16.options(soc=soc, device="emulator")
    expected = x.astype(np.float64) @ (w * np.repeat(scale.astype(np.float64), 128, 1)).T
    np.testing.assert_allclose(kernel(x, nibbles(w).view(np.int8), scale), expected, rtol=1e-3, atol=1e-3)
    assert cast in kernel.emit(x, nibbles(w), scale)


def _operand(kernel, rows, depth):
    """Its bytes, those of its scales, and what they stand for."""
    codes, scales = RNG.integers(0, 16, (rows, depth)), RNG.integers(120, 131, (rows, depth // 32), np.uint8)
    data = nibbles(codes) if kernel is mxfp4 else E2M1[codes].astype(ml_dtypes.float8_e4m3fn)
    return data, scales, E2M1[codes] * np.repeat(2.0 ** (scales - 127.0), 32, 1)


@pytest.mark.parametrize(("kernel", "depth", "on_cube"), [(mxfp8, 704, True), (mxfp4, 1088, True), (mxfp4, 96, False)])
def test_microscaled_matmuls_match_float64(kernel, depth, on_cube):
    (a, sa, left), (b, sb, right) = _operand(kernel, 35, depth), _operand(kernel, 50, depth)
    tensors, kernel = (a, sa.view(ml_dtypes.float8_e8m0fnu), b, sb), kernel.options(soc=A5, device="emulator")
    for run in (kernel, kernel.eager):
        np.testing.assert_allclose(run(*tensors).astype(np.float64), left @ right.T, rtol=2**-8, atol=1e-2)
    assert ("MmadMx" in kernel.emit(*tensors)) == on_cube


def test_torch_tensors_come_in_their_own_dtypes():
    torch = pytest.importorskip("torch")
    (a, sa, left), (b, sb, right) = _operand(mxfp4, 3, 64), _operand(mxfp4, 5, 64)
    dtypes = [torch.float4_e2m1fn_x2, torch.float8_e8m0fnu] * 2
    y = mxfp4.eager(*(torch.from_numpy(x).view(dtype) for x, dtype in zip((a, sa, b, sb), dtypes, strict=True)))
    np.testing.assert_allclose(y.double().numpy(), left @ right.T, rtol=2**-8)


QUANTISE = snippet(EVERY + "q[m, n] = (td.exp(x[m, n]) - 3).to(td.i4)", "x: In[f32, M, N], q: Out[td.i4, M, N]")


def test_a_check_judges_each_nibble_by_itself():
    checked_run(QUANTISE, SHAPE)
    reference = make_reference(QUANTISE.fn, problem_of(QUANTISE, SHAPE), {}, given={"x": np.zeros((3, 70), "f4")})
    for change, passes in ((0x10, True), (0x02, False)):
        q = reference.expected["q"].copy()
        q[0, 0] -= change
        assert reference.compare({"q": q}).passed == passes


def test_the_text_of_a_kernel_with_packed_tensors_reads_back():
    kernel = problem_of(QUANTISE, SHAPE).kernel
    assert parse_kernel(format_kernel(kernel)).tensors == kernel.tensors


def test_arrays_that_cannot_be_packed_elements_are_refused():
    x = np.zeros((3, 7), np.float32)
    with pytest.raises(td.InputError, match="last dim of q is 7, but two elements of i4 share each byte"):
        QUANTISE.eager(x)
    with pytest.raises(td.InputError, match="dim 1 of q is 4 bytes, so an even 8 elements of i4, but must be N"):
        QUANTISE.eager(x, np.zeros((3, 4), np.uint8))
    with pytest.raises(td.InputError, match="q is int4, but i4 is passed as uint8 or int8"):
        QUANTISE.eager(x, np.zeros((3, 7), ml_dtypes.int4))
    with pytest.raises(td.KernelError, match="W cannot be i4"):
        td.dtype_var("W", td.i8, td.i4)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("q[m, n] = q[m, n] + 1", "q is i4, and storing i8 there would narrow it"),
        ("q[m, n] = 8", "8 does not fit i4"),
        ("td.atomic_add(q[m, n], 1)", "but q is i4"),
        ("y[m, n] = q[m, n].view(td.e8m0)", "i8 cannot be viewed as e8m0"),
        ("y[m, n] = td.dot(a[m, k], a[n, k], over=k, scales=s[m, k])", "scales= takes a tile for each"),
        ("y[m, n] = td.dot(a[m, k], a[n, k], over=k, scales=(s[m, k], 2.0))", "scales of a dot must be e8m0"),
        ("y[m, n] = td.dot(y[m, k], a[n, k], over=k, scales=(s[m, k], s[n, k]))", "or f4e2m1, not f32"),
        ("y[m, n] = td.dot(a[m, k], a[n, k], over=k, scales=(s[n, k], s[m, k]))", "the axis n, which its operand"),
    ],
)
def test_refusals_name_the_line(line, cause):
    parameters = "a: In[td.f4e2m1, M, N], s: In[td.e8m0, M, N], q: InOut[td.i4, M, N], y: InOut[f32, M, N]"
    with pytest.raises(td.KernelError, match=cause) as refusal:
        problem_of(snippet(f"k = td.whole(N)\n{EVERY}{line}", parameters), SHAPE)
    assert refusal.value.span.text == line


def test_the_910b_refuses_microscaling_by_name():
    with pytest.raises(td.KernelError, match=f"a is f4e2m1, which {A2} does not have"):
        mxfp4.options(soc=A2).emit(shape=dict.fromkeys("MNK", 64))
