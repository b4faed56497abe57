"""The examples and some kernels of `tiledsl.ops`, each with inputs for any shape and a plain float64 reference.

example = EXAMPLES["rmsnorm"]
inputs = example.inputs(example.shapes[0], td.bf16)    # every argument by name, outputs included
example.check(inputs, example.kernel(**copies(inputs)))
"""

import functools
import math
import runpy
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import ml_dtypes
import numpy as np

from tiledsl.definition import default_dtypes
from tiledsl.language.signature import signature_of

FOLDER = Path(__file__).parents[2] / "examples"
UNWRITTEN = 77  # what outputs hold before a run
EXAMPLES = {}


@dataclass(frozen=True)
class Example:
    """An output may be off by one step of its dtype, plus `noise` times the typical size of its row's elements.

    If the kernel `rounds` to T on the way, two steps of T count as noise too. `special` makes the inputs that are not
    just standard normal. The first of `shapes` is ragged and of a fair size; the others are edge cases.
    `library` names a kernel of `tiledsl.ops`, and `fixed` has its constants and, as None, the tensors left out.
    """

    name: str
    reference: Callable
    shapes: tuple
    special: Callable | None = None
    noise: float = 2e-5
    rounds: bool = False
    library: str = ""
    fixed: dict = field(default_factory=dict)

    @property
    def path(self):
        return Path(self.signature.span.file)

    @functools.cached_property
    def kernel(self):
        if self.library:
            from tiledsl.ops.library import KERNELS

            return KERNELS[self.library]._for_arguments(self.fixed)[0]
        return runpy.run_path(str(FOLDER / f"{self.name}.py"))[self.name]

    @property
    def signature(self):
        return signature_of(self.kernel.fn)

    @property
    def dtypes(self):
        """The choices for T."""
        return next(each.choices for each in self.signature.dtype_vars if each.name == "T")

    def variables(self, dtype=None):
        """Every dtype variable: T is `dtype`, and the others are their first choices."""
        return default_dtypes(self.signature) | {"T": dtype or self.dtypes[0]}

    def inputs(self, shape, dtype=None, seed=0):
        """The kernel's arguments by name: its scalars, and every tensor but scratch."""
        rng = np.random.default_rng(seed)
        special = self.special(rng, **shape) if self.special else {}
        made = {each.name: special.get(each.name, each.default) for each in self.signature.arguments}
        for tensor in self.signature.tensors:
            size, element = tensor.shape_in(shape), tensor.dtype_in(self.variables(dtype)).numpy
            if tensor.name in special:
                made[tensor.name] = special[tensor.name].astype(element)
            elif tensor.role == "out":
                made[tensor.name] = np.full(size, UNWRITTEN, element)
            elif tensor.role != "scratch":
                made[tensor.name] = rng.standard_normal(size, np.float32).astype(element)
        return made

    def expected(self, inputs):
        """The reference's outputs by name."""
        tensors = self.signature.tensors
        names = [each.name for each in tensors if each.role in ("out", "inout")]
        given = {name: _widened(value) for name, value in inputs.items()}
        for each in tensors:
            if each.role == "out":
                del given[each.name]
        with np.errstate(all="ignore"):
            results = self.reference(**given)
        return dict(zip(names, results if len(names) > 1 else [results], strict=True))

    def _element(self, inputs):
        return next(inputs[each.name].dtype for each in self.signature.tensors if each.dtype.name == "T")

    def check(self, inputs, outputs):
        """Asserts that `outputs`, as a call returns them or by name, match the reference on `inputs`."""
        expected = self.expected(inputs)
        if not isinstance(outputs, dict):
            outputs = dict(zip(expected, outputs if isinstance(outputs, tuple) else [outputs], strict=True))
        noise = self.noise + (2 * _step(self._element(inputs)) if self.rounds else 0)
        for name, wanted in expected.items():
            found = outputs[name]
            assert (found.shape, found.dtype) == (wanted.shape, inputs[name].dtype), name
            if not wanted.size:
                continue
            if found.dtype.kind == "i":  # the reference is not rounded
                rtol, atol = 0, 0.5 + 127 * noise
            else:
                overall = max(np.sqrt(np.mean(wanted**2)), 1 if wanted.size < 16 else 0)
                typical = np.maximum(np.sqrt(np.mean(wanted**2, -1, keepdims=True)), overall)
                rtol = _step(found.dtype) + noise
                atol = noise * typical + float(ml_dtypes.finfo(found.dtype).smallest_subnormal)
            wrong = np.argwhere(~(np.abs(found.astype(np.float64) - wanted) <= atol + rtol * np.abs(wanted)))
            if len(wrong):
                at = tuple(wrong[0].tolist())
                raise AssertionError(f"{name}{list(at)} is {found[at]}, not {wanted[at]}; {len(wrong)} are wrong")


def copies(inputs):
    """The inputs with their arrays copied, for a call that writes to them."""
    return {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in inputs.items()}


def _step(dtype):
    return float(ml_dtypes.finfo(dtype).eps)


