"""Keeps sums of dots in L0C."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from tiledsl.analysis import dataflow as flow
from tiledsl.dtypes import bf16, f16, f32
from tiledsl.ir import scheduled as sir
from tiledsl.ir import tile
from tiledsl.ir.expr import Expr
from tiledsl.ir.statement import Carry, Value, expand, map_bodies, walk

from ..accesses import is_rectangle
from ..builder import Builder
from ..context import Context, Options
from ..tile.takes import renamed_axes

_Products = list[tuple[str, tuple[str, ...]]]  # the dots of a sum in order, each with the loops around it


def accumulate_dots(program: sir.Program, options: Options) -> sir.Program:
    """Turns every dot into an `Accumulate`. A carried value that only gains dots becomes one accumulator for all.

        for k: acc = acc + dot(a, b)   ->   total = accumulator; for k: accumulate total += a @ b
        y[m, n] = cast(acc)                 y[m, n] = total

    So do dots that are only added to each other. A mask that clears the same rows of every dot is applied once, to
    the sum. A sum leaves L0C by a `Copy`. If no vector work stands between, it leaves by a store, or by a `Copy` that
    narrows it for the next dot. It needs layouts.
    """
    context = Context(program, options)
    return context.rewrite(lambda phase: _Sums(phase.body, context).apply() if _has_dot(phase.body) else phase.body)


def _has_dot(body: sir.Body) -> bool:
    return any(isinstance(stmt, tile.Dot) for stmt in walk(body))


class _Sums:
    def __init__(self, phase: sir.Body, context: Context) -> None:
        self._phase, self._context = phase, context
        self._uses = flow.use_counts(phase)
        self._sources = flow.definitions(phase)
        self._accesses = [stmt.tensor for stmt in walk(phase) if isinstance(stmt, sir.Transfer)]
        self._absorbed: set[str] = set()  # the additions and carries that L0C makes needless
        self._sums: dict[str, tuple[Value, tuple[str, ...] | None]] = {}  # for each dot in a sum
        self._renames: Counter[str] = Counter()  # how many uses of each take the cube does without

    def apply(self) -> sir.Body:
        body = self._body(self._phase)
        unused = {name for name, count in self._renames.items() if count == self._uses[name]}
        body = expand(body, lambda stmt: () if isinstance(stmt, sir.Take) and stmt.result.name in unused else (stmt,))
        return _fed_back(body) if self._context.options.drains_into_l1 else body

    def _product(self, dot: tile.Dot, total: Value, loops: tuple[str, ...] | None) -> sir.Accumulate:
        """An operand that only renames the axes of a tile is that tile, so one copy in L1 serves both."""

        def operand(value: Value) -> tuple[Value, tuple[str, ...]]:
            take = self._sources.get(value.name)
            if not (isinstance(take, sir.Take) and (axes := renamed_axes(take, self._context))):
                return value, value.axes
            self._renames[value.name] += 1
            return take.source, axes

        (a, a_axes), (b, b_axes) = operand(dot.a), operand(dot.b)
        renamed = None if (a, b) == (dot.a, dot.b) else (a_axes, b_axes)
        return sir.Accumulate(total, a, b, dot.over, loops, dot.span, renamed)

    def _body(self, body: sir.Body) -> sir.Body:
        build = Builder(self._context.names, self._context.program.span)
        trees = self._trees(body)
        for stmt in body:
            build.span = stmt.span
            if isinstance(stmt, tile.Dot) and stmt.result.name in trees:
                build.body.append(sir.Accumulator(trees[stmt.result.name], stmt.span))
            if isinstance(stmt, sir.Steps):
                self._steps(stmt, build)
            elif isinstance(stmt, tile.Dot):
                total, loops = self._sums.get(stmt.result.name) or (_accumulator(stmt.result, build), ())
                build.body.append(self._product(stmt, total, loops))
                if stmt.result.name not in self._sums:
                    build.body.append(sir.Copy(stmt.result, total, stmt.span))
            elif isinstance(stmt, tile.Op) and stmt.result.name in trees:
                build.body.append(sir.Copy(stmt.result, trees[stmt.result.name], stmt.span))
            elif not (isinstance(stmt, tile.Op) and stmt.result.name in self._absorbed):
                build.body.append(map_bodies(stmt, self._body))
        return self._store_directly(build.body)

    def _trees(self, body: sir.Body) -> dict[str, Value]:
        """The accumulator for each sum of nothing but dots in a row, by its first dot and by its last addition."""
        dots = [stmt for stmt in walk(body) if isinstance(stmt, tile.Dot)]
        local = {stmt.result.name: stmt for stmt in body if isinstance(stmt, tile.Dot | tile.Op)} if dots[1:] else {}
        found: dict[str, Value] = {}
        for root in reversed(local.values()):
            if not _is_addition(root) or root.result.name in self._absorbed:
                continue
            terms, additions = list[sir.Stmt | None]([root]), list[str]()
            while addition := next((term for term in terms if term and _is_addition(term)), None):
                terms.remove(addition)
                additions += [value.name for value in addition.results]
                terms += [
                    local.get(arg.name) if self._uses[arg.name] == 1 else None for arg in flow.values_read(addition)
                ]
            places = sorted(dots.index(term) for term in terms if isinstance(term, tile.Dot))
            summed = dots[places[0] : places[-1] + 1] if places else []
            alike = {(dot.result.axes, dot.a.dtype.size) for dot in summed}
            if len(terms) == len(places) == len(summed) and len(alike) == 1:
                total = replace(root.result, name=self._context.names.fresh(f"{summed[0].result.name}.acc"))
                found[summed[0].result.name] = found[root.result.name] = total
                self._absorbed.update(additions)
                self._sums.update({dot.result.name: (total, None if at else ()) for at, dot in enumerate(summed)})
        return found

    def _steps(self, loop: sir.Steps, build: Builder) -> None:
        totals = {}
        for carry in loop.carries:
            masks: set[Value | None] = set()
            found = carry.inner.name not in self._absorbed and self._sum(loop, carry, masks)
            if found and len(masks) == 1 and masks.isdisjoint(flow.defined((loop,))):
                dots, between = found
                total = _accumulator(carry.result, build)
                totals[carry] = total, masks.pop()
                self._absorbed |= between
                self._sums.update({dot: (total, None if at else loops) for at, (dot, loops) in enumerate(dots)})
        carries = tuple(carry for carry in loop.carries if carry.inner.name not in self._absorbed)
        build.body.append(replace(loop, carries=carries, body=self._body(loop.body)))
        for carry, (total, mask) in totals.items():
            start = None if self._is_zero(carry.init) else carry.init
            value = build.value("sum", total.dtype, total.axes) if start or mask else carry.result
            build.body.append(sir.Copy(value, total, loop.span))
            if mask:
                cleared = build.value("sum", total.dtype, total.axes) if start else carry.result
                value = build.define(cleared, "where", mask, value, build.full(total.dtype, 0))
            if start:
                build.define(carry.result, "add", start, value)

    def _is_zero(self, value: Value) -> bool:
        source = self._sources.get(value.name)
        if isinstance(source, tile.Op) and source.op == "broadcast":
            return self._is_zero(source.args[0])
        return isinstance(source, tile.Full) and source.number == 0

    def _sum(self, loop: sir.Steps, carry: Carry, masks: set[Value | None]) -> tuple[_Products, set[str]] | None:
        """If a carried value only gains dots: those dots, and the values on the way. `masks` gains theirs."""
        local = {value.name: (at, stmt) for at, stmt in enumerate(loop.body) for value in stmt.results}
        dots: list[tuple[int, str, tuple[str, ...]]] = []
        between, pending = set[str](), [carry.next]
        while pending:
            value = pending.pop()
            at, source = local.get(value.name, (0, None))
            if self._uses[value.name] != 1 or len(value.axes) != len(carry.next.axes):
                return None
            between.add(value.name)
            if isinstance(source, tile.Dot):
                dots.append((at, value.name, ()))
                masks.add(None)
            elif isinstance(source, tile.Op) and source.op == "where" and self._is_zero(source.args[2]):
                mask, product, _ = source.args
                at, dot = local.get(product.name, (0, None))
                if not isinstance(dot, tile.Dot) or self._uses[product.name] != 1 or product.axes != value.axes:
                    return None
                dots.append((at, product.name, ()))
                masks.add(mask)
            elif isinstance(source, tile.Op) and source.op == "add":
                pending += source.args
            elif isinstance(source, sir.Steps):
                nested = next(other for other in source.carries if other.result == value)
                if not (inside := self._sum(source, nested, masks)):
                    return None
                dots += [(at, *dot) for dot in inside[0]]
                between |= inside[1]
                pending.append(nested.init)
            elif value != carry.inner:
                return None
        if not (dots and carry.inner.name in between and self._never_empty(loop)):
            return None
        return [(dot, (loop.axis, *loops)) for _, dot, loops in sorted(dots, key=lambda dot: dot[0])], between

    def _never_empty(self, loop: sir.Steps) -> bool:
        """L0C cannot be cleared, so only a loop that is sure to run may sum there."""
        start, stop = self._context.limits(loop)
        return loop.runs or self._context.facts.assume(stop - start - 1)

    def _store_directly(self, body: list[sir.Stmt]) -> sir.Body:
        local = {stmt.result.name: stmt for stmt in body if isinstance(stmt, tile.Op | sir.Copy)}
        skipped: set[str] = set()
        for at, store in enumerate(body):
            if not isinstance(store, sir.Store):
                continue
            chain = [store.value]
            if (cast := local.get(store.value.name)) and _is_narrowing(cast):
                chain += flow.values_read(cast)
            drain = local.get(chain[-1].name)
            is_private = all(self._uses[value.name] == 1 for value in chain)
            if isinstance(drain, sir.Copy) and is_private and self._suits_fixpipe(store):
                body[at] = replace(store, value=drain.source)
                skipped.update(value.name for value in chain)
        return tuple(stmt for stmt in body if not any(value.name in skipped for value in stmt.results))

    def _suits_fixpipe(self, store: sir.Store) -> bool:
        context = self._context
        return (
            not store.mask
            and context.schedule.drain.get(store.tensor) != "ub"
            and (store.atomic is not None or self._accesses.count(store.tensor) == 1)
            and is_rectangle(store, context)
            and context.index_axes(store.index) == store.value.axes
            and all(self._cuts_last_rows(store, margin) for margin in store.margins if context.tile_axes(margin))
        )

    def _cuts_last_rows(self, store: sir.Store, margin: Expr) -> bool:
        rows = store.value.axes[:-1]
        is_cut = self._context.tile_axes(margin) == rows and margin.coefficient(rows[0]) < 0
        return is_cut and self._context.options.drains_some_rows


def _fed_back(phase: sir.Body) -> sir.Body:
    """Sends a sum from L0C straight to L1, where it is only narrowed on its way to other dots."""
    statements = walk(phase)
    drains = {stmt.result for stmt in statements if isinstance(stmt, sir.Copy) and len(stmt.result.axes) == 2}
    uses = flow.use_counts(phase)
    factors = Counter(value for stmt in statements if isinstance(stmt, sir.Accumulate) for value in (stmt.a, stmt.b))
    narrowed: dict[Value, list[Value]] = {}
    for cast in (stmt for stmt in statements if isinstance(stmt, tile.Op) and _is_narrowing(stmt)):
        if cast.args[0] in drains and factors[cast.result] == uses[cast.result.name]:
            narrowed.setdefault(cast.args[0], []).append(cast.result)

    def rule(stmt: sir.Stmt) -> sir.Body:
        if isinstance(stmt, sir.Copy) and (operands := narrowed.get(stmt.result)):
            is_needed = uses[stmt.result.name] > len(operands)
            return *(replace(stmt, result=operand) for operand in operands), *[stmt] * is_needed
        return () if isinstance(stmt, tile.Op) and stmt.result in narrowed.get(stmt.args[0], ()) else (stmt,)

    return expand(phase, rule) if narrowed else phase


def _accumulator(like: Value, build: Builder) -> Value:
    total = build.value(f"{like.name}.acc", like.dtype, like.axes)
    build.body.append(sir.Accumulator(total, build.span))
    return total


def _is_addition(stmt: sir.Stmt) -> bool:
    return isinstance(stmt, tile.Op) and stmt.op == "add"


def _is_narrowing(stmt: sir.Stmt) -> bool:
    """Whether it is a cast that the way out of L0C can do."""
    is_cast = isinstance(stmt, tile.Op) and stmt.op == "cast" and stmt.args[0].dtype is f32
    return is_cast and stmt.results[0].dtype in (f16, bf16)
