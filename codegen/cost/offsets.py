"""Finds the tensors of offsets that cut a dim into segments, and assumes that they cut it evenly.

A loop from `offsets[b]` to `offsets[b + 1]` covers its dim once over all `b`, whatever the data. Taken at full length
it would cover the dim once for each `b`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tiledsl.ir import tile
from tiledsl.ir.expr import ONE, ZERO, Expr, maximum


@dataclass(frozen=True, slots=True)
class Offsets:
    """Along its dim `along`, a tensor rises from 0 to `last` in `segments` even steps."""

    along: int
    segments: Expr
    last: Expr

    def at(self, index: Sequence[Expr]) -> Expr:
        return index[self.along] * self.last // maximum(self.segments, 1)


def scalar_loads(kernel: tile.Kernel) -> dict[str, tuple[str, tuple[Expr, ...]]]:
    """The tensor and the index of each integer scalar that is loaded, by the scalar's name."""
    return {
        load.result.name: (load.tensor, tuple(place for place in load.index if isinstance(place, Expr)))
        for load in tile.walk(kernel.body)
        if isinstance(load, tile.Load) and load.result.dtype.kind == "int" and not load.result.axes
    }


def _source(bound: tile.Place | None, loaded: Mapping[str, object]) -> tuple[str, int] | None:
    """The one loaded scalar that a bound rises with, and its factor."""
    if not isinstance(bound, Expr):
        return None
    names = [*bound.symbols() & loaded.keys()]
    if len(names) != 1 or bound.coefficient(names[0]) <= 0:
        return None
    return names[0], bound.coefficient(names[0])


def _chained_dim(first: Sequence[Expr], second: Sequence[Expr], axes: Mapping[str, tile.Axis]) -> int | None:
    """The dim along which `second` follows `first`, if one segment ends where the next begins."""
    moved = [dim for dim, (a, b) in enumerate(zip(first, second, strict=True)) if b - a != ZERO]
    if len(moved) != 1 or second[moved[0]] - first[moved[0]] != ONE:
        return None
    return moved[0] if any(first[moved[0]].coefficient(name) == 1 for name in axes) else None


def even_offsets(kernel: tile.Kernel) -> dict[str, Offsets]:
    """Each tensor whose neighbouring elements give a loop its start and its stop."""
    loads, axes = scalar_loads(kernel), tile.axes_of(kernel)
    shapes = {tensor.name: tensor.shape for tensor in kernel.tensors}
    found: dict[str, Offsets] = {}
    for loop in tile.walk(kernel.body):
        if not isinstance(loop, tile.Steps):
            continue
        start, stop = _source(loop.start, loads), _source(loop.stop, loads)
        if start is None or stop is None or start[1] != stop[1]:
            continue
        (tensor, first), (other, second) = loads[start[0]], loads[stop[0]]
        if tensor == other and (dim := _chained_dim(first, second, axes)) is not None:
            found.setdefault(tensor, Offsets(dim, shapes[tensor][dim] - 1, loop.axis.extent // start[1]))
    return found
