"""Finds the buffers that pass from one pipe to another, and where in the program each is held."""

from __future__ import annotations

from dataclasses import dataclass, field

from tiledsl.ir import core
from tiledsl.ir.tile import Side


@dataclass(eq=False)
class Scope:
    """One body. `at` numbers its statements in the order of the whole program, with one more entry for its end."""

    body: core.Body
    parent: tuple[Scope, int] | None
    loop: core.Loop | None  # the innermost one around it
    depth: int
    at: list[int] = field(default_factory=list)


@dataclass(eq=False)
class HandOff:
    """Buffers that are filled together, and the ranges of statements in `scope` that fill and empty them."""

    buffers: list[core.Buffer]
    scope: Scope
    filled: tuple[int, int]
    emptied: tuple[int, int]
    producer: core.Pipe
    consumer: core.Pipe
    side: Side
    crosses: bool
    copies: int

    @property
    def kind(self) -> tuple[core.Pipe, core.Pipe, Side, bool, int]:
        return self.producer, self.consumer, self.side, self.crosses, self.copies

    @property
    def held(self) -> range:
        """The part of the program in which a slot is taken. Across the stages of a loop, that is all of the loop."""
        scope, first, last = self.scope, self.filled[0], self.emptied[1]
        if any(isinstance(stmt, core.NextStage) for stmt in scope.body[first:last]):
            return range(scope.at[0], scope.at[-1])
        return range(scope.at[first], scope.at[last + 1])


@dataclass(frozen=True, slots=True)
class _Touch:
    work: core.Work
    scope: Scope
    at: int


def find_hand_offs(body: core.Body) -> list[HandOff]:
    """One for each buffer whose writer and reader are different pipes, in the order in which they are filled."""
    writes: dict[core.Buffer, list[_Touch]] = {}
    reads: dict[core.Buffer, list[_Touch]] = {}

    def survey(scope: Scope, count: int) -> int:
        for at, stmt in enumerate(scope.body):
            scope.at.append(count)
            count += 1
            if isinstance(stmt, core.Work):
                touch = _Touch(stmt, scope, at)
                for table, touched in ((writes, stmt.writes), (reads, stmt.reads)):
                    for buffer in touched:
                        if isinstance(buffer, core.Buffer):
                            table.setdefault(buffer, []).append(touch)
            for inner in core.bodies(stmt):
                loop = stmt if isinstance(stmt, core.Loop) else scope.loop
                count = survey(Scope(inner, (scope, at), loop, scope.depth + 1), count)
        scope.at.append(count)
        return count

    survey(Scope(body, None, None, 0), 0)
    found = []
    for buffer, writers in writes.items():
        readers = reads.get(buffer)
        producer = writers[0].work
        if readers and readers[0].work.pipe is not producer.pipe:
            consumer = readers[0].work
            scope, places = _common_scope([writers[0], writers[-1], readers[0], readers[-1]])
            side = producer.side or "vector"
            filled, emptied = (places[0], places[1]), (places[2], places[3])
            crosses = consumer.side != side
            found.append(
                HandOff([buffer], scope, filled, emptied, producer.pipe, consumer.pipe, side, crosses, buffer.copies)
            )
    return found


def _common_scope(touches: list[_Touch]) -> tuple[Scope, list[int]]:
    """The innermost body that holds all the touches, and the statement in it that holds each."""
    places = [(touch.scope, touch.at) for touch in touches]
    while any(scope is not places[0][0] for scope, _ in places):
        deepest = max(scope.depth for scope, _ in places)
        places = [scope.parent or (scope, at) if scope.depth == deepest else (scope, at) for scope, at in places]
    return places[0][0], [at for _, at in places]


def fill_together(hand_offs: list[HandOff]) -> list[HandOff]:
    """Joins the hand-offs of one core whose buffers are all filled before any is emptied, so that they share flags."""
    joined: list[HandOff] = []
    for new in hand_offs:
        for old in joined:
            filled = min(old.filled[0], new.filled[0]), max(old.filled[1], new.filled[1])
            emptied = min(old.emptied[0], new.emptied[0]), max(old.emptied[1], new.emptied[1])
            if old.scope is new.scope and old.kind == new.kind and not old.crosses and filled[1] < emptied[0]:
                old.buffers, old.filled, old.emptied = old.buffers + new.buffers, filled, emptied
                break
        else:
            joined.append(HandOff(**vars(new)))
    return joined
