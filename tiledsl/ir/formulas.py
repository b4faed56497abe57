"""Functions of one float that no chip has in one step. Each is an entry of `FORMULAS`, and every back end has it.

The tabled polynomials are minimax fits, each on the range where it is used.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tiledsl.dtypes import f32, i32
from tiledsl.ir.traced import Traced

Array = NDArray[Any]
_Traced = TypeVar("_Traced", bound=Traced)

MAX_ANGLE = 2.0**24  # beyond it neighbouring `f32` values are 2 radians apart, and `sin` and `cos` give NaN
ROUGH_ERROR = 2.0**-15
PAST_EXPONENTS = 160.0  # 2 to this power overflows `f32`, and to its negative gives 0

_BITS_OF_ROOT_HALF = 0x3F3504F3

TANH_SMALL = 0.75
TANH = (-0.004789076, 0.019691827, -0.053403016, 0.1332676, -0.3333308, 1.0)  # tanh(x) / x, in x * x
ERF_SETTLED = 4.0  # from here on `erf` rounds to 1
LOG_ERF_GAP = (  # log(x / erf(x) - x), in x, up to there: as two factors, whose steps need not wait for each other
    (1.0, 0.903241, 7.709492, 7.888744, 26.12211),
    (0.00024373314, -0.0025426524, 0.007871538, 0.0023750202, -0.041799918, -0.004623753),
)
# atanh(erf(x)) / x, in x * x. It grows past its fitted range, so the result settles at 1.
_ERF_AS_TANH = (1.387487e-07, -5.3739072e-06, 8.324872e-05, -0.0005954735, -0.0002481223, 0.10281771, 1.1283704)
_SIN = (-0.00019503069, 0.008332071, -0.16666654)  # (sin(x) - x) / x ** 3, in x * x, to 0.8
_COS = (2.43677e-05, -0.001388651, 0.041666616, -0.5, 1.0)  # in x * x, to 0.8

# These add up to pi / 2 within 2 ** -82. All but the last have 12 bits, so their products with 12 bits are exact.
_HALF_PI = tuple(map(float.fromhex, ("0x1.922p0", "-0x1.2aep-18", "-0x1.deap-31", "0x1.184p-44", "0x1.a62634p-58")))


@dataclass(frozen=True, slots=True)
class Formula:
    """A function's meaning in NumPy and in torch, and its `expansion` on a `Traced` `f32`, which is also its cost.

    The expansion is within `ulps` of the true value.
    An `exponential` makes its operand's absolute error a relative one. A `polynomial` gains from fused multiply-adds.
    A `rough` form is cheaper, and within `ROUGH_ERROR` of the true value, relatively: enough for a 16-bit result.
    """

    name: str
    numpy: Callable[[Array], Array]
    torch: str
    expansion: Callable[..., Any]
    ulps: int
    exponential: bool = False
    polynomial: bool = False
    rough: Callable[..., Any] | None = None


@functools.cache
def _erf_table() -> Array:
    return np.array([math.erf(step / 128) for step in range(6 * 128 + 1)])


def _numpy_erf(x: Array) -> Array:
    """NumPy has no erf: this is a cubic Taylor step from the nearest multiple of 1/128, good to about 1e-10."""
    size = np.minimum(np.abs(x), 6, dtype=np.float64)
    nearest = np.rint(np.nan_to_num(size) * 128)
    at = nearest / 128
    step = size - at
    slope = 2 / math.sqrt(math.pi) * np.exp(-at * at)
    curve = 1 - at * step + (2 * at * at - 1) / 3 * step * step
    return np.asarray(np.copysign(_erf_table()[nearest.astype(np.intp)] + slope * step * curve, x), x.dtype)


def _numpy_sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.asarray(np.where(x < 0, small, 1) / (1 + small))


def _angle(x: Array) -> Array:
    return np.where(np.abs(x) <= MAX_ANGLE, x, np.nan)


def _polynomial(x: _Traced, coefficients: Sequence[float]) -> _Traced:
    """Horner's rule, highest power first."""
    total = (x if coefficients[0] == 1 else x * coefficients[0]) + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


