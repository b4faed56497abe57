"""Finds the loops in which the cube would wait for the vector cores, and cuts them in two stages."""

from __future__ import annotations

from tiledsl.codegen.lower import dataflow as flow
from tiledsl.codegen.lower import nodes
from tiledsl.codegen.lower.context import Context, Phases
from tiledsl.codegen.lower.partition import cube_loads, has_dot
from tiledsl.ir import tile
from tiledsl.ir.tile import Body, Stmt
from tiledsl.ir.tile_flow import results


def stage(phases: Phases, context: Context) -> Phases:
    """Where one dot's result comes back to the cube as another's operand, delays the second dot by a trip.

    The cube then starts the next tile's first dot while the vector cores work on this one's. No bit changes.
    """
    if context.schedule.buffers == 1:
        return phases
    staged = tuple(_body(phase, cube_loads(phase, context)) if has_dot(phase) else phase for phase in phases)
    for loop in (stmt for phase in staged for stmt in tile.walk(phase) if isinstance(stmt, tile.Steps)):
        if (inner := _only_work(loop)) and context.facts.assume(context.tiles[inner.name].size - inner.extent):
            context.paced_by[inner.name] = loop.axis.name
    return staged


def _only_work(loop: tile.Steps) -> tile.Axis | None:
    """The axis of a pipelined loop that is all of this one's body, but for scalars: the rows of a page in a cache."""
    work = [stmt for stmt in loop.body if isinstance(stmt, tile.Steps | tile.If | tile.Store | tile.Dot)]
    return work[0].axis if len(work) == 1 and isinstance(work[0], nodes.Pipelined) else None


def _body(body: Body, direct: set[str]) -> Body:
    staged = (flow.map_bodies(stmt, lambda inner: _body(inner, direct)) for stmt in body)
    return tuple(_cut(stmt, direct) or stmt if isinstance(stmt, tile.Steps) else stmt for stmt in staged)


def _dots(stmt: Stmt) -> list[tile.Dot]:
    return [inner for inner in tile.walk((stmt,)) if isinstance(inner, tile.Dot)]


def _cut(loop: tile.Steps, direct: set[str]) -> nodes.Pipelined | None:
    body = loop.body
    if len(_dots(loop)) < 2:
        return None
    needs = [flow.needs(stmt) for stmt in body]
    gives = [{value.name for value in results(stmt)} | {dot.result.name for dot in _dots(stmt)} for stmt in body]
    late, late_names = _late_statements(loop, needs, gives)
    early = [stmt for at, stmt in enumerate(body) if at not in late]
    behind = [body[at] for at in sorted(late)]
    if not late or not _may_lag(loop, tuple(early), tuple(behind), direct):
        return None
    carries = tuple(carry for carry in loop.carries if carry.inner.name in late_names)
    read_late = {
        value for stmt in tile.walk(tuple(behind)) if not isinstance(stmt, tile.Dot) for value in flow.operands(stmt)
    }
    made_early = [value for stmt in early for value in results(stmt)]
    made_early += [carry.inner for carry in loop.carries if carry not in carries]
    crossing = tuple(value for value in made_early if value in read_late)
    stages = (*early, *behind)
    return nodes.Pipelined(
        loop.axis, loop.start, loop.stop, loop.carries, stages, loop.span, len(early), carries, crossing
    )


def _late_statements(loop: tile.Steps, needs: list[set[str]], gives: list[set[str]]) -> tuple[set[int], set[str]]:
    """The dots that depend on dots, all that depends on them, and the loads and masks that only they use."""
    after_dot: set[str] = set()
    late: set[int] = set()
    for at, stmt in enumerate(loop.body):
        if _dots(stmt) and needs[at] & after_dot:
            late.add(at)
        if _dots(stmt) or needs[at] & after_dot:
            after_dot |= gives[at]
    names: set[str] = set()
    count = -1
    while count < len(names):
        count = len(names)
        for at in range(len(loop.body)):
            if at in late or needs[at] & names:
                late.add(at)
                names |= gives[at]
        names.update(carry.inner.name for carry in loop.carries if carry.next.name in names)
    carried = {carry.next.name for carry in loop.carries}
    for at in reversed(range(len(loop.body))):
        users = {user for user in range(at + 1, len(loop.body)) if gives[at] & needs[user]}
        if users and users <= late and not gives[at] & (after_dot | carried):
            late.add(at)
    return late, names


def _may_lag(loop: tile.Steps, early: Body, late: Body, direct: set[str]) -> bool:
    """Whether all that passes between the stages can be held for a trip, and nothing passes through GM."""
    tensors = [stmt.tensor for stmt in tile.walk(loop.body) if isinstance(stmt, tile.Load | tile.Store)]
    if any(tensors.count(name) > 1 for name in flow.written(loop.body)):
        return False
    sources = flow.definitions(loop.body)
    made_early = {value.name for value in flow.defined(early)} | {carry.inner.name for carry in loop.carries}
    symbols = {name for stmt in tile.walk(loop.body) for name in flow.symbols(stmt)} & made_early
    for source in map(sources.get, symbols):
        if not (isinstance(source, tile.Scalar) or (isinstance(source, tile.Load) and not source.result.axes)):
            return False
    first, second = (
        {value.name for stmt in part for dot in _dots(stmt) for value in (dot.a, dot.b, dot.result)}
        for part in (early, late)
    )
    sums = {dot.result.name for dot in _dots(loop)}
    return not (first & second & (made_early | sums)) and not (second & direct & made_early)
