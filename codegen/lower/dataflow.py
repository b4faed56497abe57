"""Reading and rewriting the tile IR: what a statement uses and defines, renaming, and building new statements."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from tiledsl.codegen.lower.context import Names
from tiledsl.dtypes import DType, bool_
from tiledsl.errors import Span
from tiledsl.ir import tile
from tiledsl.ir.expr import Expr
from tiledsl.ir.tile import Body, Stmt, Value

_Node = TypeVar("_Node")


@dataclass(frozen=True, slots=True)
class Clipped(tile.Store):
    """A store of only the lanes where every margin is 0 or more. Each margin is affine in at most one tile axis."""

    margins: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Shift(tile.Op):
    """Lane `i` along `axis` takes lane `i - distance` of the operand; the first lanes take anything."""

    axis: str
    distance: int


@dataclass(frozen=True, slots=True)
class Accumulate(tile.Dot):
    """Adds a product to `result`, which lives in L0C and may have several such statements.

    The first of them overwrites it, on the first trip of each of `loops`; for the others `loops` is None.
    An `Op` named `drain` brings the sum to the vector cores, or a store takes it, converted, straight to GM.
    """

    loops: tuple[str, ...] | None


@dataclass(frozen=True, slots=True)
class Pipelined(tile.Steps):
    """A loop whose statements from `late` on run one trip behind, and with them the updates of `late_carries`."""

    late: int
    late_carries: tuple[tile.Carry, ...]
    crossing: tuple[Value, ...]  # what the vector cores compute early and read late


def operands(stmt: Stmt) -> tuple[Value, ...]:
    """The values that a statement reads itself, leaving out its bodies and its expressions."""
    match stmt:
        case tile.Op() | tile.Combine():
            return stmt.args
        case tile.Load():
            return tuple(place for place in stmt.index if isinstance(place, Value))
        case tile.Store():
            return (stmt.value, stmt.mask) if stmt.mask else (stmt.value,)
        case tile.Reduce():
            return (stmt.source, stmt.where) if stmt.where else (stmt.source,)
        case tile.Dot():
            return stmt.a, stmt.b
        case tile.Steps():
            bounds = (bound for bound in (stmt.start, stmt.stop) if isinstance(bound, Value))
            return (*bounds, *(value for carry in stmt.carries for value in (carry.init, carry.next)))
        case tile.If():
            return tuple(value for merge in stmt.merges for value in (merge.then, merge.otherwise))
    return ()


def symbols(stmt: Stmt) -> set[str]:
    """The symbols in a statement's own expressions."""
    places: Iterable[tile.Place | None]
    match stmt:
        case tile.Scalar():
            places = (stmt.expr,)
        case Clipped():
            places = (*stmt.index, *stmt.margins)
        case tile.Load() | tile.Store():
            places = stmt.index
        case tile.Steps():
            places = (stmt.start, stmt.stop)
        case tile.If():
            places = (stmt.condition,)
        case _:
            return set()
    return {name for place in places if isinstance(place, Expr) for name in place.symbols()}


def needs(stmt: Stmt) -> set[str]:
    """The names of all that a statement and those inside it refer to."""
    found: set[str] = set()
    for inner in tile.walk((stmt,)):
        found.update(symbols(inner), [value.name for value in operands(inner)])
    return found


def results(stmt: Stmt) -> tuple[Value, ...]:
    """The values that a statement defines for those after it."""
    match stmt:
        case tile.Store() | tile.Tasks():
            return ()
        case tile.Steps():
            return tuple(carry.result for carry in stmt.carries)
        case tile.If():
            return tuple(merge.result for merge in stmt.merges)
        case tile.Combine():
            return stmt.results
    return (stmt.result,)


def defined(body: Body) -> Iterator[Value]:
    """Every value defined anywhere in a body."""
    for stmt in tile.walk(body):
        yield from results(stmt)
        if isinstance(stmt, tile.Steps):
            yield from (carry.inner for carry in stmt.carries)
        elif isinstance(stmt, tile.Combine):
            yield from stmt.params


def definitions(body: Body) -> dict[str, Stmt]:
    return {value.name: stmt for stmt in tile.walk(body) for value in results(stmt)}


def use_counts(body: Body) -> Counter[str]:
    counts: Counter[str] = Counter()
    for stmt in tile.walk(body):
        counts.update([*symbols(stmt), *(value.name for value in operands(stmt))])
    return counts


def written(body: Body) -> set[str]:
    return {stmt.tensor for stmt in tile.walk(body) if isinstance(stmt, tile.Store)}


