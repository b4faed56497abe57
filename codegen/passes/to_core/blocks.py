"""Calls of vector work, as blocks of dataflow."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tiledsl.analysis.ranges import at_least_zero
from tiledsl.dtypes import DType, bool_, f16, i4, i32
from tiledsl.errors import InputError
from tiledsl.ir import core, tile, vector
from tiledsl.ir import expr as ex
from tiledsl.ir import scheduled as sir
from tiledsl.ir.scheduled import Memory, View, placed, view_of
from tiledsl.ir.statement import Value, walk

from ..accesses import row_and_col
from ..context import Context
from ..mapping.subcore import Subcore
from ..symbolic import FAR, as_margin
from .dma import when
from .nibbles import packed_by_cast
from .tails import without_tail


class Blocks:
    def __init__(self, phase: sir.Body, sources: Mapping[str, sir.Stmt], subcore: Subcore, context: Context) -> None:
        self.sources, self.subcore, self.context = sources, subcore, context
        stores = (stmt for stmt in walk(phase) if isinstance(stmt, sir.Store))
        self._packs = any(context.tensors[store.tensor].packs is i4 for store in stores)

    def call(self, call: sir.Call) -> core.Body:
        """One call; or two, if masks of positions matter only in edge tiles, of which one leaves those masks out."""
        unroll = self.context.schedule.unroll or 1
        masked = [_Writer(block, self, inside=False) for block in call.body]
        blocks = [writer.write() for writer in masked]
        if self._packs and self.context.options.back_end == "ascendc":
            blocks = [packed_by_cast(block) for block in blocks]
        if self.context.options.is_read_by_people:
            blocks = [without_tail(block, self.context.names) for block in blocks]
        work: core.Stmt = vector.Vector(tuple(blocks), unroll)
        if any(writer.interior for writer in masked if len(writer.domain) == 2):
            conditions = dict.fromkeys(found for writer in masked for found in writer.interior)
            plain = vector.Vector(tuple(_Writer(block, self, inside=True).write() for block in call.body), unroll)
            work = core.If(ex.all_of(conditions), (replace(plain, special=True),), (work,))
        return when(self.subcore.computes(call.body[0].axes), work)


class _Writer:
    """`interior` gathers the conditions under which each mask of positions is true in the whole tile.

    With `inside`, the block is written for the tiles where they hold.
    """

    def __init__(self, block: sir.Block, blocks: Blocks, inside: bool) -> None:
        self._block, self.domain, self._inside = block, block.axes, inside
        self._sources, self._tiles, self._context = blocks.sources, blocks.subcore.axes, blocks.context
        self.interior: list[ex.Expr] = []
        self._nodes: list[vector.Node] = []
        self._names: dict[str, str] = {}
        self._true: dict[str, bool] = {}

    def write(self) -> vector.Block:
        outputs: list[vector.Node] = []
        for stmt in self._block.body:
            view = placed(stmt.result).view
            if isinstance(stmt, tile.Reduce):
                assert view and stmt.reduction.form == "total"
                outputs.append(
                    vector.Fold(
                        self._access(view), stmt.reduction.fold.name, self._node(stmt.source), self._along(stmt.axis)
                    )
                )
                continue
            node = self._node(stmt.source) if isinstance(stmt, sir.Spill) else self._apply(stmt)
            self._names[stmt.result.name] = node
            if view:
                outputs.append(vector.Write(self._access(view), node))
        tiles = [self._tiles[axis] for axis in self.domain]
        rows, cols = row_and_col([axis.length for axis in tiles], ex.ONE)
        capacity = row_and_col([axis.size for axis in tiles], 1)
        hoist = bool(tiles) and tiles[-1].knob in (self._context.schedule.hoist or ())
        nodes, in_order = (*self._nodes, *outputs), self._context.options.sums_in_order
        return vector.Block(rows, cols, capacity, nodes, hoist, self._block.span, in_order=in_order)

    def _along(self, axis: str) -> vector.Direction:
        return "cols" if axis == self.domain[-1] else "rows"

    def _access(self, view: View) -> vector.Access:
        stride = dict(zip(view.axes, view.strides, strict=True))
        row, col = row_and_col([stride.get(axis, 0) for axis in self.domain], 0)
        return vector.Access(view.buffer, row, col, view.offset, view.page, view.window)

    def _add(self, node: vector.Read | vector.Take | vector.Splat | vector.Iota | vector.Apply) -> str:
        self._nodes.append(node)
        return node.name

    def _node(self, value: Value) -> str:
        if value.name not in self._names:
            self._names[value.name] = self._fetch(value)
        return self._names[value.name]

    def _recipe(self, value: Value) -> sir.Stmt | None:
        return self._sources[value.name] if placed(value).memory is Memory.RECOMPUTED else None

    def _fetch(self, value: Value) -> str:
        name = value.name
        if placed(value).memory is Memory.SCALAR:
            return self._add(vector.Splat(name, value.dtype, ex.sym(name)))
        match self._recipe(value):
            case None:
                return self._add(vector.Read(name, self._access(self._unshifted(view_of(value)))))
            case tile.Full(_, number):
                return self._add(vector.Splat(name, value.dtype, number))
            case tile.Scalar(_, scalar):
                return self._add(vector.Splat(name, value.dtype, self._context.facts.tidy(scalar)))
            case tile.Pos() as positions:
                (axis,) = value.axes
                self._check_fit(positions, self._tiles[axis])
                return self._add(vector.Iota(name, self._along(axis), self._tiles[axis].origin))
            case tile.Op() as op:
                return self._add(vector.Splat(name, bool_, 1)) if self._is_true(value) else self._apply(op)
            case other:
                raise AssertionError(f"a {type(other).__name__} cannot be recomputed")

    def _unshifted(self, view: View) -> View:
        """A transfer that is clipped at the start of its rows shifts them, but only in the tiles at that edge."""
        if not view.window or view.strides[-1] < 0:
            return view
        self.interior.append(ex.eq(first := view.window[0], 0))
        return replace(view, offset=view.offset + first * view.strides[-1], window=None) if self._inside else view

    def _apply(self, op: tile.Op | sir.Shift | sir.Take) -> str:
        if isinstance(op, sir.Take):
            return self._take(op)
        if isinstance(op, sir.Shift):
            access = self._access(view_of(op.source))
            window = ex.const(op.distance), ex.const(self._tiles[op.axis].size)
            offset = access.offset - op.distance * (
                access.col_stride if self._along(op.axis) == "cols" else access.row_stride
            )
            inside = not offset.terms and offset.const >= 0
            return self._add(
                vector.Read(op.result.name, replace(access, offset=offset, window=None if inside else window))
            )
        if op.op == "broadcast":
            return self._node(op.args[0])
        if op.op in ("where", "and") and self._is_true(op.args[0]):
            return self._node(op.args[1])
        if op.op == "and" and self._is_true(op.args[1]):
            return self._node(op.args[0])
        return self._add(vector.Apply(op.result.name, op.result.dtype, op.op, tuple(map(self._node, op.args))))

    def _take(self, take: sir.Take) -> str:
        """The indices become one, in elements. Groups count only in a tile that the vector cores do not divide."""
        if take.is_strided:
            return self._add(vector.Read(take.result.name, self._access(self._strided(take))))
        indices, names = [index for index in take.indices if isinstance(index, Value)], self._context.names
        view, total, along = view_of(take.source), "", self._tiles[indices[0].axes[-1]]
        group = take.group if along == self._context.axes[along.name] and not along.within else None
        if group == 1 and along.name not in view.axes:
            axes = tuple(along.name if axis in take.axes else axis for axis in view.axes)
            return self._add(vector.Read(take.result.name, self._access(replace(view, axes=axes))))
        strides = [view.strides[view.axes.index(axis)] for axis in take.axes]
        kept = [0 if axis in take.axes else stride for axis, stride in zip(view.axes, view.strides, strict=True)]
        access = self._access(replace(view, strides=tuple(kept)))
        is_grouped = group and strides == [1] and along.name == self.domain[-1]
        if take.nibbles and is_grouped and along.size % 2 == 0:
            return self._add(vector.Take(take.result.name, access, "", nibbles=True))
        for index, stride in zip(indices, strides, strict=True):
            term = self._node(index)
            if stride != 1:
                factor = self._add(vector.Splat(names.fresh("stride"), i32, stride))
                term = self._add(vector.Apply(names.fresh("skipped"), i32, "mul", (term, factor)))
            total = self._add(vector.Apply(names.fresh("element"), i32, "add", (total, term))) if total else term
        node = vector.Take(take.result.name, access, total)
        if take.nibbles:
            return self._nibble(take.result.name, self._add(replace(node, name=names.fresh("byte"))), along)
        return self._add(replace(node, group=take.group, phase=take.phase) if is_grouped else node)

    def _nibble(self, name: str, byte: str, along: sir.Axis) -> str:
        """The half of a byte that each position along an axis has, where the chip's cast cannot reach it."""
        fresh = self._context.names.fresh

        def do(op: str, dtype: DType, *args: str | int) -> str:
            names = [arg if isinstance(arg, str) else self._add(vector.Splat(fresh("bits"), i32, arg)) for arg in args]
            return self._add(vector.Apply(fresh(name), dtype, op, tuple(names)))

        position = self._add(vector.Iota(fresh("position"), self._along(along.name), along.origin))
        word, is_even = do("cast", i32, byte), do("eq", bool_, do("bitand", i32, position, 1), 0)
        top = do("where", i32, is_even, do("shl", i32, word, 28), do("shl", i32, word, 24))
        return do("cast", f16, do("shr", i32, top, 28))

    def _strided(self, take: sir.Take) -> View:
        """Where the result of a strided take lies in the buffer of its source."""
        view, places = view_of(take.source), dict(zip(take.axes, take.indices, strict=True))
        strides, offset = dict.fromkeys(take.result.axes, 0), view.offset
        for axis, stride in zip(view.axes, view.strides, strict=True):
            if not isinstance(place := places.get(axis), ex.Expr):
                strides[axis] += stride
                continue
            along = self._context.tile_axes(place)
            offset += place.substitute({name: self._tiles[name].origin for name in along}) * stride
            for name in along:
                strides[name] += place.coefficient(name) * stride
        offset = self._context.facts.tidy(offset)
        return replace(view, axes=tuple(strides), strides=tuple(strides.values()), offset=offset)

    def _is_true(self, mask: Value) -> bool:
        if mask.name not in self._true:
            self._true[mask.name] = mask.dtype is bool_ and self._holds_inside(mask) and self._inside
        return self._true[mask.name]

    def _holds_inside(self, mask: Value) -> bool:
        recipe = self._recipe(mask)
        if isinstance(recipe, tile.Op) and recipe.op == "and":
            return all(map(self._is_true, recipe.args))
        if self._context.options.is_read_by_people and not (len(self.domain) == 2 and self.domain[1] in mask.axes):
            return False  # a mask of whole rows costs too little to earn a second version
        margin = as_margin(mask, self._sources, self._context) if recipe and mask.axes else None
        least = margin and self._context.across_tile(margin)[0]
        if least is None or least.value is not None:
            return False
        self.interior.append(at_least_zero(least))
        return True

    def _check_fit(self, positions: tile.Pos, axis: sir.Axis) -> None:
        if not self._context.facts.assume(FAR - axis.extent):
            raise InputError(
                f"this line needs the positions along {axis.knob} as i32, which allows {FAR:,} of them, "
                f"and there are {self._context.facts.value(axis.extent):,}",
                "divide that dim into two",
                positions.span,
            )
