"""Evaluates Python expressions: at once where their operands are constants, and into the IR where they are not."""

from __future__ import annotations

import ast
import builtins
import inspect
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from tiledsl.dtypes import DType, bool_, dtype_named
from tiledsl.errors import KernelError, Span, TiledslError
from tiledsl.frontend import arithmetic, joins, memory, replay
from tiledsl.frontend.builder import MAX_VALUES, KernelBuilder
from tiledsl.frontend.state import Ownership
from tiledsl.frontend.values import Cast, Frame, Function, Generated, Loop, TileRef, Unavailable, describe, leaves
from tiledsl.ir import expr, tile
from tiledsl.ir.expr import Expr
from tiledsl.language import functions
from tiledsl.language.symbols import Dim, DTypeVar

# For each operator: its meaning on constants, and the operation on tiles if there is one.
OPERATORS: dict[type[ast.AST], tuple[Callable[..., Any], str | None]] = {
    ast.Add: (operator.add, "add"),
    ast.Sub: (operator.sub, "sub"),
    ast.Mult: (operator.mul, "mul"),
    ast.Div: (operator.truediv, "div"),
    ast.FloorDiv: (operator.floordiv, "floordiv"),
    ast.Mod: (operator.mod, "mod"),
    ast.Pow: (operator.pow, None),
    ast.BitAnd: (operator.and_, "and"),
    ast.BitOr: (operator.or_, "or"),
    ast.BitXor: (operator.xor, "xor"),
    ast.LShift: (operator.lshift, "shl"),
    ast.RShift: (operator.rshift, "shr"),
    ast.MatMult: (operator.matmul, None),
    ast.USub: (operator.neg, "neg"),
    ast.UAdd: (operator.pos, None),
    ast.Invert: (operator.invert, "not"),
    ast.Lt: (operator.lt, "lt"),
    ast.LtE: (operator.le, "le"),
    ast.Gt: (operator.gt, "gt"),
    ast.GtE: (operator.ge, "ge"),
    ast.Eq: (operator.eq, "eq"),
    ast.NotEq: (operator.ne, "ne"),
    ast.In: (lambda item, items: item in items, None),
    ast.NotIn: (lambda item, items: item not in items, None),
}
_INSTEAD: dict[type[ast.AST], tuple[str, str]] = {
    ast.MatMult: ("@", "write td.dot(a, b, over=k)"),
    ast.In: ("in", "compare with ==, and join with |"),
    ast.NotIn: ("not in", "compare with !=, and join with &"),
}
# What takes the place of Triton's functions that cannot be built from ours.
_FOR_TRITON = {
    "program_id": "loop with `for m in td.tasks(M)`, or over td.each(M) for one index at a time",
    "num_programs": "loop with `for m in td.tasks(M)`; the schedule shares the tasks among the cores",
    "arange": "index with the axis of a loop or of td.whole(D), as in x[m, n]; n.pos gives its positions",
    "range": "loop with `for k in td.steps(K)`",
    "static_range": "use Python's range, which is unrolled",
    "make_block_ptr": "index the tensor with axes, as in x[m, n]",
    "trans": "leave it out, since tiles line up by the names of their axes",
}


def is_symbolic(value: object) -> bool:
    return any(
        is_symbolic(leaf.entries)
        if isinstance(leaf, Generated)
        else isinstance(leaf, TileRef | Dim | tile.Tensor | Loop | Function)
        for leaf in leaves(value)
    )


