"""Vector calls on tensors, under the rules of NpuArch 2201, and the queues of TPipe."""

import numpy as np
import pytest

from support.emulator import Bench
from tiledsl.errors import ToolchainError

bench = Bench(
    "Ascend910B1",
    """
    #define X ub<float>(0, 1024)
    #define Y ub<float>(4096, 1024)
    #define Z ub<float>(8192, 1024)
    #define SPARE ub<uint8_t>(12288, 4096)
    #define AS(type, tensor) tensor.ReinterpretCast<type>()
    #define THEN PipeBarrier<PIPE_V>();
    """,
)


def on_tiles(body):
    """Runs `body` on 1,024 floats each in `X`, `Y` and `Z`, and copies `Z` back."""
    return bench.kernel(
        f"""
        DataCopy(X, gm<float>(a), 1024); DataCopy(Y, gm<float>(b), 1024); DataCopy(Z, gm<float>(c), 1024);
        HAND_OFF(MTE2_V) {body}; HAND_OFF(V_MTE3)
        DataCopy(gm<float>(c), Z, 1024);
        """
    )


x, y = np.random.default_rng(0).integers(-99, 99, (2, 1024)).astype(np.float32)
rows_x, rows_y = x.reshape(16, 64), y.reshape(16, 64)
UNTOUCHED = 0.5


def rows(values, pitch):
    """Rows laid out `pitch` apart, in a tile that is otherwise untouched."""
    tile = np.full((len(values), pitch), UNTOUCHED, np.float32)
    tile[:, : values.shape[1]] = values
    return tile.ravel()


def bits(values):
    return np.ascontiguousarray(values).view(np.float32)


CALLS = {
    "Sub(Z, X, Y, 100)": (x - y)[:100],
    "Add(Z, X, Y, 0)": [],
    "Maxs(Z, X, 3.0f, 70)": np.maximum(x, 3)[:70],
    "Abs(Z, X, 65); THEN Sqrt(Z, Z, 65)": np.sqrt(abs(x))[:65],
    "LeakyRelu(Z, X, 0.25f, 99)": np.where(x > 0, x, x / 4)[:99],
    "Axpy(Z, X, 2.0f, 9)": 2 * x[:9] + UNTOUCHED,
    "CreateVecIndex(Z, 3.0f, 130)": np.arange(3, 133),
    "Mul(Z, X, Y, 20, 5, {1, 1, 1, 4, 8, 0})": rows(rows_x[:5, :20] * y[:20], 32),
    "Duplicate(Z, 7.0f, 16, 1, 2, 8)": rows(np.full((2, 8), 7), 16),
    "uint64_t m[] = {0b1101, 0}; Adds(Z, X, 1.0f, m, 1, {})": [x[0] + 1, UNTOUCHED, x[2] + 1, x[3] + 1],
    "SetMaskCount(); SetVectorMask<float>(0, 70); Add<float, false>(Z, X, Y, MASK_PLACEHOLDER, 1, {})": (x + y)[:70],
    "SetMaskCount(); SetVectorMask<float>(0, 96); Copy<float, false>(Z, X, MASK_PLACEHOLDER, 1, {1, 8, 8, 8})": (
        rows_x[:12, :8].ravel()
    ),
    "SetMaskCount(); Copy(Z, X, 70, 3, {1, 1, 10, 16})": rows(x.reshape(8, 128)[:3, :70], 80),
    "Add(Z, X, Z, 64, 16, {1, 1, 1, 0, 8, 0})": rows_x.sum(0) + UNTOUCHED,
    "Brcb(Y, X, 2, {1, 8}); THEN Sub(Z, X, Y, 64, 16, {1, 1, 0, 8, 8, 1})": (rows_x - x[:16, None]).ravel(),
    "ReduceRepeat<ReduceType::SUM>(Z, X, 50, 16, 1, 1, 8)": rows_x[:, :50].sum(1),
    "ReduceRepeat<ReduceType::MIN>(Z, X, 64, 16, 1, 1, 8, ReduceOrder::ORDER_ONLY_VALUE)": rows_x.min(1),
    "WholeReduceMax(Z, X, 64, 1, 1, 1, 8)": [x[:64].max(), *bits(np.int32(x[:64].argmax()))],
    "ReduceDataBlock<ReduceType::MAX>(Z, X, 64, 2, 1, 1, 8)": x[:128].reshape(16, 8).max(1),
    "BlockReduceMin(Z, X, 2, 20, 1, 1, 8)": rows(np.minimum.reduceat(rows_x[:2, :20], [0, 8, 16], axis=1), 8),
    "ReduceSum(Z, X, Y, 1000)": [x[:1000].sum()],
    "Compare(AS(uint8_t, Z), X, Y, CMPMODE::LT, 128)": bits(np.packbits(x[:128] < y[:128], bitorder="little")),
    "Compares(SPARE, X, 0.0f, CMPMODE::GT, 256); THEN Select(Z, SPARE, X, Y, SELMODE::VSEL_TENSOR_TENSOR_MODE, 200)": (
        np.where(x > 0, x, y)[:200]
    ),
    "CompareScalar(Z, X, 0.0f, CMPMODE::LT, 64)": bits(np.packbits(x[:64] < 0, bitorder="little")),
    "CompareScalar(Z, X, 0.0f, CMPMODE::GT, 64, 2, {1, 1, 8, 8})": bits(np.packbits(x[:128] > 0, bitorder="little")),
    "Compare(X, Y, CMPMODE::GE, 64, {}); GetCmpMask(Z)": [
        *bits(np.packbits(x[:64] >= y[:64], bitorder="little")),
        *[0, 0],
    ],
    "uint64_t n; GatherMask(Z, X, uint8_t(2), false, 0, {1, 3, 8, 0}, n); THEN Adds(Z, Z, float(n), n)": x[1:192:2]
    + 96,
    "Duplicate(AS(uint32_t, Y), 64u, 8); THEN Gatherb(Z, X, AS(uint32_t, Y), 1, {})": np.tile(x[16:24], 8),
    "Cast(AS(half, Z), X, RoundMode::CAST_NONE, 100)": bits(x[:100].astype(np.float16)),
    "Cast(AS(half, Y), X, RoundMode::CAST_NONE, 128); THEN"
    " Cast<int4b_t, half>(AS(int4b_t, X), AS(half, Y), RoundMode::CAST_RINT, 128, 1, {1, 1, 2, 8}); THEN"
    " Cast<half, int4b_t>(AS(half, Z), AS(int4b_t, X), RoundMode::CAST_NONE, 128)": bits(
        x[:128].clip(-8, 7).astype(np.float16)
    ),
    "Muls(X, X, 0.3f, 64); THEN Cast(Z, X, RoundMode::CAST_FLOOR, 64)": np.floor(x[:64] * np.float32(0.3)),
    "CreateVecIndex(AS(int, Y), 0, 80); THEN Muls(AS(int, Y), AS(int, Y), 12, 80); THEN"
    " Gather(Z, X, AS(uint32_t, Y), 4, 80)": x[1:241:3],
}


