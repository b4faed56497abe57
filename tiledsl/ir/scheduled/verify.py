"""Checks that a program keeps the rules that the scheduled IR's definition states. It may run after any pass."""

from __future__ import annotations

from collections.abc import Iterable
from typing import assert_never

from tiledsl.analysis import dataflow as flow
from tiledsl.dtypes import bool_, f8e4m3, f16, f32, i32, i64, u8
from tiledsl.errors import CheckError
from tiledsl.ir import core, tile
from tiledsl.ir import scheduled as sir
from tiledsl.ir.expr import Expr
from tiledsl.ir.scheduled import Memory, Placed
from tiledsl.ir.statement import Loop, Place, Value
from tiledsl.ir.tile.verify import Rules, Visible, same_type

_VECTOR = (Memory.SCALAR, Memory.REGISTER, Memory.RECOMPUTED, Memory.UB)
_COPIES = {
    Memory.L0C: (Memory.UB, Memory.RELAY, Memory.L1),
    Memory.RELAY: (Memory.UB, Memory.L1),
    **dict.fromkeys(_VECTOR, (Memory.L1, Memory.RELAY)),
}
_SPACES = {Memory.UB: core.Space.UB, Memory.L1: core.Space.L1, Memory.L0C: core.Space.L0C, Memory.RELAY: core.Space.GM}


def verify(program: sir.Program) -> None:
    """Raises `CheckError` at the first statement that breaks a rule."""
    _Verifier(program).check()


