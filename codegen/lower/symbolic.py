"""Between expressions of positions and the integer tiles that hold their values."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce

from tiledsl.codegen.lower import nodes
from tiledsl.codegen.lower.context import Context
from tiledsl.codegen.lower.facts import sides
from tiledsl.dtypes import bool_, i32
from tiledsl.ir import expr as ex
from tiledsl.ir import tile
from tiledsl.ir.expr import Expr
from tiledsl.ir.tile import Value

FAR = 2**30  # positions stay below this, and scalars of unknown size are clamped to it, so that their sums fit `i32`
_DEPTH = 12  # how far back a value is traced
_TILE_OPS = {"min": "minimum", "max": "maximum", "quot": "floordiv", "rem": "mod"}


def as_tile(value: Expr, build: nodes.Builder, context: Context) -> Value:
    """The `i32` tile of an expression in which tile axes stand for their positions."""
    parts, scalar = [], value
    for atom, factor in value.terms:
        term = Expr(((atom, 1),), 0)
        if context.tile_axes(term):
            scalar -= term * factor
            part = build.pos(atom, i32) if isinstance(atom, str) else _call(atom, build, context)
            parts.append(part if factor == 1 else build.op("mul", part, build.full(i32, factor)))
    if scalar != ex.ZERO or not parts:
        if not (scalar.symbols() <= context.owners.keys() and abs(scalar.const) <= FAR):
            scalar = ex.minimum(ex.maximum(scalar, -FAR), FAR - 1)
        parts.append(build.scalar(i32, scalar))
    return reduce(lambda a, b: build.op("add", a, b, name="bound"), parts)


def _call(call: ex.Call, build: nodes.Builder, context: Context) -> Value:
    args = [as_tile(arg, build, context) for arg in call.args]
    if call.op == "select":
        return build.op("where", build.op("ne", args[0], build.full(i32, 0)), *args[1:])
    if call.op in ("and", "or"):
        args = [build.op("ne", arg, build.full(i32, 0)) for arg in args]
    result = build.op(_TILE_OPS.get(call.op, call.op), *args)
    return build.define(build.value("flag", i32, result.axes), "cast", result) if result.dtype is bool_ else result


def as_mask(margin: Expr, build: nodes.Builder, context: Context) -> Value:
    """The mask of the lanes where `margin >= 0`."""
    if not context.tile_axes(margin):
        return build.scalar(bool_, ex.le(*sides(margin)))
    varying = Expr(tuple(term for term in margin.terms if context.tile_axes(Expr((term,), 0))), 0)
    smaller, larger = sides(varying)
    scalar = margin - varying
    smaller, larger = (smaller, larger + scalar) if smaller.terms else (-scalar, larger)
    return build.op("le", as_tile(smaller, build, context), as_tile(larger, build, context))


def as_margin(mask: Value, sources: Mapping[str, tile.Stmt]) -> Expr | None:
    """For an ordering of positions and scalars: an expression that is 0 or more exactly where it holds."""
    match sources.get(mask.name):
        case tile.Op(_, "lt" | "le" | "gt" | "ge" as op, (a, b)) if a.dtype.kind == "int":
            left, right = _trace(a, sources, _DEPTH), _trace(b, sources, _DEPTH)
            if left and right:
                return (right - left if op in ("lt", "le") else left - right) - (op in ("lt", "gt"))
        case tile.Scalar(_, condition):
            return ex.apply("ne", condition, 0) - 1
    return None


def as_expression(value: Value, sources: Mapping[str, tile.Stmt]) -> Expr | None:
    """An integer tile as an expression of positions and scalars, if it is one."""
    return _trace(value, sources, _DEPTH)


def _trace(value: Value, sources: Mapping[str, tile.Stmt], depth: int) -> Expr | None:
    if value.dtype.kind != "int" or value.dtype.size < 4 or not depth:
        return None
    match sources.get(value.name):
        case tile.Pos():
            return ex.sym(value.axes[0])
        case tile.Scalar(_, found):
            return found
        case tile.Full(_, int() | float() as number):
            return ex.const(int(number))
        case tile.Load() if not value.axes:
            return ex.sym(value.name)
        case tile.Op(_, "cast" | "broadcast", (source,)):
            return _trace(source, sources, depth - 1)
        case tile.Op(_, "add" | "sub" | "minimum" | "maximum" | "floordiv" as op, (left, right)):
            a, b = _trace(left, sources, depth - 1), _trace(right, sources, depth - 1)
            if a and b:
                return a + b if op == "add" else a - b if op == "sub" else ex.apply(op.removesuffix("imum"), a, b)
    return None
