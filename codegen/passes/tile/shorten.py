"""Ends a loop once every lane of the tile has stopped."""

from __future__ import annotations

from dataclasses import replace

from tiledsl.analysis import dataflow as flow
from tiledsl.analysis.lane_stops import lane_stop, last_stop_name
from tiledsl.dtypes import f32, i32
from tiledsl.ir import scheduled as sir
from tiledsl.ir import tile
from tiledsl.ir.expr import sym
from tiledsl.ir.statement import Value, expand, walk

from ..builder import Builder
from ..context import Context, Options

_MOST_STEPS = 2**24  # which `f32` counts exactly


def shorten_loops(program: sir.Program, options: Options) -> sir.Program:
    """Bounds a loop whose steps change no lane from that lane's own `stop` on.

        for i in steps(K): u = where(i < stop, f(u), u)   ->   for i in steps(K, stop=max(stop)): ...

    It runs before masks, so that dead lanes have no say. It skips a phase with a dot: the cube cannot see the bound.
    """
    context = Context(program, options)
    return program if options.saves_room else context.rewrite(lambda phase: _shortened(phase.body, context))


def _shortened(phase: sir.Body, context: Context) -> sir.Body:
    statements = walk(phase)
    loops = [stmt for stmt in statements if isinstance(stmt, sir.Steps) and context.axes[stmt.axis].kind == "each"]
    if not loops or any(isinstance(stmt, tile.Dot) for stmt in statements):
        return phase
    sources = flow.definitions(phase)

    def rule(loop: sir.Stmt) -> sir.Body:
        if not isinstance(loop, sir.Steps) or (axis := context.axes[loop.axis]).kind != "each" or loop.stop is not None:
            return (loop,)
        stop = lane_stop(loop, loop.body, loop.axis, sources)
        if not stop or not context.facts.assume(_MOST_STEPS - axis.extent):
            return (loop,)
        build = Builder(context.names, loop.span)
        last = build.cast(stop, f32)
        for along in reversed(stop.axes):
            source, last = last, build.value("last", f32, (other for other in last.axes if other != along))
            build.body.append(tile.Reduce(last, "max", source, along, None, loop.span))
        bound = build.define(Value(context.names.fresh(last_stop_name(loop.axis)), i32, ()), "cast", last)
        return *build.body, replace(loop, stop=sym(bound.name), runs=False)

    return expand(phase, rule)
