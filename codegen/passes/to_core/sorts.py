"""A sort, as a merge sort: the sort unit makes short runs, and then merges them level by level.

After each level a run is cut to the length of the result, since nothing behind that can reach it.
"""

from __future__ import annotations

import math
from collections.abc import Container
from itertools import groupby, islice
from typing import NamedTuple

from tiledsl.chips.hardware import LANES, Space
from tiledsl.dtypes import DType, bool_, f32, i32
from tiledsl.ir import core, vector
from tiledsl.ir import scheduled as sir
from tiledsl.ir.expr import ONE, ZERO, Expr, ceil_quot, const, lt, round_up
from tiledsl.ir.reductions import MOST_RANKS, NOWHERE
from tiledsl.ir.scheduled import view_of
from tiledsl.ir.sorting import (
    COUNTED,
    LONGEST_RUN,
    MOST_REPEATS,
    MOST_WAYS,
    RECORD,
    RUN,
    MergeRuns,
    Select,
    SortRuns,
    room_for,
)
from tiledsl.ir.statement import Value

from ...overflow import CapacityError
from ..context import Context
from ..mapping.subcore import Subcore
from .dma import when

_LONGEST_SORT = 2 * MOST_RANKS  # in which no run is cut


class _Run(NamedTuple):
    """`length` records from `start`, in each row of a buffer. The next run starts `room` records on."""

    buffer: core.Buffer
    start: int
    length: int
    room: int

    @property
    def tile(self) -> core.Tile:
        return core.Tile(self.buffer, col=const(RECORD * self.start))


def merge_sort(sort: sir.Sort, used: Container[str], subcore: Subcore, context: Context) -> core.Body:
    """It writes only the results whose names are `used`."""
    work = _MergeSort(sort, subcore, context).work(used)
    return tuple(stmt for each in work for stmt in when(subcore.computes(sort.rows), each))


def select(sort: sir.Sort, subcore: Subcore, context: Context) -> core.Body:
    """A sort that only chooses. Its rows are padded with the least key, and the target does the rest."""
    assert sort.keys and sort.bits
    row = subcore.axes[sort.rows[0]] if sort.rows else None
    rows, most_rows = (row.length, row.size) if row else (ONE, 1)
    *axes, into = (subcore.axes[view_of(value).axes[-1]] for value in (*sort.sources, sort.keys))
    rooms = [round_up(axis.size, COUNTED) for axis in axes]
    lengths = [ceil_quot(axis.length, COUNTED) * COUNTED for axis in axes] if len(axes) > 1 else [const(rooms[0])]
    work: list[core.Stmt] = []
    for source, axis, length, room in zip(map(_access, sort.sources), axes, lengths, rooms, strict=True):
        nodes = (
            vector.Read("old", source),
            *_padded("old", i32, axis.length, i32.lowest),
            vector.Write(source, "padded"),
        )
        block = vector.Block(rows, const(room), (most_rows, room), nodes, False, sort.span)
        work += when(lt(axis.length, length), vector.Vector((block,), 1)) if axis.length != length else ()
    scratch = core.Buffer(context.names.fresh("kept_ub"), "kept", Space.UB, i32, 1, sum(rooms))
    (keys, tags), sources, source_tags = (
        tuple(core.Tile(view.buffer, page=view.page) for view in map(view_of, values))
        for values in (sort.results, sort.sources, sort.source_tags)
    )
    work.append(
        Select(keys, tags, sources, source_tags, tuple(lengths), scratch, into.size, sort.bits, rows, sort.span)
    )
    return tuple(stmt for each in work for stmt in when(subcore.computes(sort.rows), each))


