"""The loops of the eager run: generators that give one large tile after another."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from types import FrameType

import numpy as np

from tiledsl.ir import ops
from tiledsl.ir.interface import MOST_AXES
from tiledsl.ir.ops import Array
from tiledsl.language.eager import frames
from tiledsl.language.eager.memory import check_promises
from tiledsl.language.eager.state import CarriedInt, Lanes, Run, current_run, refusal, user_frame
from tiledsl.language.eager.tiles import (
    Tile,
    as_tile,
    axis_variable,
    broadcast,
    chosen_wide,
    exact_of,
    filled,
    joined,
    live_of,
    spread,
    wide_of,
)
from tiledsl.language.symbols import Cards, Dim, Each, as_number

_LANES_PER_TILE = 1 << 20
_SINGLY = Each, Cards  # the sizes that are walked one index at a time


def _extent(size: object) -> int:
    return max(int(as_tile(size.size if isinstance(size, Each) else size)), 0)


def _tile_size(run: Run, name: str, others: Sequence[int]) -> int:
    """As large as keeps a tile of this axis and any one of the `others` near a million lanes."""
    asked = run.tile_sizes if isinstance(run.tile_sizes, int) else (run.tile_sizes or {}).get(name)
    if asked is not None:
        return asked
    if not others:
        return 1 << 14 if run.is_flat else 512
    return max(256, _LANES_PER_TILE // max(*others, 1))


def _ranges(start: int, stop: int, size: int) -> list[tuple[int, int]]:
    firsts = range(start - start % size, stop, size) if start < stop else ()
    return [(max(first, start), min(first + size, stop)) for first in firsts]


def whole(size: object) -> Tile:
    extent = _extent(size)
    return axis_variable(current_run().new_lanes(frames.target_names(user_frame(), 1)[0], 0, extent, extent))


def tasks(sizes: Sequence[object]) -> Iterator[object]:
    run = current_run()
    if run.task is not None:
        raise refusal("task loops do not nest", "list all their sizes in one td.tasks, or use td.steps inside")
    names = frames.target_names(user_frame(), len(sizes))
    extents = [_extent(size) for size in sizes]
    tile_sizes: list[int] = []
    widths: list[int] = []
    for name, size, extent in zip(names, sizes, extents, strict=True):
        tile_sizes.append(1 if isinstance(size, _SINGLY) else _tile_size(run, name, widths))
        if not isinstance(size, _SINGLY):
            widths.append(min(tile_sizes[-1], extent))
    for ranges in itertools.product(*map(_ranges, [0] * len(sizes), extents, tile_sizes)):
        run.task = tuple(run.new_lanes(name, *span, to) for name, span, to in zip(names, ranges, extents, strict=True))
        made = [axis_variable(own, is_each=isinstance(of, _SINGLY)) for own, of in zip(run.task, sizes, strict=True)]
        run.open_tiles = [lanes for variable in made for lanes in variable.axes]
        yield made[0] if len(made) == 1 else tuple(made)
        for lanes in run.task:
            lanes.is_open = False
    touches, run.touches, run.task, run.open_tiles = run.touches, [], None, []
    check_promises(touches)


def _bound(value: object, default: int) -> tuple[Array, tuple[Lanes, ...]]:
    tile = as_tile(default if value is None else value)
    exact = exact_of(tile)
    return np.where(live_of(tile, tile.axes), wide_of(tile).data, 0) if exact is None else exact, tile.axes


def steps(size: object, start: object, stop: object) -> Iterator[Tile]:
    run, frame = current_run(), user_frame()
    name, extent, is_each = frames.target_names(frame, 1)[0], _extent(size), isinstance(size, _SINGLY)
    (low, low_axes), (high, high_axes) = _bound(start, 0), _bound(stop, extent)
    rows = joined([low_axes, high_axes])
    if len(rows) > (0 if is_each else 1):
        raise refusal("these bounds have too many axes", "give td.each scalar bounds, and other loops one row axis")
    low, high = filled(np.maximum(low, 0), rows), filled(np.minimum(high, extent), rows)
    tile_size = 1 if is_each else _tile_size(run, name, [len(lanes) for lanes in run.open_tiles])
    ranges = _ranges(int(low.min(initial=extent)), int(high.max(initial=0)), tile_size)
    _mark_carried(frame)
    was_rehearsing = run.rehearsing
    if was_rehearsing or (not ranges and any(map(_holds_number, frames.assigned_in_loop(frame).values()))):
        ranges, run.rehearsing = [(0, 1)], True
    for first, last in ranges:
        lanes = run.new_lanes(name, first, last, extent)
        if rows:
            lanes.row, lanes.inside = rows[0], (low[:, None] <= lanes.positions) & (lanes.positions < high[:, None])
        before = frames.assigned_in_loop(frame)
        run.open_tiles.append(lanes)
        broken = False
        try:
            yield axis_variable(lanes, is_each=is_each)
        except GeneratorExit:  # a `break`, which ends its step like any other
            if not is_each or run.open_tiles[-1:] != [lanes]:
                raise
            broken = True
        run.open_tiles.pop()
        lanes.is_open = False
        _carry_over(frame, before, lanes, run.rehearsing)
        _mark_carried(frame, before)
        if broken:
            break
    run.rehearsing = was_rehearsing


def _mark_carried(frame: FrameType, among: Iterable[str] | None = None) -> None:
    """Makes the integers that the loop carries count as "from data"."""

    def marked(value: object) -> object:
        if isinstance(value, tuple | list):
            entries = [marked(entry) for entry in value]
            return value if all(map(operator.is_, entries, value)) else getattr(value, "_make", type(value))(entries)
        if isinstance(value, Dim):
            value = as_tile(value)
        if isinstance(value, Tile) and value.is_pure:
            return replace(value, from_data=True)
        return CarriedInt(value) if type(value) is int else value

    values = frames.assigned_in_loop(frame) if among is None else frames.values_of(frame, among)
    frames.assign(frame, {name: new for name, old in values.items() if (new := marked(old)) is not old})


def _holds_number(value: object) -> bool:
    return any(map(_holds_number, value)) if isinstance(value, tuple | list) else as_number(value) is not None


def _carry_over(frame: FrameType, before: dict[str, object], lanes: Lanes, rehearsing: bool) -> None:
    """Ends a step: in each variable that the body assigned, the lanes that are dead get their old values back."""
    after = frames.values_of(frame, before)
    carried = {name: _carried(old, after.get(name), lanes, rehearsing) for name, old in before.items()}
    frames.assign(frame, {name: value for name, value in carried.items() if value is not after.get(name)})


def _carried(old: object, new: object, lanes: Lanes, rehearsing: bool) -> object:
    """A variable that was left over from an earlier loop is not carried, and comes back as `new`."""
    if isinstance(old, tuple | list) and isinstance(new, tuple | list) and len(old) == len(new):
        entries = [_carried(a, b, lanes, rehearsing) for a, b in zip(old, new, strict=True)]
        return getattr(new, "_make", type(new))(entries)
    if old is new or not all(isinstance(each, Tile | Dim) or as_number(each) is not None for each in (old, new)):
        return new
    if not isinstance(old, Tile | Dim) and not isinstance(new, Tile | Dim):
        return old if rehearsing else new
    dtype = as_tile(old if isinstance(old, Tile | Dim) else new).dtype
    if isinstance(old, float):
        dtype = ops.common_dtype([dtype], [as_tile(old).dtype])
    previous, following = as_tile(old, dtype), as_tile(new, dtype)
    axes = {*previous.axes, *following.axes}
    if len(axes) > MOST_AXES or not all(other.is_open for other in axes):
        return new
    previous, following = broadcast(previous, following.axes), broadcast(following, previous.axes)
    changes = live_of(following, following.axes) & (not rehearsing)
    if lanes.row is not None and lanes.inside is not None and lanes.row in following.axes:
        changes = changes & spread(np.asarray(lanes.inside.any(1)), (lanes.row,), following.axes)
    data = following.data if changes.all() else np.where(changes, following.data, previous.data)
    live = None if previous.live is None else previous.live | changes
    return Tile(data, dtype, following.axes, live, wide=chosen_wide(changes, following, previous))