def rsqrt(x: Traced) -> Traced:
    return 1.0 / x.apply("sqrt")


def sigmoid(x: Traced) -> Traced:
    return 1.0 / ((-x).apply("exp") + 1.0)


def tanh(x: Traced) -> Traced:
    """The form with `exp` cancels near 0, so a polynomial takes over there."""
    square = x * x
    near = x * _polynomial(square, TANH)
    far = -2.0 / ((x * 2.0).apply("exp") + 1.0) + 1.0
    return (square < TANH_SMALL**2).where(near, far)


def erf(x: Traced) -> Traced:
    """`x / (|x| + gap)` cancels nowhere and has the right sign, so one formula serves all of the range."""
    x = limited(x, ERF_SETTLED)
    size = abs(x)
    first, second = (_polynomial(size, factor) for factor in LOG_ERF_GAP)
    return x / (size + (first * second).apply("exp"))


def rough_tanh(x: Traced) -> Traced:
    """Where the form with `exp` cancels too much, `x` itself is near enough."""
    return (abs(x) < 2.0**-7).where(x, 2.0 / ((x * -2.0).apply("exp") + 1.0) + -1.0)


def erf_as_tanh(x: _Traced) -> _Traced:
    """The value whose `tanh` is roughly `erf(x)`."""
    return _polynomial(x * x, _ERF_AS_TANH) * x


def rough_erf(x: Traced) -> Traced:
    return rough_tanh(erf_as_tanh(x))


def _reduce_angle(x: Traced) -> tuple[Traced, Traced]:
    """`x` as quarter turns, less a multiple of 4, and a rest of at most 0.8 either way.

    There is no fused multiply-add, so the count is taken off in two parts of 12 bits. The largest products go first,
    which keeps each difference exact for as long as later ones can cancel it.
    """
    first, second, *finer, last = _HALF_PI
    high = (x * (2 / math.pi / 2**12)).to(i32).to(f32) * 2.0**12
    rest = x - high * first
    quarters = ((rest - high * second) * (2 / math.pi)).to(i32)
    low = quarters.to(f32)
    rest = rest - low * first
    for part in (second, *finer):
        rest = rest - high * part - low * part
    return quarters, rest - (high + low) * last


def _wave(x: Traced, lead: int) -> Traced:
    """The sine of `x` plus `lead` quarter turns. `sin` and `cos` of one angle share all but the final choices."""
    quarters, rest = _reduce_angle(x)
    square = rest * rest
    sine, cosine = rest + rest * square * _polynomial(square, _SIN), _polynomial(square, _COS)
    quarters = quarters + lead if lead else quarters
    size = quarters.low_bits(1).eq(0).where(sine, cosine)
    signed = quarters.apply("bitand", 2).eq(0).where(size, -size)
    return (abs(x) <= MAX_ANGLE).where(signed, math.nan)


def sin(x: Traced) -> Traced:
    """The reduction loses the sign of a zero."""
    return x.eq(0.0).where(x, _wave(x, 0))


def cos(x: Traced) -> Traced:
    return _wave(x, 1)


def log1p(x: Traced) -> Traced:
    """Near 0, where `1 + x` would lose bits, it is `2 * atanh(x / (2 + x))` by that function's series."""
    scale = 2.0 / (x + 2.0)
    near = x * scale
    series = _polynomial(near * near, [1 / (odd * 2 ** (odd - 1)) for odd in range(15, 0, -2)])
    return (abs(x) < 0.5).where(near * series, (x + 1.0).apply("log"))


def _whole(x: Traced, rounded: Traced) -> Traced:
    """Mends a rounding through `i32`, which loses the sign of a zero. Large numbers are whole already."""
    return (abs(x) < 2.0**23).where(rounded.eq(0.0).where(x * 0.0, rounded), x)


def nearest(x: Traced) -> Traced:
    return _whole(x, x.to(i32).to(f32))


