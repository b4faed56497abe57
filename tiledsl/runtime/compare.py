"""Judges a kernel's outputs against the eager run's.

Two right runs differ by the order of their sums and by the last bits of `exp` and its like. That noise is relative to
the terms that were summed, not to the result, which may have cancelled to nothing. So an element may be off by

    noise * max(|expected|, the typical size of the tensor's elements) + one step of its dtype

Noise grows with the root of the longest sum, and with the coarsest rounding that the kernel does on the way.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import ml_dtypes
import numpy as np

from tiledsl.dtypes import DType, f16, f32, i8, parse_dtype
from tiledsl.ir import tile, tile_flow
from tiledsl.runtime.inputs import poisoned
from tiledsl.runtime.layout import Array

_LEAST_NOISE = 2.0**-16  # a chain of some f32 operations and approximated functions
_SUM_NOISE = 2.0**-20  # times the root of a sum's length: eight f32 steps
_EXPONENT_NOISE = 2.0**-22  # times a dot's length: an f32 step for each of the two logits that a softmax subtracts
_FLIPPED_SHARE = 0.01  # of quantised elements, which may round to the neighbouring value
_FEW = 16  # fewer elements than this say little of their typical size
_CHUNK = 1 << 20
_SAMPLE = 1 << 16


@dataclass(frozen=True, slots=True)
class Tolerance:
    """`quantised` names the integer tensors that are rounded from floats; others must be exact."""

    noise: float
    quantised: frozenset[str] = frozenset()
    sums: bool = False


def tolerance_for(kernel: tile.Kernel, dims: Mapping[str, int]) -> Tolerance:
    """The tolerance that follows from what the kernel computes."""
    stmts = list(tile.walk(kernel.body))
    extents = {name: axis.extent.evaluate(dims) for name, axis in tile.axes_of(kernel).items()}
    longest = max(_sum_lengths(kernel.body, extents, 1), default=0)
    noise = _LEAST_NOISE + _SUM_NOISE * math.sqrt(longest) + _EXPONENT_NOISE * _exponent_depth(kernel, extents)

    used = {value.name for stmt in stmts for value in _float_operands(stmt)}
    rounded: set[str] = set()
    for stmt in stmts:
        if not isinstance(stmt, tile.Op):
            continue
        result = stmt.result
        quantises = stmt.op == "cast" and result.dtype.kind == "int" and stmt.args[0].dtype.kind == "float"
        if quantises or any(arg.name in rounded for arg in stmt.args):
            rounded.add(result.name)
        narrows = result.dtype.kind == "float" and result.dtype is not f32 and stmt.op not in ("where", "broadcast")
        if result.name in used and (narrows or (quantises and result.dtype is i8)):
            noise = max(noise, 2 * _epsilon(result.dtype))
    quantised = frozenset(s.tensor for s in stmts if isinstance(s, tile.Store) and s.value.name in rounded)
    return Tolerance(noise, quantised, sums=longest > 0)


def _exponent_depth(kernel: tile.Kernel, extents: Mapping[str, int]) -> int:
    """The length of the longest dot that reaches an exponential, which makes its absolute error a relative one.

    A dot of n terms near 1 is about the root of n in size, and its rounding errors add up to that many steps.
    """
    stmts = list(tile.walk(kernel.body))
    exponents = [stmt.args[0].name for stmt in stmts if isinstance(stmt, tile.Op) and stmt.op in ("exp", "sigmoid")]
    sources = tile_flow.reachable(tile_flow.dependencies(kernel.body)[0], exponents)
    return max(
        (extents[dot.over] for dot in stmts if isinstance(dot, tile.Dot) and dot.result.name in sources), default=0
    )


def _sum_lengths(body: tile.Body, extents: Mapping[str, int], trips: int) -> Iterator[int]:
    """For each sum, at most how many terms it has. `trips` counts the positions of the carrying loops around it."""
    for stmt in body:
        if isinstance(stmt, tile.Dot):
            yield max(trips, extents[stmt.over])
        elif isinstance(stmt, tile.Reduce) and stmt.op in ("sum", "cumsum"):
            yield max(trips, extents[stmt.axis])
        elif isinstance(stmt, tile.Steps) and stmt.carries:
            yield trips * extents[stmt.axis.name]
            yield from _sum_lengths(stmt.body, extents, trips * extents[stmt.axis.name])
        else:
            for inner in tile.bodies(stmt):
                yield from _sum_lengths(inner, extents, trips)


def _float_operands(stmt: tile.Stmt) -> tuple[tile.Value, ...]:
    """The values that a statement computes with. To store, choose or spread a value changes none of its bits."""
    match stmt:
        case tile.Op(op=op, args=args) if op not in ("where", "broadcast"):
            return args
        case tile.Dot(a=a, b=b):
            return a, b
        case tile.Combine(args=args, yields=yields):
            return args + yields
        case tile.Steps(carries=carries):
            return tuple(carry.next for carry in carries)
    return ()


def _epsilon(dtype: DType) -> float:
    """The distance between neighbouring values, relative to their size or, for integers, to the range."""
    return float(ml_dtypes.finfo(dtype.numpy).eps) if dtype.kind == "float" else 1 / dtype.highest


@dataclass(slots=True)
class Verdict:
    """One output. `nan` and `infinite` count what the run wrote; `unwritten` is what the eager run left alone."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    wrong: int = 0
    max_error: float = 0.0
    nan: int = 0
    infinite: int = 0
    unwritten: int = 0
    problem: str | None = None


