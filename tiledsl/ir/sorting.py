"""Sorting in the core IR: the sort unit's work, which is the same on every architecture, and selection in registers.

A record is an `f32` key and an `i32` tag, in two elements of an `i32` buffer. A run is records in falling order of
their keys, with NaN first. Equal keys keep their order. Each statement is issued once for each of `rows` rows of its
buffers. A buffer that has a single row serves them all.
"""

from __future__ import annotations

from dataclasses import dataclass

from tiledsl.chips.hardware import LANES
from tiledsl.errors import Span
from tiledsl.ir.core import Buffer, Pipe, Tile, Work
from tiledsl.ir.expr import Expr

RUN = 32  # the records of a run that one repeat sorts
RECORD = 2  # elements
MOST_REPEATS = 255
MOST_WAYS = 4  # the runs that one merge takes
LONGEST_RUN = 4095  # that a merge takes
COUNTED = 8 * LANES  # keys, which one trip of a selection counts


@dataclass(frozen=True, slots=True)
class SortRuns(Work):
    """Makes so many `runs` of `RUN` records from consecutive keys and tags."""

    target: Tile
    keys: Tile
    tags: Tile
    runs: int
    rows: Expr
    span: Span

    @property
    def pipe(self) -> Pipe:
        return Pipe.V

    @property
    def reads(self) -> tuple[Buffer, ...]:
        return self.keys.buffer, self.tags.buffer

    @property
    def writes(self) -> tuple[Buffer, ...]:
        return (self.target.buffer,)


@dataclass(frozen=True, slots=True)
class MergeRuns(Work):
    """Merges two to four runs of `lengths` records, and does so for so many `groups`.

    Each group's sources lie `step` records after the last one's, and its result follows the last result, from a whole
    block on.
    """

    target: Tile
    sources: tuple[Tile, ...]
    lengths: tuple[int, ...]
    groups: int
    step: int
    rows: Expr
    span: Span

    @property
    def pipe(self) -> Pipe:
        return Pipe.V

    @property
    def reads(self) -> tuple[Buffer, ...]:
        return tuple(source.buffer for source in self.sources)

    @property
    def writes(self) -> tuple[Buffer, ...]:
        return (self.target.buffer,)

    @property
    def repeats(self) -> int:
        """The groups that one instruction takes: all, if each is four like runs with nothing between them."""
        is_dense = self.lengths == (self.lengths[0],) * MOST_WAYS and sum(self.lengths) == self.step
        return self.groups if is_dense and self.groups <= MOST_REPEATS else 1


@dataclass(frozen=True, slots=True)
class Select(Work):
    """Keeps the `count` greatest `i32` keys of the `sources` end to end, unsorted, on a chip with vector registers.

    First come those above the least that is kept and then those that equal it, each in the order of their lanes. Only
    the first `bits` of a key may be set. The `lengths` are multiples of `COUNTED`, and reach the count together. The
    first sources have `source_tags`, and a lane of any other has its own number as its tag. `scratch` is as long
    as all the sources.
    """

    keys: Tile
    tags: Tile
    sources: tuple[Tile, ...]
    source_tags: tuple[Tile, ...]
    lengths: tuple[Expr, ...]
    scratch: Buffer
    count: int
    bits: int
    rows: Expr
    span: Span

    @property
    def pipe(self) -> Pipe:
        return Pipe.V

    @property
    def reads(self) -> tuple[Buffer, ...]:
        return tuple(source.buffer for source in (*self.sources, *self.source_tags))

    @property
    def writes(self) -> tuple[Buffer, ...]:
        return self.scratch, self.tags.buffer, self.keys.buffer


def room_for(records: int) -> int:
    """So many records, up to a whole block of 32 bytes, on which the result of a merge must start."""
    return -(-records // 4) * 4
