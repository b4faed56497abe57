"""Selects the greatest keys of long rows in one vector function: it finds the least that is kept, and then compacts.

The vendor's lightning indexer has the same steps, but finds its threshold a byte at a time, from histograms.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce

from tiledsl.chips.hardware import LANES
from tiledsl.dtypes import DType, bool_, f32, i32
from tiledsl.ir import registers as reg
from tiledsl.ir.core import Tile
from tiledsl.ir.expr import ZERO, Expr, const, quot, sym
from tiledsl.ir.registers import Reg
from tiledsl.ir.sorting import COUNTED, Select
from tiledsl.ir.vector import Access

from .scope import ROW, FunctionScope

_Place = tuple[reg.Pointer, Expr]


def selection(select: Select) -> reg.Function:
    code = _Selection(select)
    with code.loop(ROW, select.rows):
        code.compact(code.least_kept())
    nest, scope = reg.Nest(LANES, tuple(code.body), select.span), code.scope
    return reg.Function("greatest", scope.pointers, scope.scalars, (nest,), select.reads, select.writes)


class _Selection:
    """Appends instructions to the innermost open loop."""

    def __init__(self, select: Select) -> None:
        self.select, self.scope = select, FunctionScope(select.reads + select.writes)
        self.full = self.scope.register("full", bool_)
        self.body: list[reg.Instruction] = [reg.Mask(self.full)]

    def least_kept(self) -> Reg:
        """The greatest number that enough keys reach, in every lane. It is found bit by bit, from the sign down."""
        do, select = self.do, self.select
        one, none = do("fill", "one", f32, 1.0), do("fill", "none", f32, 0.0)
        threshold, bit = do("fill", "threshold", i32, i32.lowest), do("fill", "bit", i32, i32.lowest)
        total = self.at(Tile(select.scratch), ZERO)

        def reaching(source: Tile, first: Expr, keys: int) -> Reg:
            """How many of so many keys reach the trial, by lanes."""
            if keys > LANES:
                halves = [reaching(source, first + start, keys // 2) for start in (0, keys // 2)]
                return do("add", "ticks", f32, *halves)
            reaches = do("ge", "reaches", bool_, self.load("key", self.at(source, first)), trial)
            return do("select", "ticks", f32, one, none, mask=reaches)

        with self.loop("digit", const(select.bits)):
            trial = do("bitxor", "trial", i32, threshold, bit)
            counts = [do("fill", "counts", f32, 0.0) for _ in select.sources]  # so that no loop waits for another
            do("ushrs", bit, i32, bit, 1)
            for own, source, length in zip(counts, select.sources, select.lengths, strict=True):
                with self.loop("trip", quot(length, COUNTED)) as trip:
                    do("add", own, f32, own, reaching(source, trip * COUNTED, COUNTED))
            count = do(
                "cast", "count", i32, do("reduce_sum", "count", f32, reduce(partial(do, "add", "counts", f32), counts))
            )
            self.body += reg.Store(*total, count, self.full, first=True), reg.Barrier("store", "load")
            is_enough = do("ges", "is_enough", bool_, self.load("count", total, broadcast=True), select.count)
            do("select", threshold, i32, trial, threshold, mask=is_enough)
        return threshold

    def compact(self, threshold: Reg) -> None:
        """Any number of keys may equal the threshold, so their tags go through the scratch."""
        select, scratch = self.select, Tile(self.select.scratch)
        registers = const(-(-select.count // LANES))
        with self.loop("part", registers) as part:
            self.body.append(reg.Store(*self.at(select.keys, part * LANES), threshold, self.full))
        self.body.append(reg.Barrier("all", "all"))
        self.squeeze(select.keys, ("gt",), threshold)
        self.squeeze(scratch, ("gt", "eq"), threshold)
        self.body.append(reg.Barrier("all", "all"))
        with self.loop("part", registers) as part:
            tags = self.load("tag", self.at(scratch, part * LANES))
            self.body.append(reg.Store(*self.at(select.tags, part * LANES), tags, self.full))
        self.body.append(reg.Barrier("all", "all"))

    def squeeze(self, target: Tile, tests: tuple[str, ...], threshold: Reg) -> None:
        """Writes the keys that pass each test in turn, or else their tags."""
        select, place = self.select, self.at(target, ZERO)
        self.body.append(reg.Seam(*place))
        for test in tests:
            for at, (source, length) in enumerate(zip(select.sources, select.lengths, strict=True)):
                with self.loop("part", quot(length, LANES)) as part:
                    found = self.load("key", self.at(source, part * LANES))
                    is_kept = self.do(test, "is_kept", bool_, found, threshold)
                    if target != select.keys and at < len(select.source_tags):
                        found = self.load("tag", self.at(select.source_tags[at], part * LANES))
                    elif target != select.keys:
                        found = self.do("arange", "tag", i32, part * LANES)
                    self.body.append(reg.Squeeze(self.scope.register("kept", i32), *place, found, is_kept))
        self.body.append(reg.Seam(*place, ends=True))

    def at(self, tile: Tile, col: Expr) -> _Place:
        """A column of the current row."""
        pitch = tile.buffer.cols if tile.buffer.rows > 1 else 0
        return self.scope.pointer(Access(tile.buffer, pitch, 1, page=tile.page)), sym(ROW) * pitch + col

    def do(self, op: str, to: str | Reg, dtype: DType, *args: Reg | reg.Number, mask: Reg | None = None) -> Reg:
        """Its result goes to the given register, or to a new one of that name."""
        result = to if isinstance(to, Reg) else self.scope.register(to, dtype)
        self.body.append(reg.Compute(op, result, args, mask or self.full))
        return result

    def load(self, name: str, place: _Place, broadcast: bool = False) -> Reg:
        self.body.append(reg.Load(result := self.scope.register(name, i32), *place, broadcast))
        return result

    @contextmanager
    def loop(self, var: str, trips: Expr) -> Iterator[Expr]:
        count, outer = self.scope.integer("rows" if var == ROW else f"{var}s", trips, "count"), self.body
        self.body = []
        yield sym(var)
        outer.append(reg.Repeat(var, count, tuple(self.body)))
        self.body = outer