@pytest.mark.parametrize(("kernel", "expected"), [pytest.param(on_tiles(c), e, id=c) for c, e in CALLS.items()])
def test_a_call_writes_its_result_and_nothing_else(kernel, expected):
    z, whole = np.full((2, 1024), UNTOUCHED, np.float32)
    whole[: len(expected)] = expected
    kernel(x.copy(), y.copy(), z)
    np.testing.assert_array_equal(z, whole)


QUEUE = (
    "TPipe pipe; TQue<TPosition::VECIN, 1> queue; pipe.InitBuffer(queue, 1, 64); auto t = queue.AllocTensor<float>();"
)
FAULTS = {
    "dependent calls": ("race", "Add(Z, X, Y, 64); if (arg) THEN Exp(X, Z[56], 8);"),
    "disabled lanes are not touched": ("race", "Exp(Z, X, 33 - arg, 4, {}); Exp(Y, Z[32], 32, 4, {});"),
    "partial overlap": ("race", "Exp(X[arg ? 0 : 8], X, 64);"),
    "widening in place": ("race", "Cast(X, AS(half, X), RoundMode::CAST_NONE, 65 - arg);"),
    "accumulating in the first source": (
        "race",
        "Add(Z, arg ? X : Z, Z, 64, 2, BinaryRepeatParams(1, 1, 1, 0, 0, 0));",
    ),
    "Brcb in place": ("race", "Brcb(X, arg ? Y : X, 1, {});"),
    "Select uses the top of UB": (
        "race",
        "DataCopy(ub<float>((184 - arg) * 1024, 8), gm<float>(a), 8);"
        "Select(Z, SPARE, X, Y, SELMODE::VSEL_TENSOR_TENSOR_MODE, 64);",
    ),
    "too many repeats": ("field", "Add(Z, X, Y, 64, 256 - arg, {1, 1, 1, 0, 0, 0});"),
    "mask past the repeat": ("field", "Exp(Z, X, 65 - arg, 1, {});"),
    "destination block stride of 0": ("field", "Exp(Z, X, 64, 1, UnaryRepeatParams(arg, 1, 8, 8));"),
    "part of a comparison": ("field", "Compare(SPARE, X, Y, CMPMODE::EQ, 63 + arg);"),
    "ordering integers": ("unsupported", "Compares(SPARE, AS(int, X), 0, arg ? CMPMODE::EQ : CMPMODE::LT, 64);"),
    "rounding not given": ("unsupported", "Cast(AS(int, Z), X, arg ? RoundMode::CAST_RINT : RoundMode::CAST_NONE, 8);"),
    "no way from UB to L1": ("unsupported", "if (!arg) DataCopy(LocalTensor<float>(TPosition::A1, 0, 8), X, 8);"),
    "misaligned operand": ("alignment", "Exp(Z, X[4 + 4 * arg], 8);"),
    "strides past the tensor": ("bounds", "Exp(Z, X, 64, 16, UnaryRepeatParams(1, 1, 9 - arg, 8));"),
    "counted repeats past the tensor": ("bounds", "SetMaskCount(); Copy(Z, X, 513 - arg, 2, {1, 1, 64, 64});"),
    "gather past the tensor": (
        "bounds",
        "Duplicate(AS(uint32_t, Y), uint32_t(4096 - 4 * arg), 8); THEN Gather(Z, X, AS(uint32_t, Y), 0, 8);",
    ),
    "a tensor that skips its queue": (
        "race",
        QUEUE + "DataCopy(t, gm<float>(a), 8); if (arg) { queue.EnQue(t); queue.DeQue<float>(); } Exp(Z, t, 8);",
    ),
    "no free buffer": ("bounds", QUEUE + "if (arg) queue.FreeTensor(t); queue.AllocTensor<float>();"),
    "empty queue": ("deadlock", QUEUE + "if (arg) queue.EnQue(t); queue.DeQue<float>();"),
    "queues past UB": ("bounds", "TPipe p; TQue<TPosition::VECIN, 2> q; p.InitBuffer(q, 2, 96 * 1024 + 1 - arg);"),
}
FAULTY = {name: (fault, bench.kernel(body)) for name, (fault, body) in FAULTS.items()}


