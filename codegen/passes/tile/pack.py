"""Operand packing: gathers or converts a dot's operand once, into a workspace, before the task loop that reads it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tiledsl.analysis import dataflow as flow
from tiledsl.chips.hardware import LANES
from tiledsl.ir import expr as ex
from tiledsl.ir import scheduled as sir
from tiledsl.ir import tile
from tiledsl.ir.core import CARD
from tiledsl.ir.statement import Value, expand, walk

from ..accesses import lane_axis
from ..context import Context, Options
from .cse import eliminate_common
from .dead_lanes import may_be_dead

_TILE = 8192  # lanes of the packing loop's tile, which leaves room in UB for a formula of a few steps
_LONGEST_ROW = 4096


def pack_operands(program: sir.Program, options: Options) -> sir.Program:
    """Gives a task loop of its own to each operand that is made from a tensor which the schedule's `pack` names.

                                             for m, k in tasks: packed[m, k] = a[ids[m], k]
    for m, n in tasks:                  ->   for m, n in tasks:
        ... dot(a[ids[m], k], w[n, k])           ... dot(packed[m, k], w[n, k])

    All vector cores share that work, and the cube then loads whole tiles. No bit changes.
    """
    if not (names := options.schedule.pack):
        return program
    context, phases = Context(eliminate_common(program, options), options), list[sir.Body]()
    for body in (phase.body for phase in context.program.phases):
        loads: dict[Value, sir.Load] = {}
        for operand in packable(body, context):
            if operand.tensor in names:
                packing, loads[operand.value] = _packing(operand, context)
                phases.append((packing,))
        phases.append(_reading(body, loads))
    return context.finish(map(sir.Phase, phases))


@dataclass(frozen=True, slots=True)
class Operand:
    """A dot's operand that `recipe` makes from inputs alone, chiefly from `tensor`, whose rows it may gather."""

    value: Value
    recipe: sir.Body
    tensor: str
    axes: tuple[str, ...]  # all that it depends on, ending in its rows and lanes
    is_gathered: bool


def packable(phase: sir.Body, context: Context) -> Iterator[Operand]:
    """The operands that take more than a plain load, and have no dead lanes, which a workspace could not hold."""
    statements = walk(phase)
    operands = dict.fromkeys(value for stmt in statements if isinstance(stmt, tile.Dot) for value in (stmt.a, stmt.b))
    inputs = {tensor.name for tensor in context.program.tensors if tensor.role == "in"}
    defined = {each.name for stmt in statements for each in (*stmt.results, *stmt.parameters)}
    for value in (value for value in operands if len(value.axes) == 2):
        recipe = _recipe(value, statements, defined)
        loads = [stmt for stmt in recipe if isinstance(stmt, sir.Load)]
        main = max(loads, key=lambda load: len(load.result.axes), default=None)
        if not main or len(main.result.axes) < 2 or any(load.tensor not in inputs for load in loads):
            continue
        is_gathered = any(index.axes for index in flow.values_read(main))
        if (main.result == value and not is_gathered) or may_be_dead(value, recipe, context):
            continue
        lane, _ = lane_axis(main, context) or (value.axes[-1], 0)
        used = set[str]().union(*map(flow.symbols, recipe))
        each = (name for name, axis in context.axes.items() if name in used - {CARD} and axis.kind == "each")
        yield Operand(value, recipe, main.tensor, (*each, *sorted(value.axes, key=lane.__eq__)), is_gathered)


def _recipe(value: Value, statements: list[sir.Stmt], defined: set[str]) -> sir.Body:
    """The statements that a value needs; none if one of them is more than a load or elementwise work."""
    needed, found = {value.name}, list[sir.Stmt]()
    for stmt in reversed(statements):
        if isinstance(stmt, sir.Load | tile.Op | tile.Full | tile.Scalar | tile.Pos) and stmt.result.name in needed:
            needed = (needed - {stmt.result.name}) | (flow.needs(stmt) & defined)
            found.append(stmt)
    return () if needed else tuple(reversed(found))


def _packing(operand: Operand, context: Context) -> tuple[sir.Tasks, sir.Load]:
    """The task loop that fills a new workspace with an operand, and the load that reads it back."""
    value, span, names = operand.value, operand.recipe[-1].span, context.names
    *_, rows, lanes = axes = [context.axes[name] for name in operand.axes]
    tensor = tile.Tensor(names.fresh(f"{operand.tensor}_packed"), "scratch", value.dtype, tuple(a.extent for a in axes))
    context.tensors[tensor.name] = tensor
    width = ex.round_up(min(max(context.facts.value(lanes.extent), 1), _LONGEST_ROW), LANES)
    sizes, renaming = {rows.name: _TILE // width, lanes.name: width}, flow.Renaming()
    for axis in axes:
        size = sizes.get(axis.name, 1)
        new = context.new_axis(names.fresh(axis.name), "", axis.extent, "tiled" if size > 1 else "each", size, True)
        renaming.move(axis.name, new.name)
    renaming.refresh(flow.defined(operand.recipe), names.fresh)
    index = tuple(map(ex.sym, operand.axes))
    store = sir.Store(tensor.name, index, (rows.name, lanes.name), value, None, False, span)
    packing = sir.Tasks(operand.axes, (*operand.recipe, store), span)
    return renaming(packing), sir.Load(value, tensor.name, index, span)


def _reading(phase: sir.Body, loads: dict[Value, sir.Load]) -> sir.Body:
    def rule(stmt: sir.Stmt) -> sir.Body:
        return (loads.get(stmt.results[0], stmt) if stmt.results else stmt,)

    return flow.pruned(expand(phase, rule))
