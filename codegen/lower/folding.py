"""Decides which task axes make up the flat task index, and what a task keeps on chip while it loops over the rest."""

from __future__ import annotations

from dataclasses import replace

from tiledsl.codegen.lower import dataflow as flow
from tiledsl.codegen.lower.context import Context, Phases
from tiledsl.codegen.lower.geometry import feeds_cube, lane_axis, margins_of
from tiledsl.codegen.lower.simplify import dependencies
from tiledsl.errors import ScheduleError
from tiledsl.ir import expr as ex
from tiledsl.ir import tile
from tiledsl.ir.tile import Body, Stmt


def fold(phases: Phases, context: Context) -> Phases:
    """Turns the task axes that are not folded into loops inside the task.

    An axis that an operand is reused over loops innermost, over one of its groups, and the group joins the task index.
    Afterwards the facts know the bounds of every loop.
    """
    folded = tuple((_fold(tasks, context),) for (tasks,) in phases if isinstance(tasks, tile.Tasks))
    for phase in folded:
        for loop in tile.walk(phase):
            if isinstance(loop, tile.Steps) and (loop.start or loop.stop):
                start, stop = context.limits(loop)
                context.facts.narrow(loop.axis.name, start, stop - 1)
    return folded


def _fold(tasks: tile.Tasks, context: Context) -> tile.Tasks:
    schedule = context.schedule
    loaded = {stmt.tensor for stmt in tile.walk(tasks.body) if isinstance(stmt, tile.Load)}
    groups = {reuse.over: reuse.groups or 1 for reuse in schedule.reuse or () if reuse.tensor in loaded}
    body, axes = tasks.body, []
    nest = sorted(tasks.axes, key=lambda axis: axis.knob in groups)
    for axis in reversed(nest):
        start = stop = None
        if axis.knob not in groups and axis.knob in ("", *(schedule.fold or ())):
            axes.append(axis)
            continue
        if (count := groups.get(axis.knob, 1)) > 1:
            group = context.declare(tile.Axis(context.names.fresh(f"{axis.knob}_group"), "", ex.const(count), "each"))
            axes.append(group)
            at, size = ex.sym(group.name), context.tiles[axis.name].size
            start, stop = (ex.quot(context.tile_count(axis) * edge, count) * size for edge in (at, at + 1))
        body = (tile.Steps(axis, start, stop, (), body, tasks.span),)
    return tile.Tasks(tuple(reversed(axes)), body, tasks.span)


def reuse(phases: Phases, context: Context) -> Phases:
    """Loads each reused operand once, ahead of the loop that shares it, a page for each tile of its own loop.

        for n in group:                          for k in steps: a[m, k] -> page k
            for k in steps: use(a[m, k])    ->   for n in group:
                                                     for k in steps: use(page k)

    Such a load is used outside its loop, which no earlier pass would understand.
    """
    for wish in context.schedule.reuse or ():
        phases = tuple(_preload(phase, wish.tensor, wish.over, context) for phase in phases)
    return phases


def _preload(body: Body, tensor: str, over: str, context: Context) -> Body:
    result: list[Stmt] = []
    for stmt in body:
        if isinstance(stmt, tile.Steps) and stmt.axis.knob == over and stmt.axis.name in context.independent:
            varying = {stmt.axis.name, *(value.name for value in flow.defined(stmt.body))}
            inside = []
            for inner in stmt.body:
                if isinstance(inner, tile.Steps) and (loads := _shared_loads(inner, tensor, varying, context)):
                    ahead, inner = _take_out(inner, loads, context)
                    result.append(ahead)
                inside.append(inner)
            stmt = replace(stmt, body=tuple(inside))
            _refuse_repeats(stmt, tensor, context)
        result.append(flow.map_bodies(stmt, lambda inner: _preload(inner, tensor, over, context)))
    return tuple(result)


def _take_out(loop: tile.Steps, loads: tuple[tile.Load, ...], context: Context) -> tuple[tile.Steps, tile.Steps]:
    """A loop of just the loads, and the loop without them. Only a load has pages, so what follows it stays behind."""
    ahead, stand_ins = [], {}
    for load in loads:
        held = load.result
        if not feeds_cube(load, set(), context):
            held = replace(held, name=context.names.fresh(f"{held.name}_held"))
            stand_ins[load] = tile.Op(load.result, "broadcast", (held,), load.span)
        context.resident[held.name] = loop.axis.name
        ahead.append(replace(load, result=held))
    rest = (stand_ins.get(stmt) if isinstance(stmt, tile.Load) and stmt in loads else stmt for stmt in loop.body)
    return replace(loop, carries=(), body=tuple(ahead)), replace(loop, body=tuple(stmt for stmt in rest if stmt))


def _shared_loads(loop: tile.Steps, tensor: str, varying: set[str], context: Context) -> tuple[tile.Load, ...]:
    if not varying.isdisjoint(context.owners.get(name, name) for name in flow.symbols(loop)):
        return ()
    return tuple(
        load
        for load in loop.body
        if isinstance(load, tile.Load)
        and load.tensor == tensor
        and load.result.axes
        and varying.isdisjoint(dependencies(load, context))
        and _starts_at_its_first_lane(load, context)
    )


def _starts_at_its_first_lane(load: tile.Load, context: Context) -> bool:
    """If not, where its lanes lie in the buffer changes from tile to tile."""
    lane, step = lane_axis(load, context) or ("", 1)
    return step > 0 and not any(margin.coefficient(lane) > 0 for margin in margins_of(load, context))


def _refuse_repeats(loop: tile.Steps, tensor: str, context: Context) -> None:
    for load in tile.walk(loop.body):
        if isinstance(load, tile.Load) and load.tensor == tensor and loop.axis.name not in dependencies(load, context):
            raise ScheduleError(
                f"cannot keep {tensor} on chip over {loop.axis.knob}: the loops around this load are nested or change "
                f"with {loop.axis.knob}, or its rows run backwards or may start before the tensor's",
                f"leave out 'reuse {tensor} over {loop.axis.knob}'",
                load.span,
            )
