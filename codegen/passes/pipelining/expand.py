"""The expander of software pipelines: turns loops whose statements have stages into plain loops.

A pipeline is a nest of loops, and its beat is one trip of the innermost. A statement of stage `s` runs `s` beats after
the beat that it belongs to, whichever trips of the outer loops have begun by then. So the first stage stays where it
is, and all later ones move into the innermost loop, where they see their scalars through `Delay`s:

    for task:                          for task, and `lag` more:
        a0; Stage(1); a1                   if task is live: a0
        for j:                             for j, at least once:
            b0; Stage(1); b1       ->          if j is live: b0
        Stage(1); c1                           if, a beat ago, j was the first of a live task: a1
                                               if, a beat ago, j was live: b1
                                               if, a beat ago, j was the last of a live task: c1

A trip that is not live is a bubble: it starts nothing, and moves the later stages on.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TypeGuard

from tiledsl.ir import core
from tiledsl.ir import expr as ex
from tiledsl.ir.expr import TRUE, Expr

from ...names import Unique
from ..context import Options

_Scalar = core.Let | core.Delay | core.ScalarLoad
_Stages = dict[int, list[core.Stmt]]


def expand_pipelines(program: core.Program, options: Options) -> core.Program:
    """Afterwards there is no `Stage`, and no loop `continues`. It needs sections, and expands each by itself.

    Every buffer that passes between stages must be deep enough already, and its hand-offs in place.
    """
    if not any(isinstance(stmt, core.Stage) for stmt in core.walk(program.body)):
        return program
    sections = (core.Section(side, _expanded(body, options.names.branch())) for side, body in program.sections.items())
    return replace(program, body=tuple(sections))


def _expanded(body: core.Body, names: Unique) -> core.Body:
    def rule(stmt: core.Stmt) -> core.Body:
        if isinstance(stmt, core.Loop) and not stmt.continues and any(map(_is_staging, stmt.body)):
            return _Expansion(stmt, names).body()
        return (stmt,)

    return core.expand(body, rule)


def _continues(stmt: core.Stmt) -> TypeGuard[core.Loop]:
    return isinstance(stmt, core.Loop) and stmt.continues


def _is_staging(stmt: core.Stmt) -> bool:
    return isinstance(stmt, core.Stage) or _continues(stmt)


@dataclass
class _Level:
    """One loop of the nest, with its statements by stage: those before the next loop, if any, and those after it.

    `scalars` are the definitions that more than one of those parts needs. `live`, `first` and `last` describe a trip.
    """

    loop: core.Loop
    before: _Stages = field(default_factory=dict)
    after: _Stages = field(default_factory=dict)
    symbols: dict[int, set[str]] = field(default_factory=dict)  # what each stage refers to
    scalars: list[_Scalar] = field(default_factory=list)
    live: Expr = TRUE
    first: Expr = TRUE
    last: Expr = TRUE

    @property
    def name(self) -> str:
        return self.loop.var.removesuffix("_at")

    def parts(self) -> Iterator[tuple[int, list[core.Stmt]]]:
        yield from self.before.items()
        yield from self.after.items()


def _levels(loop: core.Loop) -> tuple[list[_Level], set[str]]:
    """The levels of a nest from the outside in, and the symbols that it needs."""
    level, stage = _Level(loop), 0
    side, inner, shared = level.before, list[_Level](), set[str]()
    for stmt in loop.body:
        if isinstance(stmt, core.Stage):
            stage = stmt.lag
        elif _continues(stmt):
            side, (inner, shared) = level.after, _levels(stmt)
        else:
            side.setdefault(stage, []).append(stmt)
    for stage, part in level.parts():
        used = core.symbols(tuple(part))
        level.symbols.setdefault(stage, set()).update(used)
        shared |= used.difference(stmt.name for stmt in part if isinstance(stmt, _Scalar))
    for stmt in reversed(loop.body):
        if isinstance(stmt, core.Delay) or (isinstance(stmt, _Scalar) and stmt.name in shared):
            level.scalars.insert(0, stmt)
            shared |= core.symbols(stmt)
    moved = {stmt.name for stmt in level.scalars}
    for _, part in level.parts():
        part[:] = [stmt for stmt in part if not (isinstance(stmt, _Scalar) and stmt.name in moved)]
    return [level, *inner], shared | core.symbols((loop.start, loop.stop, loop.step))


class _Expansion:
    def __init__(self, loop: core.Loop, names: Unique) -> None:
        self._names = names
        self._levels = _levels(loop)[0]
        self._lag = max((stage for level in self._levels for stage, part in level.parts() if part), default=0)
        self._varying = {level.loop.var for level in self._levels}
        self._varying.update(stmt.name for level in self._levels for stmt in level.scalars)

    def body(self) -> core.Body:
        return self._loop(0, TRUE) if self._lag else self._unchanged(0)

    def _unchanged(self, depth: int) -> core.Body:
        """The nest on a core that has no late work in it."""
        if depth == len(self._levels):
            return ()
        level = self._levels[depth]
        body = *level.scalars, *level.before.get(0, ()), *self._unchanged(depth + 1), *level.after.get(0, ())
        return (replace(level.loop, body=body, continues=False),)

    def _loop(self, depth: int, outer_live: Expr) -> core.Body:
        level = self._levels[depth]
        loop, at, head = level.loop, ex.sym(level.loop.var), list[core.Stmt]()
        start, stop = loop.start, loop.stop
        if depth:
            start = self._let(f"{level.name}_first", ex.select(outer_live, start, 0), head) if start.terms else start
            stop = self._let(f"{level.name}_end", ex.select(outer_live, stop, 0), head)
            loop = replace(loop, start=start, stop=ex.maximum(stop, start + 1), continues=False)
        else:
            loop = replace(loop, stop=stop + loop.step * self._lag, pipeline=core.Pipeline(self._lag, self._kept()))
        body: list[core.Stmt] = []
        level.live = self._let(f"{level.name}_live", ex.lt(at, stop), body)
        level.first, level.last = ex.eq(at, start), ex.le(stop, at + loop.step)
        body += [_safe_in_bubbles(stmt, level.live) for stmt in level.scalars]
        body += _when(level.live, level.before.get(0))
        body += self._loop(depth + 1, level.live) if depth + 1 < len(self._levels) else self._late_stages()
        body += _when(level.live, level.after.get(0))
        return *head, replace(loop, body=tuple(body))

    def _let(self, hint: str, value: Expr, body: list[core.Stmt]) -> Expr:
        body.append(core.Let(name := self._names.fresh(hint), value))
        return ex.sym(name)

    def _late_stages(self) -> core.Body:
        delays: list[core.Stmt] = []
        work: list[core.Stmt] = []
        for stage in range(1, self._lag + 1):
            parts = [(hint, due, tuple(part)) for hint, due, part in self._parts_of(stage) if part]
            used = sorted(self._varying & {name for level in self._levels for name in level.symbols.get(stage, ())})
            late = {name: self._delay(name, ex.sym(name), stage, delays) for name in used}
            for hint, due, part in parts:
                work.append(core.If(self._delay(hint, due, stage, delays), core.substituted(self._apart(part), late)))
        return *delays, *work

    def _apart(self, part: core.Body) -> core.Body:
        """Renames what a part defines under a name of the loops that it moves into, as a reused operand's loop does."""
        definitions = (stmt for stmt in core.walk(part) if isinstance(stmt, core.Loop | _Scalar))
        own = (stmt.var if isinstance(stmt, core.Loop) else stmt.name for stmt in definitions)
        fresh = {name: self._names.fresh(name) for name in sorted(self._varying.intersection(own))}

        def rule(stmt: core.Stmt) -> core.Body:
            if isinstance(stmt, core.Loop):
                return (replace(stmt, var=fresh.get(stmt.var, stmt.var)),)
            return (replace(stmt, name=fresh.get(stmt.name, stmt.name)) if isinstance(stmt, _Scalar) else stmt,)

        symbols = {old: ex.sym(new) for old, new in fresh.items()}
        return core.substituted(core.expand(part, rule), symbols) if fresh else part

    def _parts_of(self, stage: int) -> Iterator[tuple[str, Expr, list[core.Stmt] | tuple[()]]]:
        """The work of a stage in the order of the source, each part with the beats in which it is due."""
        levels = self._levels
        for depth, level in enumerate(levels, 1):
            due = ex.all_of([level.live, *(inner.first for inner in levels[depth:])])
            yield f"{level.name}_{'opens' if levels[depth:] else 'live'}", due, level.before.get(stage, ())
        for depth, level in reversed(list(enumerate(levels, 1))):
            due = ex.all_of([level.live, *(inner.last for inner in levels[depth:])])
            yield f"{level.name}_closes", due, level.after.get(stage, ())

    def _delay(self, hint: str, value: Expr, stage: int, delays: list[core.Stmt]) -> Expr:
        delays.append(core.Delay(name := self._names.fresh(f"{hint}_lag{stage}"), value, stage))
        return ex.sym(name)

    def _kept(self) -> tuple[str, ...]:
        """The buffers that a late part shares with any other part: between the two, other trips come and go."""
        touched = [(stage, _buffers(part)) for level in self._levels for stage, part in level.parts()]
        counts = Counter(name for _, names in touched for name in names)
        return tuple(sorted({name for stage, names in touched if stage for name in names if counts[name] > 1}))