class _MergeSort:
    def __init__(self, sort: sir.Sort, subcore: Subcore, context: Context) -> None:
        self._sort, self._tiles, self._context = sort, subcore.axes, context
        row = self._tiles[sort.rows[0]] if sort.rows else None
        self._rows, self._most_rows = (row.length, row.size) if row else (ONE, 1)
        self._keep = self._lanes(sort.results[0]).size
        self._work: list[core.Stmt] = []

    def work(self, used: Container[str]) -> list[core.Stmt]:
        sort = self._sort
        ready: list[_Run] = []
        runs: list[_Run] = []
        total = sum(round_up(self._lanes(keys).size, RUN) for keys in sort.sources)
        if self._keep > MOST_RANKS and total > _LONGEST_SORT:
            cause = f"this td.topk would sort {total:,} lanes at once, and at most {_LONGEST_SORT:,} fit"
            raise CapacityError(cause, "use smaller tiles", sort.span, space=Space.UB, excess=total / _LONGEST_SORT)
        for keys, tags, is_sorted in zip(sort.sources, sort.source_tags, sort.presorted, strict=True):
            if is_sorted:
                (runs or ready).append(self._as_run(keys, tags))
            else:
                runs += self._short_runs(keys, tags)
        ready = self._cut(ready)
        while len(ready) + len(runs := self._cut(runs)) > MOST_WAYS:
            runs = self._merge(runs)
        (last,) = runs if len(runs := ready + runs) == 1 else self._merge(runs)
        fields = (sort.keys, 0, -math.inf), (sort.tags, 1, NOWHERE)
        blocks = (self._extract(to, last, part, fill) for to, part, fill in fields if to and to.name in used)
        return [*self._work, self._vector(*blocks)]

    def _lanes(self, value: Value) -> sir.Axis:
        return self._tiles[view_of(value).axes[-1]]

    def _records(self, count: int, may_be_last: bool) -> core.Buffer:
        """The last buffer is read for all the lanes of the results, even if it has fewer records."""
        cols = round_up(RECORD * max(count, self._lanes(self._sort.tags).size * may_be_last), 2 * LANES)
        return core.Buffer(self._context.names.fresh("runs_ub"), "runs", Space.UB, i32, self._most_rows, cols)

    def _short_runs(self, keys: Value, tags: Value) -> list[_Run]:
        lanes = self._lanes(keys)
        count = -(-lanes.size // RUN)
        padding = []
        for value, fill in ((keys, -math.inf), (tags, NOWHERE)):
            read = vector.Read("old", _access(value))
            nodes = read, *_padded("old", value.dtype, lanes.length, fill), vector.Write(read.access, "padded")
            padding.append(self._block(nodes, count * RUN, has_rows=len(value.axes) == 2))
        self._work += (
            when(lt(lanes.length, count * RUN), self._vector(*padding)) if lanes.length != const(count * RUN) else ()
        )
        buffer = self._records(count * RUN, count == 1)
        runs = [_Run(buffer, start, RUN, RUN) for start in range(0, count * RUN, RUN)]
        for first in runs[::MOST_REPEATS]:
            key, tag = (
                core.Tile(view.buffer, col=const(first.start), page=view.page) for view in map(view_of, (keys, tags))
            )
            repeats = min(count - first.start // RUN, MOST_REPEATS)
            self._work.append(SortRuns(first.tile, key, tag, repeats, self._rows, self._sort.span))
        return runs

    def _as_run(self, keys: Value, tags: Value) -> _Run:
        """Lanes in order need only be made records. Without registers to scatter them, the sort unit does that."""
        size = self._lanes(keys).size
        if not self._context.chip.features.registers:
            return self._short_runs(keys, tags)[0]._replace(length=size, room=size)
        run = _Run(self._records(size, len(self._sort.sources) == 1), 0, size, size)
        reads = vector.Read("key", _access(keys)), vector.Read("tag", _access(tags))
        writes = (vector.Write(_field(run, part), name) for part, name in enumerate(("bits", "tag")))
        self._work.append(
            self._vector(self._block((*reads, vector.Apply("bits", i32, "view", ("key",)), *writes), size))
        )
        return run

    def _cut(self, runs: list[_Run]) -> list[_Run]:
        """Runs that a merge can take: one that is still too long counts as two."""
        result: list[_Run] = []
        for run in (run._replace(length=min(run.length, self._keep)) for run in runs):
            half = run.length // 2
            pieces = _Run(run.buffer, run.start, half, half), _Run(run.buffer, run.start + half, half, run.room - half)
            result += pieces if run.length > LONGEST_RUN else [run]
        return result

    def _merge(self, runs: list[_Run]) -> list[_Run]:
        """One level, in groups of four. The last two are evened out if a run would be left alone."""
        sizes = [MOST_WAYS] * (len(runs) // MOST_WAYS) + [len(runs) % MOST_WAYS]
        sizes[-2:] = [MOST_WAYS - 1, 2] if sizes[-1] == 1 else sizes[-2:]
        waiting = iter(runs)
        groups = [list(islice(waiting, size)) for size in sizes if size]
        buffer = self._records(sum(room_for(sum(run.length for run in group)) for group in groups), len(groups) == 1)
        merged: list[_Run] = []
        for _, found in groupby(groups, key=lambda group: [(run.buffer, run.length, run.room) for run in group]):
            first, *others = found
            lengths, start = tuple(run.length for run in first), sum(run.room for run in merged)
            room = room_for(sum(lengths))
            made = [_Run(buffer, start + at * room, sum(lengths), room) for at in range(1 + len(others))]
            sources, step = tuple(run.tile for run in first), sum(run.room for run in first)
            self._work.append(MergeRuns(made[0].tile, sources, lengths, len(made), step, self._rows, self._sort.span))
            merged += made
        return merged

    def _extract(self, result: Value, run: _Run, part: int, fill: float) -> vector.Block:
        size, name = self._lanes(result).size, "field"
        nodes: list[vector.Node] = [vector.Read(name, _field(run, part))]
        if result.dtype is f32:
            nodes.append(vector.Apply(name := "key", f32, "view", ("field",)))
        if run.length < size:
            nodes, name = [*nodes, *_padded(name, result.dtype, const(run.length), fill)], "padded"
        return self._block((*nodes, vector.Write(_access(result), name)), size)

    def _block(self, nodes: tuple[vector.Node, ...], cols: int, has_rows: bool = True) -> vector.Block:
        rows, most = (self._rows, self._most_rows) if has_rows else (ONE, 1)
        return vector.Block(rows, const(cols), (most, cols), nodes, False, self._sort.span)

    def _vector(self, *blocks: vector.Block) -> vector.Vector:
        return vector.Vector(blocks, self._context.schedule.unroll or 1)


def _access(value: Value) -> vector.Access:
    view = view_of(value)
    return vector.Access(view.buffer, view.strides[0] if len(view.axes) == 2 else 0, 1, view.offset, view.page)


def _field(run: _Run, part: int) -> vector.Access:
    """The keys or the tags of a run."""
    return vector.Access(run.buffer, run.buffer.cols, RECORD, const(RECORD * run.start + part))


def _padded(name: str, dtype: DType, length: Expr, fill: float) -> tuple[vector.Node, ...]:
    """Nodes that end in `padded`: a value, with `fill` from lane `length` on."""
    return (
        vector.Iota("lane", "cols", ZERO),
        vector.Splat("length", i32, length),
        vector.Apply("inside", bool_, "lt", ("lane", "length")),
        vector.Splat("fill", dtype, fill),
        vector.Apply("padded", dtype, "where", ("inside", name, "fill")),
    )