@dataclass(frozen=True, slots=True)
class Comparison:
    verdicts: tuple[Verdict, ...]

    @property
    def passed(self) -> bool:
        return all(verdict.problem is None for verdict in self.verdicts)

    def __str__(self) -> str:
        return "; ".join(verdict.problem for verdict in self.verdicts if verdict.problem) or "agrees with the eager run"

    def as_dict(self) -> dict[str, Any]:
        return {"passed": self.passed, "outputs": [asdict(verdict) for verdict in self.verdicts]}


def compare(outputs: Mapping[str, Array], expected: Mapping[str, Array], tolerance: Tolerance) -> Comparison:
    """NaN and infinity must be where they are expected, and what the eager run left poisoned must still be."""
    with np.errstate(all="ignore"):
        return Comparison(tuple(_judge(name, outputs[name], wanted, tolerance) for name, wanted in expected.items()))


def _judge(name: str, actual: Array, expected: Array, tolerance: Tolerance) -> Verdict:
    dtype = parse_dtype(expected.dtype)
    verdict = Verdict(name, dtype.name, expected.shape)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        verdict.problem = f"{name} is {actual.dtype}{list(actual.shape)}, not {dtype}{list(expected.shape)}"
        return verdict
    actual, expected = actual.reshape(-1), expected.reshape(-1)
    exact = dtype.kind == "bool" or (dtype.kind == "int" and name not in tolerance.quantised)
    typical = 0.0 if exact else _typical_size(expected, tolerance)
    first, flipped = None, 0
    for start in range(0, expected.size, _CHUNK):
        got, wanted = actual[start : start + _CHUNK], expected[start : start + _CHUNK]
        wrong, stepped = _judge_part(verdict, got, wanted, dtype, None if exact else tolerance.noise, typical)
        verdict.wrong += int(wrong.sum())
        flipped += stepped
        if first is None and wrong.any():
            first = start + int(wrong.argmax())

    if first is not None:
        index = ", ".join(map(str, np.unravel_index(first, verdict.shape)))
        verdict.problem = (
            f"{verdict.wrong:,} of the {expected.size:,} elements of {name} are wrong; {name}[{index}] is "
            f"{_shown(actual[first : first + 1], dtype)}, but should be {_shown(expected[first : first + 1], dtype)}"
        )
    elif (dtype.size == 1 or dtype.kind == "int") and flipped > 2 + _FLIPPED_SHARE * expected.size:
        verdict.wrong = flipped
        verdict.problem = f"{flipped:,} of the {expected.size:,} elements of {name} are rounded the other way"
    elif verdict.nan and verdict.nan + verdict.unwritten == expected.size:
        verdict.problem = f"{name} is all NaN, in the eager run too, so nothing was checked; try other inputs"
    return verdict


def _judge_part(
    verdict: Verdict, actual: Array, expected: Array, dtype: DType, noise: float | None, typical: float
) -> tuple[Array, int]:
    """Adds to the verdict's counts. Gives the wrong elements, and how many others needed their one step."""
    unwritten = _is_poison(expected, dtype)
    got, wanted = actual.astype(np.float64), expected.astype(np.float64)
    error = np.abs(got - wanted)
    verdict.max_error = max(verdict.max_error, float(error.max(initial=0, where=np.isfinite(error))))
    if dtype.kind == "int" and dtype.size > 1:  # the poison of smaller types is a value like any other
        verdict.unwritten += int(unwritten.sum())
    if noise is None:
        return actual != expected, 0

    allowed = noise * np.maximum(np.abs(wanted), typical)
    if dtype.kind == "int":
        return error > 1 + allowed, int((error > allowed).sum())
    left = _is_poison(actual, dtype)
    verdict.unwritten += int(unwritten.sum())
    verdict.nan += int((np.isnan(got) & ~left).sum())
    verdict.infinite += int(np.isinf(got).sum())
    step = np.maximum(_epsilon(dtype) * np.abs(wanted), float(ml_dtypes.finfo(dtype.numpy).smallest_subnormal))
    close = np.isfinite(wanted) & (error <= allowed + step)
    same = (got == wanted) | (np.isnan(got) & np.isnan(wanted) & (left | ~unwritten))
    return ~(close | same), int((close & (error > allowed)).sum())


def _is_poison(array: Array, dtype: DType) -> Array:
    bits = f"u{dtype.size}"
    found: Array = array.view(bits) == poisoned((1,), dtype).view(bits)
    return found


def _shown(element: Array, dtype: DType) -> str:
    if dtype.size > 1 and _is_poison(element, dtype)[0]:
        return "unwritten"
    return f"{float(element[0]):.8g}" if dtype.kind == "float" else str(element[0])


def _typical_size(expected: Array, tolerance: Tolerance) -> float:
    """About the deviation of normal data, but blind to outliers, a large fill value and a gate that shuts half."""
    if expected.size > _SAMPLE:
        expected = expected[np.random.default_rng(0).integers(0, expected.size, _SAMPLE)]
    sizes = np.abs(expected.astype(np.float64))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    sizes = sizes[sizes < 0.9 * sizes.max(initial=0)]
    typical = float(np.quantile(sizes, 0.8)) if sizes.size else 0.0
    if expected.size < _FEW and tolerance.noise < _epsilon(f16):
        return max(typical, 1.0 if tolerance.sums else 2.0**-6)
    return typical
