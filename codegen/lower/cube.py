"""The cube's path: operands into L1, steps through L0, and the accumulator out of L0C."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tiledsl.codegen.lower.context import Context
from tiledsl.codegen.lower.geometry import margins_of
from tiledsl.codegen.lower.homes import Domain, Home, round_up, row_and_col, when
from tiledsl.codegen.lower.layout import Layout, index_axes
from tiledsl.codegen.lower.sharing import Share
from tiledsl.codegen.lower.transfers import MOST_ROWS, holds, lanes_inside, window
from tiledsl.dtypes import DType
from tiledsl.errors import ScheduleError, Span
from tiledsl.ir import core, tile
from tiledsl.ir import expr as ex
from tiledsl.ir.core import Space
from tiledsl.ir.expr import ONE, ZERO, Expr

FRACTAL = 16  # rows
_SHORT_MMAD = 10  # whole fractals of result. A shorter step needs a fence before the next one adds to it.


def granule(dtype: DType) -> int:
    """What both sides of an operand are padded to, so that it may be transposed."""
    return 2 * FRACTAL if dtype.size == 1 else FRACTAL


@dataclass(frozen=True, slots=True)
class _Held:
    """A value in L1 or L0C. With one axis it is a single row."""

    buffer: core.Buffer
    axes: Domain
    page: Expr = ZERO


class Cube:
    """Writes the cube's statements for one phase, and those that carry tiles to and from the vector cores."""

    def __init__(self, context: Context, layout: Layout, share: Share) -> None:
        self._context, self._layout, self._share = context, layout, share
        self._held: dict[str, _Held] = {}
        self._copies = min(context.schedule.buffers or 1, 2)

    def accumulates(self, value: tile.Value) -> bool:
        return value.name in self._held and self._held[value.name].buffer.space is Space.L0C

    def _sizes(self, axes: Domain) -> tuple[int, int]:
        rows, cols = row_and_col((self._context.tiles[axis].size for axis in axes), 1)
        if max(rows, cols) > MOST_ROWS:
            raise ScheduleError(
                f"a dot's tile is {rows} by {cols}, and the cube takes at most {MOST_ROWS} each way",
                f"use smaller tiles of {' and '.join(self._context.axes[axis].knob for axis in axes)}",
            )
        return rows, cols

    def _lengths(self, axes: Domain) -> tuple[Expr, Expr]:
        rows, cols = row_and_col((self._context.tiles[axis].length for axis in axes), ONE)
        return rows, cols

    def _buffer(
        self, label: str, space: Space, dtype: DType, sizes: tuple[int, int], pad: int, copies: int, pages: int = 1
    ) -> core.Buffer:
        name = self._context.names.fresh(f"{label}_{space.value}")
        return core.Buffer(name, label, space, dtype, round_up(sizes[0], pad), round_up(sizes[1], pad), copies, pages)

    def _window(
        self, access: tile.Load | tile.Store, tensor: core.Tensor, axes: Domain, row: Expr = ZERO
    ) -> core.Window:
        origins = {axis: self._context.tiles[axis].origin for axis in axes}
        origins[axes[0]] += row
        return window(access, tensor, origins, axes[0] if len(axes) == 2 else None, self._context)

    def load(self, load: tile.Load, tensor: core.Tensor, copies: int, pages: int, page: Expr) -> core.Body:
        """GM to L1. What lies outside the tensor is zeros."""
        context = self._context
        axes = index_axes(load.index, context)
        buffer = self._buffer(
            load.tensor, Space.L1, tensor.dtype, self._sizes(axes), granule(tensor.dtype), copies, pages
        )
        self._held[load.result.name] = _Held(buffer, axes, page)
        target, margins = core.Tile(buffer, page=page), margins_of(load, context)
        clear = core.Clear(target, load.span)
        lets: list[core.Stmt] = []
        lengths, cut, some = [], ex.FALSE, ex.TRUE
        for axis in axes:
            tiling = context.tiles[axis]
            length = lanes_inside(axis, tiling, margins, context)[1]
            if length != tiling.length:
                lets.append(core.Let(name := context.names.fresh(f"{axis}_to"), length))
                length = ex.sym(name)
                cut, some = ex.apply("or", cut, ex.lt(length, tiling.length)), ex.all_of([some, ex.lt(0, length)])
            lengths.append(length)
        move = core.Move(target, self._window(load, tensor, axes), *row_and_col(lengths, ONE), load.span)
        body = (*when(cut, clear, core.Fence(core.Pipe.MTE2)), *when(some, move))
        if scalars := [margin for margin in margins if not context.tile_axes(margin)]:
            body = (core.If(holds(scalars, context), body, (clear,)),)
        return *lets, *body

    def receive(self, value: tile.Value, home: Home, span: Span) -> tuple[core.Body, core.Body]:
        """UB to L1: what sends the operand once it is computed, and what the cube does before its first use."""
        axes, dtype, copies = home.axes, value.dtype, home.buffer.copies
        l1 = self._buffer(value.name, Space.L1, dtype, self._sizes(axes), granule(dtype), copies)
        self._held[value.name] = _Held(l1, axes)
        first = l1 if self._context.chip.features.direct_handoff else self._relay(l1, copies)
        target = core.Tile(first, self._share.skipped if self._share.axis in axes else ZERO)
        rows, cols = row_and_col((self._share.tiles[axis].length for axis in axes), ONE)
        send = when(self._share.exports(axes), core.Move(target, core.Tile(home.buffer), rows, cols, span))
        return send, () if first is l1 else (core.Move(core.Tile(l1), core.Tile(first), *self._lengths(axes), span),)

    def _relay(self, like: core.Buffer, copies: int) -> core.Buffer:
        return self._buffer(like.label, Space.GM, like.dtype, (like.rows * like.pages, like.cols), 1, copies)

    def drain(self, total: tile.Value, home: Home, span: Span) -> core.Body:
        """L0C to UB."""
        held, share = self._held[total.name], self._share
        if self._context.chip.features.direct_handoff:
            return self._empty(held, lambda row: core.Tile(home.buffer, row), span, halves=share.axis is not None)
        relay = self._relay(held.buffer, home.buffer.copies)
        rows, cols = row_and_col((share.tiles[axis].length for axis in held.axes), ONE)
        fetch = core.Move(core.Tile(home.buffer), core.Tile(relay, share.skipped), rows, cols, span)
        return *self._empty(held, lambda row: core.Tile(relay, row), span), *when(share.computes(held.axes), fetch)

    def store(self, store: tile.Store, tensor: core.Tensor) -> core.Body:
        """L0C to GM."""
        held = self._held[store.value.name]
        moves = self._empty(held, lambda row: self._window(store, tensor, held.axes, row), store.span)
        return when(holds(margins_of(store, self._context), self._context), *moves)

    def _empty(
        self, held: _Held, target: Callable[[Expr], core.Tile | core.Window], span: Span, halves: bool = False
    ) -> core.Body:
        """Moves each page of an accumulator to the `target` for its first row."""
        m = _Inner(row_and_col(held.axes, None)[0], FRACTAL, self._context)
        source = core.Tile(held.buffer, page=m.number)
        return m.loop(
            (core.Move(target(m.at), source, m.length, self._lengths(held.axes)[1], span, halves=halves),), span
        )

    def multiply(self, dot: tile.Dot, first: Expr) -> core.Body:
        """One L1 tile of each operand, stepped through L0. Each step along the rows has its own page of L0C."""
        axes, dtype, span = self._layout.order(dot.result.axes), dot.a.dtype, dot.span
        pad, (row, col), (rows, cols) = granule(dtype), row_and_col(axes, None), self._sizes(axes)
        k, m, n = (_Inner(axis, pad, self._context) for axis in (dot.over, row, col))
        if dot.result.name not in self._held:
            label, pages = dot.result.name.partition(".")[0], -(-rows // m.size)
            buffer = self._buffer(label, Space.L0C, dot.result.dtype, (m.size, cols), pad, self._copies, pages)
            self._held[dot.result.name] = _Held(buffer, axes)
        a, b = (self._held[value.name] for value in ((dot.b, dot.a) if col in dot.a.axes else (dot.a, dot.b)))
        left = core.Tile(self._buffer(a.buffer.label, Space.L0A, dtype, (m.size, k.size), pad, self._copies))
        right = core.Tile(self._buffer(b.buffer.label, Space.L0B, dtype, (k.size, n.size), pad, self._copies))
        acc = core.Tile(self._held[dot.result.name].buffer, col=n.at, page=m.number)
        first = ex.all_of([first, ex.eq(k.at, 0)])
        short = ex.lt(ex.quot(m.length, FRACTAL) * ex.quot(n.length, FRACTAL), _SHORT_MMAD)
        step = (
            _to_l0(right, b, k, n, b.axes[-1] == dot.over, span),
            *when(ex.all_of([ex.eq(first, 0), short]), core.Fence(core.Pipe.M)),
            core.Mmad(acc, left, right, m.length, n.length, k.length, first, span),
        )
        strip = _to_l0(left, a, m, k, a.axes[-1] != dot.over, span), *n.loop(step, span)
        return k.loop(m.loop(strip, span), span)


def _to_l0(target: core.Tile, held: _Held, rows: _Inner, cols: _Inner, transpose: bool, span: Span) -> core.Move:
    """`rows` and `cols` are as the target has them."""
    down, across = (cols, rows) if transpose else (rows, cols)
    source = core.Tile(held.buffer, down.at, across.at, held.page)
    return core.Move(target, source, down.length, across.length, span, transpose)


class _Inner:
    """The steps of an L1 tile through L0 along one axis."""

    def __init__(self, axis: str | None, pad: int, context: Context) -> None:
        self.size, self.at, self.length = 1, ZERO, ONE
        if axis is None:
            return
        knob, tiling = context.axes[axis].knob, context.tiles[axis]
        self.size = context.inner_size(axis)
        self._whole = self.length = tiling.length
        if self.size == tiling.size:
            return
        if self.size % pad:
            raise ScheduleError(
                f"inner {knob}={self.size} is not a multiple of {pad}, the cube's block for this dtype",
                f"use 'inner {knob}={round_up(self.size, pad)}'",
            )
        self.at, self.length = (ex.sym(context.names.fresh(f"{axis}_{part}")) for part in ("sub", "sub_len"))

    @property
    def number(self) -> Expr:
        return ex.quot(self.at, self.size)

    def loop(self, body: core.Body, span: Span) -> core.Body:
        if self.at == ZERO:
            return body
        length = core.Let(str(self.length), ex.minimum(self.size, self._whole - self.at))
        return (core.Loop(str(self.at), ZERO, self._whole, ex.const(self.size), (length, *body), span),)
