"""Removes the influence of data from a program, by assuming the most work that the data could ask for.

A fetched scalar has the value that `Data` has for it. Any other may have any value. Each name that depends on one gets
a lower and an upper bound; loops and sizes take the bound that makes them longest, and an undecided `If` its heavier
branch. Clearing rows of an operand counts as lighter than not doing so, since those rows are then not loaded.
"""

from __future__ import annotations

from dataclasses import replace

from tiledsl.analysis.intervals import RULES, Bounds
from tiledsl.ir import core
from tiledsl.ir.expr import Atom, Expr, apply, const, maximum, minimum, select, sym

from .data import FAR, Data, Lookup


def _low(name: str) -> str:
    return f"{name}@low"


def _high(name: str) -> str:
    return f"{name}@high"


class _Unknowns:
    """The names that depend on data. Each is bound three times: itself to its upper bound, and both bounds."""

    def __init__(self, names: frozenset[str] = frozenset()) -> None:
        self.names = set(names)

    def bounds(self, expr: Expr) -> Bounds:
        if self.names.isdisjoint(expr.symbols()):
            return expr, expr
        low = high = const(expr.const)
        for atom, factor in expr.terms:
            least, most = self._of_atom(atom)[:: 1 if factor > 0 else -1]
            low, high = low + least * factor, high + most * factor
        return low, high

    def _of_atom(self, atom: Atom) -> Bounds:
        if isinstance(atom, str):
            return (sym(_low(atom)), sym(_high(atom))) if atom in self.names else (sym(atom), sym(atom))
        args = [self.bounds(arg) for arg in atom.args]
        if all(low == high for low, high in args):
            return (apply(atom.op, *atom.args),) * 2
        return RULES[atom.op].estimate(args)

    def define(self, name: str, bounds: Bounds) -> list[core.Stmt]:
        self.names.add(name)
        return [core.Let(_low(name), bounds[0]), core.Let(_high(name), bounds[1]), core.Let(name, sym(_high(name)))]

    def delay(self, delay: core.Delay) -> list[core.Stmt]:
        self.names.add(name := delay.name)
        low, high = self.bounds(delay.value)
        lines = core.Delay(_low(name), low, delay.trips), core.Delay(_high(name), high, delay.trips)
        return [*lines, core.Let(name, sym(_high(name)))]

    def settle(self, loop: core.Loop) -> list[core.Stmt]:
        """Fixes the names that bound a loop of a pipeline at its longest, so its first and last trips are known."""
        starts = self.names & loop.start.symbols()
        self.names -= starts | loop.stop.symbols()
        return [core.Let(name, maximum(sym(_low(name)), 0)) for name in sorted(starts)]


def _heaviness(body: core.Body) -> tuple[int, int]:
    works = [stmt for stmt in core.walk(body) if isinstance(stmt, core.Work)]
    in_place_of_loads = sum(isinstance(work, core.Clear) and work.rows is not None for work in works)
    return sum(isinstance(work, core.Move | core.Mmad) for work in works), len(works) - 2 * in_place_of_loads


def _capacity(move: core.Move) -> tuple[int, int]:
    buffer = next(end.buffer for end in (move.target, move.source) if isinstance(end, core.Tile))
    return buffer.rows, buffer.cols


def lookup_of(fetch: core.ScalarLoad, data: Data) -> Lookup | None:
    source = fetch.source
    if isinstance(source, core.Window) and source.tensor.name in data.given:
        return Lookup(fetch.name, data.given[source.tensor.name], source.origin, fetch.when)
    return data.computed.get(fetch.name)


def _assumed(fetch: core.ScalarLoad, data: Data) -> Expr | None:
    source = fetch.source
    if isinstance(source, core.Window) and source.tensor.name in data.offsets:
        return select(fetch.when, data.offsets[source.tensor.name].at(source.origin), 0)
    taken = data.stops.get(fetch.name, data.bounds.get(fetch.name))
    return None if taken is None else const(taken)


def _without_data(body: core.Body, outer: frozenset[str], data: Data) -> core.Body:
    unknowns = _Unknowns(outer)
    result: list[core.Stmt] = []
    for stmt in body:
        known = frozenset(unknowns.names)
        match stmt:
            case core.ScalarLoad() if (found := lookup_of(stmt, data)) and known.isdisjoint(found.symbols()):
                result.append(stmt)
            case core.ScalarLoad() if (taken := _assumed(stmt, data)) and known.isdisjoint(taken.symbols()):
                result += [stmt, core.Let(stmt.name, taken)]
            case core.ScalarLoad():
                result += [stmt, *unknowns.define(stmt.name, (const(-FAR), const(FAR)))]
            case core.Let(name, value) if not known.isdisjoint(value.symbols()):
                result += unknowns.define(name, unknowns.bounds(value))
            case core.Delay(name, value) if not known.isdisjoint(value.symbols()):
                result += unknowns.delay(stmt)
            case core.Loop() if stmt.pipeline or any(isinstance(inner, core.Delay) for inner in core.walk(stmt.body)):
                result += unknowns.settle(stmt)
                result.append(replace(stmt, body=_without_data(stmt.body, frozenset(unknowns.names), data)))
            case core.Loop():
                start, stop = unknowns.bounds(stmt.start)[0], unknowns.bounds(stmt.stop)[1]
                start = start if start == stmt.start else maximum(start, 0)
                result.append(replace(stmt, start=start, stop=stop, body=_without_data(stmt.body, known, data)))
            case core.If():
                surely, maybe = unknowns.bounds(stmt.condition)
                condition = maybe if _heaviness(stmt.then) >= _heaviness(stmt.otherwise) else surely
                then, otherwise = (_without_data(branch, known, data) for branch in (stmt.then, stmt.otherwise))
                result.append(core.If(condition, then, otherwise))
            case core.Move() if not known.isdisjoint(stmt.rows.symbols() | stmt.cols.symbols()):
                most = max(_capacity(stmt))
                rows, cols = (minimum(unknowns.bounds(size)[1], most) for size in (stmt.rows, stmt.cols))
                result.append(replace(stmt, rows=rows, cols=cols))
            case core.Clear(rows=Expr() as count) if not known.isdisjoint(count.symbols()):
                result.append(replace(stmt, rows=minimum(unknowns.bounds(count)[1], stmt.target.buffer.rows)))
            case _:
                result.append(stmt)
    return tuple(result)


def assume_most_work(body: core.Body, data: Data) -> core.Body:
    """The body with no size, bound or condition left that depends on a `ScalarLoad`, unless it has a `Lookup`."""
    return _without_data(body, frozenset(), data)


def has_unknowns(body: core.Body) -> bool:
    """Whether a result of `assume_most_work` rests on a scalar that may have any value."""
    stmts = list(core.walk(body))
    defined = {stmt.name for stmt in stmts if isinstance(stmt, core.Let)}
    return any(_low(stmt.name) in defined for stmt in stmts if isinstance(stmt, core.ScalarLoad))
