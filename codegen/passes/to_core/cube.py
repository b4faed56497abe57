"""The cube's path: steps through L0, and the accumulator out of L0C."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial

from tiledsl.chips.hardware import FRACTAL, SCALE_GROUP
from tiledsl.errors import ScheduleError, Span
from tiledsl.ir import core
from tiledsl.ir import expr as ex
from tiledsl.ir import scheduled as sir
from tiledsl.ir.core import Space
from tiledsl.ir.expr import ONE, ZERO, Expr, round_up
from tiledsl.ir.reductions import Atomic
from tiledsl.ir.scheduled import Memory, View, placed, view_of
from tiledsl.ir.statement import Value

from ..accesses import granule, lanes_per_element, row_and_col, scales_of
from ..context import Context
from ..mapping.subcore import Subcore
from .dma import fence, holds, when, window

_SHORT_MMAD = 10  # whole fractals of result. A shorter step needs a fence before the next one adds to it.


class Cube:
    """Writes the cube's statements for one phase, and those that carry tiles to and from the vector cores."""

    def __init__(self, tensors: Mapping[str, core.Tensor], subcore: Subcore, context: Context) -> None:
        self._tensors, self._subcore, self._context = tensors, subcore, context

    def _window(self, access: sir.Transfer, axes: tuple[str, ...], row: Expr = ZERO) -> core.Window:
        origins = {axis: self._context.axes[axis].origin for axis in axes}
        origins[axes[0]] += row
        steps = dict.fromkeys(axes[:-1], 1)
        return window(access.index, self._tensors[access.tensor], origins, steps, self._context)

    def store(self, store: sir.Store) -> core.Body:
        """L0C to GM."""
        total, context = view_of(store.value), self._context
        scalar = [margin for margin in store.margins if not context.tile_axes(margin)]
        end = store.route.lanes[0][1] if store.route and len(scalar) < len(store.margins) else None
        target = partial(self._window, store, total.axes)
        moves = self._drain(total, target, store.span, atomic=store.atomic, end=end)
        return *fence(store, core.Pipe.FIX), *when(holds(scalar, context), *moves)

    def copy(self, copy: sir.Copy) -> core.Body:
        """One leg of the way between the cube and the vector cores, each of which moves its own rows."""
        source, target, subcore, span = view_of(copy.source), view_of(copy.result), self._subcore, copy.span
        origin, goal, known = placed(copy.source).memory, placed(copy.result).memory, self._context.axes
        pairs = zip(copy.source.axes, copy.result.axes, strict=True)
        axes = tuple(theirs if known[theirs].within else ours for ours, theirs in pairs)
        start, end = self._piece(source, axes), self._piece(target, axes)
        if origin is Memory.L0C:
            halves = goal is Memory.UB and bool(subcore.halves)
            return self._drain(source, lambda row: replace(end, row=row), span, halves)
        tiles = subcore.axes if Memory.UB in (origin, goal) else known
        rows, cols = row_and_col([tiles[axis].length for axis in axes], ONE)
        if goal is Memory.UB:
            ours, start = subcore.computes(axes), replace(start, row=subcore.skipped(axes))
        elif origin is Memory.UB:
            ours, end = subcore.exports(axes), replace(end, row=end.row + subcore.skipped(axes))
        else:
            ours = ex.TRUE
        return when(ours, core.Move(end, start, rows, cols, span))

    def _piece(self, view: View, axes: Iterable[str | None]) -> core.Tile:
        """Where in a view the tile starts that has these axes, of which some may be parts of its own."""
        known = self._context.axes
        parts = {known[axis].within: known[axis] for axis in axes if axis}
        starts = [parts[axis].origin - known[axis].origin if axis in parts else ZERO for axis in view.axes]
        return core.Tile(view.buffer, *row_and_col(starts, ZERO), view.page)

    def _drain(
        self,
        total: View,
        target: Callable[[Expr], core.Tile | core.Window],
        span: Span,
        halves: bool = False,
        atomic: Atomic | None = None,
        end: Expr | None = None,
    ) -> core.Body:
        """Moves each page of an accumulator to the `target` for its first row, but no row from `end` on."""
        row, col = row_and_col(total.axes, None)
        m, cols = _Inner(row, FRACTAL, self._context), self._context.axes[col].length if col else ONE
        source = core.Tile(total.buffer, page=m.number)
        move = core.Move(target(m.at), source, m.length, cols, span, halves=halves, atomic=atomic)
        if end is None:
            return m.loop((move,), span)
        rows = end if m.at == ZERO else ex.minimum(m.length, end - m.at)
        return m.loop(when(ex.lt(m.at, end), replace(move, rows=rows, height=m.length)), span)

    def multiply(self, product: sir.Accumulate, first: Expr, *, scaled: bool) -> core.Body:
        """One L1 tile of each operand, stepped through L0."""
        total, span, pad = view_of(product.total), product.span, granule(product.a.dtype)
        row, col = row_and_col(total.axes, None)
        k, m, n = (_Inner(axis, pad, self._context) for axis in (product.over, row, col))
        a, b = view_of(product.a), view_of(product.b)
        if product.renamed:
            a, b = _renamed(product.a, product.renamed[0]), _renamed(product.b, product.renamed[1])
        a, b = (b, a) if self._whole(col) in map(self._whole, a.axes) else (a, b)
        in_a, in_b = self._piece(a, (row, product.over)), self._piece(b, (product.over, col))
        k_ends_a, k_ends_b = (self._whole(view.axes[-1]) == self._whole(product.over) for view in (a, b))
        depth, to_l0 = k.size // lanes_per_element(a.buffer), _with_scales if scaled else _to_l0
        left, right = self._in_l0(a, Space.L0A, m.size, depth), self._in_l0(b, Space.L0B, depth, n.size)
        acc = core.Tile(total.buffer, col=n.at, page=m.number)
        first = ex.all_of([first, ex.eq(k.at, 0)])
        short = ex.lt(ex.quot(m.length, FRACTAL) * ex.quot(n.length, FRACTAL), _SHORT_MMAD)
        step = (
            to_l0(right, in_b, k, n, k_ends_b, span),
            *when(ex.all_of([ex.eq(first, 0), short]), core.Fence(core.Pipe.M)),
            core.Mmad(acc, left, right, m.length, n.length, k.length, first, span, scaled),
        )
        strip = to_l0(left, in_a, m, k, not k_ends_a, span), *n.loop(step, span)
        return k.loop(m.loop(strip, span), span)

    def _whole(self, axis: str | None) -> str | None:
        return axis and (self._context.axes[axis].within or axis)

    def _in_l0(self, operand: View, space: Space, rows: int, cols: int) -> core.Tile:
        label, dtype, copies = operand.buffer.label, operand.buffer.dtype, min(self._context.schedule.buffers or 1, 2)
        name, pad = self._context.names.fresh(f"{label}_{space.value}"), granule(dtype)
        return core.Tile(core.Buffer(name, label, space, dtype, round_up(rows, pad), round_up(cols, pad), copies))


