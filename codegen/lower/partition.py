"""Divides the work between the cube and the vector cores."""

from __future__ import annotations

from dataclasses import replace

from tiledsl.codegen.lower import dataflow as flow
from tiledsl.codegen.lower import nodes
from tiledsl.codegen.lower.context import Context, Phases
from tiledsl.codegen.lower.geometry import feeds_cube, is_rectangle, margins_of
from tiledsl.codegen.lower.layout import Layout, index_axes
from tiledsl.dtypes import bf16, f16, f32
from tiledsl.ir import tile
from tiledsl.ir.tile import Body, Stmt, Value
from tiledsl.ir.tile_flow import results


def partition(phases: Phases, context: Context) -> Phases:
    """Keeps sums of dots in L0C, and stores them from there where no vector work stands between.

    Afterwards every dot is an `Accumulate`. All else but the loads that feed one directly is vector work.
    """
    return tuple(_Partition(phase, context).apply() if has_dot(phase) else phase for phase in phases)


def has_dot(body: Body) -> bool:
    return any(isinstance(stmt, tile.Dot) for stmt in tile.walk(body))


def cube_loads(phase: Body, context: Context) -> set[str]:
    """The loads that go from GM straight to L1."""
    factors = {value.name for stmt in tile.walk(phase) if isinstance(stmt, tile.Dot) for value in (stmt.a, stmt.b)}
    written = flow.written(phase) if factors else set()
    loads = (stmt for stmt in tile.walk(phase) if isinstance(stmt, tile.Load) and stmt.result.name in factors)
    return {load.result.name for load in loads if feeds_cube(load, written, context)}


class _Partition:
    def __init__(self, phase: Body, context: Context) -> None:
        self._phase, self._context = phase, context
        self._uses = flow.use_counts(phase)
        self._sources = flow.definitions(phase)
        self._layout = Layout(phase, context)
        self._accesses = [stmt.tensor for stmt in tile.walk(phase) if isinstance(stmt, tile.Load | tile.Store)]
        self._absorbed: set[str] = set()  # the additions and carries that L0C makes needless
        self._sums: dict[str, tuple[Value, tuple[str, ...] | None]] = {}  # for each dot in a sum

    def apply(self) -> Body:
        return self._body(self._phase)

    def _body(self, body: Body) -> Body:
        build = nodes.Builder(self._context.names, self._context.problem.kernel.span)
        for stmt in body:
            build.span = stmt.span
            if isinstance(stmt, tile.Steps):
                self._steps(stmt, build)
            elif isinstance(stmt, tile.Dot):
                total, loops = self._sums.get(stmt.result.name) or (self._accumulator(stmt.result), ())
                build.body.append(nodes.Accumulate(total, stmt.a, stmt.b, stmt.over, stmt.span, loops))
                if stmt.result.name not in self._sums:
                    build.define(stmt.result, "drain", total)
            elif not (isinstance(stmt, tile.Op) and stmt.result.name in self._absorbed):
                build.body.append(flow.map_bodies(stmt, self._body))
        return self._store_directly(build.body)

    def _accumulator(self, like: Value) -> Value:
        return Value(self._context.names.fresh(f"{like.name}.acc"), like.dtype, like.axes)

    def _steps(self, loop: tile.Steps, build: nodes.Builder) -> None:
        totals = {}
        for carry in loop.carries:
            if carry.inner.name not in self._absorbed and (found := self._sum(loop, carry)):
                dots, between = found
                total = totals[carry] = self._accumulator(carry.result)
                self._absorbed |= between
                self._sums.update({dot: (total, None if at else loops) for at, (dot, loops) in enumerate(dots)})
        carries = tuple(carry for carry in loop.carries if carry.inner.name not in self._absorbed)
        build.body.append(replace(loop, carries=carries, body=self._body(loop.body)))
        for carry, total in totals.items():
            if self._is_zero(carry.init):
                build.define(carry.result, "drain", total)
            else:
                drained = build.define(build.value("sum", total.dtype, total.axes), "drain", total)
                build.define(carry.result, "add", carry.init, drained)

    def _is_zero(self, value: Value) -> bool:
        match self._sources.get(value.name):
            case tile.Op(_, "broadcast", (source,)):
                return self._is_zero(source)
            case tile.Full(_, 0):
                return True
        return False

    def _sum(self, loop: tile.Steps, carry: tile.Carry) -> tuple[list[tuple[str, tuple[str, ...]]], set[str]] | None:
        """If a carried value only gains dots: each with the loops around it, in order, and the values on the way."""
        local = {value.name: (at, stmt) for at, stmt in enumerate(loop.body) for value in results(stmt)}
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
            elif isinstance(source, tile.Op) and source.op == "add":
                pending += source.args
            elif isinstance(source, tile.Steps):
                nested = next(other for other in source.carries if other.result == value)
                if not (inside := self._sum(source, nested)):
                    return None
                dots += [(at, *dot) for dot in inside[0]]
                between |= inside[1]
                pending.append(nested.init)
            elif value != carry.inner:
                return None
        if not (dots and carry.inner.name in between and self._never_empty(loop)):
            return None
        return [(dot, (loop.axis.name, *loops)) for _, dot, loops in sorted(dots, key=lambda dot: dot[0])], between

    def _never_empty(self, loop: tile.Steps) -> bool:
        """L0C cannot be cleared, so only a loop that is sure to run may sum there."""
        start, stop = self._context.limits(loop)
        return loop.axis.name in self._context.never_empty or self._context.facts.always(stop - start - 1)

    def _store_directly(self, body: list[Stmt]) -> Body:
        local = {stmt.result.name: stmt for stmt in body if isinstance(stmt, tile.Op)}
        skipped: set[str] = set()
        for at, store in enumerate(body):
            if not isinstance(store, nodes.Clipped):
                continue
            chain = [local.get(store.value.name)]
            if (
                chain[0]
                and chain[0].op == "cast"
                and chain[0].args[0].dtype is f32
                and store.value.dtype in (f16, bf16)
            ):
                chain.append(local.get(chain[0].args[0].name))
            names = [op.result.name for op in chain if op and self._uses[op.result.name] == 1]
            if chain[-1] and chain[-1].op == "drain" and len(names) == len(chain) and self._suits_fixpipe(store):
                body[at] = replace(store, value=chain[-1].args[0])
                skipped.update(names)
        return tuple(stmt for stmt in body if not (isinstance(stmt, tile.Op) and stmt.result.name in skipped))

    def _suits_fixpipe(self, store: nodes.Clipped) -> bool:
        context = self._context
        return (
            not store.mask
            and self._accesses.count(store.tensor) == 1
            and is_rectangle(store, context)
            and index_axes(store.index, context) == self._layout.order(store.value.axes)
            and not any(context.tile_axes(margin) for margin in margins_of(store, context))
        )
