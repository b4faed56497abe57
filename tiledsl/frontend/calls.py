"""Calls: the functions of the language, combiners, the user's own functions, and Python's."""

from __future__ import annotations

import ast
import functools
import inspect
import math
import operator
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import FunctionType, MethodType
from typing import Any

from tiledsl.analysis import dataflow
from tiledsl.dtypes import bool_, f32
from tiledsl.errors import KernelError
from tiledsl.frontend import arithmetic, choices, joins, memory, reductions, replay, topk
from tiledsl.frontend.builder import expr_of, serial, tile_of
from tiledsl.frontend.expressions import OPERATORS, Expressions, is_symbolic
from tiledsl.frontend.functions import function_of
from tiledsl.frontend.state import SpentIterator
from tiledsl.frontend.values import Cast, Function, Loop, Section, TileRef, describe, leaves, rebuilt, structure
from tiledsl.ir import ops, tile
from tiledsl.ir.expr import Expr, lt
from tiledsl.ir.reductions import ATOMICS, REDUCTIONS
from tiledsl.language import derived
from tiledsl.language import functions as td

MAX_CALL_DEPTH = 40
MAX_DIM_RANGE = 256

_REARRANGERS = (tuple, list, dict, zip, enumerate, reversed, len, iter, next, functools.partial)
_READERS = ("get", "items", "keys", "values", "index", "count", "copy")
_OPERATOR_NODES = {function: node() for node, (function, _) in OPERATORS.items()}
_MATH = {math.sqrt: "sqrt", math.exp: "exp", math.log: "log", math.tanh: "tanh", math.erf: "erf"}
_signature = functools.cache(inspect.signature)


@dataclass(frozen=True, slots=True)
class StoreTarget:
    """The first argument of `td.load` or `td.store`: a place, not a load."""

    tensor: tile.Tensor
    index: object


def _is_debugging(callee: object) -> bool:
    if callee is print or callee is breakpoint:
        return True
    return isinstance(callee, FunctionType) and callee.__name__ == "set_trace"


def _is_library(fn: FunctionType) -> bool:
    """Functions of NumPy and the standard library are run on constants, never inlined."""
    return (fn.__module__ or "").startswith("numpy") or (
        (fn.__module__ or "").partition(".")[0] in sys.stdlib_module_names
        and fn.__code__.co_filename.startswith(("<frozen", os.path.dirname(os.__file__)))
    )


