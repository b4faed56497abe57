"""Rewrites a block of dataflow in the operations, dtypes and casts that an architecture has."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import assert_never

from tiledsl.dtypes import DType, bool_, f16, f32, i8, i32, i64, u8, u32
from tiledsl.ir.expr import Expr
from tiledsl.ir.ops import SHIFTS
from tiledsl.ir.vector import Access, Apply, Block, Fold, Iota, Node, Read, Splat, Take, Write

from ...names import Unique
from . import casts, formulas, pairs, shifts, unsigned
from .values import CARRIERS, COMPARISONS, Graph, Native, Value

__all__ = ["Native", "expand"]

_RULES = formulas.RULES | pairs.RULES | unsigned.RULES
_STAYS_IN_RANGE = frozenset(("maximum", "minimum", "where", "mod", "bitand", "bitor", "bitxor", "shr"))

Effect = tuple[Write | Fold, Value]


def expand(block: Block, native: Native) -> Block:
    """The block with native nodes only: none repeated or unused, the reads before the writes and folds.

    A `bool_` value is a mask and never in memory, and there is no `i64` or `u32` value. Their buffers are accessed
    through a view of the same name and bytes: as `i8`, or as `i32`, with twice the columns for `i64`.
    """
    graph = _Expansion(native, block.span)
    named: dict[str, Value] = {}
    effects: list[Effect] = []
    for node in block.nodes:
        made = len(graph.values)
        if isinstance(node, Write | Fold):
            effects += _effects(node, named[node.value])
            _name(graph.values[made:], node.value)
        else:
            named[node.name] = result = _value(graph, node, named)
            result.name = result.name or node.name
            _name(graph.values[made:], node.name)
    return replace(block, nodes=tuple(_nodes(graph.values, effects)))


class _Expansion(Graph):
    def apply(self, op: str, *operands: Value | float) -> Value:
        dtype = next(operand.dtype for operand in reversed(operands) if isinstance(operand, Value))
        args = [operand if isinstance(operand, Value) else self.splat(operand, dtype) for operand in operands]
        if op == "div" and (inverse := _exact_inverse(args[1])):
            return args[0] * inverse
        if op in SHIFTS and dtype in (i32, i64) and not args[1].is_amount:
            return shifts.shift(op, *args)
        if op == "bitand" and (shift := shifts.unsigned(*args)):
            return shift
        if self.has(op, dtype):
            return self.primitive(op, bool_ if op in COMPARISONS else dtype, *args)
        if rule := self.native.rules.get((op, dtype)) or _RULES.get((op, dtype)):
            return rule(*args)
        if dtype not in CARRIERS:
            raise self.unsupported(f"compute {op} on {dtype}")
        # A byte that is compared as it was loaded is nearer to `f32`, in which every chip has every comparison.
        loaded = op in COMPARISONS and all(arg.op != "narrow" or arg.args[0].number is not None for arg in args)
        carrier = f32 if loaded and (dtype, i32) not in self.native.casts else CARRIERS[dtype]
        result = self.apply(op, *(arg.to(carrier) if arg.dtype is dtype else arg for arg in args))
        if op in COMPARISONS:
            return result
        if dtype.is_narrow_int:
            fits = op in _STAYS_IN_RANGE or (op == "bitnot" and dtype.signed)
            return casts.narrow(result, dtype) if fits else casts.wrap(result, dtype)
        return result.to(dtype)

    def cast(self, value: Value, dtype: DType) -> Value:
        if value.number is not None and CARRIERS.get(value.dtype) is dtype:
            return self.splat(value.number, dtype)
        if value.op == "narrow" and dtype is f32 and (number := value.args[0].number) is not None:
            return self.splat(number, dtype)
        result = self.known_cast(value, dtype) or casts.cast(value, dtype)
        self.know_cast(value, result)
        return result

    def splat(self, number: float | str | Expr, dtype: DType) -> Value:
        if isinstance(number, Expr) and number.value is not None and dtype.kind != "float":
            number = number.value
        if isinstance(number, str):
            return self._converted(number, dtype)
        if dtype is i64:
            return pairs.splat(self, number if isinstance(number, Expr) else int(number))
        if dtype is u32:
            return (
                self.splat(number, i64).to(u32)
                if isinstance(number, Expr)
                else unsigned.from_bits(self.splat(number, i32))
            )
        if isinstance(number, Expr):
            return self._converted(number, dtype)
        number = float(number) if dtype.kind == "float" else (int(number) + 2**31) % 2**32 - 2**31
        if self.has("splat", dtype):
            return self.native_splat(number, dtype)
        if dtype not in CARRIERS:
            raise self.unsupported(f"hold {dtype}")
        wide = self.native_splat(number, CARRIERS[dtype])
        result = casts.narrow(wide, dtype) if dtype.is_narrow_int else wide.to(dtype)
        self.know_cast(result, wide)
        return result

    def _converted(self, number: str | Expr, dtype: DType) -> Value:
        """The scalar unit supplies `f32` and `i32` alone."""
        supplied = f32 if isinstance(number, str) or dtype.kind == "float" else i32
        return self.native_splat(number, supplied).to(dtype)


def _exact_inverse(divisor: Value) -> float | None:
    """The reciprocal of an `f32` constant that is a power of two, if neither is subnormal."""
    number = divisor.number or 0.0
    mantissa, exponent = math.frexp(number)
    return 1 / number if divisor.dtype is f32 and abs(mantissa) == 0.5 and abs(exponent) < 126 else None


def _value(graph: Graph, node: Read | Take | Splat | Iota | Apply, named: dict[str, Value]) -> Value:
    match node:
        case Read():
            return _read(graph, node.access)
        case Take(nibbles=True):
            return graph.leaf(node, f16)
        case Take(packs=True):
            return graph.leaf(node, u8)
        case Take():
            return _read(graph, node.access, (node, named[node.index]))
        case Splat():
            return graph.splat(node.number, node.dtype)
        case Iota():
            return graph.leaf(node, i32)
        case Apply(op="cast" | "broadcast"):
            return named[node.args[0]].to(node.dtype)
        case Apply(op="view"):
            return casts.view(named[node.args[0]], node.dtype)
        case Apply():
            return graph.apply(node.op, *(named[arg] for arg in node.args))
        case _:
            assert_never(node)


def _seen_as(access: Access, dtype: DType) -> Access:
    return replace(access, buffer=replace(access.buffer, dtype=dtype))


def _halves(access: Access) -> list[Access]:
    view = replace(access.buffer, dtype=i32, cols=access.buffer.cols * 2)
    doubled = replace(access, buffer=view, row_stride=access.row_stride * 2, col_stride=access.col_stride * 2)
    return [replace(doubled, offset=access.offset * 2 + half) for half in (0, 1)]


def _read(graph: Graph, access: Access, taken: tuple[Take, Value] | None = None) -> Value:
    """A `Read`, or else a `Take` with its index."""
    dtype = access.buffer.dtype
    if dtype is bool_:
        byte = _read(graph, _seen_as(access, i8), taken)
        graph.bytes_of[mask := byte.ne(0)] = byte
        return mask
    if dtype is u32:
        return unsigned.from_bits(_read(graph, _seen_as(access, i32), taken))
    if dtype is i64:
        doubled = taken and (Take("", access, ""), taken[1] * 2)
        return pairs.pair(*(_read(graph, half, doubled) for half in _halves(access)))
    if taken:
        return graph.leaf(replace(taken[0], access=access), dtype, taken[1])
    return graph.leaf(Read("", access), dtype)


def _effects(node: Write | Fold, value: Value) -> list[Effect]:
    if isinstance(node, Fold):
        if value.dtype is i64:
            raise value.graph.unsupported(f"take the {node.op} of i64")
    elif value.dtype is bool_:
        return [(Write(_seen_as(node.access, i8), ""), casts.storable(value.to(i8)))]
    elif value.dtype is u32:
        return [(Write(_seen_as(node.access, i32), ""), casts.storable(value))]
    elif value.dtype is i64:
        return [(Write(access, ""), half) for access, half in zip(_halves(node.access), value.args, strict=True)]
    return [(node, casts.storable(value))]


def _name(steps: list[Value], owner: str) -> None:
    """Names the steps towards a node after it."""
    for value in steps:
        if not value.name:
            step = value.dtype if value.op == "cast" else "part" if value.leaf else value.op
            value.name = f"{owner}_{step}" if value.number is None else "number"


def _nodes(values: list[Value], effects: list[Effect]) -> Iterator[Node]:
    needed = {value for _, value in effects}
    for value in reversed(values):
        if value in needed:
            needed.update(value.args)
    names = Unique()
    for value in filter(needed.__contains__, values):
        value.name = names.fresh(value.name)
        if isinstance(value.leaf, Take) and value.args:
            yield replace(value.leaf, name=value.name, index=value.args[0].name)
        elif value.leaf:
            yield replace(value.leaf, name=value.name)
        else:
            yield Apply(value.name, value.dtype, value.op, tuple(arg.name for arg in value.args))
    for node, value in effects:
        yield replace(node, value=value.name)
