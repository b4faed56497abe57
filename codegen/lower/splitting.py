"""Divides a reduction among cores: one task loop computes the parts, and a second merges them in order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tiledsl.codegen.lower import dataflow as flow
from tiledsl.codegen.lower.context import Context, Phases
from tiledsl.codegen.lower.geometry import edges
from tiledsl.codegen.lower.layout import Layout
from tiledsl.dtypes import bool_
from tiledsl.errors import ScheduleError
from tiledsl.ir import expr as ex
from tiledsl.ir import tile
from tiledsl.ir.tile import Body, Value

_MERGE_TILE = 8192  # the most lanes in a tile of parts, so that it fits UB whatever the cube took


@dataclass(frozen=True, slots=True)
class _Combined:
    """Carries that one combiner updates together. `state_first` says that they are its left operand."""

    call: tile.Combine
    carries: tuple[tile.Carry, ...]
    state_first: bool

    @property
    def news(self) -> tuple[Value, ...]:
        half = len(self.carries)
        return self.call.args[half:] if self.state_first else self.call.args[:half]


@dataclass(frozen=True, slots=True)
class _Updates:
    """How each carried value of a loop is updated: by one operation, keyed by its `inner` name, or by a combiner."""

    simple: dict[str, str]
    combined: tuple[_Combined, ...]


def splittable(tasks: tile.Tasks) -> Iterator[tuple[tile.Steps, _Updates]]:
    """The loops of a task that may be divided among cores."""
    written = flow.written(tasks.body)
    for at, loop in enumerate(tasks.body):
        if not (isinstance(loop, tile.Steps) and loop.carries) or flow.written(loop.body):
            continue
        if isinstance(loop.start, Value) or isinstance(loop.stop, Value):
            continue
        # What precedes the loop runs in both task loops, its stores only in the second.
        read = {stmt.tensor for stmt in tile.walk(tasks.body[: at + 1]) if isinstance(stmt, tile.Load)}
        if read & written & flow.written(tasks.body[:at]):
            continue
        if updates := _updates(loop):
            yield loop, updates


def _updates(loop: tile.Steps) -> _Updates | None:
    uses = flow.use_counts((loop,))
    by_inner = {carry.inner: carry for carry in loop.carries}
    combined = []
    for call in loop.body:
        if not isinstance(call, tile.Combine):
            continue
        half = len(call.results)
        for state_first, state in ((True, call.args[:half]), (False, call.args[half:])):
            carries = tuple(by_inner[value] for value in state if value in by_inner)
            closed = all(uses[value.name] == 1 for value in (*state, *call.results))
            if closed and tuple(carry.next for carry in carries) == call.results:
                combined.append(_Combined(call, carries, state_first))
    taken = {carry for group in combined for carry in group.carries}
    simple = {carry.inner.name: _operation(carry, loop.body, uses) for carry in loop.carries if carry not in taken}
    return _Updates(simple, tuple(combined)) if all(simple.values()) else None


def _operation(carry: tile.Carry, body: Body, uses: Counter[str]) -> str:
    """The one operation by which a carried value becomes its next, if nothing else sees it on the way; else ''."""
    found: set[str] = set()
    current = carry.inner
    for stmt in body:
        if uses[current.name] != 1:
            return ""
        if isinstance(stmt, tile.Op) and current in stmt.args:
            found.add("add" if stmt.op == "sub" and stmt.args[0] == current else stmt.op)
            current = stmt.result
        elif isinstance(stmt, tile.Steps):
            for nested in stmt.carries:
                if nested.init == current:
                    found.add(_operation(nested, stmt.body, uses))
                    current = nested.result
    if current != carry.next or uses[current.name] != 1 or len(found) != 1:
        return ""
    return found.pop() if found <= {"add", "maximum", "minimum"} else ""


def split(phases: Phases, context: Context) -> Phases:
    """Splits the loops that the schedule names, where they qualify. The parts go through a workspace in GM.

    for m in tasks:                      for part, m in tasks:
        for k in steps: a += f(k)   ->       for k in steps of part: a += f(k);  parts[part, m] = a
        y[m] = g(a)                      for m in tasks:
                                             for part in steps: a += parts[part, m];  y[m] = g(a)
    """
    result: list[Body] = []
    for (tasks,) in phases:
        assert isinstance(tasks, tile.Tasks)
        while found := _next_split(tasks, context):
            parts, tasks = _Split(tasks, *found, context).apply()
            result.append((parts,))
        result.append((tasks,))
    return tuple(result)


def _next_split(tasks: tile.Tasks, context: Context) -> tuple[tile.Steps, _Updates, int] | None:
    if all(count == 1 for count in context.schedule.split.values()):
        return None
    for loop, updates in splittable(tasks):
        count = context.schedule.split.get(loop.axis.knob, 1)
        if count == 1:
            continue
        tiles = context.tile_count(loop.axis)
        if not context.facts.assume(tiles - count):
            count = context.facts.value(tiles)
            context.facts.assume(count - tiles)
            context.facts.assume(tiles - count)
        if count > 1:
            return loop, updates, count
    return None


class _Split:
    def __init__(self, tasks: tile.Tasks, loop: tile.Steps, updates: _Updates, count: int, context: Context) -> None:
        self._tasks, self._loop, self._updates, self._count, self._context = tasks, loop, updates, count, context
        self._at = tasks.body.index(loop)
        self._layout = Layout((tasks,), context)
        self._rows = tuple({*context.tile_axes(loop.start), *context.tile_axes(loop.stop)})
        self._workspaces: dict[str, tuple[tile.Tensor, tuple[ex.Expr, ...]]] = {}
        self._part = self._part_axis()
        self._seen = Value(context.names.fresh("seen"), bool_, self._rows)

    def apply(self) -> tuple[tile.Tasks, tile.Tasks]:
        self._context.independent.add(self._part.name)
        parts = self._parts()
        return parts, self._copy(self._merge())

    def _part_axis(self) -> tile.Axis:
        name = self._context.names.fresh(f"{self._loop.axis.knob}_part")
        return self._context.declare(tile.Axis(name, "", ex.const(self._count), "each"))

    def _parts(self) -> tile.Tasks:
        loop = self._loop
        build = flow.Builder(self._context.names, loop.span)
        build.body += _without_stores(self._tasks.body[: self._at])
        body, carries = list(loop.body), []
        for carry in loop.carries:
            op = self._updates.simple.get(carry.inner.name, "add")
            neutral = build.full(carry.inner.dtype, flow.identity(op, carry.inner.dtype), carry.inner.axes)
            carries.append(replace(carry, init=neutral))
        if self._updates.combined:
            carries = self._start_from_first(carries, body, build)
        start, stop = self._share()
        build.body.append(tile.Steps(loop.axis, start, stop, tuple(carries), tuple(body), loop.span))
        for carry in carries:
            tensor, index = self._workspace(carry.result)
            build.body.append(tile.Store(tensor.name, index, carry.result, None, False, loop.span))
        return tile.Tasks((*self._tasks.axes, self._part), tuple(build.body), self._tasks.span)

    def _start_from_first(
        self, carries: list[tile.Carry], body: list[tile.Stmt], before: flow.Builder
    ) -> list[tile.Carry]:
        """A combiner has no identity, so a part starts from its first step, and records whether it had one."""
        inside = flow.Builder(self._context.names, self._loop.span)
        seen = inside.value("seen", bool_, self._rows)
        firsts = {}
        for group in self._updates.combined:
            for carry, new in zip(group.carries, group.news, strict=True):
                self._refuse_dead_lanes(new)
                firsts[carry.inner] = inside.op("where", seen, carry.next, new, name=carry.inner.name)
        flag = tile.Carry(seen, before.full(bool_, 0, self._rows), inside.full(bool_, 1, self._rows), self._seen)
        body += inside.body
        return [*(replace(carry, next=firsts.get(carry.inner, carry.next)) for carry in carries), flag]

    def _refuse_dead_lanes(self, value: Value) -> None:
        sources, pending = flow.definitions((self._tasks,)), {value}
        while pending:
            source = sources.pop(pending.pop().name, None)
            if isinstance(source, tile.Op):
                pending.update(source.args)
            elif isinstance(source, tile.Load) and edges(source, self._context).dead:
                raise ScheduleError(
                    f"cannot split {self._loop.axis.knob}: its combiner gets lanes from outside {source.tensor}",
                    "leave out the split, or fill those lanes with td.where",
                    source.span,
                )

    def _share(self) -> tuple[ex.Expr, ex.Expr]:
        """One part's bounds: an even share of whole tiles."""
        loop, context = self._loop, self._context
        size = context.tiles[loop.axis.name].size
        low, high = (ex.ZERO, loop.axis.extent) if self._rows else context.limits(loop)
        if loop.start is None and loop.stop is None:
            context.never_empty.add(loop.axis.name)
        tiles = ex.ceil_quot(high if low == ex.ZERO and high == loop.axis.extent else ex.maximum(high - low, 0), size)
        part = ex.sym(self._part.name)
        start, stop = (low + ex.quot(tiles * at, self._count) * size for at in (part, part + 1))
        if self._rows and isinstance(loop.start, ex.Expr):
            start = ex.maximum(start, loop.start)
        return start, ex.minimum(stop, loop.stop) if isinstance(loop.stop, ex.Expr) else stop

    def _workspace(self, value: Value) -> tuple[tile.Tensor, tuple[ex.Expr, ...]]:
        """A scratch tensor with room for `value` from every task of every part, and this task's index into it."""
        context = self._context
        dims = [(ex.sym(self._part.name), self._part.extent)]
        for axis in self._tasks.axes:
            if axis.name not in value.axes:
                tiling = context.tiles[axis.name]
                dims.append((ex.quot(tiling.origin, tiling.size), ex.quot(axis.extent - 1, tiling.size) + 1))
        dims += [(ex.sym(name), context.axes[name].extent) for name in self._layout.order(value.axes)]
        index, shape = zip(*dims, strict=True)
        tensor = tile.Tensor(context.names.fresh(f"{value.name}_parts"), "scratch", value.dtype, shape)
        context.tensors[tensor.name] = tensor
        self._workspaces[value.name] = tensor, index
        return tensor, index

    def _merge(self) -> tile.Tasks:
        loop, names = self._loop, self._context.names
        part = self._part_axis()
        build = flow.Builder(names, loop.span)
        this_part = flow.Renaming(symbols={self._part.name: ex.sym(part.name)})

        def fetch(value: Value) -> Value:
            tensor, index = self._workspaces[value.name]
            return build.load(f"{value.name}_part", tensor, this_part(index), value.axes)

        nexts = {
            carry: build.op(self._updates.simple[carry.inner.name], carry.inner, fetch(carry.result))
            for carry in loop.carries
            if carry.inner.name in self._updates.simple
        }
        for group in self._updates.combined:
            state = tuple(carry.inner for carry in group.carries)
            news = tuple(fetch(carry.result) for carry in group.carries)
            build.body.append(replace(group.call, args=state + news if group.state_first else news + state))
            seen = fetch(self._seen)
            for carry in group.carries:
                nexts[carry] = build.op("where", seen, carry.next, carry.inner, name=carry.inner.name)
        carries = tuple(replace(carry, next=nexts[carry]) for carry in loop.carries)
        merge = tile.Steps(part, None, None, carries, tuple(build.body), loop.span)
        body = self._tasks.body
        return replace(self._tasks, body=(*body[: self._at], merge, *body[self._at + 1 :]))

    def _copy(self, tasks: tile.Tasks) -> tile.Tasks:
        """The same task loop under new names, since the first one keeps the old."""
        context, renaming = self._context, flow.Renaming()
        sizes = self._merge_sizes(tasks)
        steps = [stmt.axis for stmt in tile.walk(tasks.body) if isinstance(stmt, tile.Steps) and stmt.axis.knob]
        for axis in (*tasks.axes, *steps):
            old = context.tiles[axis.name]
            new = context.declare(replace(axis, name=context.names.fresh(axis.name)), sizes.get(axis.name, old.size))
            renaming.move(axis, new)
            renaming.symbols[str(old.origin)] = context.tiles[new.name].origin
            if axis.name in context.independent:
                context.independent.add(new.name)
        renaming.refresh(flow.defined((tasks,)), context.names)
        return renaming(tasks)

    def _merge_sizes(self, tasks: tile.Tasks) -> dict[str, int]:
        """Fewer rows to a tile, so that as many cores merge as made parts. The workspace must be indexed by row."""
        context = self._context
        widest = max((carry.result.axes for carry in self._loop.carries), key=len)
        if len(widest) < 2 or any(isinstance(stmt, tile.Dot) for stmt in tile.walk(tasks.body)):
            return {}
        row, col = self._layout.order(widest)
        origin = str(context.tiles[row].origin)
        if row not in context.independent or origin in flow.needs(tasks):
            return {}
        rows = min(-(-context.tiles[row].size // self._count), _MERGE_TILE // max(context.tiles[col].size, 1))
        return {row: max(rows, 1)}


def _without_stores(body: Body) -> Body:
    return tuple(flow.map_bodies(stmt, _without_stores) for stmt in body if not isinstance(stmt, tile.Store))