def map_bodies(stmt: Stmt, change: Callable[[Body], Body]) -> Stmt:
    if isinstance(stmt, tile.If):
        return replace(stmt, then=change(stmt.then), otherwise=change(stmt.otherwise))
    return replace(stmt, body=change(stmt.body)) if isinstance(stmt, tile.Steps | tile.Tasks) else stmt


@dataclass
class Renaming:
    """Replaces values, symbols and axes wherever they stand. Entries may be added between uses."""

    values: dict[str, Value] = field(default_factory=dict)
    symbols: dict[str, Expr] = field(default_factory=dict)
    axes: dict[str, tile.Axis] = field(default_factory=dict)

    def alias(self, old: Value, new: Value) -> None:
        self.values[old.name] = new
        if not old.axes:
            self.symbols[old.name] = Expr(((new.name, 1),), 0)

    def move(self, old: tile.Axis, new: tile.Axis) -> None:
        self.axes[old.name] = new
        self.symbols[old.name] = Expr(((new.name, 1),), 0)

    def refresh(self, values: Iterable[Value], names: Names) -> None:
        """Gives new names to values, for a copy of the statements that define them."""
        for value in values:
            self.alias(value, Value(names.fresh(value.name), value.dtype, tuple(map(self._axis, value.axes))))

    def __call__(self, node: _Node) -> _Node:
        renamed: _Node = self._node(node, True) if self.values or self.symbols or self.axes else node
        return renamed

    def outside(self, stmt: Stmt) -> Stmt:
        """Renames a statement but not its bodies."""
        renamed: Stmt = self._node(stmt, False) if self.values or self.symbols or self.axes else stmt
        return renamed

    def _axis(self, name: str) -> str:
        return self.axes[name].name if name in self.axes else name

    def _node(self, node: Any, deep: bool) -> Any:
        kind = type(node)
        if kind is Value:
            node = self.values.get(node.name, node)
            if self.axes.keys().isdisjoint(node.axes):
                return node
            return Value(node.name, node.dtype, tuple(map(self._axis, node.axes)))
        if kind is tuple:
            return tuple([self._node(item, deep) for item in node])
        if kind is Expr:
            return node.substitute(self.symbols)
        if kind is tile.Axis:
            return self.axes.get(node.name) or replace(node, extent=node.extent.substitute(self.symbols))
        if kind in (Span, DType) or not hasattr(kind, "__match_args__"):
            return node
        return kind(*[self._field(name, getattr(node, name), deep) for name in kind.__match_args__])

    def _field(self, name: str, content: Any, deep: bool) -> Any:
        if isinstance(content, str):
            return self._axis(content) if name in ("axis", "over") else content
        if not deep and name in ("body", "then", "otherwise") and isinstance(content, tuple):
            return content
        return self._node(content, deep)


class Builder:
    """Appends new statements to `body`, blaming them on `span`."""

    def __init__(self, names: Names, span: Span) -> None:
        self.names = names
        self.span = span
        self.body: list[Stmt] = []

    def value(self, name: str, dtype: DType, axes: Iterable[str] = ()) -> Value:
        return Value(self.names.fresh(name), dtype, tuple(axes))

    def full(self, dtype: DType, number: float, axes: Iterable[str] = ()) -> Value:
        result = self.value("fill", dtype, axes)
        self.body.append(tile.Full(result, number, self.span))
        return result

    def scalar(self, dtype: DType, value: Expr) -> Value:
        if value.value is not None:
            return self.full(dtype, value.value)
        result = self.value(value.name or "bound", dtype)
        self.body.append(tile.Scalar(result, value, self.span))
        return result

    def pos(self, axis: str, dtype: DType) -> Value:
        result = self.value(f"{axis}_pos", dtype, (axis,))
        self.body.append(tile.Pos(result, self.span))
        return result

    def op(self, op: str, *args: Value, name: str | None = None) -> Value:
        dtype = bool_ if op in ("lt", "le", "eq", "ne") else args[-1].dtype
        axes = dict.fromkeys(axis for arg in args for axis in arg.axes)
        return self.define(self.value(name or ("live" if dtype is bool_ else op), dtype, axes), op, *args)

    def define(self, result: Value, op: str, *args: Value) -> Value:
        self.body.append(tile.Op(result, op, args, self.span))
        return result

    def load(self, name: str, tensor: tile.Tensor, index: tuple[Expr, ...], axes: Iterable[str]) -> Value:
        result = self.value(name, tensor.dtype, axes)
        self.body.append(tile.Load(result, tensor.name, index, self.span))
        return result


def identity(op: str, dtype: DType) -> float:
    """The number that a sum, a maximum or a minimum ignores."""
    if op in ("max", "maximum"):
        return -float("inf") if dtype.kind == "float" else dtype.lowest
    if op in ("min", "minimum"):
        return float("inf") if dtype.kind == "float" else dtype.highest
    return 0
