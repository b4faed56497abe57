"""Works out, from given tensors, the integer scalars that a kernel computes on its way to the bounds of a loop."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from math import prod

import numpy as np

from tiledsl.analysis import dataflow as flow
from tiledsl.ir import expr as ex
from tiledsl.ir import ops, tile
from tiledsl.ir.expr import Expr

from ..problem import Problem
from .arrays import Numbers, evaluate

_MOST_POINTS = 2**20  # of the `each` axes that one scalar varies with

Table = tuple[Numbers, tuple[Expr, ...]]  # an array, and the index into it


def computed_bounds(problem: Problem, given: Mapping[str, Numbers], values: Mapping[str, int]) -> dict[str, Table]:
    """Each scalar of `problem.bounding` that an operation gives, if all that it follows from is known."""
    axes = tile.axes_of(problem.kernel)
    extents = {name: axis.extent.evaluate(values) for name, axis in axes.items() if axis.kind == "each"}
    known: dict[str, tuple[Numbers, tuple[str, ...]]] = {name: (value, ()) for name, value in values.items()}
    known |= {name: (np.arange(extent), (name,)) for name, extent in extents.items() if extent <= _MOST_POINTS}
    found: dict[str, Table] = {}
    for stmt in problem.bounding:
        with suppress(KeyError), np.errstate(all="ignore"):
            operands = {name: known[name] for name in flow.names_in(stmt.operands)}
            along = tuple(name for name in extents if any(name in own for _, own in operands.values()))
            shape = [extents[name] for name in along]
            if not 0 < prod(shape) <= _MOST_POINTS:
                continue
            lined_up = {
                name: np.reshape(array, [extents[axis] if axis in own else 1 for axis in along])
                for name, (array, own) in operands.items()
            }
            array = np.broadcast_to(_result(stmt, lined_up, given, problem.floats), shape)
            known[stmt.result.name] = array, along
            if isinstance(stmt, tile.Op) and stmt.result.dtype.kind == "int":
                found[stmt.result.name] = array, tuple(map(ex.sym, along))
    return found


def _result(
    stmt: tile.Definition, operands: Mapping[str, Numbers], given: Mapping[str, Numbers], floats: Mapping[str, float]
) -> Numbers:
    """What a statement gives at every point. One that cannot be worked out raises `KeyError`."""
    dtype = stmt.result.dtype
    integers = {name: array.astype(np.int64) for name, array in operands.items() if array.dtype.kind in "iub"}
    match stmt:
        case tile.Full(number=number):
            return ops.convert(np.asarray(floats[number] if isinstance(number, str) else number), dtype)
        case tile.Scalar(expr=expr):
            return ops.convert(np.asarray(evaluate(expr, integers)), dtype)
        case tile.Load():
            array = given[stmt.tensor]
            index = [evaluate(place, integers) for place in stmt.index if isinstance(place, Expr)]
            if all(np.all((at >= 0) & (at < size)) for at, size in zip(index, array.shape, strict=True)):
                return array[tuple(index)]
        case tile.Op(op="cast" | "broadcast", args=(source,)):
            return ops.convert(operands[source.name], dtype)
        case tile.Op(op=op, args=args) if op != "view":
            return ops.evaluate(op, args[-1].dtype, *(operands[arg.name] for arg in args))
    raise KeyError(stmt.result.name)
