"""Finds the buffers that pass from one pipe to another, and where in the program each is held."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from tiledsl.ir import core
from tiledsl.ir.expr import Expr
from tiledsl.ir.tile import Side


@dataclass(eq=False)
class Scope:
    """One body. `at` numbers its statements in the order of the whole program, with one more entry for its end."""

    body: core.Body
    parent: tuple[Scope, int] | None
    loop: core.Loop | None  # the innermost one around it
    depth: int
    continues: bool = False  # whether its stages are those of its parent
    at: list[int] = field(default_factory=list)
    stages: list[int] = field(default_factory=list)

    @cached_property
    def phase(self) -> int:
        """How many rendezvous of all cores come before it."""
        if self.parent is None:
            return 0
        scope, at = self.parent
        return scope.phase + sum(isinstance(stmt, core.GridBarrier) for stmt in scope.body[:at])

    @property
    def pipeline(self) -> Scope:
        """The outermost body that shares its stages."""
        return self.parent[0].pipeline if self.parent and self.continues else self


class Hold(NamedTuple):
    """One end's use of a slot: from before statement `first`, in stage `start`, to after `last`, in stage `end`."""

    first: int
    last: int
    start: int
    end: int


@dataclass(eq=False)
class HandOff:
    """Buffers that are filled together, and the ranges of statements in `scope` that fill and empty them.

    If one core holds several slots at once, the slots are the buffers' pages, and `page` is the one in hand.
    """

    buffers: list[core.Buffer]
    scope: Scope
    filled: Hold
    emptied: Hold
    producer: core.Pipe
    consumer: core.Pipe
    side: Side
    crosses: bool
    copies: int
    page: Expr | None

    @property
    def kind(self) -> tuple[core.Pipe, core.Pipe, Side, bool, int, bool]:
        return self.producer, self.consumer, self.side, self.crosses, self.copies, self.page is None

    @cached_property
    def skewed(self) -> bool:
        """Whether other stages or trips of a pipeline run while it is held."""
        during = self.scope.body[self.filled.first : self.emptied.last + 1]
        spans_trips = any(isinstance(stmt, core.Loop) and stmt.continues for stmt in during)
        return spans_trips or self.filled.start != self.emptied.end

    @cached_property
    def held(self) -> range:
        """The part of the program in which a slot is taken. If it is skewed, that is all of its pipeline."""
        if self.skewed:
            return range(self.scope.pipeline.at[0], self.scope.pipeline.at[-1])
        return range(self.scope.at[self.filled.first], self.scope.at[self.emptied.last + 1])


class _Touch(NamedTuple):
    work: core.Work
    scope: Scope
    at: int
    stage: int

    def lifted(self) -> _Touch:
        """The touch as the body around its own sees it."""
        scope, at = self.scope.parent or (self.scope, self.at)
        return _Touch(self.work, scope, at, self.stage if self.scope.continues else scope.stages[at])

    def seen_from(self, scope: Scope) -> _Touch:
        return self if self.scope is scope else self.lifted().seen_from(scope)


def find_hand_offs(body: core.Body) -> list[HandOff]:
    """One for each buffer whose writer and reader are different pipes, in the order in which they are filled."""
    writes: dict[core.Buffer, list[_Touch]] = {}
    reads: dict[core.Buffer, list[_Touch]] = {}

    def survey(scope: Scope, count: int) -> int:
        stage = 0
        for at, stmt in enumerate(scope.body):
            stage = stmt.lag if isinstance(stmt, core.Stage) else stage
            scope.at.append(count)
            scope.stages.append(stage)
            count += 1
            if isinstance(stmt, core.Work):
                touch = _Touch(stmt, scope, at, stage)
                for table, touched in ((writes, stmt.writes), (reads, stmt.reads)):
                    for buffer in touched:
                        if isinstance(buffer, core.Buffer):
                            table.setdefault(buffer, []).append(touch)
            for inner in core.bodies(stmt):
                loop, continues = (stmt, stmt.continues) if isinstance(stmt, core.Loop) else (scope.loop, False)
                count = survey(Scope(inner, (scope, at), loop, scope.depth + 1, continues), count)
        scope.at.append(count)
        return count

    survey(Scope(body, None, None, 0), 0)
    return [
        _hand_off(buffer, writers, readers)
        for buffer, writers in writes.items()
        if (readers := reads.get(buffer)) and readers[0].work.pipe is not writers[0].work.pipe
    ]


def _hand_off(buffer: core.Buffer, writers: list[_Touch], readers: list[_Touch]) -> HandOff:
    producer, consumer = writers[0].work, readers[0].work
    writers = [touch for touch in writers if touch.work.pipe is producer.pipe]  # the consumer may work in place
    scope = _common_scope([writers[0], writers[-1], readers[0], readers[-1]])
    filled, emptied = _hold(writers, scope), _hold(readers, scope)
    side = producer.side or "vector"
    crosses = consumer.side != side
    copies, page = buffer.copies, None
    if (emptied.start if crosses else filled.start) != emptied.end:
        assert isinstance(producer, core.Move | core.Clear) and isinstance(producer.target, core.Tile)
        copies, page = buffer.pages, producer.target.page
    return HandOff([buffer], scope, filled, emptied, producer.pipe, consumer.pipe, side, crosses, copies, page)


def _common_scope(touches: list[_Touch]) -> Scope:
    """The innermost body that holds all the touches."""
    while any(touch.scope is not touches[0].scope for touch in touches):
        deepest = max(touch.scope.depth for touch in touches)
        touches = [touch.lifted() if touch.scope.depth == deepest else touch for touch in touches]
    return touches[0].scope


def _hold(touches: list[_Touch], scope: Scope) -> Hold:
    seen = [touch.seen_from(scope) for touch in touches]
    stages = [touch.stage for touch in seen]
    return Hold(seen[0].at, seen[-1].at, min(stages), max(stages))


def fill_together(hand_offs: list[HandOff], thrifty: bool = False) -> list[HandOff]:
    """Joins the hand-offs whose buffers are all filled before any is emptied, so that they share flags.

    Between cores they must also be emptied together, so that none reaches the other core later than it is needed,
    unless it must be `thrifty` with those flags.
    """
    joined: list[HandOff] = []
    alike: dict[object, list[int]] = {}  # places in `joined`
    for new in hand_offs:
        stages = new.filled.start, new.filled.end, new.emptied.start, new.emptied.end
        together = new.emptied if new.crosses and not thrifty else None
        places = alike.setdefault((new.scope, new.kind, new.page, stages, together), [])
        for at in places:
            old = joined[at]
            if max(old.filled.last, new.filled.last) < min(old.emptied.first, new.emptied.first):
                filled, emptied = _union(old.filled, new.filled), _union(old.emptied, new.emptied)
                joined[at] = replace(old, buffers=old.buffers + new.buffers, filled=filled, emptied=emptied)
                break
        else:
            places.append(len(joined))
            joined.append(replace(new))
    return joined


def _union(a: Hold, b: Hold) -> Hold:
    """Two holds in the same stages, as one."""
    return Hold(min(a.first, b.first), max(a.last, b.last), a.start, a.end)
