"""`td.tasks` and `td.steps` loops, and the values that they carry."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, replace

from tiledsl.dtypes import i32, i64
from tiledsl.errors import KernelError
from tiledsl.frontend import joins, memory
from tiledsl.frontend.builder import expr_of, tile_of
from tiledsl.frontend.calls import Calls
from tiledsl.frontend.joins import Kind
from tiledsl.frontend.values import Loop, TileRef, Unavailable, leaves, rebuilt
from tiledsl.ir import ops, tile
from tiledsl.ir.expr import eq, maximum, sym
from tiledsl.language.symbols import Each

Slot = tuple[str, int]  # a variable, and which of its leaves


@dataclass(slots=True)
class _Pass:
    """One reading of a loop's body. `lost` holds the variables that changed but cannot be carried."""

    body: list[tile.Stmt]
    inner: dict[Slot, tile.Value]
    kinds: dict[Slot, Kind]
    lost: dict[str, Unavailable]


class LoopReader:
    """Reads one loop. `run_body` interprets its statements in the current scope."""

    def __init__(self, python: Calls, node: ast.For, loop: Loop, run_body: Callable[[], None]) -> None:
        self.python, self.b, self.scope = python, python.b, python.scope
        self.node, self.loop, self.run_body = node, loop, run_body
        self.span, self.since = self.b.span, self.b.count
        self.targets = {each.id for each in ast.walk(node.target) if isinstance(each, ast.Name)}
        self.before = dict(self.scope.variables)
        self.variables = tuple(self._new_axis(size) for size in loop.sizes)
        self.axes = tuple(variable.axis for variable in self.variables if variable.axis)

    def _new_axis(self, size: object) -> TileRef:
        if isinstance(size, Each):
            return self.b.new_axis(self.python.extent(size.size), "each")
        extent = self.python.extent(size)
        return self.b.new_axis(extent, "each" if extent.name and extent.name == self.b.signature.cards else "tiled")

    def _run(self, entered: dict[str, object]) -> tuple[list[tile.Stmt], set[str]]:
        """Interprets the body from the variables `entered`. Gives its statements and which of those it read."""
        self.scope.variables, first_read = dict(entered), len(self.scope.reads)
        self.b.span = self.span
        self.python.assign(self.node.target, self.variables[0] if len(self.variables) == 1 else self.variables)
        with self.b.block([]) as body:
            self.run_body()
        self.b.span = self.span
        return body, {name for name, value in self.scope.reads[first_read:] if entered.get(name, entered) is value}

    def _leave(self, lost: dict[str, Unavailable]) -> None:
        """Goes back to the variables from before the loop. Those that it made are gone."""
        for name in self.targets | (self.scope.variables.keys() - self.before.keys()):
            fix = f"use it inside the loop, or give {name} a value before the loop to carry it"
            if self.loop.is_tasks:
                fix = "pass results from one task loop to the next in a td.Scratch tensor"
            elif name in self.targets:
                fix = "indent this into the loop, or make a new axis with another loop"
            lost[name] = Unavailable(f"{name} belongs to the loop at line {self.span.line}, which has ended", fix)
        self.scope.variables = self.before | lost

    def read_tasks(self) -> None:
        b = self.b
        if b.task_axes is not None:
            raise b.refuse("task loops do not nest", "list all their sizes in one td.tasks, or use td.steps inside")
        if b.stmts is not b.top:
            raise b.refuse(
                "a task loop cannot be inside td.steps or an `if`", "make it the outermost, and move those in"
            )
        if not self.axes:
            raise b.refuse("td.tasks needs at least one size", "write td.tasks(M)")
        b.task_axes = tuple(axis.name for axis in self.axes)
        body, read = self._run(self.before)
        b.task_axes = None
        lost = {}
        for name, old in self.before.items():
            if name not in self.targets and not joins.is_same(old, self.scope.variables[name]):
                lost[name] = Unavailable(
                    f"{name} is changed in a task loop, but tasks are independent and carry nothing",
                    "use td.steps to carry it, or a new variable inside the loop",
                )
                if name in read:
                    self._refuse_at_assignment(name, lost[name])
        b.emit(tile.Tasks(self.axes, tuple(body), self.span))
        self._leave(lost)

    def _assignments(self) -> list[ast.Name]:
        nodes = (node for stmt in self.node.body for node in ast.walk(stmt))
        return [node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]

    def _refuse_at_assignment(self, name: str, problem: Unavailable) -> None:
        self.python.at(next((node for node in self._assignments() if node.id == name), self.node))
        raise self.b.refuse(problem.cause, problem.fix)

    def read_steps(self) -> None:
        b, (axis,) = self.b, self.axes
        start, stop = self._bounds(axis)
        kinds, numbers = self._guess(), {}
        try:
            with self.python.undone_if_refused():
                reading = self._read(kinds)
        except KernelError as refusal:  # perhaps of a constant that is only the start of a carried value
            numbers = self._integers()
            if not numbers:
                raise
            kinds |= numbers
            reading = self._read_or(kinds, refusal)
        if reading.kinds != {slot: kind for slot, kind in kinds.items() if slot[0] not in reading.lost}:
            kinds = {slot: kind for slot, kind in numbers.items() if reading.kinds.get(slot) == kind}
            reading = self._read(kinds) if kinds else reading
            while kinds != (grown := kinds | reading.kinds) or reading.inner.keys() != kinds.keys():
                kinds, reading = grown, self._read(grown)
        b.rows.pop(axis.name, None)
        after = self.scope.variables
        carries = {slot: self._carry(slot, reading, after) for slot in reading.inner if slot[0] not in reading.lost}
        b.emit(tile.Steps(axis, start, stop, tuple(carries.values()), tuple(reading.body), self.span))
        self._leave(reading.lost)
        self.scope.variables = self._with(self.scope.variables, {slot: c.result for slot, c in carries.items()}, kinds)

    def _bounds(self, axis: tile.Axis) -> list[tile.Place | None]:
        b = self.b
        bounds = [
            None if bound is None else memory.integer_operand(b, bound, "a bound")
            for bound in (self.loop.start, self.loop.stop)
        ]
        rows = b.joined(bound.axes for bound in bounds if bound is not None)
        if rows and axis.kind == "each":
            cause = f"a td.each loop needs scalar bounds, but these differ for each {b.listed(rows)}"
            raise b.refuse(
                cause, "walk those rows with td.each too, drop td.each here, or carry td.where(i < stop, new, old)"
            )
        if len(rows) > 1:
            raise b.refuse(f"start and stop have different axes: {b.listed(rows)}", "walk one of them with td.each")
        if rows:
            b.rows[axis.name] = rows[0]
        return [
            None if bound is None else bound.expr or b.value_of(bound, ops.index_dtype(bound.dtype)) for bound in bounds
        ]

    def _guess(self) -> dict[Slot, Kind]:
        """Tiles that the body seems to assign keep their type. That is usually right, and then one reading does."""
        names = dict.fromkeys(node.id for node in self._assignments())
        return {
            (name, at): Kind(leaf.dtype, leaf.axes, leaf.weak)
            for name in names
            if name in self.before and name not in self.targets
            for at, leaf in enumerate(leaves(self.before[name]))
            if isinstance(leaf, TileRef) and leaf.value is not None and leaf.expr is None
        }

    def _integers(self) -> dict[Slot, Kind]:
        """The integer constants that the body seems to assign."""
        kinds = {}
        for name in dict.fromkeys(node.id for node in self._assignments() if node.id not in self.targets):
            for at, leaf in enumerate(leaves(self.before.get(name))):
                if type(leaf) is int:
                    kinds[name, at] = Kind(i32, (), weak=True)
                elif isinstance(leaf, TileRef) and leaf.is_pure:
                    kinds[name, at] = Kind(leaf.dtype, (), leaf.weak)
        return kinds

    def _read_or(self, kinds: dict[Slot, Kind], refusal: KernelError) -> _Pass:
        try:
            return self._read(kinds)
        except KernelError:
            raise refusal from None

    def _with(
        self, variables: dict[str, object], values: dict[Slot, tile.Value], kinds: dict[Slot, Kind]
    ) -> dict[str, object]:
        """`variables`, with `values` in their slots."""
        changed = dict(variables)
        for name in dict.fromkeys(name for name, _ in values):
            entries = [
                tile_of(values[name, at], weak=kinds[name, at].weak) if (name, at) in values else leaf
                for at, leaf in enumerate(leaves(self.before[name]))
            ]
            changed[name] = rebuilt(self.before[name], iter(entries))
            self.b.name(changed[name], name)
        return changed

    def _read(self, kinds: dict[Slot, Kind]) -> _Pass:
        """Reads the body as if it carried `kinds`, and finds what it does carry."""
        inner = {slot: self.b.new_value(kind.dtype, kind.axes) for slot, kind in kinds.items()}
        self.b.folded |= {value.name for value in inner.values() if self.axes[0].kind == "tiled"}
        entered = self._with(self.before, inner, kinds)
        entered |= {name: self._entering(name, entered[name]) for name, _ in kinds}
        body, read = self._run(entered)
        reading = _Pass(body, inner, {}, {})
        for name, old in entered.items():
            new = self.scope.variables[name]
            if name in self.targets or new is old:
                continue
            found = joins.mismatch(name, old, new) or self._changes(name, old, new)
            if not isinstance(found, Unavailable):
                reading.kinds.update(found)
            elif name in read:
                self._refuse_at_assignment(name, found)
            else:
                reading.lost[name] = found
        return reading

    def _entering(self, name: str, value: object) -> object:
        """A carried integer, marked with the Python number that it still is in the first step."""
        start, (axis,) = self.before[name], self.axes
        origin = expr_of(self.b.operand(0 if self.loop.start is None else self.loop.start))
        is_wide = isinstance(value, TileRef) and value.dtype in (i32, i64) and not value.weak
        if not (is_wide and type(start) is int and start and axis.kind == "each") or origin is None:
            return value
        assert isinstance(value, TileRef)
        return replace(value, narrow=((eq(sym(axis.name), maximum(origin, 0)), start),))

    def _changes(self, name: str, old: object, new: object) -> dict[Slot, Kind] | Unavailable:
        kinds = {}
        for at, pair in enumerate(zip(leaves(old), leaves(new), strict=True)):
            if not joins.is_same(*pair):
                kind = joins.joined_kind(self.b, name, pair, self.since, in_loop=True)
                if isinstance(kind, Unavailable):
                    return kind
                kinds[name, at] = kind
        return kinds

    def _carry(self, slot: Slot, reading: _Pass, after: dict[str, object]) -> tile.Carry:
        b, (name, at), inner = self.b, slot, reading.inner[slot]
        self.scope.reads.append((name, self.before[name]))
        init = b.value_of(b.operand(leaves(self.before[name])[at]), inner.dtype, inner.axes)
        with b.block(reading.body):
            following = b.value_of(b.operand(leaves(after[name])[at]), inner.dtype, inner.axes)
        for value in (init, following):
            b.fallback_names.setdefault(value.name, name)
        return tile.Carry(inner, init, following, b.new_value(inner.dtype, inner.axes))
