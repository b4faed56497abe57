"""From the tile IR to the core IR: gives every value a buffer, and every statement a transfer or a pipe."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce

from tiledsl.codegen.lower import dataflow as flow
from tiledsl.codegen.lower import nodes
from tiledsl.codegen.lower.context import Context, Phases
from tiledsl.codegen.lower.dealing import Deal, length_of, task_count
from tiledsl.codegen.lower.homes import Home
from tiledsl.codegen.lower.partition import has_dot
from tiledsl.codegen.lower.signature import launch_frame
from tiledsl.codegen.lower.stream import Stream, factors_in
from tiledsl.codegen.lower.traffic import Traffic
from tiledsl.errors import Span
from tiledsl.ir import core, tile
from tiledsl.ir import expr as ex
from tiledsl.ir.expr import ZERO, Expr
from tiledsl.ir.tile import Value
from tiledsl.ir.tile_flow import results

_CORE, _CORES, _SUBCORE = ex.sym(core.CORE), ex.sym(core.CORES), ex.sym(core.SUBCORE)


def place(phases: Phases, context: Context) -> core.Program:
    """One body for both kinds of core, without hand-offs. A buffer that passes between pipes is written, then read."""
    program = launch_frame(context)
    tensors = {tensor.name: tensor for tensor in program.tensors}
    mixed = any(map(has_dot, phases))
    body: list[core.Stmt] = []
    counts: list[Expr] = []
    for phase in phases:
        tasks = phase[-1]
        assert isinstance(tasks, tile.Tasks)
        apart = mixed and not has_dot(phase)  # each vector core takes tasks of its own
        worker, workers = (_CORE * 2 + _SUBCORE, _CORES * 2) if apart else (_CORE, _CORES)
        body += [core.Rendezvous()] if counts else []
        body += _Placer(phase, Deal(tasks, worker, workers, context), tensors, context).place()
        counts.append(ex.ceil_quot(task_count(tasks, context), 2 if apart else 1))
    blocks = ex.minimum(context.schedule.cores or 1, reduce(ex.maximum, counts)) if counts else ZERO
    return replace(program, body=tuple(body), blocks=blocks, guards=context.facts.guards)


class _Placer:
    def __init__(self, phase: tile.Body, deal: Deal, tensors: Mapping[str, core.Tensor], context: Context) -> None:
        self._phase, self._deal, self._context = phase, deal, context
        self._stream = Stream(phase, context)
        self._fusion = self._stream.fusion
        self._traffic = Traffic(phase, self._stream, tensors)
        self._symbols = {name for stmt in tile.walk(phase) for name in flow.symbols(stmt)}
        self._starts: dict[str, Expr] = {}

    def place(self) -> core.Body:
        self._share_rows(axis for axis in self._context.axes.values() if axis.kind == "whole")
        self._statements(self._phase)
        self._stream.flush()
        return tuple(self._stream.level.body)

    def _share_rows(self, axes: Iterable[tile.Axis]) -> None:
        for axis in axes:
            self._stream.now(*self._stream.share.lets(axis.name))

    def _statements(self, body: tile.Body) -> None:
        stream = self._stream
        for stmt in body:
            if stream.level.awaited and (needed := stream.level.awaited.keys() & factors_in((stmt,))):
                stream.flush()
                for name in sorted(needed):
                    stream.now(*stream.level.awaited.pop(name))
            self._statement(stmt)
            for value in results(stmt):
                self._pass_on(value, stmt.span)

    def _statement(self, stmt: tile.Stmt) -> None:
        stream = self._stream
        match stmt:
            case tile.Load():
                self._traffic.load(stmt)
            case tile.Store():
                self._traffic.store(stmt)
            case nodes.Accumulate():
                first = (ex.eq(self._context.tiles[axis].origin, self._starts[axis]) for axis in stmt.loops or ())
                stream.now(*stream.cube.multiply(stmt, ex.FALSE if stmt.loops is None else ex.all_of(first)))
            case tile.Op(result, "drain", (total,)):
                home = stream.new_home(result, stream.copies(result.name))
                stream.now(*stream.cube.drain(total, home, stmt.span))
                self._fusion.arrive(result, home, stmt.span)
            case tile.Full() | tile.Scalar() | tile.Pos() | tile.Op() | tile.Reduce():
                self._fusion.compute(stmt)
            case tile.Steps():
                self._steps(stmt)
            case tile.If():
                self._if(stmt)
            case tile.Tasks():
                with stream.nested() as body:
                    self._share_rows(stmt.axes)
                    self._statements(stmt.body)
                stream.now(*self._deal.around(tuple(body), stmt.span))

    def _pass_on(self, value: Value, span: Span) -> None:
        """Sends a new value to the cube and to the scalar unit, if they use it."""
        stream = self._stream
        if value.name in stream.prepared:
            home = stream.new_home(value, stream.copies(value.name))
            self._fusion.copy(value, home, span)
            send, stream.level.awaited[value.name] = stream.cube.receive(value, home, span)
            stream.afterwards(*send)
        if value.name in self._symbols and not isinstance(stream.sources.get(value.name), tile.Load):
            home = stream.new_home(value)
            self._fusion.copy(value, home, span)
            stream.flush()
            stream.now(core.Fetch(value.name, core.Tile(home.buffer), stream.share.computes(()), span))

    def _steps(self, loop: tile.Steps) -> None:
        context, stream, name = self._context, self._stream, loop.axis.name
        for carry in loop.carries:
            home = self._carry_home(carry, loop.span)
            self._fusion.settle(carry.inner, home)
            self._fusion.settle(carry.result, home)
        start, stop = context.limits(loop)
        start, stop = self._named(f"{name}_start", start), self._named(f"{name}_stop", stop)
        self._starts[name] = start
        with stream.nested() as body:
            stream.now(*length_of(loop.axis, stop, context))
            self._share_rows([loop.axis])
            for carry in loop.carries:
                self._pass_on(carry.inner, loop.span)
            if isinstance(loop, nodes.Pipelined):
                self._stages(loop)
            else:
                stream.level.carried = {carry.inner.name for carry in loop.carries}
                self._statements(loop.body)
                self._update(loop.carries, loop.span)
        tiling = context.tiles[name]
        stream.now(core.Loop(str(tiling.origin), start, stop, ex.const(tiling.size), tuple(body), loop.span))

    def _carry_home(self, carry: tile.Carry, span: Span) -> Home:
        """A buffer that holds the initial value: that of the loop around, if it has no other use for it."""
        if carry.init.name in self._stream.level.carried and self._stream.uses[carry.init.name] == 1:
            return self._fusion.values.homes[carry.init.name]
        home = self._stream.new_home(carry.result)
        self._fusion.write(carry.init, home, span)
        return home

    def _named(self, name: str, value: Expr) -> Expr:
        if all(isinstance(atom, str) for atom, _ in value.terms):
            return value
        self._stream.now(core.Let(fresh := self._context.names.fresh(name), value))
        return ex.sym(fresh)

    def _stages(self, loop: nodes.Pipelined) -> None:
        """What the early stage computes for the late one waits in one of two pages, taken in turn."""
        stream, context = self._stream, self._context
        tiling = context.tiles[context.paced_by.get(loop.axis.name, loop.axis.name)]
        self._statements(loop.body[: loop.late])
        page = ex.rem(ex.quot(tiling.origin, tiling.size), 2)
        crossing = [value for value in loop.crossing if not self._fusion.is_pure(value)]
        held = {value: replace(stream.new_home(value, pages=2), page=page) for value in crossing}
        for value, home in held.items():
            self._fusion.hand_over(value, home, loop.span)
        self._update((carry for carry in loop.carries if carry not in loop.late_carries), loop.span)
        stream.flush()
        stream.now(core.NextStage())
        stream.level.runs.clear()
        for value, home in held.items():
            self._fusion.settle(value, home)
        self._statements(loop.body[loop.late :])
        self._update(loop.late_carries, loop.span)

    def _update(self, carries: Iterable[tile.Carry], span: Span) -> None:
        homes = self._fusion.values.homes
        for carry in carries:
            if homes.get(carry.next.name) is not homes[carry.result.name]:
                self._fusion.write(carry.next, homes[carry.result.name], span)

    def _if(self, branch: tile.If) -> None:
        homes = {merge: self._stream.new_home(merge.result) for merge in branch.merges}
        sides = []
        for taken, statements in ((True, branch.then), (False, branch.otherwise)):
            with self._stream.nested() as body:
                self._statements(statements)
                for merge, home in homes.items():
                    self._fusion.write(merge.then if taken else merge.otherwise, home, branch.span)
            sides.append(tuple(body))
        for merge, home in homes.items():
            self._fusion.settle(merge.result, home)
        self._stream.now(core.If(self._context.facts.tidy(branch.condition), *sides))