def _renamed(operand: Value, axes: tuple[str, ...]) -> View:
    """The operand's view under new names for its axes. A load lies in L1 as in GM, whatever its layout."""
    view, names = view_of(operand), dict(zip(operand.axes, axes, strict=True))
    return replace(view, axes=tuple(axis and names[axis] for axis in view.axes))


def _to_l0(target: core.Tile, operand: core.Tile, rows: _Inner, cols: _Inner, transpose: bool, span: Span) -> core.Move:
    """`rows` and `cols` are as the target has them."""
    down, across = (cols, rows) if transpose else (rows, cols)
    source = replace(operand, row=operand.row + down.at, col=operand.col + across.at)
    return core.Move(target, source, down.length, across.length, span, transpose)


def _with_scales(
    target: core.Tile, operand: core.Tile, rows: _Inner, cols: _Inner, transpose: bool, span: Span
) -> core.Move:
    """As `_to_l0`, for an operand of the microscaling cube, whose rows run along k."""
    move, lanes = _to_l0(target, operand, rows, cols, transpose, span), lanes_per_element(operand.buffer)
    source = move.source
    assert isinstance(source, core.Tile)
    scales = replace(source, buffer=scales_of(operand.buffer), col=ex.quot(source.col, SCALE_GROUP))
    packed = replace(source, col=ex.quot(source.col, lanes))
    return replace(move, source=packed, cols=ex.quot(move.cols, lanes), scales=scales)


class _Inner:
    """The steps of an L1 tile through L0 along one axis."""

    def __init__(self, name: str | None, pad: int, context: Context) -> None:
        self.size, self.at, self.length = 1, ZERO, ONE
        if name is None:
            return
        axis = context.axes[name]
        self.size = context.inner_size(name)
        self._whole = self.length = axis.length
        if self.size == axis.size:
            return
        if self.size % pad:
            raise ScheduleError(
                f"inner {axis.knob}={self.size} is not a multiple of {pad}, the cube's block for this dtype",
                f"use 'inner {axis.knob}={round_up(self.size, pad)}'",
            )
        self.at, self.length = (ex.sym(context.names.fresh(f"{name}_{part}")) for part in ("sub", "sub_len"))

    @property
    def number(self) -> Expr:
        return ex.quot(self.at, self.size)

    def loop(self, body: core.Body, span: Span) -> core.Body:
        if self.at == ZERO:
            return body
        length = core.Let(str(self.length), ex.minimum(self.size, self._whole - self.at))
        return (core.Loop(str(self.at), ZERO, self._whole, ex.const(self.size), (length, *body), span),)
