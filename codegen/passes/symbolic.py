"""Between expressions of positions and the integer tiles that hold their values."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce

from tiledsl.analysis.ranges import sides
from tiledsl.dtypes import DType, bool_, i32, i64
from tiledsl.ir import expr as ex
from tiledsl.ir import scheduled as sir
from tiledsl.ir import tile
from tiledsl.ir.expr import ZERO, Expr
from tiledsl.ir.statement import Value

from .builder import Builder
from .context import Context

FAR = 2**30  # positions stay below this
_HUGE = 2**60  # a few integers of this size can be added in 64 bits
_DEPTH = 12  # how far back a value is traced
_TILE_OPS = {"min": "minimum", "max": "maximum", "quot": "floordiv", "rem": "mod"}


def as_tile(value: Expr, build: Builder, context: Context) -> Value:
    """An expression in which tile axes stand for their positions, as an `i32` tile that saturates."""
    return build.cast(_tile(value, i32 if _fits(value, context) else i64, build, context), i32)


def _fits(value: Expr, context: Context) -> bool:
    """Whether `i32` holds an expression and each step towards it that the vector cores take."""
    calls = (atom for atom, _ in _varying(value, context).terms if isinstance(atom, ex.Call))
    return all(_fits(arg, context) for call in calls for arg in call.args) and context.magnitudes().fits(value)


def _varying(value: Expr, context: Context) -> Expr:
    """The terms that differ between the lanes of a tile."""
    return Expr(tuple(term for term in value.terms if context.tile_axes(Expr((term,), 0))), 0)


def _tile(value: Expr, dtype: DType, build: Builder, context: Context) -> Value:
    parts, varying = [], _varying(value, context)
    for atom, factor in varying.terms:
        part = build.cast(build.pos(atom, i32) if isinstance(atom, str) else _call(atom, dtype, build, context), dtype)
        parts.append(part if factor == 1 else build.op("mul", part, build.full(dtype, factor)))
    if value != varying or not parts:
        parts.append(build.scalar(dtype, value - varying))
    return reduce(lambda a, b: build.op("add", a, b, name="bound"), parts)


def _call(call: ex.Call, dtype: DType, build: Builder, context: Context) -> Value:
    args = [_tile(arg, dtype, build, context) for arg in call.args]
    if call.op == "select":
        return build.op("where", build.op("ne", args[0], build.full(dtype, 0)), *args[1:])
    if call.op in ("and", "or"):
        args = [build.op("ne", arg, build.full(dtype, 0)) for arg in args]
    return build.op(_TILE_OPS.get(call.op, call.op), *args)


def as_mask(margin: Expr, build: Builder, context: Context) -> Value:
    """The mask of the lanes where `margin >= 0`."""
    if not context.tile_axes(margin):
        return build.scalar(bool_, ex.le(*sides(margin)))
    narrow = narrow_mask("le", margin, build, context)
    return narrow or build.op("le", build.full(i64, 0), _tile(margin, i64, build, context))


def narrow_mask(relation: str, margin: Expr, build: Builder, context: Context, cuts: int = 2) -> Value | None:
    """The mask of `0 <= margin`, `0 == margin` or `0 != margin` from `i32` tiles; None if there is no proof.

    The terms that vary must stay short of `FAR`. The sum of the others then decides alone once it is that large.
    Failing that, a minimum or a maximum is cut into a mask for each of its operands.
    """
    if not _is_near(_varying(margin, context), context):
        margin = _with_small_dividends(margin, context)
    varying = _varying(margin, context)
    if _is_near(varying, context):
        smaller, larger = sides(varying)
        scalar = margin - varying if smaller.terms else varying - margin
        scalar = scalar if _is_within_dims(scalar, context) else _saturated(scalar, FAR)
        smaller, larger = (smaller, larger + scalar) if smaller.terms else (scalar, larger)
        return build.op(relation, _tile(smaller, i32, build, context), _tile(larger, i32, build, context))
    for atom, factor in varying.terms if relation == "le" and cuts else ():
        term = Expr(((atom, factor),), 0)
        if isinstance(atom, ex.Call) and atom.op in ("min", "max"):
            a, b = (narrow_mask("le", margin - term + arg * factor, build, context, cuts - 1) for arg in atom.args)
            return a and b and build.op("or" if (atom.op == "max") == (factor > 0) else "and", a, b)
    return None


def _is_near(varying: Expr, context: Context) -> bool:
    if all(side.name or side == ZERO for side in sides(varying)):
        return True
    ranges = context.magnitudes()
    return ranges.within(ranges.magnitude(varying), FAR - 1) and _fits(varying, context)


def _with_small_dividends(value: Expr, context: Context) -> Expr:
    """Writes `(m + w) // 64` as `(m + w % 64) // 64 + w // 64`, and a remainder likewise."""
    for atom, factor in _varying(value, context).terms:
        if isinstance(atom, ex.Call) and atom.op in ("floordiv", "mod"):
            dividend, divisor = atom.args
            if divisor.value:
                varying = _varying(dividend, context)
                scalar = dividend - varying
                small = ex.apply(atom.op, varying + scalar % divisor, divisor)
                whole = scalar // divisor if atom.op == "floordiv" else ZERO
                value += (small + whole - Expr(((atom, 1),), 0)) * factor
    return value


def _is_within_dims(value: Expr, context: Context) -> bool:
    """Whether it lies between one dim and the negative of another, which guards then keep within `FAR`."""
    low, high = context.facts.overall(value)
    ends = (sides(low)[0], sides(high)[1]) if low and high else ()
    return bool(ends) and all(end.name for end in ends) and all(context.facts.assume(FAR - end) for end in ends)


def _saturated(value: Expr, limit: int) -> Expr:
    return ex.minimum(ex.maximum(value, -limit), limit)


def _huge_part(value: Expr, sources: Mapping[str, sir.Stmt], context: Context) -> Expr:
    """The terms that can come near the ends of 64 bits."""
    ranges = context.magnitudes(each for name in value.symbols() & sources.keys() for each in sources[name].results)
    parts = [*(Expr((term,), 0) for term in value.terms), ex.const(value.const)]
    return sum((part for part in parts if context.facts.value(ranges.magnitude(part)) > _HUGE // 256), ZERO)


def without_overflow(bound: Expr, sources: Mapping[str, sir.Stmt], context: Context) -> Expr:
    """A bound that admits the same positions, and to which others can be added even if a window is `sys.maxsize`."""
    huge = _huge_part(bound, sources, context)
    if not context.tile_axes(huge):
        return bound - huge + _saturated(huge, _HUGE)
    if huge.call and huge.call.op in ("min", "max"):
        args = (without_overflow(arg, sources, context) for arg in huge.call.args)
        return bound - huge + ex.apply(huge.call.op, *args)
    return _saturated(bound, _HUGE)


def difference(a: Value, b: Value, sources: Mapping[str, sir.Stmt], context: Context) -> Expr | None:
    """For integers made of positions and scalars: an expression with the sign of `a - b` that does not overflow."""
    left, right = as_expression(a, sources), as_expression(b, sources)
    if not (left and right):
        return None
    first, second = (_huge_part(side, sources, context) for side in (left, right))
    if context.tile_axes(first) or context.tile_axes(second):
        return None
    gap = first - second
    if gap.terms and ZERO not in (first, second):
        half = first // 2 - second // 2
        gap = ex.select(ex.eq(half, _saturated(half, _HUGE)), gap, half)
    elif second.terms and first == ZERO:
        return left - (right - second) - _saturated(second, _HUGE)
    return (left - first) - (right - second) + _saturated(gap, _HUGE)


def as_margin(mask: Value, sources: Mapping[str, sir.Stmt], context: Context) -> Expr | None:
    """For an ordering of positions and scalars: an expression that is 0 or more exactly where it holds."""
    match sources.get(mask.name):
        case tile.Op(_, "lt" | "le" | "gt" | "ge" as op, (a, b)):
            gap = difference(b, a, sources, context) if op in ("lt", "le") else difference(a, b, sources, context)
            return gap and gap - (op in ("lt", "gt"))
        case tile.Scalar(_, condition):
            return ex.apply("ne", condition, 0) - 1
        case _:
            return None


def as_expression(value: Value, sources: Mapping[str, sir.Stmt | tile.Stmt], depth: int = _DEPTH) -> Expr | None:
    """An integer tile in an index, a bound or a mask as an expression of positions and scalars, if it is one."""
    if value.dtype not in (i32, i64) or not depth:
        return None
    match sources.get(value.name):
        case tile.Pos():
            return ex.sym(value.axes[0])
        case tile.Scalar(_, found):
            return found
        case tile.Full(_, int() | float() as number):
            return ex.const(int(number))
        case sir.Load() if not value.axes:
            return ex.sym(value.name)
        case tile.Op(_, "cast" | "broadcast", (source,)) if value.dtype.covers(source.dtype):
            return as_expression(source, sources, depth)
        case tile.Op(_, op, operands) if op in ex.ARITHMETIC:
            args = [as_expression(operand, sources, depth - 1) for operand in operands]
            return ex.ARITHMETIC[op](*args) if all(args) else None
        case _:
            return None