def floor(x: Traced) -> Traced:
    near = x.to(i32).to(f32)
    return _whole(x, (near > x).where(near + -1.0, near))


def ceil(x: Traced) -> Traced:
    near = x.to(i32).to(f32)
    return _whole(x, (near < x).where(near + 1.0, near))


def trunc(x: Traced) -> Traced:
    near = x.to(i32).to(f32)
    return _whole(x, (abs(near) > abs(x)).where(near + (x < 0.0).where(1.0, -1.0), near))


def power_of_two(exponent: _Traced) -> _Traced:
    """The `f32` for an `i32` exponent from -126 to 127."""
    return ((exponent + 127) << 23).view(f32)


def limited(x: _Traced, size: float) -> _Traced:
    return x.apply("maximum", -size).apply("minimum", size)


def exp2_of_parts(whole: _Traced, fraction: _Traced) -> _Traced:
    """`2 ** (whole + fraction)`. Scaling in two halves reaches subnormals and infinity with one rounding."""
    series = _polynomial(fraction, [math.log(2) ** n / math.factorial(n) for n in range(7, -1, -1)])
    half = whole >> 1
    return series * power_of_two(half) * power_of_two(whole - half)


def exp2(x: Traced) -> Traced:
    x = limited(x, PAST_EXPONENTS)
    whole = x.to(i32)
    return exp2_of_parts(whole, x - whole.to(f32))


def log2_in_parts(x: _Traced) -> tuple[_Traced, _Traced]:
    """A whole number and a rest of at most 1/2 either way, whose sum is `log2(x)`. Only the rest may be not finite."""
    is_tiny = x < 2.0**-126
    normal = is_tiny.where(x * 2.0**24, x)
    bits = normal.view(i32)
    exponent = (bits - _BITS_OF_ROOT_HALF) >> 23
    mantissa = ((normal > 0.0) & (normal < math.inf)).where((bits - (exponent << 23)).view(f32), normal)
    whole = exponent.to(f32)
    return is_tiny.where(whole + -24.0, whole), mantissa.apply("log") * math.log2(math.e)


def log2(x: Traced) -> Traced:
    whole, rest = log2_in_parts(x)
    return whole + rest


def expm1(x: Traced) -> Traced:
    """Near 0, where the difference would cancel, it is the Taylor series."""
    series = _polynomial(x, [1 / math.factorial(n) for n in range(9, 0, -1)])
    return (abs(x) < 0.5).where(x * series, x.apply("exp") + -1.0)


FORMULAS = (
    Formula("rsqrt", lambda x: 1 / np.sqrt(x), "torch.rsqrt({})", rsqrt, ulps=2),
    Formula("tanh", np.tanh, "torch.tanh({})", tanh, ulps=4, polynomial=True, rough=rough_tanh),
    Formula("sigmoid", _numpy_sigmoid, "torch.sigmoid({})", sigmoid, ulps=3, exponential=True),
    Formula("erf", _numpy_erf, "torch.erf({})", erf, ulps=3, polynomial=True, rough=rough_erf),
    Formula("sin", lambda x: np.sin(_angle(x)), "torch.sin(_angle({}))", sin, ulps=5, polynomial=True),
    Formula("cos", lambda x: np.cos(_angle(x)), "torch.cos(_angle({}))", cos, ulps=5, polynomial=True),
    Formula("log1p", np.log1p, "torch.log1p({})", log1p, ulps=4, polynomial=True),
    Formula("exp2", np.exp2, "torch.exp2({})", exp2, ulps=2, exponential=True, polynomial=True),
    Formula("log2", np.log2, "torch.log2({})", log2, ulps=3),
    Formula("expm1", np.expm1, "torch.expm1({})", expm1, ulps=3, exponential=True, polynomial=True),
    Formula("round", np.rint, "torch.round({})", nearest, ulps=0),
    Formula("floor", np.floor, "torch.floor({})", floor, ulps=0),
    Formula("ceil", np.ceil, "torch.ceil({})", ceil, ulps=0),
    Formula("trunc", np.trunc, "torch.trunc({})", trunc, ulps=0),
)