class Expressions:
    """Expressions and assignment targets. Calls and branches need statements, so the subclass provides them."""

    def __init__(self, builder: KernelBuilder) -> None:
        self.b, self.objects = builder, Ownership(builder)
        self.scope = Frame({}, None, {}, builder.span.file)

    def evaluate_call(self, node: ast.Call) -> object:
        raise NotImplementedError

    def evaluate_choice(self, node: ast.IfExp) -> object:
        raise NotImplementedError

    def at(self, node: ast.expr | ast.stmt) -> None:
        if (self.b.span.line, self.b.span.file) != (node.lineno, self.scope.file):
            self.b.span = Span(self.scope.file, node.lineno)

    def natively(self, function: Callable[..., Any], /, *args: object, **keywords: object) -> Any:
        """Runs plain Python on constants. What it raises is reported at the kernel's line."""
        try:
            result = function(*args, **keywords)
        except TiledslError as error:
            raise KernelError(error.cause, error.fix, self.b.span) from None
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise self.b.refuse(cause, "mend this Python expression, which runs when the kernel is compiled") from error
        replay.note(function, args, keywords, result, self.b.span)
        return result

    def evaluate(self, node: ast.expr) -> Any:
        self.at(node)
        value = self._evaluate(node)
        if isinstance(node, ast.Call | ast.GeneratorExp | ast.List | ast.ListComp | ast.Dict | ast.BinOp):
            self.objects.made(value)
        if isinstance(value, Dim):
            return self.b.operand(value)
        return value.item() if isinstance(value, np.generic) else value

    def evaluate_all(self, nodes: Sequence[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            values += self.items(self.evaluate(node.value)) if isinstance(node, ast.Starred) else [self.evaluate(node)]
        return values

    def _evaluate(self, node: ast.expr) -> object:
        match node:
            case ast.Name():
                return self.look_up(node.id)
            case ast.Constant():
                return node.value
            case ast.Call():
                return self.evaluate_call(node)
            case ast.BinOp():
                return self.operate(node, node.op, self.evaluate(node.left), self.evaluate(node.right))
            case ast.Subscript():
                return self.subscript(node, self.evaluate(node.value), self.evaluate(node.slice))
            case ast.Attribute():
                return self._attribute(self.evaluate(node.value), node.attr)
            case ast.Tuple():
                return tuple(self.evaluate_all(node.elts))
            case ast.List():
                return self.evaluate_all(node.elts)
            case ast.UnaryOp(op=ast.Not()):
                return self._negation(self.evaluate(node.operand))
            case ast.UnaryOp():
                return self.operate(node, node.op, self.evaluate(node.operand))
            case ast.Compare():
                return self._conjunction(self._comparisons(node), is_and=True)
            case ast.BoolOp():
                return self._conjunction(map(self.evaluate, node.values), is_and=isinstance(node.op, ast.And))
            case ast.IfExp():
                return self.evaluate_choice(node)
            case ast.Lambda():
                return self.function(node)
            case ast.ListComp():
                return self._comprehension(node)
            case ast.GeneratorExp():
                return self._generator(node)
            case ast.Slice():
                return slice(*(part and self.evaluate(part) for part in (node.lower, node.upper, node.step)))
            case ast.Dict() if None not in node.keys:
                keys = [self.evaluate(key) for key in node.keys if key]
                return self.natively(dict, zip(keys, self.evaluate_all(node.values), strict=True))
            case _:
                raise self.unsupported(node)

    def unsupported(self, node: ast.AST) -> KernelError:
        cause = f"a kernel cannot use this kind of Python ({type(node).__name__})"
        return self.b.refuse(cause, "use assignments, for, if and calls, or compute the value outside the kernel")

    def look_up(self, name: str) -> object:
        scope: Frame | None = self.scope
        while scope is not None:
            if name in scope.variables:
                value = scope.variables[name]
                if isinstance(value, Unavailable):
                    raise self.b.refuse(value.cause, value.fix)
                scope.reads.append((name, value))
                return value
            scope = scope.parent
        if name in self.scope.module:
            return self.scope.module[name]
        if hasattr(builtins, name):
            return getattr(builtins, name)
        raise self.b.refuse(f"{name} is not defined", "assign it first, or import it")

    def operate(self, node: ast.expr | ast.stmt | None, op: ast.AST, *operands: object) -> object:
        if node is not None:
            self.at(node)
        if isinstance(op, ast.Is | ast.IsNot):
            if any(isinstance(each, DTypeVar) for each in operands):
                raise self.b.refuse("`is` cannot tell which dtype a variable stands for", "compare dtypes with ==")
            return (operands[0] is operands[1]) == isinstance(op, ast.Is)
        on_constants, on_tiles = OPERATORS[type(op)]
        if not any(isinstance(each, TileRef | Dim | tile.Tensor) for each in operands):
            if isinstance(op, ast.cmpop) and is_symbolic(operands):
                raise self.b.refuse("tuples of tiles cannot be compared", "compare their entries one by one")
            self.advance(operands)
            return self.natively(on_constants, *operands)
        if on_tiles is not None:
            return joins.apply_to_chosen(self.b, on_tiles, operands)
        if isinstance(op, ast.Pow):
            return arithmetic.power(self.b, *operands)
        if isinstance(op, ast.UAdd):
            return self.b.operand(operands[0])
        sign, fix = _INSTEAD[type(op)]
        raise self.b.refuse(f"tiles have no operator {sign}", fix)

    def _comparisons(self, node: ast.Compare) -> Iterator[object]:
        left = self.evaluate(node.left)
        for op, right_node in zip(node.ops, node.comparators, strict=True):
            right = self.evaluate(right_node)
            yield self.operate(node, op, left, right)
            left = right

    def _conjunction(self, parts: Iterator[object], *, is_and: bool) -> object:
        """`and` or `or` as a value. Constants cut it short, as in Python."""
        result = next(parts)
        while isinstance(result, TileRef) or bool(self.natively(bool, result)) == is_and:
            part = next(parts, parts)
            if part is parts:
                break
            result = self._join(result, part, is_and=is_and) if isinstance(result, TileRef) else part
        return result

    def _join(self, first: TileRef, second: object, *, is_and: bool) -> TileRef:
        for each in (first, second):
            if isinstance(each, TileRef):
                arithmetic.condition(self.b, each)
        truth = first if first.dtype is bool_ else arithmetic.apply(self.b, "ne", first, 0)
        if first.dtype is bool_ and arithmetic.meeting_dtype([self.b.operand(second)]) is bool_:
            truth = self._truth(arithmetic.condition(self.b, first))
        return arithmetic.apply(self.b, "where", truth, *((second, first) if is_and else (first, second)))

    def _truth(self, condition: Expr) -> TileRef:
        """A condition as a scalar that is live, even if it reads a dead one."""
        if all(name in self.b.axes or not name.startswith("%") for name in condition.symbols()):
            return TileRef(bool_, expr=condition)
        result = self.b.new_value(bool_)
        self.b.emit(tile.Scalar(result, condition, self.b.span))
        return TileRef(bool_, (), result, condition)

    def _negation(self, value: object) -> object:
        if not isinstance(value, TileRef):
            return self.natively(operator.not_, value)
        return replace(self._truth(expr.eq(arithmetic.condition(self.b, value), 0)), weak=True)

    def test(self, node: ast.expr) -> Expr:
        """The condition of an `if`."""
        if isinstance(node, ast.BoolOp):
            return self._tests(map(self.test, node.values), "and" if isinstance(node.op, ast.And) else "or")
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return expr.eq(self.test(node.operand), 0)
        if isinstance(node, ast.Compare):
            return self._tests(map(self._condition, self._comparisons(node)), "and")
        return self._condition(self.evaluate(node))

    def _tests(self, conditions: Iterator[Expr], op: str) -> Expr:
        result = expr.const(int(op == "and"))
        while result.value != int(op == "or") and (condition := next(conditions, None)) is not None:
            result = expr.apply(op, result, condition)
        return result

    def _condition(self, value: object) -> Expr:
        if isinstance(value, tile.Tensor):
            self.b.operand(value)
        if isinstance(value, TileRef):
            return arithmetic.condition(self.b, value)
        return expr.const(int(self.natively(bool, value)))

    def subscript(self, node: ast.expr, base: object, index: object) -> object:
        self.at(node)
        if isinstance(base, tile.Tensor):
            return memory.load(self.b, base, index)
        if isinstance(base, TileRef):
            fix = "tiles broadcast by axis; to pick a lane, use td.take, or reduce with where=n.pos == at"
            raise self.b.refuse("a tile cannot be indexed", fix)
        if base is None:
            raise self.b.refuse(f"{ast.unparse(node)} indexes None", "test an optional tensor with `is not None` first")
        if is_symbolic(index):
            cause = f"{describe(base)} can be indexed only by constants"
            raise self.b.refuse(cause, "pass it as a tensor, or unroll the loop with range")
        return self.natively(operator.getitem, base, index)

    def _attribute(self, base: object, name: str) -> object:
        match base, name:
            case TileRef(axis=tile.Axis()), "pos":
                return replace(base, axis=None)
            case TileRef(weak=True), "to" | "view" | "dtype":
                raise self.b.refuse(f"this is a Python number, which has no .{name}", "start it with td.full(dtype, 0)")
            case TileRef(), "to" | "view":
                return Cast(base, name)
            case tile.Tensor(packs=DType()), "dtype":
                return base.packs
            case TileRef() | tile.Tensor(), "dtype":
                return base.dtype
            case tile.Tensor(), "shape" if base.name in self.b.scalar_tensors:
                return ()
            case tile.Tensor(), "shape":
                return tuple(Dim(size) if size.value is None else size.value for size in base.shape)
            case TileRef(), _:
                fix = "tiles have .to, .view and .dtype, and axes .pos; the rest are functions, as in td.sum(x, n)"
                raise self.b.refuse(f"{describe(base)} has no attribute {name}", fix)
            case tile.Tensor(), _:
                raise self.b.refuse(f"tensor {base.name} has no attribute {name}", f"load a tile: {base.name}[...]")
            case ModuleType(__name__="tiledsl"), _ if not hasattr(base, name):
                if dtype := dtype_named(name):
                    spelt = "bool_" if dtype is bool_ else dtype.name
                    raise self.b.refuse(f"there is no td.{name}", f"write td.{spelt}")
                if name in _FOR_TRITON:
                    raise self.b.refuse(f"there is no td.{name}", _FOR_TRITON[name])
                known = sorted(each for each in functions.__dict__ if hasattr(base, each) and each[0].islower())
                raise self.b.refuse(f"there is no td.{name}", f"build it from what there is: {', '.join(known)}")
            case _:
                return self.natively(getattr, base, name)

    def advance(self, values: Iterable[object]) -> None:
        """Notes that the iterators among `values` are about to be used."""
        for each in values:
            if isinstance(each, Iterator):
                self.objects.advance(each)

    def items(self, value: object) -> list[Any]:
        """The entries of something that is unpacked."""
        return list(self.walk(value))

    def walk(self, value: object) -> Iterator[Any]:
        """The entries of something that is unrolled, each taken only when it is asked for."""
        if isinstance(value, Loop):
            raise self.b.refuse("td.tasks and td.steps can only be walked by a for statement", "write `for n in ...:`")
        if isinstance(value, TileRef | tile.Tensor):
            raise self.b.refuse(f"{describe(value)} cannot be unpacked or walked", "loop with td.steps or td.tasks")
        self.advance([value])
        entries = self.natively(iter, value)
        if operator.length_hint(entries) <= MAX_VALUES:
            for _ in range(MAX_VALUES + 1):
                if (entry := self.natively(next, entries, entries)) is entries:
                    return
                yield entry
        raise self.b.refuse(f"this would unroll more than {MAX_VALUES:,} times", "loop with td.steps(td.each(...))")

    def _generator(self, node: ast.GeneratorExp) -> Generated:
        """Python computes each entry when it is taken. That gives the same, if what it reads has not changed."""
        b, scope = self.b, self.scope
        first_read, first_access = len(scope.reads), len(b.accesses)
        entries = self._comprehension(node)
        first = node.generators[0]
        late = (node.elt, *first.ifs, *node.generators[1:])
        names = {each.id for part in late for each in ast.walk(part) if isinstance(each, ast.Name)}
        at_once = {each.id for each in ast.walk(first.iter) if isinstance(each, ast.Name)} - names
        read = {name: value for name, value in scope.reads[first_read:] if name not in at_once}
        loaded, made_at = {access.tensor for access in b.accesses[first_access:]}, len(b.accesses)

        def check() -> None:
            changed = [name for name, old in read.items() if not joins.is_same(old, scope.variables.get(name, old))]
            changed += [s.tensor for s in b.accesses[made_at:] if isinstance(s, tile.Store) and s.tensor in loaded]
            if changed:
                cause = f"{changed[0]} changes between the making of a generator that reads it and this use"
                raise b.refuse(cause, "write a list comprehension at the place where its entries should be computed")

        return Generated(entries, check)

    def _comprehension(self, node: ast.ListComp | ast.GeneratorExp) -> list[object]:
        def expand(generators: Sequence[ast.comprehension]) -> Iterator[object]:
            if not generators:
                yield self.evaluate(node.elt)
                return
            for item in self.walk(self.evaluate(generators[0].iter)):
                self.assign(generators[0].target, item)
                if all(self.constant_test(test, "a comprehension's filter") for test in generators[0].ifs):
                    yield from expand(generators[1:])

        outer, self.scope = self.scope, self.scope.child({})
        values = list(expand(node.generators))
        self.scope = outer
        return values

    def constant_test(self, node: ast.expr, role: str) -> bool:
        known = self.test(node).value
        if known is None:
            cause = f"{role} must be decided by constants, but this depends on dims, indices or data"
            raise self.b.refuse(cause, "use an `if` statement, or the bounds of td.steps")
        return bool(known)

    def function(self, node: ast.FunctionDef | ast.Lambda) -> Function:
        """A function that is defined inside the kernel."""
        args, make = node.args, inspect.Parameter
        defaults = [make.empty] * (len(args.posonlyargs + args.args) - len(args.defaults))
        defaults += self.evaluate_all(args.defaults)
        parameters = [
            make(arg.arg, make.POSITIONAL_OR_KEYWORD, default=default)
            for arg, default in zip(args.posonlyargs + args.args, defaults, strict=True)
        ]
        parameters += [make(args.vararg.arg, make.VAR_POSITIONAL)] if args.vararg else []
        parameters += [
            make(arg.arg, make.KEYWORD_ONLY, default=self.evaluate(default) if default else make.empty)
            for arg, default in zip(args.kwonlyargs, args.kw_defaults, strict=True)
        ]
        parameters += [make(args.kwarg.arg, make.VAR_KEYWORD)] if args.kwarg else []
        return Function(node, self.scope, inspect.Signature(parameters))

    def assign(self, target: ast.expr, value: object) -> None:
        match target:
            case ast.Name():
                if isinstance(self.scope.variables.get(target.id), tile.Tensor) and isinstance(value, TileRef):
                    self._refuse_hiding_an_output(target.id)
                self.scope.variables[target.id] = value
                self.b.name(value, target.id)
            case ast.Tuple() | ast.List():
                for entry, item in zip(target.elts, self._unpacked(target.elts, value), strict=True):
                    self.assign(entry.value if isinstance(entry, ast.Starred) else entry, item)
            case ast.Subscript() if isinstance(base := self.evaluate(target.value), tile.Tensor):
                index = self.evaluate(target.slice)
                self.at(target)
                memory.store(self.b, base, index, value, None, False)
            case _:
                cause = "only variables and the elements of tensors can be assigned"
                raise self.b.refuse(cause, "build a new tile with td.where, or a new tuple with a comprehension")

    def _refuse_hiding_an_output(self, name: str) -> None:
        tensor = self.scope.variables[name]
        if tensor.role != "in" and tensor.name == name:
            raise self.b.refuse(f"this replaces the tensor {name} and stores nothing", f"write {name}[...] = value")

    def _unpacked(self, targets: Sequence[ast.expr], value: object) -> list[object]:
        items = self.items(value)
        for at, target in enumerate(targets):
            if isinstance(target, ast.Starred) and len(items) >= len(targets) - 1:
                end = at + len(items) - len(targets) + 1
                items[at:end] = [items[at:end]]
        if len(items) != len(targets):
            raise self.b.refuse(f"{len(items)} values cannot be assigned to {len(targets)} names", "make them match")
        return items