@pytest.mark.parametrize("name", FAULTY)
def test_faults_and_their_twins(name):
    fault, kernel = FAULTY[name]
    assert kernel.attempt(arg=0).fault == fault
    kernel(arg=1)


def test_automatic_synchronisation_orders_vector_calls():
    FAULTY["dependent calls"][1](arg=0, auto_sync=True)


streamed = bench.kernel(
    """
    TPipe pipe;
    TQue<TPosition::VECIN, 2> in;
    TQue<TPosition::VECOUT, 2> out;
    pipe.InitBuffer(in, arg, 256);
    pipe.InitBuffer(out, arg, 256);
    for (int i = GetBlockIdx() * 512; i < (GetBlockIdx() + 1) * 512; i += 64) {
        auto x = in.AllocTensor<float>(), y = out.AllocTensor<float>();
        DataCopy(x, gm<float>(a)[i], 64);
        in.EnQue(x);
        Muls(y, in.DeQue<float>(), 3.0f, 64);
        in.FreeTensor(x);
        out.EnQue(y);
        DataCopy(gm<float>(b)[i], out.DeQue<float>(), 64);
        out.FreeTensor(y);
    }
    """
)


@pytest.mark.parametrize("buffers", [1, 2])
def test_queues_order_a_stream_of_tiles(buffers):
    z = np.zeros(1024, np.float32)
    streamed(x.copy(), z, blocks=2, arg=buffers)
    np.testing.assert_array_equal(z, 3 * x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("auto t = ub<bfloat16_t>(0, 16); Add(t, t, t, 16);", "does not take tensors of this type"),
        ("Cast(ub<bfloat16_t>(0, 16), ub<half>(32, 16), RoundMode::CAST_RINT, 16);", "does not take tensors"),
        ("LoadData(ub<half>(0, 16), ub<half>(0, 16), LoadData2DParamsV2());", "needs NpuArch 3510"),
        ("CrossCoreSetFlag<4, PIPE_V>(0);", "no such cross-core mode"),
    ],
)
def test_what_only_3510_has_does_not_compile(call, message):
    with pytest.raises(ToolchainError, match=message):
        Bench("Ascend910B1").kernel(call)()
