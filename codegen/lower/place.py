"""From the tile IR to the core IR: gives every value a buffer, and every statement a transfer or a pipe."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

from tiledsl.codegen.lower import dataflow as flow
from tiledsl.codegen.lower.context import Context, Phases
from tiledsl.codegen.lower.cube import Cube
from tiledsl.codegen.lower.dealing import Deal, length_of, task_count
from tiledsl.codegen.lower.fusion import Fusion
from tiledsl.codegen.lower.geometry import margins_of
from tiledsl.codegen.lower.homes import Home, dense_home
from tiledsl.codegen.lower.layout import Layout
from tiledsl.codegen.lower.ordering import overtakers
from tiledsl.codegen.lower.partition import cube_loads, has_dot
from tiledsl.codegen.lower.sharing import Share, halved_axis
from tiledsl.codegen.lower.signature import launch_frame
from tiledsl.codegen.lower.transfers import Route, holds, interleaving, window
from tiledsl.errors import Span
from tiledsl.ir import core, tile
from tiledsl.ir import expr as ex
from tiledsl.ir.expr import ZERO, Expr
from tiledsl.ir.tile import Value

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
    """Walks one phase. Loads are issued where they stand; vector work and its stores wait for the next `_flush`."""

    def __init__(self, phase: tile.Body, deal: Deal, tensors: Mapping[str, core.Tensor], context: Context) -> None:
        self._phase, self._deal, self._tensors, self._context = phase, deal, tensors, context
        statements = list(tile.walk(phase))
        self._layout = Layout(phase, context)
        self._sources = flow.definitions(phase)
        self._written = flow.written(phase)
        self._waits = overtakers(phase, context)
        self._direct = cube_loads(phase, context)
        dots = [stmt for stmt in statements if isinstance(stmt, tile.Dot)]
        self._factors = {value.name for dot in dots for value in (dot.a, dot.b)} - self._direct
        self._symbols = {name for stmt in statements for name in flow.symbols(stmt)}
        self._uses = Counter(value.name for stmt in statements for value in self._read_from_ub(stmt))
        axis = halved_axis(phase, self._direct, self._layout, context) if dots else None
        self._share = Share(context, bool(dots), axis)
        self._cube = Cube(context, self._layout, self._share)
        self._fusion = Fusion(context, self._layout, self._share, self._uses.copy(), self._sources)
        self._out: list[core.Stmt] = []
        self._after: list[core.Stmt] = []  # transfers of what the pending vector work computes
        self._awaited: dict[str, core.Body] = {}  # operands on their way to the cube, and what completes that
        self._spans: dict[object, Home] = {}  # buffers that interleaved accesses share
        self._starts: dict[str, Expr] = {}
        self._carried: set[str] = set()
        self._depth = 0

    def place(self) -> core.Body:
        wholes = [name for name, axis in self._context.axes.items() if axis.kind == "whole"]
        self._out += [let for name in wholes for let in self._share.lets(name)]
        self._statements(self._phase)
        self._flush()
        return tuple(self._out)

    def _read_from_ub(self, stmt: tile.Stmt) -> tuple[Value, ...]:
        if isinstance(stmt, tile.Load):
            return tuple(value for value in flow.operands(stmt) if not self._index_load(value))
        return () if isinstance(stmt, tile.Dot) else flow.operands(stmt)

    def _index_load(self, value: Value) -> tile.Load | None:
        """The load behind an integer tile, if the scalar unit can read its lanes from GM."""
        load = self._sources.get(value.name)
        plain = isinstance(load, tile.Load) and load.tensor not in self._written and not flow.operands(load)
        return load if plain and isinstance(load, tile.Load) else None

    def _flush(self) -> None:
        self._out += [*self._fusion.flush(), *self._after]
        self._after = []

    def _statements(self, body: tile.Body) -> None:
        for at, stmt in enumerate(body):
            if self._awaited and (needed := self._awaited.keys() & self._factors_in(stmt)):
                self._flush()
                self._out += [last for name in sorted(needed) for last in self._awaited.pop(name)]
            self._statement(stmt, body[at + 1 :])
            for value in flow.results(stmt):
                self._defined(value, stmt.span)

    @staticmethod
    def _factors_in(stmt: tile.Stmt) -> set[str]:
        return {value.name for dot in tile.walk((stmt,)) if isinstance(dot, tile.Dot) for value in (dot.a, dot.b)}

    def _statement(self, stmt: tile.Stmt, rest: tile.Body) -> None:
        match stmt:
            case tile.Load():
                self._load(stmt)
            case tile.Store():
                self._store(stmt, rest)
            case flow.Accumulate():
                loops = stmt.loops or ()
                first = ex.all_of(ex.eq(self._context.tiles[axis].origin, self._starts[axis]) for axis in loops)
                self._out += self._cube.multiply(stmt, ex.FALSE if stmt.loops is None else first)
            case tile.Op(result, "drain", (total,)):
                home = self._home(result, self._copies(result.name))
                self._out += self._cube.drain(total, home, stmt.span)
                self._fusion.arrive(result, home, stmt.span)
            case tile.Full() | tile.Scalar() | tile.Pos() | tile.Op() | tile.Reduce():
                self._fusion.compute(stmt)
            case tile.Steps():
                self._steps(stmt)
            case tile.If():
                self._if(stmt)
            case tile.Tasks():
                outer = self._enter()
                self._out += [let for axis in stmt.axes for let in self._share.lets(axis.name)]
                self._statements(stmt.body)
                body = self._leave(outer)
                self._out += self._deal.around(body, stmt.span)

    def _enter(self) -> tuple[list[core.Stmt], dict[str, core.Body], dict[object, Home], set[str]]:
        self._flush()
        outer = self._out, self._awaited, self._spans, self._carried
        self._out, self._awaited, self._spans, self._carried = [], {}, {}, set()
        self._depth += 1
        return outer

    def _leave(self, outer: tuple[list[core.Stmt], dict[str, core.Body], dict[object, Home], set[str]]) -> core.Body:
        self._flush()
        body = tuple(self._out)
        self._out, self._awaited, self._spans, self._carried = outer
        self._depth -= 1
        return body

    def _home(self, value: Value, copies: int = 1, pages: int = 1) -> Home:
        axes = self._layout.order(value.axes)
        return dense_home(value.name, value.dtype, axes, self._share.tiles, self._context, copies, pages)

    def _copies(self, name: str) -> int:
        schedule = self._context.schedule
        return schedule.buffers_of.get(name, schedule.buffers or 1) if self._depth else 1

    def _defined(self, value: Value, span: Span) -> None:
        """Sends a new value to the cube and to the scalar unit, if they use it."""
        if value.name in self._factors:
            home = self._home(value, self._copies(value.name))
            self._fusion.copy(value, home, span)
            send, self._awaited[value.name] = self._cube.receive(value, home, span)
            self._after += send
        source = self._sources.get(value.name)
        if value.name not in self._symbols or isinstance(source, tile.Load):
            return
        if isinstance(source, tile.Scalar) and value.dtype.size == 8:
            self._out.append(core.Let(value.name, source.expr))
            return
        home = self._home(value)
        self._fusion.copy(value, home, span)
        self._flush()
        self._out.append(core.Fetch(value.name, core.Tile(home.buffer), self._share.computes(()), span))

    def _fence(self, access: tile.Load | tile.Store, pipe: core.Pipe) -> core.Body:
        waits = self._waits.get(id(access))
        return () if waits is None else (core.Fence(pipe if waits else core.Pipe.ALL),)

    def _fetch(self, name: str, load: tile.Load, at: Mapping[str, Expr]) -> core.Fetch:
        source = window(load, self._tensors[load.tensor], at, None, self._context)
        return core.Fetch(name, source, holds(margins_of(load, self._context), self._context).substitute(at), load.span)

    def _readers(self, access: tile.Load | tile.Store, values: tuple[Value, ...]) -> dict[str, Home]:
        """Puts the tiles that steer an access row by row where the scalar unit can read them."""
        homes = {}
        for value in values:
            homes[value.name] = self._home(value)
            self._fusion.write(value, homes[value.name], access.span)
        return homes

    def _moves(self, route: Route, home: Home, access: tile.Load | tile.Store, steering: dict[str, Home]) -> core.Body:
        def read(value: Value, lanes: Mapping[str, Expr]) -> core.Fetch:
            name = self._context.names.fresh(f"{value.name}_here")
            if value.name not in steering and (load := self._index_load(value)):
                return self._fetch(
                    name, load, {axis: self._share.tiles[axis].origin + lanes[axis] for axis in value.axes}
                )
            row, col = ([ZERO, ZERO] + [lanes[axis] for axis in steering[value.name].axes])[-2:]
            return core.Fetch(name, core.Tile(steering[value.name].buffer, row, col), ex.TRUE, access.span)

        guard = (self._share.computes if isinstance(access, tile.Load) else self._share.exports)(route.axes)
        return route.moves(home, self._tensors[access.tensor], read, guard)

    def _load(self, load: tile.Load) -> None:
        context, result = self._context, load.result
        if id(load) in self._waits:
            self._flush()
            self._out += self._fence(load, core.Pipe.ALL)
        if not result.axes and result.dtype.kind != "float":
            self._out.append(self._fetch(result.name, load, {}))
            self._fusion.compute(tile.Scalar(result, ex.sym(result.name), load.span))
            return
        copies, pages, page = self._copies(load.tensor), 1, ZERO
        if axis := context.resident.get(result.name):
            copies = context.schedule.buffers_of.get(load.tensor, 1)
            pages, page = self._pages(axis)
        if result.name in self._direct:
            self._out += self._cube.load(load, self._tensors[load.tensor], copies, pages, page)
        if self._uses[result.name] or result.name in self._factors:
            self._fusion.arrive(result, self._load_to_ub(load, copies, pages, page), load.span)

    def _pages(self, axis: str) -> tuple[int, Expr]:
        """Room for every tile of an axis, and the page of the current one."""
        context, tiling = self._context, self._context.tiles[axis]
        pages = max(context.facts.value(context.tile_count(context.axes[axis])), 1)
        context.facts.assume(pages * tiling.size - context.axes[axis].extent)
        return pages, ex.quot(tiling.origin, tiling.size)

    def _load_to_ub(self, load: tile.Load, copies: int, pages: int, page: Expr) -> Home:
        shared = None if load.tensor in self._written else interleaving(load, self._context)
        access, residue, _ = shared or (load, 0, 1)
        key = access.tensor, access.index
        home = self._spans.get(key) if shared else None
        if home is None:
            steering = self._readers(load, self._read_from_ub(load))
            if steering:
                self._flush()
            route = Route(access, self._share.tiles, self._context, gapless=bool(shared))
            home = self._spans[key] = replace(route.home(copies, pages), page=page)
            self._out += [*route.lets, *self._moves(route, home, access, steering)]
        return replace(home, offset=home.offset + residue)

    def _store(self, store: tile.Store, rest: tile.Body) -> None:
        if self._cube.accumulates(store.value):
            self._out += [*self._fence(store, core.Pipe.FIX), *self._cube.store(store, self._tensors[store.tensor])]
            return
        shared = interleaving(store, self._context)
        if shared and (home := self._spans.get((store.tensor, shared[0].index, shared[1]))):
            del self._spans[store.tensor, shared[0].index, shared[1]]
            self._fusion.write(store.value, replace(home, offset=home.offset + shared[1]), store.span)
            self._store_if_complete(store, shared[0], home)
            return
        others = self._partners(store, rest) if shared else None
        access, residue, _ = shared if shared and others else (store, 0, 1)
        route = Route(access, self._share.tiles, self._context, gapless=bool(others))
        home = route.home(self._copies(store.tensor))
        self._out += route.lets
        self._fusion.write(store.value, replace(home, offset=home.offset + residue), store.span)
        if others:
            self._spans.update({(store.tensor, access.index, other): home for other in others})
            self._after += self._fence(store, core.Pipe.MTE3)
            return
        steering = self._readers(store, (store.mask,) if store.mask else ())
        self._after += [*self._fence(store, core.Pipe.MTE3), *self._moves(route, home, store, steering)]

    def _partners(self, store: tile.Store, rest: tile.Body) -> list[int] | None:
        """The residues of the stores that fill this one's gaps, if they follow before the tensor is used again."""
        found = interleaving(store, self._context)
        assert found
        base, residue, step = found
        missing = set(range(step)) - {residue}
        for stmt in rest:
            if tile.bodies(stmt) or not missing:
                break
            if isinstance(stmt, tile.Load | tile.Store) and stmt.tensor == store.tensor:
                other = interleaving(stmt, self._context) if isinstance(stmt, tile.Store) else None
                if not other or other[0].index != base.index or other[1] not in missing:
                    break
                missing.remove(other[1])
        return None if missing else [other for other in range(step) if other != residue]

    def _store_if_complete(self, store: tile.Store, base: tile.Load | tile.Store, home: Home) -> None:
        self._after += self._fence(store, core.Pipe.MTE3)
        if home not in self._spans.values():
            self._after += self._moves(Route(base, self._share.tiles, self._context, gapless=True), home, base, {})

    def _steps(self, loop: tile.Steps) -> None:
        context, homes = self._context, self._fusion.values.homes
        for carry in loop.carries:
            if carry.init.name in self._carried and self._uses[carry.init.name] == 1:
                home = homes[carry.init.name]  # the loop around this one has no other use for the buffer
            else:
                home = self._home(carry.result)
                self._fusion.write(carry.init, home, loop.span)
            self._fusion.settle(carry.inner, home)
            self._fusion.settle(carry.result, home)
        outer = self._enter()
        start, stop = (
            self._named(f"{loop.axis.name}_{end}", limit, outer[0])
            for end, limit in zip(("start", "stop"), context.limits(loop), strict=True)
        )
        self._starts[loop.axis.name] = start
        self._out += [*length_of(loop.axis, stop, context), *self._share.lets(loop.axis.name)]
        self._loop_body(loop)
        tiling, body = context.tiles[loop.axis.name], self._leave(outer)
        self._out.append(core.Loop(str(tiling.origin), start, stop, ex.const(tiling.size), body, loop.span))

    def _named(self, name: str, value: Expr, where: list[core.Stmt]) -> Expr:
        if all(isinstance(atom, str) for atom, _ in value.terms):
            return value
        where.append(core.Let(fresh := self._context.names.fresh(name), value))
        return ex.sym(fresh)

    def _loop_body(self, loop: tile.Steps) -> None:
        for carry in loop.carries:
            self._defined(carry.inner, loop.span)
        if not isinstance(loop, flow.Pipelined):
            self._carried = {carry.inner.name for carry in loop.carries}
            self._statements(loop.body)
            self._update(loop.carries, loop.span)
            return
        self._statements(loop.body[: loop.late])
        tiling = self._context.tiles[loop.axis.name]
        page = ex.rem(ex.quot(tiling.origin, tiling.size), 2)
        held = {
            value: replace(self._home(value, pages=2), page=page)
            for value in loop.crossing
            if not self._fusion.is_pure(value)
        }
        for value, home in held.items():
            self._fusion.hand_over(value, home, loop.span)
        self._update(tuple(carry for carry in loop.carries if carry not in loop.late_carries), loop.span)
        self._flush()
        self._out.append(core.NextStage())
        self._spans = {}
        for value, home in held.items():
            self._fusion.settle(value, home)
        self._statements(loop.body[loop.late :])
        self._update(loop.late_carries, loop.span)

    def _update(self, carries: tuple[tile.Carry, ...], span: Span) -> None:
        homes = self._fusion.values.homes
        for carry in carries:
            if homes.get(carry.next.name) is not homes[carry.result.name]:
                self._fusion.write(carry.next, homes[carry.result.name], span)

    def _if(self, branch: tile.If) -> None:
        homes = [self._home(merge.result) for merge in branch.merges]
        sides = []
        for body, values in (
            (branch.then, [merge.then for merge in branch.merges]),
            (branch.otherwise, [merge.otherwise for merge in branch.merges]),
        ):
            outer = self._enter()
            self._statements(body)
            for value, home in zip(values, homes, strict=True):
                self._fusion.write(value, home, branch.span)
            sides.append(self._leave(outer))
        for merge, home in zip(branch.merges, homes, strict=True):
            self._fusion.settle(merge.result, home)
        self._out.append(core.If(self._context.facts.tidy(branch.condition), *sides))