class Calls(Expressions):
    depth = 0

    def run_function(self, function: Function, variables: dict[str, Any]) -> object:
        raise NotImplementedError

    def evaluate_call(self, node: ast.Call) -> object:
        callee = self.evaluate(node.func)
        if _is_debugging(callee):
            return None
        if any(callee is each for each in (td.load, td.store, td.atomic_add, td.atomic_max, td.atomic_min)):
            args = [
                self._target(callee.__name__, node.args[0] if node.args else node),
                *self.evaluate_all(node.args[1:]),
            ]
        else:
            args = self.evaluate_all(node.args)
        keywords: dict[str, object] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            keywords.update({keyword.arg: value} if keyword.arg else self.natively(dict, value))
        self.at(node)
        result = self.call(callee, args, keywords)
        self.at(node)
        return result

    def _target(self, name: str, node: ast.expr) -> StoreTarget:
        if isinstance(node, ast.Subscript) and isinstance(tensor := self.evaluate(node.value), tile.Tensor):
            return StoreTarget(tensor, self.evaluate(node.slice))
        if name == "load":
            raise self.b.refuse("td.load needs the place to read as its first argument", "write td.load(x[m, n - 1])")
        raise self.b.refuse(
            f"td.{name} needs the place to write as its first argument", f"write td.{name}(y[m, n], value)"
        )

    def call(self, callee: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> object:
        match callee:
            case FunctionType() if callee.__module__ == td.__name__:
                name = callee.__name__
                return self._language(name, self._bind(f"td.{name}", _signature(callee), args, keywords))
            case Cast():
                if len(given := [*args, *keywords.values()]) != 1:
                    raise self.b.refuse(f".{callee.name} takes one dtype", f"write x.{callee.name}(td.f32)")
                return (arithmetic.cast if callee.name == "to" else arithmetic.view)(self.b, callee.source, given[0])
            case td.Combiner():
                return self._combine(callee, **self._bind("a combiner", _signature(_two_operands), args, keywords))
            case Function():
                return self._inline(callee, args, keywords)
            case FunctionType() if not _is_library(callee):
                return self._user_function(callee, args, keywords)
            case MethodType(__func__=FunctionType() as fn) if not _is_library(fn):
                return self.call(fn, [callee.__self__, *args], keywords)
            case functools.partial():
                return self.call(callee.func, [*callee.args, *args], {**callee.keywords, **keywords})
            case _:
                pass
        if isinstance(getattr(callee, "__self__", None), list | dict | set) and callee.__name__ not in _READERS:
            cause = f"a kernel cannot change a {type(callee.__self__).__name__}"
            raise self.b.refuse(cause, "build a new one, with + or a comprehension")
        operands = [*args, *keywords.values()]
        self.advance([getattr(callee, "__self__", None), *operands])
        if is_symbolic(operands):
            return self._python_on_tiles(callee, args, keywords)
        with self.objects.watching(callee, () if callee in _REARRANGERS else operands):
            return self.natively(callee, *args, **keywords)

    def _user_function(self, fn: FunctionType, args: Sequence[Any], keywords: Mapping[str, Any]) -> object:
        """Inlines a function. One that only computes constants may use any Python, since it can simply be run."""
        count, advances, operands = self.b.count, self.objects.advances, [*args, *keywords.values()]
        try:
            with self.undone_if_refused():
                return self._inline(function_of(fn), args, keywords)
        except KernelError as error:
            if self.b.count > count or is_symbolic(operands) or isinstance(error, SpentIterator):
                raise
            if self.objects.advances > advances and any(isinstance(each, Iterator) for each in operands):
                raise  # a second start would find the iterator moved on
            refusal = error

        def run() -> object:
            try:
                return fn(*args, **keywords)
            except Exception:
                raise refusal from None

        self.advance(operands)
        with self.objects.watching(fn, operands):
            result = run()
        own = [each for each in (fn, *operands) if self.objects.is_local(each) and not isinstance(each, tuple | list)]
        if not own and not self.objects.repeats(result, run):
            cause = f"{fn.__name__} gives another value each time, but a compiled kernel would keep the first"
            raise self.b.refuse(cause, "compute it outside the kernel, and pass it as a scalar argument")
        replay.note(fn, args, keywords, result, self.b.span)
        return result

    @contextmanager
    def undone_if_refused(self) -> Iterator[None]:
        """Leaves the interpreter where it was, so that the code can be read in another way."""
        b = self.b
        saved = self.scope, self.depth, b.span, b.side, b.in_combiner, dict(b.rows)
        try:
            yield
        except KernelError:
            self.scope, self.depth, b.span, b.side, b.in_combiner, b.rows = saved
            raise

    def _bind(
        self, name: str, signature: inspect.Signature, args: Sequence[Any], keywords: Mapping[str, Any]
    ) -> dict[str, Any]:
        try:
            bound = signature.bind(*args, **keywords)
        except TypeError as error:
            plain = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
            raise self.b.refuse(f"{name}: {error}", f"it takes {inspect.Signature(plain)}") from None
        bound.apply_defaults()
        return dict(bound.arguments)

    def _inline(self, function: Function, args: Sequence[Any], keywords: Mapping[str, Any]) -> object:
        name = getattr(function.node, "name", "the lambda")
        variables = self._bind(name, function.signature, args, keywords)
        if self.depth >= MAX_CALL_DEPTH:
            cause = f"calls are nested more than {MAX_CALL_DEPTH} deep"
            raise self.b.refuse(cause, "functions are inlined, so a constant must end their recursion")
        self.depth += 1
        span = self.b.span
        try:
            result = self.run_function(function, variables)
        except KernelError as error:
            error.span = error.span or self.b.span  # before the caller's line takes its place
            raise
        self.depth -= 1
        self.b.span = span
        return result

    def _language(self, name: str, given: dict[str, Any]) -> object:
        b = self.b
        if name in ops.OPS:
            return arithmetic.apply(b, name, *given.values())
        if name in REDUCTIONS:
            return reductions.reduce(b, name, given["tile"], given["axis"], given["where"])
        match name:
            case "isnan":
                return arithmetic.apply(b, "ne", given["x"], given["x"])
            case "clamp":
                return derived.clamp(functools.partial(arithmetic.apply, b), *given.values())
            case "rand":
                return arithmetic.rand(b, given["seed"], given["counter"])
            case "dot":
                return reductions.dot(b, given["a"], given["b"], given["over"], given["scales"])
            case "topk":
                return topk.topk(b, *given.values())
            case "take":
                return memory.take(b, given["tile"], given["axis"], given["index"])
            case "zeros" | "full":
                return arithmetic.full(b, given["dtype"], given.get("value", 0), given["axes"])
            case "load" if isinstance(source := given["source"], StoreTarget):
                return memory.padded_load(b, source.tensor, source.index, given["other"], given["mask"])
            case "store" if isinstance(target := given["target"], StoreTarget):
                memory.store(b, target.tensor, target.index, given["value"], given["mask"], given["unique"])
                return None
            case "atomic_add" | "atomic_max" | "atomic_min" if isinstance(target := given["target"], StoreTarget):
                atomic = next(each for each in ATOMICS if name.endswith(each))
                memory.store(b, target.tensor, target.index, given["value"], given["mask"], False, atomic)
                return None
            case "tasks":
                return Loop(True, given["sizes"])
            case "steps" if isinstance(given["any_tile"], bool):
                return Loop(False, (given["size"],), given["start"], given["stop"], given["any_tile"])
            case "steps":
                cause = f"any_tile= must be True or False, not {describe(given['any_tile'])}"
                raise b.refuse(cause, "write any_tile=True")
            case "whole":
                return b.new_axis(self.extent(given["size"]), "whole")
            case "section" if given["side"] in ("cube", "vector"):
                return Section(given["side"])
            case "section":
                raise b.refuse(f"there is no section {describe(given['side'])}", 'write "cube" or "vector"')
            case "each" | "combiner":
                return getattr(td, name)(*given.values())
            case _:
                raise b.refuse(f"td.{name} must be called directly", f"write td.{name}(...)")

    def extent(self, size: object) -> Expr:
        """The size of an axis."""
        operand = memory.integer_operand(self.b, size, "the size of an axis")
        if operand.expr is None or not operand.expr.symbols() <= set(self.b.signature.dims):
            cause = "the size of an axis must be made of dims and constants, with + - * // %"
            raise self.b.refuse(cause, "loop over the dim and bound it: td.steps(L, stop=length)")
        if (operand.expr.value or 0) < 0:
            raise self.b.refuse(f"the size of an axis cannot be {operand.expr}", "use 0 or more")
        return operand.expr

    def _python_on_tiles(self, callee: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> object:
        """The few of Python's own functions that make sense on tiles."""
        is_record = isinstance(callee, type) and issubclass(callee, tuple)
        if (is_record or callee in _REARRANGERS) and not isinstance(args[0] if args else None, Loop):
            return self.natively(callee, *args, **keywords)
        if callee is range and not keywords:
            return self._range(args)
        result = None if keywords else self._python_arithmetic(callee, args)
        if result is not None:
            return result
        name = getattr(callee, "__name__", describe(callee))
        fix = "use the functions of td, or a plain Python function built from them"
        if any(isinstance(arg, Loop) for arg in args):
            fix = "walk td.tasks and td.steps directly with a for statement"
        raise self.b.refuse(f"{name} cannot take tiles, tensors or dims", fix)

    def _range(self, args: Sequence[Any]) -> object:
        """A range of constants and of the dims of `whole` axes, which are known when compiling too."""
        b = self.b
        wholes = {dim for axis in b.axes.values() if axis.kind == "whole" for dim in axis.extent.symbols()}
        ends = [expr_of(b.operand(arg)) for arg in args]
        known = [end for end in ends if end is not None and end.symbols() <= wholes]
        if len(known) < len(ends):
            fix = (
                "range is unrolled and needs constants, or dims after their td.whole; "
                "use td.steps(N) for a tile at a time, or td.steps(td.each(N)) for an index at a time"
            )
            raise b.refuse("range cannot take tiles, tensors or dims", fix)
        sizes = {}
        for dim in sorted({dim for end in known for dim in end.symbols()}):
            if (size := b.size_of(dim) if b.size_of else None) is None:
                raise b.refuse(f"this range is unrolled, so it needs the size of {dim}", f"give {dim} in the shape")
            sizes[dim] = size
        b.unrolled_dims |= sizes.keys()
        unrolled = self.natively(range, *(end.evaluate(sizes) for end in known))
        if len(unrolled) > MAX_DIM_RANGE:
            cause = f"this range would unroll {len(unrolled):,} times, over the limit of {MAX_DIM_RANGE}"
            raise b.refuse(cause, "loop with td.steps(td.each(...))")
        return unrolled

    def _python_arithmetic(self, callee: Callable[..., object], args: Sequence[Any]) -> object:
        if callee in _OPERATOR_NODES or callee is pow:
            node = _OPERATOR_NODES[operator.pow if callee is pow else callee]
            return self.operate(None, node, *args) if len(args) == 2 - isinstance(node, ast.unaryop) else None
        if callee is abs and len(args) == 1:
            return arithmetic.apply(self.b, "abs", args[0], like_python=True)
        if callee is sum and len(args) <= 2:
            return self._fold(operator.add, [*(args[1:] or [0]), *self.items(args[0])])
        if callee is functools.reduce and len(args) in (2, 3):
            return self._fold(args[0], [*args[2:], *self.items(args[1])])
        if callee is max or callee is min:
            entries = self.items(args[0]) if len(args) == 1 else args
            if any(arithmetic.axes_of(self.b.operand(entry)) for entry in entries):
                name = callee.__name__
                raise self.b.refuse(f"Python's {name} takes only scalars", f"use td.{name}imum or td.{name}")
            return self.natively(functools.reduce, functools.partial(self._extreme, callee is max), entries)
        if (callee is float or callee in _MATH) and len(args) == 1 and not arithmetic.axes_of(self.b.operand(args[0])):
            number = replace(tile_of(self.b.value_of(self.b.operand(args[0]), f32)), weak=True)
            return number if callee is float else arithmetic.apply(self.b, _MATH[callee], number, like_python=True)
        return None

    def _extreme(self, greatest: bool, first: object, later: object) -> object:
        """Python's `max` or `min` of two: `first`, unless `later` beats it, which a NaN never does."""
        b, sides = self.b, (self.b.operand(later), self.b.operand(first))
        result = arithmetic.apply(b, "maximum" if greatest else "minimum", first, later)
        new, old = (expr_of(side, result.dtype) for side in sides)
        if result.expr is not None and new is not None and old is not None:
            choices.note(b, result, lt(old, new) if greatest else lt(new, old), sides, b.count)
        if isinstance(later, TileRef) and later.value and later.value.name in b.folded:
            return result  # to drop this NaN would make the answer depend on the tile size
        is_float = isinstance(sides[0], TileRef) and sides[0].dtype.kind == "float"
        if is_float or (isinstance(sides[0], float) and math.isnan(sides[0])):
            op = b.stmts.pop()
            assert isinstance(op, tile.Op)
            kept, rival = op.args
            with b.guarding(rival):
                loser = b.value_of(-math.inf if greatest else math.inf, rival.dtype)
                rival = b.op("where", rival.dtype, b.op("eq", bool_, rival, rival), rival, loser)
            b.emit(replace(op, args=(kept, rival)))
        return result

    def _fold(self, function: object, entries: Sequence[object]) -> object:
        return self.natively(functools.reduce, lambda a, b: self.call(function, [a, b], {}), entries)

    def _combine(self, combiner: td.Combiner, left: object, right: object) -> object:
        b = self.b
        if b.in_combiner:
            return self.call(combiner.fn, [left, right], {})
        if structure(left) != structure(right):
            raise b.refuse("the two operands of a combiner must have the same entries", "pass two tuples of one length")
        pairs = [(b.operand(one), b.operand(other)) for one, other in zip(leaves(left), leaves(right), strict=True)]
        kinds = [(arithmetic.meeting_dtype(pair), b.joined(map(arithmetic.axes_of, pair))) for pair in pairs]
        args = tuple(b.value_of(pair[side], *kind) for side in (0, 1) for pair, kind in zip(pairs, kinds, strict=True))
        params = tuple(b.new_value(*kind) for kind in kinds + kinds)
        b.in_combiner = True
        with b.block([]) as body:
            returned = self.call(combiner.fn, rebuilt((left, right), map(tile_of, params)), {})
            if structure(returned) != structure(left):
                raise b.refuse(
                    "a combiner must return what each of its operands holds", "return a tuple of that length"
                )
            yields = tuple(self._yield(each, param) for each, param in zip(leaves(returned), params, strict=False))
        b.in_combiner = False
        self._check_combiner(body, params, yields)
        results = tuple(b.new_value(*kind) for kind in kinds)
        b.emit(tile.Combine(results, args, params, tuple(body), yields, b.span))
        return rebuilt(returned, map(tile_of, results))

    def _yield(self, entry: object, param: tile.Value) -> tile.Value:
        operand = self.b.operand(entry)
        dtype, axes = arithmetic.meeting_dtype([tile_of(param), operand]), arithmetic.axes_of(operand)
        if dtype is not param.dtype or not set(axes) <= set(param.axes):
            found, wanted = joins.Kind(dtype, axes), joins.Kind(param.dtype, param.axes)
            cause = f"the combiner returns {found.text(self.b)} for an entry that is {wanted.text(self.b)}"
            raise self.b.refuse(cause, "give that entry of its operands the same dtype and axes")
        return self.b.value_of(operand, dtype, param.axes)

    def _check_combiner(
        self, body: list[tile.Stmt], params: Sequence[tile.Value], yields: Sequence[tile.Value]
    ) -> None:
        used = dataflow.names_in(yields)
        for stmt in body:
            if not isinstance(stmt, tile.Full | tile.Scalar | tile.Op):
                self.b.span = stmt.span
                raise self.b.refuse(
                    "a combiner may only use elementwise operations", "choose with td.where, and reduce outside it"
                )
            used |= dataflow.names_in(stmt.operands)
        if any(0 < serial(name) < serial(params[0].name) for name in used if params):
            raise self.b.refuse("a combiner cannot capture a tile or an index", "pass it as an entry of both operands")


def _two_operands(left: object, right: object) -> None:
    """The signature of a combiner."""
