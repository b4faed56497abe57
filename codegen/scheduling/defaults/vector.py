"""Guesses for a kernel with no dot: long transfers, and a task for every core."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import isqrt

from tiledsl.chips.hardware import BLOCK_BYTES, LANES
from tiledsl.ir.expr import round_up
from tiledsl.ir.scheduled import Load, Stmt
from tiledsl.ir.statement import walk
from tiledsl.schedule import Schedule

from ...passes.tile.tables import columns_of
from ..traits import Traits
from .sizing import deal_loops, fill_rounds, fitted, rounded, split_reductions, whole_groups, within_groups

_LONG_TILE, SHORT_TILE = 16384, 4096  # lanes: long transfers, or a short ramp at the start and end of the pipeline
_WHOLE_ROW = 16384  # the longest row worth trying to hold, so that it is read once
_SHORTEST_RUN = 512  # lanes: a shorter transfer costs more than an idle core
_SORTED_TILES = 6144, 4096  # lanes: whole runs of 2,048 to merge, in room that the outputs' second buffers would take
_THRESHOLD_BYTES = 18  # of UB for each lane: its score, key and tag, and half as much again for what the top-k keeps
_MOST_ROWS = 1024
_SHORT_LOOP = 8  # tiles for each core
_FEWER_CORES = 4  # times: on a short loop, each core that is launched may cost more than it saves


def guesses(traits: Traits, partial: Schedule) -> Iterator[Schedule]:
    def cut(name: str, tile: int, parts: int) -> int:
        """Small enough for each part to have two tiles."""
        wanted = max(traits.loops[name].extent // max(2 * parts, 1), _least(traits, name))
        return min(tile, rounded(traits, name, wanted))

    tilings = [tiling(traits, _LONG_TILE), tiling(traits, SHORT_TILE)]
    if grouped := within_groups(tilings[-1], traits):
        tilings.insert(0, tiling(traits, _LONG_TILE, grouped))
    spread = [_spread({**tiles, **partial.tile}, traits, partial) for tiles in tilings]
    yield from (Schedule(tile=tiles, buffers=2) for tiles in spread)
    yield from (Schedule(tile=tiles | whole, buffers=2) for tiles in spread if (whole := whole_groups(tiles, traits)))
    yield from table_guesses(traits, partial)
    for size in _SORTED_TILES:
        if sorts := {name: size for name in traits.ranked if traits.loops[name].extent > size}:
            tiles = _spread(tiling(traits, size, sorts) | dict(partial.tile), traits, partial)
            yield Schedule(tile=tiles, buffers=1, buffers_of=dict.fromkeys(traits.loaded, 2))
    yield from _threshold_guesses(traits, partial)
    yield from split_reductions(spread[-1], traits, partial, cut)
    tiles, most = {**tilings[-1], **partial.tile}, partial.cores or traits.cores
    is_short = any(traits.trips(name, tiles) <= _SHORT_LOOP * most for name in traits.dealable)
    for cores in (most, max(most // _FEWER_CORES, 1))[: 1 + is_short]:
        yield from deal_loops(tiles, traits, replace(partial, cores=cores), cut)


def _threshold_guesses(traits: Traits, partial: Schedule) -> Iterator[Schedule]:
    """A top-k that selects by a threshold wants a long tile, whose one buffer is free again while it searches."""
    chip = traits.context.chip
    long = {name: fitted(traits, name, chip.ub_bytes // _THRESHOLD_BYTES) for name in traits.ranked}
    if chip.features.registers and max(long.values(), default=0) > max(_SORTED_TILES):
        tiles = tiling(traits, max(long.values()), long) | dict(partial.tile)
        yield Schedule(tile=_spread(tiles, traits, partial), buffers=1)


def table_guesses(traits: Traits, partial: Schedule) -> Iterator[Schedule]:
    """Tiles of so few columns that all their rows fit in UB, for a load that gathers along those rows."""
    context = traits.context
    statements: list[Stmt] = walk(traits.task_loops)
    for load in (stmt for stmt in statements if isinstance(stmt, Load)):
        if (found := columns_of(load, context)) and (name := context.axes[found.lane].knob) in traits.tile:
            block = BLOCK_BYTES // load.result.dtype.size
            widths = [
                width for width in (block << power for power in range(8)) if found.rows <= found.room(width, context)
            ]
            widths = [width for width in widths if width == block or width < 2 * traits.loops[name].extent]
            busy = [width for width in widths if traits.task_count({name: width}) >= traits.cores]
            if not widths:  # they pass through UB in pieces
                yield Schedule(tile=tiling(traits, 2 * SHORT_TILE, {name: block}) | dict(partial.tile), buffers=2)
            for width in dict.fromkeys(widths[-1:] + (busy[-2:] or widths[:1])):
                tiles = tiling(traits, SHORT_TILE, {name: width}) | dict(partial.tile)
                yield Schedule(tile=tiles, buffers=2, buffers_of={load.tensor: 1})


def tiling(traits: Traits, lanes: int, fixed: Mapping[str, int] | None = None) -> dict[str, int]:
    """Tiles of about `lanes` lanes, as long as can be along the rows of tensors."""
    tiles, asked = dict(fixed or {}), traits.context.schedule.lanes or ()
    for name, loop in traits.tile.items():
        if (
            name not in tiles
            and loop.lanes
            and not any(len(shape) == 2 and shape[0] == name for shape in traits.shapes)
        ):
            most = _WHOLE_ROW if loop.reduced and loop.extent <= _WHOLE_ROW else lanes
            rows = (shape[0] for shape in traits.shapes if shape[1:] == (name,) and name in asked)
            most //= max((tiles.get(row, traits.loops[row].granule) for row in rows), default=1)
            turned = any(name in shape and traits.loops[shape[0]].lanes for shape in traits.shapes if len(shape) == 2)
            tiles[name] = fitted(traits, name, isqrt(lanes) if turned else most)  # a transpose needs runs both ways
    for name in traits.tile:
        if name not in tiles:
            partners = [other for shape in traits.shapes if name in shape for other in shape if other != name]
            widest = max((round_up(traits.size(other, tiles), LANES) for other in partners), default=8)
            tiles[name] = fitted(traits, name, min(lanes // max(widest, 1), _MOST_ROWS))
    return tiles


def _spread(tiles: Mapping[str, int], traits: Traits, partial: Schedule) -> dict[str, int]:
    """Gives every core work. Rows that a task steps over grow into the room that narrower columns leave."""
    filled = fill_rounds(tiles, traits, partial, lambda name: _least(traits, name))
    for row, lane in (shape for shape in traits.shapes if len(shape) == 2):
        if (
            row in traits.tile
            and row not in (*traits.task_axes, *partial.tile)
            and filled.get(lane, 0) < tiles.get(lane, 0)
        ):
            filled[row] = fitted(traits, row, min(tiles[row] * tiles[lane] // filled[lane], _MOST_ROWS))
    return filled


def _least(traits: Traits, name: str) -> int:
    """The least tile worth having. Rows that a task steps over may be narrow, as one transfer takes several."""
    if traits.loops[name].granule == 1:
        return 1
    if traits.loops[name].gathers:
        return LANES
    stepped = any(shape[1:] == (name,) and shape[0] not in traits.task_axes for shape in traits.shapes)
    return 2 * LANES if stepped else _SHORTEST_RUN
