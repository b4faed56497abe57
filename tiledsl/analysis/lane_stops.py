"""Loops in which each lane stops at a step of its own, and how late that can be for given inputs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tiledsl.analysis import dataflow as flow
from tiledsl.dtypes import DType, f32, i32
from tiledsl.ir import ops, tile
from tiledsl.ir.expr import sym
from tiledsl.ir.statement import Loop, Value

Extremes = tuple[float, float]

# With all other operands fixed, each of these only rises or only falls, so its extremes are at the corners.
_MONOTONE = frozenset(("add", "sub", "mul", "neg", "maximum", "minimum", "log", "log2", "sqrt", *ops.ROUNDINGS))


def lane_stop(loop: Loop, body: Sequence[Any], axis: str, sources: Mapping[str, Any]) -> Value | None:
    """The `i32` tile `stop`, if a loop over `td.each` only computes, and carries `where(axis < stop, new, old)`."""
    if not all(isinstance(stmt, tile.Full | tile.Scalar | tile.Op) for stmt in body):
        return None
    stops: set[Value] = set()
    for carry in loop.carries:
        match sources.get(carry.next.name):
            case tile.Op(_, "where", (condition, _, old)) if old == carry.inner:
                test = sources.get(condition.name)
            case _:
                return None
        match test:
            case tile.Op(_, "lt", (step, stop)) | tile.Op(_, "gt", (stop, step)):
                made = sources.get(step.name)
            case _:
                return None
        if not (isinstance(made, tile.Scalar) and made.expr == sym(axis) and stop.dtype is i32 and stop.axes):
            return None
        stops.add(stop)
    inside = {*flow.defined(body), *loop.parameters}
    return stops.pop() if len(stops) == 1 and stops.isdisjoint(inside) else None


def last_stop_name(axis: str) -> str:
    """The scalar that holds the greatest stop of a tile."""
    return f"{axis}.stop"


def _stops(kernel: tile.Kernel) -> Iterator[tuple[str, Value]]:
    loops = [stmt for stmt in tile.walk(kernel.body) if isinstance(stmt, tile.Steps) and stmt.axis.kind == "each"]
    sources = flow.definitions(kernel.body) if loops else {}
    for loop in loops:
        if stop := lane_stop(loop, loop.body, loop.axis.name, sources):
            yield loop.axis.name, stop


def stopping_inputs(kernel: tile.Kernel) -> set[str]:
    """The integer inputs that some lane's stop is computed from."""
    if not (stops := [stop.name for _, stop in _stops(kernel)]):
        return set()
    needed = flow.reachable(flow.dependencies(kernel.body)[0], stops)
    loads = (stmt for stmt in tile.walk(kernel.body) if isinstance(stmt, tile.Load) and stmt.result.name in needed)
    inputs = (tensor for tensor in kernel.tensors if tensor.role == "in" and tensor.dtype.kind == "int")
    return {load.tensor for load in loads}.intersection(tensor.name for tensor in inputs if not tensor.packs)


def last_stops(kernel: tile.Kernel, given: Mapping[str, Extremes]) -> dict[str, int]:
    """By `last_stop_name`, what no lane's stop passes while each tensor is within its `given` extremes."""
    known: dict[str, Extremes] = {}
    for stmt in tile.walk(kernel.body):
        match stmt:
            case tile.Load(result, tensor) if tensor in given:  # outside its tensor, a lane may be 0
                known[result.name] = min(given[tensor][0], 0), max(given[tensor][1], 0)
            case tile.Full(result, int() | float() as number):
                known[result.name] = number, number
            case tile.Op(result, op, args) if all(arg.name in known for arg in args):
                if found := _extremes(op, result.dtype, args[-1].dtype, [known[arg.name] for arg in args]):
                    known[result.name] = found
            case _:
                pass
    return {last_stop_name(axis): int(known[stop.name][1]) for axis, stop in _stops(kernel) if stop.name in known}


def _extremes(op: str, dtype: DType, source: DType, operands: Sequence[Extremes]) -> Extremes | None:
    """Interval arithmetic. None if a result may wrap or be NaN, or if the operation has no rule."""
    low, high = operands[-1]
    if (dtype is not f32 and dtype.kind != "int") or any(map(math.isnan, itertools.chain(*operands))):
        return None
    if op == "abs":
        ends = [max(low, -high, 0), max(-low, high)]
    elif op == "broadcast" or (op == "cast" and source.kind == dtype.kind == "int"):
        ends = [low, high]
    elif op == "cast":
        ends = (
            [low, high] if dtype is f32 else [round(min(max(end, dtype.lowest), dtype.highest)) for end in (low, high)]
        )
    elif op in _MONOTONE or (op == "div" and low * high > 0):
        if op == "mul" and any(a[0] <= 0 <= a[1] and math.inf in map(abs, b) for a, b in (operands, operands[::-1])):
            return None
        corners = np.array(list(itertools.product(*operands)), np.float32 if dtype is f32 else object)
        with np.errstate(all="ignore"):
            ends = ops.OPS[op].numpy(*corners.T).tolist()
    else:
        return None
    if dtype is f32:
        return None if any(map(math.isnan, ends)) else (float(np.float32(min(ends))), float(np.float32(max(ends))))
    return (min(ends), max(ends)) if dtype.lowest <= min(ends) and max(ends) <= dtype.highest else None