def _buffers(part: list[core.Stmt]) -> set[str]:
    works = (stmt for stmt in core.walk(tuple(part)) if isinstance(stmt, core.Work))
    return {each.name for work in works for each in (*work.reads, *work.writes) if _in_ub(each)}


def _in_ub(storage: core.Storage) -> bool:
    return isinstance(storage, core.Buffer) and storage.space is core.Space.UB


def _when(condition: Expr, part: list[core.Stmt] | None) -> core.Body:
    return (core.If(condition, tuple(part)),) if part else ()


def _safe_in_bubbles(stmt: _Scalar, live: Expr) -> _Scalar:
    """In a bubble the loop's variables are out of range, so nothing may be read, divided or counted there."""
    if isinstance(stmt, core.ScalarLoad):
        return replace(stmt, when=ex.all_of([live, stmt.when]))
    if isinstance(stmt, core.Delay):
        return replace(stmt, value=ex.select(live, stmt.value, ex.sym(stmt.name)))
    return replace(stmt, value=ex.select(live, stmt.value, 0)) if _divides(stmt.value) else stmt


def _divides(value: Expr) -> bool:
    """Whether it has a division that relies on its divisor not being 0."""
    calls = (atom for atom, _ in value.terms if isinstance(atom, ex.Call))
    return any((call.op in ("quot", "rem") and call.args[1].terms) or any(map(_divides, call.args)) for call in calls)
