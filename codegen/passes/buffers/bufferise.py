"""Bufferisation: gives a buffer, and a view of it, to every value that the partition put in a memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import TypeGuard

from tiledsl.analysis import dataflow as flow
from tiledsl.chips.hardware import BLOCK_BYTES, LANES, MOST_ROWS
from tiledsl.dtypes import DType, u8
from tiledsl.errors import ScheduleError
from tiledsl.ir import core
from tiledsl.ir import expr as ex
from tiledsl.ir import scheduled as sir
from tiledsl.ir.core import Space
from tiledsl.ir.expr import ZERO, Expr, round_up
from tiledsl.ir.scheduled import Memory, View, placed
from tiledsl.ir.sorting import COUNTED
from tiledsl.ir.statement import Value, bodies, walk

from ...names import Unique
from ..accesses import granule, row_and_col
from ..context import Context, Options
from ..mapping.subcore import Subcore
from .transfers import is_shifted, is_turned


def bufferise(program: sir.Program, options: Options) -> sir.Program:
    """A buffer that passes between pipes inside a loop gets the schedule's number of copies.

    The values of a join share one buffer, and so do interleaved ones. It needs routes and spills.
    """
    context = Context(program, options)
    return context.rewrite(lambda phase: _Bufferiser(phase, context).apply())


def dense_view(
    label: str,
    value: Value,
    tiles: Mapping[str, sir.Axis],
    names: Unique,
    *,
    copies: int = 1,
    lead: int = 0,
    above: int = 0,
    unit: int = LANES,
) -> View:
    """A new buffer in UB that holds a tile under `above` unused rows, each row after `lead` or more unused elements."""
    rows, cols = row_and_col([tiles[axis].size for axis in value.axes], 1)
    lead = round_up(lead, LANES)
    pitch = lead + round_up(cols, unit)
    buffer = core.Buffer(names.fresh(f"{label}_ub"), label, Space.UB, value.dtype, above + rows, pitch, copies)
    return View(buffer, value.axes, (pitch, 1)[2 - len(value.axes) :], ex.const(above * pitch + lead))


class _Bufferiser:
    def __init__(self, phase: sir.Phase, context: Context) -> None:
        self._phase, self._context, self._tiles = phase, context, Subcore(phase, context).axes
        self._sources = flow.definitions(phase.body)
        self._views: dict[Value, View] = {}
        self._tables = {stmt.source for stmt in walk(phase.body) if _picks_rows(stmt)}

    def apply(self) -> sir.Body:
        self._body(self._phase.body, streams=False)
        values = {value.name: replace(placed(value), view=view) for value, view in self._views.items()}
        return flow.Renaming(dict(values))(self._phase.body)

    def _body(self, body: sir.Body, streams: bool, resident: str | None = None) -> None:
        """`streams` says that the body may run many times, and `resident` along which axis its loads are kept."""
        for stmt in body:
            if isinstance(stmt, sir.Load):
                self._load(stmt, streams, resident)
            elif isinstance(stmt, sir.Store):
                self._store(stmt, streams)
            elif isinstance(stmt, sir.Copy):
                self._copy(stmt, streams)
            elif isinstance(stmt, sir.Extract):
                self._dense(stmt.source)
            elif isinstance(stmt, sir.Sort):
                for value in (each for each in (*flow.values_read(stmt), *stmt.results) if each not in self._views):
                    in_order = replace(value, axes=stmt.order(value))
                    label, unit = self._label(value), COUNTED if stmt.bits else LANES
                    self._views[value] = dense_view(label, in_order, self._tiles, self._context.names, unit=unit)
            elif isinstance(stmt, sir.Deinterleave):
                self._views[stmt.result] = _shifted(self._views[stmt.source], stmt.residue)
            elif isinstance(stmt, sir.Accumulate) and stmt.total not in self._views:
                self._accumulator(stmt)
            for join in stmt.joins:
                view = self._views.get(join.sources[0]) or self._dense(join.targets[-1])
                self._views.update(dict.fromkeys((*join.sources, *join.targets), view))
            for inner in bodies(stmt):
                self._body(inner, True, stmt.axis if isinstance(stmt, sir.Preload) else resident)

    def _copies(self, name: str, streams: bool) -> int:
        schedule = self._context.schedule
        return schedule.buffers_of.get(name, schedule.buffers or 1) if streams else 1

    def _label(self, value: Value) -> str:
        """The user's name for what a value holds."""
        source = self._sources.get(value.name)
        return source.source.name if isinstance(source, sir.Spill) else value.name

    def _dense(self, value: Value, copies: int = 1) -> View:
        self._views[value] = dense_view(self._label(value), value, self._tiles, self._context.names, copies=copies)
        return self._views[value]

    def _load(self, load: sir.Load, streams: bool, resident: str | None) -> None:
        if not load.route:
            return
        for index in flow.values_read(load):
            if placed(index).memory is Memory.UB:
                self._dense(index)
        copies, pages, page = self._copies(load.tensor, streams), 1, ZERO
        if resident:
            copies, (pages, page) = self._context.schedule.buffers_of.get(load.tensor, 1), self._pages(resident)
        if placed(load.result).memory is Memory.L1:
            view = self._operand(load.tensor, load.result.dtype, load.route.axes, copies)
            if self._context.tensors[load.tensor].packs:  # 4-bit elements, which stay packed
                view = replace(view, buffer=replace(view.buffer, dtype=u8, cols=view.buffer.cols // 2))
        else:
            view = self._routed(load, load.route, load.result, copies)
        self._views[load.result] = replace(view, buffer=replace(view.buffer, pages=pages), page=page)

    def _pages(self, name: str) -> tuple[int, Expr]:
        """Room for every tile of an axis, and the page of the current one."""
        facts, axis = self._context.facts, self._context.axes[name]
        pages = max(facts.value(self._context.tile_count(name)), 1)
        facts.assume(pages * axis.size - axis.extent)
        return pages, ex.quot(axis.origin, axis.size)

    def _store(self, store: sir.Store, streams: bool) -> None:
        if placed(store.value).memory is Memory.L0C or not store.route:
            return
        copies = self._copies(store.tensor, streams)
        view = self._views[store.value] = self._routed(store, store.route, store.value, copies)
        if isinstance(join := self._sources[store.value.name], sir.Interleave):
            self._views.update({part: _shifted(view, residue) for residue, part in enumerate(join.parts)})
        for picker in (*store.index, store.mask):
            if isinstance(picker, Value) and placed(picker).memory is Memory.UB:
                self._dense(picker)

    def _routed(self, access: sir.Transfer, route: sir.Route, value: Value, copies: int) -> View:
        """A new buffer in UB for the transfers of a route, and where each lane lies in it.

        If registers will gather or scatter its columns, one more block a row spreads each column over UB's banks.
        Narrow rows that are only gathered or scattered are padded to a block, or not at all if they are joined.
        """
        sizes, block = [self._tiles[axis].size for axis in route.axes], BLOCK_BYTES // value.dtype.size
        name = self._context.names.fresh(f"{access.tensor}_ub")
        if route.joined:
            buffer = core.Buffer(name, access.tensor, Space.UB, value.dtype, 1, round_up(prod(sizes), LANES), copies)
            return View(buffer, route.axes, (sizes[1], 1))
        is_gathered = is_turned(access, route, self._context) or (value in self._tables and route.step == 1)
        if is_gathered and round_up(sizes[-1], block) < LANES:
            pitch = round_up(sizes.pop(), block)
        elif route.step or not sizes:
            pitch = round_up(abs(route.step) * sizes.pop() if route.step else 1, LANES)
            pitch += block if self._context.chip.features.gathers_conflict and value.axes != route.axes else 0
        else:
            pitch = block
        outer, inner = row_and_col(sizes, 1)
        strides = (pitch * inner, pitch)[2 - len(sizes) :]
        buffer = core.Buffer(name, access.tensor, Space.UB, value.dtype, outer * inner, pitch, copies)
        if not route.step:
            return View(buffer, route.axes, strides)
        low, high = route.lanes[-1]
        offset = -route.step * (low if route.step > 0 else high - 1)
        return View(
            buffer, route.axes, (*strides, route.step), offset, window=(low, high) if is_shifted(route) else None
        )

    def _copy(self, copy: sir.Copy, streams: bool) -> None:
        """All buffers on a value's way have as many copies. A relay has the shape of the cube's buffer."""
        result, source = placed(copy.result), placed(copy.source)
        if source.memory is Memory.UB:
            self._dense(source, self._copies(self._label(source), streams))
        origin = self._views[source].buffer
        copies = self._copies(result.name, streams) if source.memory is Memory.L0C else origin.copies
        if result.memory is Memory.UB:
            self._dense(result, copies)
        elif result.memory is Memory.L1:
            self._views[result] = self._operand(origin.label, result.dtype, result.axes, copies)
        else:
            sizes = self._sizes(result.axes)
            pad = granule(result.dtype)
            if result.unit == "vector" and source.axes == result.axes:
                sizes, pad = (origin.rows * origin.pages, origin.cols), 1
            self._views[result] = View(
                self._buffer(origin.label, Space.GM, result.dtype, sizes, pad, copies), result.axes
            )

    def _operand(self, label: str, dtype: DType, axes: tuple[str, ...], copies: int) -> View:
        return View(self._buffer(label, Space.L1, dtype, self._sizes(axes), granule(dtype), copies), axes)

    def _accumulator(self, product: sir.Accumulate) -> None:
        """Each step along the rows has its own page of L0C."""
        total, context = product.total, self._context
        (row, _), (rows, cols) = row_and_col(total.axes, None), self._sizes(total.axes)
        step, copies = context.inner_size(row) if row else 1, min(context.schedule.buffers or 1, 2)
        label = total.name.partition(".")[0]
        buffer = self._buffer(label, Space.L0C, total.dtype, (step, cols), granule(product.a.dtype), copies)
        self._views[total] = View(replace(buffer, pages=-(-rows // step)), total.axes)

    def _buffer(
        self, label: str, space: Space, dtype: DType, sizes: tuple[int, int], pad: int, copies: int
    ) -> core.Buffer:
        name = self._context.names.fresh(f"{label}_{space.value}")
        return core.Buffer(name, label, space, dtype, round_up(sizes[0], pad), round_up(sizes[1], pad), copies)

    def _sizes(self, names: tuple[str, ...]) -> tuple[int, int]:
        """The rows and columns of a tile of the cube."""
        axes = [self._context.axes[name] for name in names]
        rows, cols = row_and_col([axis.size for axis in axes], 1)
        if max(rows, cols) > MOST_ROWS:
            raise ScheduleError(
                f"a dot's tile is {rows} by {cols}, and the cube takes at most {MOST_ROWS} each way",
                f"use smaller tiles of {' and '.join(axis.knob for axis in axes)}",
            )
        return rows, cols


def _picks_rows(stmt: sir.Stmt) -> TypeGuard[sir.Take]:
    """Whether it gathers each lane from any row of its own column."""
    return isinstance(stmt, sir.Take) and not stmt.is_strided and stmt.axes == stmt.source.axes[:-1]


def _shifted(view: View, elements: int) -> View:
    return replace(view, offset=view.offset + elements)
