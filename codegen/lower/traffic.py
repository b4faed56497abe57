"""Places loads and stores: on the scalar unit, the cube or the vector cores."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tiledsl.codegen.lower.geometry import Transfer, margins_of
from tiledsl.codegen.lower.homes import Home, row_and_col
from tiledsl.codegen.lower.interleave import braids, strand_of
from tiledsl.codegen.lower.ordering import may_read_gaps, overtakers
from tiledsl.codegen.lower.stream import Stream
from tiledsl.codegen.lower.transfers import Route, holds, window
from tiledsl.errors import KernelError
from tiledsl.ir import core, tile
from tiledsl.ir import expr as ex
from tiledsl.ir.expr import ZERO, Expr
from tiledsl.ir.tile import Value


class Traffic:
    def __init__(self, phase: tile.Body, stream: Stream, tensors: Mapping[str, core.Tensor]) -> None:
        self._stream, self._context, self._tensors = stream, stream.context, tensors
        self._phase = phase
        self._waits = overtakers(phase, stream.context)
        self._braids = {id(store): braid for braid in braids(phase, stream.context) for store in braid}
        self._open: dict[int, tuple[Route, Home]] = {}  # by the `id` of the first store that fills the buffer

    def load(self, load: tile.Load) -> None:
        stream, result = self._stream, load.result
        if id(load) in self._waits:
            stream.flush()
            stream.now(core.Fence(core.Pipe.ALL))
        if not result.axes and result.dtype.kind != "float":
            if stream.share.paired and load.tensor in stream.written:
                raise KernelError(
                    f"the cube and the vector cores each read this scalar of {load.tensor}, and the task writes it too",
                    f"write {load.tensor} in a later task loop",
                    load.span,
                )
            stream.now(self._fetch(result.name, load, {}))
            stream.fusion.compute(tile.Scalar(result, ex.sym(result.name), load.span))
            return
        copies, pages, page = stream.copies(load.tensor), 1, ZERO
        if axis := self._context.resident.get(result.name):
            copies = self._context.schedule.buffers_of.get(load.tensor, 1)
            pages, page = self._pages(axis)
        if result.name in stream.direct:
            stream.now(*stream.cube.load(load, self._tensors[load.tensor], copies, pages, page))
        if stream.uses[result.name] or result.name in stream.prepared:
            stream.fusion.arrive(result, self._load_to_ub(load, copies, pages, page), load.span)

    def store(self, store: tile.Store) -> None:
        stream = self._stream
        if stream.cube.accumulates(store.value):
            stream.now(*self._fence(store, core.Pipe.FIX), *stream.cube.store(store, self._tensors[store.tensor]))
            return
        braid = self._braids.get(id(store), [store])
        strand = strand_of(store, self._context) if len(braid) > 1 else None
        if store is braid[0]:
            route = Route(strand.base if strand else store, stream.share.tiles, self._context, gapless=bool(strand))
            self._open[id(store)] = route, route.home(stream.copies(store.tensor), stream.layout)
            stream.now(*route.lets)
        route, home = self._open[id(braid[0])]
        stream.fusion.write(store.value, home.shifted(strand.residue if strand else 0), store.span)
        steering = self._steering(store, (store.mask,) if store.mask else ())
        stream.afterwards(*self._fence(store, core.Pipe.MTE3))
        if store is braid[-1]:
            stream.afterwards(*self._moves(route, home, store, steering))

    def _fence(self, store: tile.Store, pipe: core.Pipe) -> core.Body:
        only_stores = self._waits.get(id(store))
        return () if only_stores is None else (core.Fence(pipe if only_stores else core.Pipe.ALL),)

    def _pages(self, axis: str) -> tuple[int, Expr]:
        """Room for every tile of an axis, and the page of the current one."""
        context, tiling = self._context, self._context.tiles[axis]
        pages = max(context.facts.value(context.tile_count(context.axes[axis])), 1)
        context.facts.assume(pages * tiling.size - context.axes[axis].extent)
        return pages, ex.quot(tiling.origin, tiling.size)

    def _load_to_ub(self, load: tile.Load, copies: int, pages: int, page: Expr) -> Home:
        stream = self._stream
        strand = None if load.tensor in stream.written else strand_of(load, self._context)
        access = strand.base if strand else load
        key = load.tensor, access.index, bool(strand)
        if not (strand and key in stream.level.runs):
            steering = self._steering(load, stream.read_from_ub(load))
            if steering:
                stream.flush()
            exact = load.tensor in stream.written and not may_read_gaps(load, self._phase, self._context)
            route = Route(access, stream.share.tiles, self._context, gapless=bool(strand), exact=exact)
            home = stream.level.runs[key] = replace(route.home(copies, stream.layout, pages), page=page)
            stream.now(*route.lets, *self._moves(route, home, load, steering))
        return stream.level.runs[key].shifted(strand.residue if strand else 0)

    def _fetch(self, name: str, load: tile.Load, at: Mapping[str, Expr]) -> core.Fetch:
        source = window(load, self._tensors[load.tensor], at, None, self._context)
        return core.Fetch(name, source, holds(margins_of(load, self._context), self._context).substitute(at), load.span)

    def _steering(self, access: Transfer, values: tuple[Value, ...]) -> dict[str, Home]:
        """Puts the tiles that steer an access row by row where the scalar unit can read them."""
        homes = {value.name: self._stream.new_home(value) for value in values}
        for value in values:
            self._stream.fusion.write(value, homes[value.name], access.span)
        return homes

    def _moves(self, route: Route, home: Home, access: Transfer, steering: Mapping[str, Home]) -> core.Body:
        share = self._stream.share

        def read(value: Value, lanes: Mapping[str, Expr]) -> core.Fetch:
            name = self._context.names.fresh(f"{value.name}_here")
            if value.name not in steering and (load := self._stream.index_load(value)):
                return self._fetch(name, load, {axis: share.tiles[axis].origin + lanes[axis] for axis in value.axes})
            held = steering[value.name]
            lane = core.Tile(held.buffer, *row_and_col((lanes[axis] for axis in held.axes), ZERO))
            return core.Fetch(name, lane, ex.TRUE, access.span)

        guard = share.computes(route.axes) if isinstance(access, tile.Load) else share.exports(route.axes)
        return route.moves(home, self._tensors[access.tensor], read, guard)
