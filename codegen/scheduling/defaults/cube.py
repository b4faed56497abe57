"""Guesses for a kernel with dots: tiles that fill L0C, made smaller only to give every core work."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tiledsl.analysis import dataflow as flow
from tiledsl.chips.hardware import DIRECT_PATHS, FRACTAL
from tiledsl.dtypes import f32
from tiledsl.ir import scheduled as sir
from tiledsl.ir import tile
from tiledsl.ir.statement import walk
from tiledsl.schedule import Schedule

from ..knobs.pack import PackKnob
from ..knobs.stages import StagesKnob
from ..traits import Traits
from . import vector
from .sizing import deal_loops, fill_rounds, open_task_axes, rounded, split_reductions, within_groups

_CUBE_TILES = ((256, 256), (128, 256), (128, 128))
_SMALLEST_CUBE_TILE = 64
_FEW_ROWS = 32  # as in decoding, where the columns may take the room
_RELAYED_COLUMNS = 512
_LONG_LOOP = 8192
_UB_BYTES_A_LANE = 16  # of a dot's result: two copies in f32, one more to work on, and two narrow ones on their way out
_CUBE_DEPTH = 512  # bytes of the contracted axis in L1
_SCALED_DEPTH = 448  # which leaves room there for scales


def guesses(traits: Traits, partial: Schedule) -> Iterator[Schedule]:
    def least(name: str) -> int:
        return 1 if traits.loops[name].granule == 1 else _SMALLEST_CUBE_TILE

    fitting = [sizes for sizes in _CUBE_TILES if sizes[0] * sizes[1] * 4 <= traits.problem.chip.l0c_bytes]
    tilings = [_tiling(traits, *sizes) for sizes in (fitting if len(traits.matmuls) == 1 else fitting[-1:])]
    if grouped := within_groups(tilings[-1], traits):
        tilings.insert(0, tilings[-1] | grouped)
    if len(traits.matmuls) > 1 and not traits.problem.chip.features.paths >= DIRECT_PATHS:
        tilings.insert(0, _relayed_tiling(traits))
    elif len(traits.matmuls) > 1 and (wide := _wide_tiling(traits)):
        tilings.insert(0, wide)
    tilings = [{**tiles, **partial.tile} for tiles in tilings]
    worthwhile = tilings[:1] if len(traits.matmuls) > 1 and _is_plainly_best(tilings[0], traits) else tilings
    yield from (Schedule(tile=_spread(tiles, traits, partial), buffers=2) for tiles in worthwhile)
    if traits.task_count(tilings[-1]) < 2 * (partial.cores or traits.cores):
        yield Schedule(tile=fill_rounds(tilings[-1], traits, partial, least), buffers=2)
    yield from _stationary(tilings[-1], traits)
    prepared = PackKnob(traits).operands
    spans = {traits.context.axes[axis].knob for operand in prepared for axis in operand.value.axes}
    if len(traits.matmuls) == 1 and traits.matmuls[0].n in spans and _has_few_rows(traits):
        streamed = {**_streamed_tiling(traits), **partial.tile}
        yield Schedule(tile=fill_rounds(streamed, traits, partial, least), buffers=3)
    if len(traits.matmuls) > 1 and (not all(each.is_gathered for each in prepared) or _recurs_through_dot(traits)):
        # Converted operands fill UB. Single buffers keep the tile long, and the stages add the copies that it needs.
        yield Schedule(tile=tilings[-1], buffers=1, stages=dict.fromkeys(StagesKnob(traits).loops, 3))
    yield from split_reductions(tilings[-1], traits, partial)
    for tiles in tilings:
        yield from deal_loops(tiles, traits, partial)


def _has_few_rows(traits: Traits) -> bool:
    return all(found.m is None or traits.loops[found.m].extent <= _FEW_ROWS for found in traits.matmuls)


def _recurs_through_dot(traits: Traits) -> bool:
    """Whether a loop multiplies a value that it carries, and so converts it for the cube on every trip."""
    statements: list[sir.Stmt] = walk(traits.task_loops)
    moves = (stmt for stmt in statements if isinstance(stmt, sir.Take) or _is_cast(stmt))
    graph = {stmt.results[0].name: flow.needs(stmt) for stmt in moves}
    operands = (value.name for stmt in statements if isinstance(stmt, tile.Dot) for value in (stmt.a, stmt.b))
    carried = {value.name for stmt in statements for value in stmt.parameters}
    return not carried.isdisjoint(flow.reachable(graph, operands))


def _is_cast(stmt: sir.Stmt) -> bool:
    return isinstance(stmt, tile.Op) and stmt.op == "cast"


def _streamed_tiling(traits: Traits) -> dict[str, int]:
    """For weights that are converted and used once: long rows in GM, and columns that leave room for three copies."""
    (found,), tiles = traits.matmuls, _tiling(traits, *_CUBE_TILES[-1])
    wishes = {found.n: _CUBE_TILES[-1][1], found.k: 2 * _CUBE_DEPTH // found.dtype.size}
    sizes = ((name, size) for name, size in wishes.items() if name and name in tiles)
    return tiles | {name: min(size, rounded(traits, name, traits.loops[name].extent)) for name, size in sizes}


def _tiling(traits: Traits, rows: int, cols: int) -> dict[str, int]:
    if _has_few_rows(traits):
        cols = max(cols, _CUBE_TILES[0][1])
    wishes = {found.k: (_SCALED_DEPTH if found.scaled else _CUBE_DEPTH) * 8 // found.bits for found in traits.matmuls}
    wishes |= {name: size for found in traits.matmuls for name, size in ((found.n, cols), (found.m, rows)) if name}
    tiles = vector.tiling(traits, vector.SHORT_TILE)
    return tiles | {
        name: min(size, rounded(traits, name, traits.loops[name].extent))
        for name, size in wishes.items()
        if name in tiles
    }


def _is_plainly_best(tiles: Mapping[str, int], traits: Traits) -> bool:
    """Whether long tiles have many rows and several trips, and need no gather, so that short ones cannot compete."""
    first = traits.matmuls[0]
    is_large = traits.size(first.m, tiles) > _FEW_ROWS and traits.size(first.n, tiles) >= _RELAYED_COLUMNS
    is_long = first.n is not None and traits.loops[first.n].extent >= 2 * _RELAYED_COLUMNS
    return is_large and is_long and not any(loop.gathers for loop in traits.loops.values())


def _relayed_tiling(traits: Traits) -> dict[str, int]:
    """Long tiles for results that reach the vector cores through GM, and so in slices.

    There are as many rows as leave most of UB free once it holds the sums along `whole` axes.
    """
    rows, widest = _CUBE_TILES[-1][0], _widest_sum(traits)
    while rows > _FEW_ROWS and rows // 2 * widest * f32.size > traits.problem.chip.ub_bytes // 2:
        rows //= 2
    return _tiling(traits, rows, _RELAYED_COLUMNS)


def _stationary(tiles: Mapping[str, int], traits: Traits) -> Iterator[Schedule]:
    """Where a task loops over the rows of a matmul, a guess that holds the other operand in L1 for all of them.

    The tile then spans the contracted axis, and the rows come in slices of it.
    """
    found, *others = traits.matmuls
    if others or found.m in (None, *traits.task_axes) or not {found.n, found.k} <= traits.tile.keys():
        return
    depth, piece = rounded(traits, found.k, traits.loops[found.k].extent), _CUBE_DEPTH // found.dtype.size
    if piece < depth <= traits.problem.chip.l1_bytes * 5 // 8 // (traits.size(found.n, tiles) * found.dtype.size):
        statements: list[sir.Stmt] = walk(traits.task_loops)
        loads = (stmt for stmt in statements if isinstance(stmt, sir.Load))
        held = (
            load.tensor
            for load in loads
            if {traits.context.axes[a].knob for a in load.result.axes} == {found.n, found.k}
        )
        yield Schedule(
            tile={**tiles, found.k: depth}, slice={found.k: piece}, buffers=2, buffers_of=dict.fromkeys(held, 1)
        )


def _wide_tiling(traits: Traits) -> dict[str, int] | None:
    """For a very long loop: twice the columns, which halves the work for each row, and as many rows as then fit UB."""
    cols, first = _CUBE_TILES[0][1], traits.matmuls[0]
    rows = 2 * traits.problem.chip.ub_bytes // (_UB_BYTES_A_LANE * (cols + _widest_sum(traits))) // FRACTAL * FRACTAL
    is_long = first.n and traits.loops[first.n].extent >= _LONG_LOOP
    return _tiling(traits, rows, cols) if is_long and rows >= _SMALLEST_CUBE_TILE else None


def _widest_sum(traits: Traits) -> int:
    columns = (traits.loops[found.n] for found in traits.matmuls if found.n)
    return max((loop.extent for loop in columns if loop.kind == "whole"), default=1)


def _spread(tiles: Mapping[str, int], traits: Traits, partial: Schedule) -> dict[str, int]:
    """Halves the tiles of task axes, so that they stay aligned, until most cores have work."""
    tiles, names = dict(tiles), open_task_axes(traits, partial)
    while names and 2 * traits.task_count(tiles) <= (partial.cores or traits.cores):
        name = max(names, key=tiles.__getitem__)
        if tiles[name] <= _SMALLEST_CUBE_TILE:
            break
        tiles[name] = rounded(traits, name, tiles[name] // 2)
    return tiles