def _widened(value):
    return value.astype(np.int64 if value.dtype.kind == "i" else np.float64) if isinstance(value, np.ndarray) else value


def example(dims, *sizes, **options):
    """Lists the function below as the reference of the example of its name."""

    def add(reference):
        shapes = tuple(dict(zip(dims.split(), size, strict=True)) for size in sizes)
        EXAMPLES[reference.__name__] = Example(reference.__name__, reference, shapes, **options)
        return reference

    return add


ROWS = (34, 513), (1, 1), (63, 65), (65, 63), (2, 64), (0, 64), (3, 0)
HEADS = (9, 3, 40), (1, 1, 1), (2, 65, 63), (3, 2, 64), (2, 1, 513), (0, 2, 8), (2, 2, 0)
PRODUCTS = (70, 90, 200), (1, 65, 513), (1, 1, 1), (64, 128, 80), (129, 63, 64), (0, 16, 16), (5, 7, 0)


def _rms_inverse(x, eps):
    return 1 / np.sqrt((x * x).sum(-1, keepdims=True) / x.shape[-1] + eps)


def _silu(x):
    return x / (1 + np.exp(-x))


def _softmax(scores):
    """Along the last axis. A row that is all -inf gives zeros."""
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300)


@example("M N", *ROWS, noise=0)
def add(x, y):
    return x + y


@example("N", *[(rows * columns,) for rows, columns in ROWS[:-1]], library="activate", fixed={"activation": "gelu"})
def gelu(x):
    return 0.5 * x * (1 + np.vectorize(math.erf, otypes=[float])(x / math.sqrt(2)))


@example("M N", *ROWS, library="gated")
def swiglu(x):
    gate, value = np.split(x, 2, -1)
    return _silu(gate) * value


def _angles(rng, M, H, D):
    angles = rng.uniform(0, 2 * np.pi, (M, D))
    return {"cos": np.cos(angles), "sin": np.sin(angles)}


@example("M H D", *HEADS, special=_angles, library="rope")
def rope(x, cos, sin):
    real, imaginary = np.split(x, 2, -1)
    turned = (real + 1j * imaginary) * (cos + 1j * sin)[:, None]
    return np.concatenate([turned.real, turned.imag], -1)


@example("M H D", *HEADS, special=_angles, library="rope", fixed={"interleaved": True})
def rope_interleaved(x, cos, sin):
    turned = (x[..., 0::2] + 1j * x[..., 1::2]) * (cos + 1j * sin)[:, None]
    return np.stack([turned.real, turned.imag], -1).reshape(x.shape)


@example("M N", *ROWS, special=lambda rng, M, N: {"x": 3 * rng.standard_normal((M, N)) - 50})
def softmax(x):
    return _softmax(x)


@example("M N", *ROWS)
def rmsnorm(x, w, eps):
    return x * _rms_inverse(x, eps) * w


@example("M N", *ROWS, special=lambda rng, M, N: {"x": rng.standard_normal((M, N)) + 3}, library="layer_norm")
def layernorm(x, weight, bias, eps):
    centred = x - x.sum(-1, keepdims=True) / x.shape[-1]
    return centred * _rms_inverse(centred, eps) * weight + bias


@example("M N", *ROWS, library="add_rms_norm_quant")
def add_rmsnorm_quant(x, residual, weight, eps):
    total = x + residual
    normalised = total * _rms_inverse(total, eps) * weight
    scale = np.abs(normalised).max(-1, initial=0) / 127
    return np.nan_to_num(normalised / scale[:, None]), scale, total


@example("M N K", *PRODUCTS)
def matmul(a, b):
    return a @ b


@example("B M N K", (3, 33, 50, 72), (1, 1, 1, 1), (2, 65, 63, 200), (0, 4, 4, 4), (2, 3, 4, 0))
def batched_matmul(a, b):
    return a @ b


@example("M N K", *PRODUCTS)
def linear_silu(a, b, bias):
    return _silu(a @ b.T + bias)


def _quantised(rng, M, N, K):
    scales = {"x_scale": rng.uniform(0.005, 0.02, M), "weight_scale": rng.uniform(0.005, 0.02, N)}
    return {"x": rng.integers(-128, 128, (M, K)), "weight": rng.integers(-128, 128, (N, K)), **scales}


@example("M N K", *PRODUCTS, special=_quantised, library="linear_w8a8", fixed={"bias": None})
def matmul_int8(x, weight, x_scale, weight_scale):
    return (x.astype(float) @ weight.T.astype(float)) * x_scale[:, None] * weight_scale


def _scale(rng, D, **_):
    return {"scale": max(D, 1) ** -0.5}


