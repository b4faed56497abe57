"""Copy insertion: puts in UB what transfers, the scalar unit and later trips will look for there."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from tiledsl.analysis import dataflow as flow
from tiledsl.errors import Span
from tiledsl.ir import scheduled as sir
from tiledsl.ir.scheduled import Memory, Placed, placed
from tiledsl.ir.statement import Carry, Merge, Value, map_bodies, walk

from ..context import Context, Options


def insert_spills(program: sir.Program, options: Options) -> sir.Program:
    """Gives every reader that is not vector work a `Spill` of its own, and so does every source of a join.

    All values of a join can then share one buffer. A loop needs no spill to go on from a carried value of the loop
    around it that has no other use, nor to hand that value back. It needs the partition.
    """
    context = Context(program, options)
    return context.rewrite(lambda phase: _Spilling(phase.body, context).body(phase.body))


class _Spilling:
    def __init__(self, phase: sir.Body, context: Context) -> None:
        self._names = context.names
        # What is sent to another unit is spilled as soon as it is made, so that use ends before any loop starts.
        readers = (stmt for stmt in walk(phase) if not isinstance(stmt, sir.Copy | sir.Extract))
        self._uses = Counter(value.name for stmt in readers for value in flow.values_read(stmt))
        self._owner: dict[str, str] = {}  # for the values of a carry, the outermost one whose buffer they are in

    def body(self, body: sir.Body, carried: tuple[Value, ...] = ()) -> list[sir.Stmt]:
        result: list[sir.Stmt] = []
        for stmt in body:
            done = self._statement(stmt, carried, result)
            result.append(done)
        return result

    def _spill(self, value: Value, span: Span, body: list[sir.Stmt], axes: tuple[str, ...] | None = None) -> Value:
        spilled = Placed(self._names.fresh(f"{value.name}.ub"), value.dtype, axes or value.axes, Memory.UB)
        body.append(sir.Spill(spilled, value, span))
        return spilled

    def _statement(self, stmt: sir.Stmt, carried: tuple[Value, ...], before: list[sir.Stmt]) -> sir.Stmt:
        def spill(value: Value, axes: tuple[str, ...] | None = None) -> Value:
            is_elsewhere = placed(value).memory in (Memory.GM, Memory.L0C, Memory.RELAY)
            return value if is_elsewhere else self._spill(value, stmt.span, before, axes)

        if isinstance(stmt, sir.Load):
            return flow.Renaming({value.name: spill(value) for value in dict.fromkeys(flow.values_read(stmt))})(stmt)
        if isinstance(stmt, sir.Store) and stmt.gaps != "cover":
            index = tuple(spill(place) if isinstance(place, Value) else place for place in stmt.index)
            return replace(stmt, index=index, value=spill(stmt.value, stmt.axes), mask=stmt.mask and spill(stmt.mask))
        if isinstance(stmt, sir.Sort):  # the sort unit can read a carried value where that lies
            in_place = () if stmt.bits else self._owner
            moved = (
                each for each in flow.values_read(stmt) if each.name not in in_place or each.axes != stmt.order(each)
            )
            return flow.Renaming({each.name: spill(each, stmt.order(each)) for each in dict.fromkeys(moved)})(stmt)
        if isinstance(stmt, sir.Interleave):
            return replace(stmt, parts=tuple(spill(part, stmt.result.axes) for part in stmt.parts))
        if isinstance(stmt, sir.Copy | sir.Extract):
            return replace(stmt, source=spill(stmt.source))
        if isinstance(stmt, sir.For):
            return self._loop(stmt, carried, before)
        if isinstance(stmt, sir.If):
            return self._branch(stmt)
        return map_bodies(stmt, self.body)

    def _loop(self, loop: sir.For, carried: tuple[Value, ...], before: list[sir.Stmt]) -> sir.For:
        inits = []
        for carry in loop.carries:
            in_place = carry.init in carried and self._uses[carry.init.name] == 1
            inits.append(carry.init if in_place else self._spill(carry.init, loop.span, before, carry.inner.axes))
            owner = self._owner[carry.init.name] if in_place else carry.inner.name
            self._owner.update({carry.inner.name: owner, carry.result.name: owner})
        body, carries = self.body(loop.body, loop.parameters), []
        for carry, init in zip(loop.carries, inits, strict=True):
            in_place = self._owner.get(carry.next.name) == self._owner[carry.inner.name]
            following = carry.next if in_place else self._spill(carry.next, loop.span, body, carry.inner.axes)
            carries.append(Carry(carry.inner, init, following, carry.result))
        return replace(loop, carries=tuple(carries), body=tuple(body))

    def _branch(self, branch: sir.If) -> sir.If:
        then, otherwise = self.body(branch.then), self.body(branch.otherwise)
        merges = tuple(
            Merge(
                merge.result,
                self._spill(merge.then, branch.span, then, merge.result.axes),
                self._spill(merge.otherwise, branch.span, otherwise, merge.result.axes),
            )
            for merge in branch.merges
        )
        return replace(branch, then=tuple(then), otherwise=tuple(otherwise), merges=merges)
