"""Covers the lanes of a step with as few calls as the 8-bit fields allow.

There are three ways across a tile. Rows of one pitch are a single long row. Otherwise each row is a call, or each
strip of columns is a call whose repeats go down the rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tiledsl.chips.hardware import LANES
from tiledsl.dtypes import i32
from tiledsl.errors import Span
from tiledsl.ir.calls import ELEMENT_BYTES, FIELD_LIMIT, Call, Number, Sweep, View
from tiledsl.ir.core import Buffer, Loop, Space, Stmt
from tiledsl.ir.expr import ONE, ZERO, Expr, ceil_quot, const, minimum, quot, sym

from .fold_forms import Folding
from .groups import stretch_calls
from .issue import CHUNK, COL, COPIES, ROW, Issue, along_row, down_strip, parts, tail, view
from .steps import Grid, Step, ceil_div

RAMP = Buffer("@ramp", "positions", Space.UB, i32, 1, 256)  # holds 0, 1, 2 and so on
_FIRST_POSITIONS = 4 * RAMP.cols


def fill_ramp(span: Span) -> list[Stmt]:
    """Fills `RAMP` without the scalar unit: the first block by ever shorter fills, the rest by doubling."""
    start = View(RAMP, "i32", ZERO)
    shorter = Call("Duplicate", start, (Number("i32", 7 - sym(COL)),), 8 - sym(COL), None, span)
    body: list[Stmt] = [Loop(COL, ZERO, const(8), ONE, (shorter,), span)]
    done = 8
    while done < RAMP.cols:
        body.append(Call("Adds", View(RAMP, "i32", const(done)), (start, Number("i32", done)), const(done), None, span))
        done *= 2
    return body


def calls_of(step: Step, span: Span) -> Iterator[Stmt]:
    if step.name == "Copy":
        element = COPIES[ELEMENT_BYTES[step.target.element]]
        sources = replace(step.inputs[0], element=element), Number(element, 0)
        step = Step("Adds", replace(step.target, element=element), sources, step.grid)
    if step.name in ("And", "Or") and step.target.element == "i32":
        step = _on_halves(step)
    if step.name == "Stretch":
        return stretch_calls(step, span)
    issue, folding = _Elementwise(step, span), Folding(step, span)
    if step.fold:
        return folding.fold_cols() if step.fold == "cols" else folding.fold_rows()
    special = {
        "Iota": issue.iota,
        "Brcb": issue.spread,
        "Gather": issue.gather,
        "GatherMask": issue.sieve,
        "Weave": issue.weave,
        "ReduceRepeat": folding.reduce,
        "BlockReduce": folding.reduce_blocks,
    }
    return special.get(step.name, issue.elementwise)()


def _on_halves(step: Step) -> Step:
    """`And` and `Or` take only 16-bit elements, so they see each 32-bit lane as two."""
    target, *sources = (replace(operand, element="u16") for operand in (step.target, *step.inputs))
    grid = replace(step.grid, cols=step.grid.cols * 2, max_cols=step.grid.max_cols * 2)
    return Step(step.name, target, tuple(sources), grid)


class _Elementwise(Issue):
    """The calls of a step that makes each lane from the same lane of its sources, or from one that it names."""

    def elementwise(self) -> Iterator[Call]:
        if flat := self.step.flattened():
            return self.by_row(flat)
        if self.step.has_bits:
            return self.by_strip() if self.grid.by_strip else self.by_row(self.grid)
        fewer = ceil_div(self.grid.max_cols, self.lanes) < self.grid.max_rows
        return self.by_strip() if fewer and self.strides_fit else self.by_row(self.grid)

    def by_strip(self) -> Iterator[Call]:
        cols = parts(COL, self.grid.cols, self.grid.max_cols, self.lanes)
        rows = parts(ROW, self.grid.rows, self.grid.max_rows, CHUNK, limit=FIELD_LIMIT)
        views = [down_strip(operand, rows.start, cols.start) for operand in self.operands]
        lanes = self.lanes if self.step.target.layout == "bits" else cols.count
        yield self.call(views, lanes, rows.count, rows.sweeps + cols.sweeps)

    def by_row(self, grid: Grid) -> Iterator[Call]:
        rows = parts(ROW, grid.rows, grid.max_rows, 1)

        def views(col: Expr) -> list[View]:
            return [along_row(operand, rows.start, col, self.lanes) for operand in self.operands]

        if self.step.has_count_form:
            yield self.call(views(ZERO), grid.cols, None, rows.sweeps)
            return
        padded = self.lanes == LANES and not self.step.target.array.exact
        if grid.max_cols <= self.lanes:
            yield self.call(views(ZERO), LANES if padded else grid.cols, ONE, rows.sweeps)
            return
        cols = parts(COL, grid.cols, grid.max_cols, CHUNK * self.lanes, limit=FIELD_LIMIT * self.lanes)
        repeats = (ceil_quot if padded else quot)(cols.count, self.lanes)
        yield self.call(views(cols.start), self.lanes, repeats, rows.sweeps + cols.sweeps)
        if not padded and (rest := tail(grid.cols, self.lanes)):
            yield self.call(views(rest.start), rest.count, ONE, rest.sweeps + rows.sweeps)

    def iota(self) -> Iterator[Call]:
        """A long run starts with a few copies of `RAMP`, and goes on with copies of that start."""
        (start,) = self.step.sources
        assert isinstance(start, Number) and isinstance(start.value, int | Expr)
        target, count, most = self.step.target, self.grid.cols, self.grid.max_cols
        is_long = most > 2 * _FIRST_POSITIONS
        cols = parts(COL, minimum(count, _FIRST_POSITIONS) if is_long else count, most, RAMP.cols)
        sources = View(RAMP, "i32", ZERO), Number("i32", cols.start + start.value)
        yield Call("Adds", view(target, col=cols.start), sources, cols.count, None, self.span, "", cols.sweeps)
        if is_long:
            rest, at = (Sweep(COL, const(_FIRST_POSITIONS), count, _FIRST_POSITIONS),), sym(COL)
            sources, lanes = (view(target), Number("i32", at)), minimum(count - at, _FIRST_POSITIONS)
            yield Call("Adds", view(target, col=at), sources, lanes, None, self.span, "", rest)

    def spread(self) -> Iterator[Call]:
        part = parts(ROW, self.grid.cols, self.grid.max_cols, CHUNK * 8, limit=FIELD_LIMIT * 8)
        target, source = self.operands
        views = [view(target, row=part.start), view(source, col=part.start)]
        yield self.call(views, self.lanes, ceil_quot(part.count, 8), part.sweeps)

    def gather(self) -> Iterator[Call]:
        """The count form of `Gather` keeps its repeats in 8 bits too."""
        flat = self.step.flattened()
        assert flat
        part = parts(COL, flat.cols, flat.max_cols, CHUNK * LANES)
        target, source, table = self.operands
        views = [view(target, col=part.start), view(source), view(table, col=part.start)]
        yield self.call(views, part.count, None, part.sweeps)

    def weave(self) -> Iterator[Call]:
        """The table covers a few rows or a part of one, and serves the whole tile from a source that moves along."""
        target, planes, table = self.operands
        assert planes.array.buffer
        size = table.array.grid
        rows = parts(ROW, self.grid.rows, self.grid.max_rows, size.max_rows)
        cols = parts(COL, self.grid.cols, self.grid.max_cols, size.max_cols)
        source = view(planes, rows.start, quot(cols.start, planes.array.buffer.pages))
        count = (rows.count - 1) * size.max_cols + cols.count
        call = self.call([view(target, rows.start, cols.start), source, view(table)], count, None, ())
        yield replace(call, name="Gather", sweeps=rows.sweeps + cols.sweeps)

    def sieve(self) -> Iterator[Call]:
        yield self.call([view(operand) for operand in self.operands], self.grid.cols, None, ())