@example(
    "B G R S L D",
    *[(1, 2, 2, 70, 150, 80), (2, 1, 1, 1, 65, 64), (1, 1, 2, 130, 63, 128), (1, 1, 1, 129, 129, 64)],
    *[(1, 1, 1, 1, 1, 64), (1, 1, 1, 5, 0, 64), (0, 1, 1, 5, 5, 64)],
    special=_scale,
    rounds=True,
)
def attention(q, k, v, scale):
    k, v = (np.repeat(each, q.shape[1] // each.shape[1], axis=1) for each in (k, v))
    queries, keys = q.shape[2], k.shape[2]
    visible = np.tri(queries, keys, keys - queries, dtype=bool)
    return _softmax(np.where(visible, q @ k.swapaxes(2, 3) * scale, -np.inf)) @ v


@example(
    "B G R L D",
    *[(2, 2, 3, 300, 80), (1, 1, 1, 513, 128), (1, 1, 1, 1, 64), (1, 2, 4, 0, 64), (0, 1, 1, 5, 64)],
    special=_scale,
    rounds=True,
)
def decode_attention(q, k, v, scale):
    grouped = q.reshape(*k.shape[:2], q.shape[1] // k.shape[1], q.shape[2])
    return (_softmax(grouped @ k.swapaxes(2, 3) * scale) @ v).reshape(q.shape)


def _pages(rng, B, P, S, W, D, **_):
    """Ragged lengths, the longest possible among them. Pages that a sequence does not reach are -1."""
    lengths = rng.integers(0, W * S + 1, B)
    lengths[:1], lengths[2:3] = W * S, 0
    table = np.where(np.arange(W) * S < lengths[:, None], rng.integers(0, P, (B, W)), -1)
    return {"table": table, "lengths": lengths, **_scale(rng, D)}


@example(
    "B G R P S W D E",
    *[(4, 2, 3, 7, 48, 4, 64, 64), (1, 1, 1, 1, 1, 1, 64, 64), (2, 1, 4, 3, 130, 2, 80, 80)],
    (0, 1, 1, 2, 16, 2, 64, 64),
    special=_pages,
    rounds=True,
    library="paged_attention",
)
def paged_attention(q, k_cache, v_cache, table, lengths, scale):
    out = np.zeros(q.shape)
    for b, length in enumerate(lengths):
        k, v = (np.concatenate(cache[table[b]])[:length].swapaxes(0, 1)[None] for cache in (k_cache, v_cache))
        out[b] = decode_attention(q[b : b + 1], k, v, scale)[0]
    return out


@example(
    "M V N",
    *[(21, 50, 130), (1, 1, 1), (65, 7, 513), (63, 100, 64), (0, 5, 8), (3, 5, 0)],
    special=lambda rng, M, V, N: {"ids": np.where(np.arange(M) % 7 == 3, -1, rng.integers(0, V, M))},
    noise=0,
    library="embedding",
)
def embedding(ids, weight):
    return np.where(ids[:, None] >= 0, weight[ids], 0)


def _slots(rng, B, P, S, **_):
    slots = np.concatenate([rng.permutation(P * S), np.full(B, -1)])[:B]
    return {"slots": np.where(np.arange(B) % 7 == 3, -1, slots)}


@example(
    "B P S G D E",
    *[(9, 4, 16, 2, 80, 80), (1, 1, 1, 1, 1, 1), (65, 5, 13, 3, 63, 63), (0, 2, 4, 1, 8, 8)],
    special=_slots,
    noise=0,
    library="append_kv",
)
def kv_cache_append(k, v, slots, k_cache, v_cache):
    for token, slot in enumerate(slots):
        if slot >= 0:
            place = divmod(slot, k_cache.shape[1])
            k_cache[place], v_cache[place] = k[token], v[token]
    return k_cache, v_cache


def _offsets(rng, M, E, **_):
    """With three experts or more, the second has no rows."""
    cuts = np.sort(rng.integers(0, M + 1, E - 1))
    cuts[1:2] = cuts[:1]
    return {"offsets": np.concatenate([[0], cuts, [M]])}


@example(
    "M E N K",
    *[(100, 4, 50, 72), (1, 1, 1, 1), (65, 9, 129, 200), (0, 2, 8, 8), (5, 2, 8, 0)],
    special=_offsets,
    library="grouped_linear",
)
def grouped_matmul(x, weight, offsets):
    return np.concatenate([x[offsets[e] : offsets[e + 1]] @ weight[e].T for e in range(len(weight))])


def _targets(rng, M, N):
    target = np.where(np.arange(M) % 7 == 3, -100, rng.integers(0, N, M))
    target[:1] = N - 1
    return {"logits": 3 * rng.standard_normal((M, N)), "target": target}


@example("M N", *ROWS[:-1], special=_targets, library="cross_entropy")
def cross_entropy(logits, target, ignore_index):
    chances = _softmax(logits)[np.arange(len(target)), np.maximum(target, 0)]
    peak = logits.max(-1)
    rest = np.log(np.exp(logits - peak[:, None]).sum(-1))
    return np.where(target != ignore_index, -np.log(chances), 0), peak, rest


@example("M N", *ROWS, library="norm_backward", fixed={"dtotal": None})
def rmsnorm_backward(dy, x, weight, eps):
    inverse = _rms_inverse(x, eps)
    unit, scaled = x * inverse, dy * weight
    dx = inverse * (scaled - unit * (scaled * unit).sum(-1, keepdims=True) / x.shape[-1])
    return dx, (dy * unit).sum(0), dy.sum(0)