class _Verifier(Rules):
    def __init__(self, program: sir.Program) -> None:
        super().__init__(program)
        self.program = program
        self.accumulators: set[str] = set()
        self.buffers: dict[str, core.Buffer] = {}
        self.stages: dict[str, tuple[sir.For, int]] = {}  # for each value made in a pipeline: its outermost loop, too
        self.stage: list[tuple[sir.For, int]] = []  # the same for this place, in each pipeline around it

    def require(self, holds: object, rule: str) -> None:
        if not holds:
            raise CheckError(
                f"invalid scheduled IR: {rule}", "if tiledsl made this IR, please report the kernel", self.span
            )

    def check(self) -> None:
        visible = self.signature()
        visible |= dict.fromkeys((core.CORE, core.CORES, core.SUBCORE), i64)
        for name, axis in self.program.axes.items():
            self.require(name == axis.name and axis.size >= 0, f"axis {name} is declared wrongly")
            self.define(visible, name, None)
        self.enter(visible, (name for name, axis in self.program.axes.items() if axis.kind in ("whole", "spanned")))
        self.enter(visible, self.program.axes.keys() & {core.CARD, core.ROUND})
        for phase in self.program.phases:
            loops = [stmt for stmt in phase.body if isinstance(stmt, sir.Tasks | sir.For | sir.Steps)]
            self.require(loops and loops == [phase.body[-1]], "a phase ends in its one task loop")
            self.require(not phase.halves or phase.paired, "only a paired phase has halves")
            values = flow.defined(phase.body)
            self.require(len({isinstance(value, Placed) for value in values}) < 2, "only some values have a memory")
            self.statements(dict(visible), phase.body)

    def enter(self, visible: Visible, names: Iterable[str], symbols: bool = False) -> None:
        """Opens a loop over some axes. With `symbols`, the loop defines the origins and lengths of their tiles."""
        for name in names:
            self.require(name in self.program.axes and name not in visible, f"no loop can be over {name} here")
            axis = self.program.axes[name]
            if symbols and axis.kind == "tiled":
                visible |= dict.fromkeys(filter(None, (axis.origin.name, axis.length.name)), i64)
            visible[name] = tile.Axis(name, axis.knob, axis.extent, "each" if axis.kind == "each" else "tiled")
            self.enter(visible, [part.name for part in self.program.axes.values() if part.within == name])

    def whole(self, value: Value) -> Value:
        """A value as if its parts were the axes that they are within."""
        return Value(value.name, value.dtype, tuple(self.program.axes[axis].within or axis for axis in value.axes))

    def define_symbol(self, visible: Visible, name: str) -> None:
        is_origin = name in self.program.axes and self.program.axes[name].kind == "each"
        self.require(is_origin or name not in visible, f"{name} is shadowed")
        visible.setdefault(name, i64)

    def define_values(self, visible: Visible, values: Iterable[Value]) -> None:
        for value in values:
            super().define_values(visible, [value])
            if self.stage:
                self.stages[value.name] = self.stage[-1]
            if isinstance(value, Placed) and (view := value.view):
                buffer = view.buffer
                self.require(
                    self.buffers.setdefault(buffer.name, buffer) == buffer, f"two buffers are named {buffer.name}"
                )
                is_packed = (value.memory, buffer.dtype, value.dtype) == (Memory.L1, u8, f8e4m3)
                fits = _SPACES.get(value.memory) is buffer.space and (buffer.dtype is value.dtype or is_packed)
                self.require(fits and set(view.axes) == set(value.axes), f"{value.name} does not fit its view")

    def axes_in(self, visible: Visible, place: Place) -> set[str]:
        if isinstance(place, Value) and place.name in self.stages:
            loop, stage = self.stages[place.name]
            early = any(pipeline is loop and lag < stage for pipeline, lag in self.stage)
            self.require(not early, f"{place.name} is read before its stage")
        if isinstance(place, Placed) and (view := place.view):
            for part in (view.offset, view.page, *(view.window or ())):
                super().axes_in(visible, part)
        return super().axes_in(visible, place)

    def statements(self, visible: Visible, body: sir.Body, loop: sir.For | None = None) -> None:
        for stmt in body:
            self.span = stmt.span
            if isinstance(stmt, sir.Stage) or (isinstance(stmt, sir.For) and stmt.continues):
                self.require(loop, "stages belong directly in a `for`")
            self.scheduled(visible, stmt, [self.axes_in(visible, place) for place in stmt.operands])
            self.span = stmt.span
            if not isinstance(stmt, sir.Preload | sir.Slices | sir.Call | sir.Block):
                self.define_values(visible, stmt.results)

    def scheduled(self, visible: Visible, stmt: sir.Stmt, axes: list[set[str]]) -> None:
        match stmt:
            case tile.Full() | tile.Scalar() | tile.Pos() | tile.Op() | tile.Reduce() | tile.Dot() | tile.Combine():
                self.computation(visible, stmt, axes)
                self.within(_VECTOR, *flow.values_read(stmt), *stmt.results)
            case tile.TopK():
                self.computation(visible, stmt, axes)
            case sir.Sort():
                keys, tags = (*stmt.sources, *stmt.results[:-1]), (*stmt.source_tags, stmt.tags)
                fits = {key.dtype for key in keys} == {i32 if stmt.bits else f32} and {tag.dtype for tag in tags} == {
                    i32
                }
                fits &= all(stmt.order(value)[:-1] == stmt.rows for value in (*keys, stmt.tags))
                self.require(fits, "a sort takes rows of f32 keys, or of i32 to select, and i32 tags")
                self.within([Memory.UB], *stmt.results)
            case sir.Keep() | sir.Shift() | sir.Deinterleave():
                self.require(same_type(stmt.result, *flow.values_read(stmt)), f"{stmt.result.name} changes its type")
                self.within(_VECTOR, *flow.values_read(stmt), stmt.result)
            case sir.Take():
                kept = (axes[0] - set(stmt.axes)).union(*axes[1:])
                fits = set(stmt.axes) <= axes[0] and len(stmt.indices) == len(stmt.axes)
                fits &= all(index.dtype.kind == "int" for index in stmt.indices if isinstance(index, Value))
                is_alike = (
                    stmt.result.dtype is (f16 if stmt.nibbles else stmt.source.dtype) and set(stmt.result.axes) == kept
                )
                self.require(fits and is_alike, f"{stmt.result.name} does not fit its source and its indices")
                self.within(_VECTOR, *flow.values_read(stmt), stmt.result)
            case sir.Spill() | sir.Interleave():
                dtypes = {value.dtype for value in flow.values_read(stmt)}
                fits = dtypes == {stmt.result.dtype} and set().union(*axes) <= set(stmt.result.axes)
                self.require(fits, f"{stmt.result.name} cannot hold its source")
                self.within(_VECTOR, *flow.values_read(stmt))
                self.within([Memory.UB], stmt.result)
            case sir.Copy():
                result, source = self.whole(stmt.result), self.whole(stmt.source)
                narrows = source.name in self.accumulators and result.dtype.bits == 16 and result.axes == source.axes
                self.require(narrows or same_type(result, source), f"{result.name} changes its type")
                self.within(_COPIES.get(stmt.source.memory, ()) if isinstance(stmt.source, Placed) else (), stmt.result)
            case sir.Load():
                held = self.tensors.get(stmt.tensor) if stmt.scales else None
                indexed = self.index(stmt.tensor, stmt.index, axes, (held or stmt.result).dtype)
                self.require(indexed == set(stmt.result.axes), "a load has the axes of its index")
                self.within([Memory.SCALAR, Memory.UB, Memory.L1], stmt.result)
                self.clipping(stmt, indexed)
            case sir.Store():
                self.scheduled_store(stmt, axes)
            case sir.Accumulator():
                self.within([Memory.L0C], stmt.result)
                self.accumulators.add(stmt.result.name)
            case sir.Accumulate():
                total, a, b = map(self.whole, (stmt.total, stmt.a, stmt.b))
                over = self.program.axes[stmt.over].within if stmt.over in self.program.axes else None
                seen = [set(axes) for axes in stmt.renamed or (a.axes, b.axes)]
                self.dot(tile.Dot(total, a, b, over or stmt.over, stmt.span), seen)
                self.require(set(stmt.loops or ()) <= visible.keys(), "a sum starts in a loop that is not around it")
                self.within([Memory.L0C], stmt.total)
                self.within([Memory.L1], stmt.a, stmt.b)
            case sir.Let() | sir.Counter():
                self.require(not any(axes), f"{stmt.name} is a scalar")
                self.define_symbol(visible, stmt.name)
            case sir.Extract():
                self.require(not axes[0] and stmt.source.dtype.kind != "float", f"{stmt.name} is an integer scalar")
                visible.setdefault(stmt.name, i64)
            case sir.Stage():
                self.require(stmt.lag >= 0, "a stage cannot run early")
                self.stage[-1] = self.stage[-1][0], stmt.lag
            case sir.Steps():
                self.loop(visible, stmt)
            case sir.For():
                self.require(not any(axes), "the bounds of a `for` are scalars")
                self.stage.append((self.stage.pop()[0] if stmt.continues else stmt, 0))
                self.loop(visible, stmt)
                self.stage[-1:] = [(self.stage[-1][0], 0)] if stmt.continues else []
            case sir.Tasks():
                self.enter(inside := dict(visible), stmt.axes, symbols=True)
                self.require(all(self.program.axes[name].parallel for name in stmt.axes), "task axes are parallel")
                self.statements(inside, stmt.body)
            case sir.If():
                self.require(not axes[0], "a condition has no tile axes")
                sides = dict(visible), dict(visible)
                self.statements(sides[0], stmt.then)
                self.statements(sides[1], stmt.otherwise)
                self.joins(stmt, *sides)
            case sir.Lookup():
                is_along = len(stmt.result.axes) == 1 and set().union(*axes) <= set(stmt.result.axes)
                self.require(is_along, "a lookup runs along one axis")
                self.require(set(stmt.effects.reads) <= self.tensors.keys(), "a lookup reads tensors")
                self.within([Memory.GM], stmt.result)
            case sir.Slices():
                self.define_symbol(inside := dict(visible), stmt.var)
                self.statements(inside, stmt.body)
                visible |= {value.name: value for value in stmt.results}
            case sir.Preload() | sir.Call():
                self.statements(dict(visible), stmt.body)
                visible |= {value.name: value for value in stmt.results}
            case sir.Block():
                self.statements(dict(visible), stmt.body)
                self.require(
                    all(set(each.result.axes) <= set(stmt.axes) for each in stmt.body), "a block lacks an axis"
                )
                visible |= {value.name: value for value in stmt.results}
            case _:
                assert_never(stmt)

    def within(self, memories: Iterable[Memory], *values: Value) -> None:
        for value in values:
            if isinstance(value, Placed):
                self.require(value.memory in memories, f"{value.name} cannot be in {value.memory} here")

    def clipping(self, access: sir.Transfer, indexed: set[str]) -> None:
        self.require(not access.route or set(access.route.axes) == indexed, "a route has the axes of its index")
        for margin in access.margins:
            tiled = {
                name for name in margin.symbols() & self.program.axes.keys() if self.program.axes[name].kind != "each"
            }
            rest = Expr(tuple(term for term in margin.terms if term[0] not in tiled), 0)
            self.require(len(tiled) < 2 and tiled <= indexed - rest.symbols(), f"{margin} does not cut along one axis")

    def scheduled_store(self, store: sir.Store, axes: list[set[str]]) -> None:
        self.require(
            store.tensor in self.tensors and self.tensors[store.tensor].role != "in", f"{store.tensor} is no output"
        )
        indexed = self.index(store.tensor, store.index, axes, self.tensors[store.tensor].dtype)
        self.require(set().union(*axes) == indexed == set(store.axes), "a store has the axes of its index")
        converts = store.value.name in self.accumulators
        self.require(
            converts or store.value.dtype is self.tensors[store.tensor].dtype, f"{store.tensor} has another dtype"
        )
        self.require(store.mask is None or store.mask.dtype is bool_, "a mask is bool_")
        self.within([*_VECTOR, Memory.L0C], store.value)
        self.clipping(store, indexed)

    def loop(self, visible: Visible, loop: sir.Steps | sir.For) -> None:
        inside = dict(visible)
        self.define_values(inside, loop.parameters)
        if isinstance(loop, sir.For):
            self.enter(inside, loop.axes)
            self.define_symbol(inside, loop.var)
        else:
            self.enter(inside, [loop.axis], symbols=True)
        self.statements(inside, loop.body, loop if isinstance(loop, sir.For) else None)
        self.joins(loop, visible, inside)

    def joins(self, stmt: Loop | sir.If, *scopes: Visible) -> None:
        """Each source of a join is defined in its scope. Once they have views, all its values have the same."""
        self.span = stmt.span
        for join in stmt.joins:
            for scope, source in zip(scopes, join.sources, strict=True):
                super().axes_in(scope, source)
            values = *join.sources, *join.targets
            self.require(same_type(*values), f"{join.result.name} changes its type")
            views = {value.view for value in values if isinstance(value, Placed)}
            self.require(len(views) < 2, f"the values of {join.result.name} are in different buffers")
