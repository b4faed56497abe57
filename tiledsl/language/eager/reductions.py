"""Reductions and dots of the eager run. They ignore dead lanes, and their results are live."""

from __future__ import annotations

import numpy as np

from tiledsl.dtypes import DType, bool_, i32
from tiledsl.ir import ops
from tiledsl.ir.ops import Array
from tiledsl.language.eager.state import Lanes, refusal
from tiledsl.language.eager.tiles import (
    Axes,
    Tile,
    apply,
    as_tile,
    broadcast,
    filled,
    joined,
    lanes_of,
    live_of,
    spread,
)


def counted_lanes(axes: Axes, tile: Tile, mask: Tile | None = None) -> Array:
    """The lanes, shaped to broadcast against `axes`, that a reduction, a dot or a store takes from `tile`."""
    counted = live_of(tile, axes)
    if mask is not None:
        counted = counted & spread(mask.data, mask.axes, axes) & live_of(mask, axes)
    if len(axes) == 2 and axes[1].row is axes[0] and axes[1].inside is not None:
        counted = counted & axes[1].inside
    return counted


def _zeroed(data: Array, counted: Array, fill: float = 0) -> Array:
    return data if counted.ndim == 0 and counted else np.where(counted, data, data.dtype.type(fill))


def _identity(op: str, dtype: DType) -> float:
    if dtype.kind == "float":
        return np.inf if op == "min" else -np.inf
    return dtype.highest if op == "min" else dtype.lowest


def reduce(op: str, value: object, axis: object, where: object) -> Tile:
    lanes = lanes_of(axis)
    mask = None if where is None else as_tile(where, bool_)
    source = as_tile(value)
    rows = () if lanes.row is None else (lanes.row,)
    source = broadcast(source, joined([(lanes,), rows, () if mask is None else mask.axes]))
    dtype = ops.accumulator_dtype(source.dtype)
    data, counted = ops.convert(source.data, dtype), counted_lanes(source.axes, source, mask)
    along = source.axes.index(lanes)
    rest = tuple(other for other in source.axes if other is not lanes)
    wide = np.float64 if dtype.kind == "float" else np.int64
    if op == "cumsum":
        running = np.cumsum(_zeroed(data, counted), along, wide)
        return Tile(running.astype(dtype.numpy), dtype, source.axes, source.live)
    if op == "sum":
        return Tile(np.asarray(np.sum(_zeroed(data, counted), along, wide)).astype(dtype.numpy), dtype, rest)
    identity = _identity(op, dtype)
    fold = np.minimum if op == "min" else np.maximum
    best = np.asarray(fold.reduce(_zeroed(data, counted, identity), along, initial=identity))
    if op == "argmax":
        winners = counted & ((data == np.expand_dims(best, along)) | (data != data))
        positions = np.where(winners, spread(lanes.positions, (lanes,), source.axes), lanes.stop)
        first = positions.min(along, initial=lanes.stop)
        return Tile(np.where(first == lanes.stop, -1, first).astype(np.int32), i32, rest)
    return Tile(np.asarray(best > 0) if source.dtype is bool_ else ops.convert(best, source.dtype), source.dtype, rest)


def dot(left: object, right: object, over: object) -> Tile:
    lanes = lanes_of(over)
    a, b = as_tile(left), as_tile(right)
    if lanes not in a.axes or lanes not in b.axes:
        raise refusal(f"both operands of a dot must have the axis {lanes.name}", "contract an axis that they share")
    dtype = ops.accumulator_dtype(ops.promote(a.dtype, b.dtype))
    if a.axes == b.axes:
        return reduce("sum", apply("mul", a.to(dtype), b.to(dtype)), over, None)
    if lanes.row is not None and lanes.row not in a.axes + b.axes:
        a, b = (broadcast(a, (lanes.row,)), b) if len(a.axes) == 1 else (a, broadcast(b, (lanes.row,)))
    if [other.serial for other in a.axes if other is not lanes] > [
        other.serial for other in b.axes if other is not lanes
    ]:
        a, b = b, a
    wide = np.float32 if dtype.kind == "float" else np.float64
    (a_data, a_live), (b_data, b_live) = _as_rows(a, lanes), _as_rows(b, lanes)
    shared = a_live.any(0) & b_live.any(0)
    a_rows, b_rows = _zeroed(a_data.astype(wide), a_live & shared), _zeroed(b_data.astype(wide), b_live & shared)
    product = a_rows @ b_rows.T
    axes = tuple(other for other in a.axes + b.axes if other is not lanes)
    exact = product if dtype.kind == "float" else product.astype(np.int64)
    return Tile(exact.astype(dtype.numpy, copy=False).reshape([len(other) for other in axes]), dtype, axes)


def _as_rows(tile: Tile, lanes: Lanes) -> tuple[Array, Array]:
    """A dot's operand and its counted lanes, as matrices whose rows run along the contracted axis."""
    data, counted = tile.data, filled(counted_lanes(tile.axes, tile), tile.axes)
    if len(tile.axes) == 1:
        return data[None], counted[None]
    return (data, counted) if tile.axes[1] is lanes else (data.T, counted.T)
