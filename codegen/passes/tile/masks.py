"""Makes dead lanes explicit.

A loop's dim and its scalar bounds need no mask: they set the length of the tile. What remains are the edges of tensors,
per-row bounds and the user's masks. Their conditions travel with each value and are applied where it is consumed.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from typing import Literal

from tiledsl.analysis import dataflow as flow
from tiledsl.analysis.rankings import Rankings
from tiledsl.dtypes import bf16, bool_, f16, f32, i32, i64
from tiledsl.ir import expr as ex
from tiledsl.ir import scheduled as sir
from tiledsl.ir import tile
from tiledsl.ir.expr import Expr
from tiledsl.ir.reductions import ATOMICS, MAX, MIN, NOWHERE
from tiledsl.ir.scheduled import Body, Stmt
from tiledsl.ir.statement import Carry, Merge, Place, Value, walk

from ...ops.reductions import reduce_tile
from ...ops.topk import fold_top, select_top
from ...ops.topk.entries import Entries
from ..accesses import Edges, edges, edges_of, feeds_cube
from ..builder import Builder
from ..context import Context, Options
from ..lookups import is_inside, lookup_of
from ..symbolic import as_expression, as_margin, as_mask, as_tile, without_overflow
from .tables import is_small_table
from .takes import renamed_axes

Condition = Expr | Value  # a margin that is 0 or more in live lanes, or their mask
Live = tuple[Condition, ...]

_SHORT = 4  # conditions, whose mask is left for CSE to share


def apply_masks(program: sir.Program, options: Options) -> sir.Program:
    """Afterwards no lane of a tile is dead, every access has its margins, and reductions are sums, maxima or minima."""
    context = Context(program, options)
    return context.rewrite(lambda phase: _Masking(phase.body, context).body(phase.body).body)


def _join(*groups: Iterable[Condition]) -> Live:
    return tuple(dict.fromkeys(condition for group in groups for condition in group))


def _less(live: Live, known: Live) -> Live:
    return tuple(condition for condition in live if condition not in known)


class _Masking:
    def __init__(self, phase: Body, context: Context) -> None:
        self._context = context
        self._written = flow.written(phase)
        self._promised = {stmt.tensor for stmt in walk(phase) if isinstance(stmt, sir.Store) and stmt.unique}
        self._sources = flow.definitions(phase)
        self._rankings = Rankings(phase)
        self._empty_folds: dict[tuple[Value, str], tuple[Expr, Expr]] = {}  # the limits of folds that start empty
        self._symbols = flow.all_symbols(phase)
        self._live: dict[str, Live] = {}
        self._long_masks: dict[Builder, tuple[Live, Value]] = {}  # the latest in each body
        self._bounds: Live = ()  # of the enclosing loops
        self._unfilled: dict[str, sir.Load] = {}  # values whose zeros and dead lanes the cube can clear itself
        self._loaded: dict[str, sir.Load] = {}
        self._zeroed = flow.Renaming()  # dead scalars count as 0 in expressions
        self._build = Builder(context.names, context.program.span)

    def body(self, body: Body, given: Iterable[Value] = ()) -> Builder:
        outer, self._build = self._build, Builder(self._context.names, self._build.span)
        self._zero_dead_scalars(given)
        filled = flow.Renaming()
        for stmt in map(filled, body):
            self._build.span = stmt.span
            if isinstance(stmt, tile.Reduce) and self._masks_in_place(stmt):
                filled.values[stmt.source.name] = self._reduce_filled(stmt)
            else:
                self._statement(self._zeroed.outside(stmt))
            if not isinstance(stmt, sir.Load):
                self._zero_dead_scalars(stmt.results)
        inner, self._build = self._build, outer
        return inner

    def _masks_in_place(self, stmt: tile.Reduce) -> bool:
        """Where every result takes room in UB, a computed tile is not kept beside its masked form."""
        made = self._sources.get(stmt.source.name)
        is_computed = isinstance(made, tile.Op) and made.op not in ("cast", "broadcast") and made.result.dtype is f32
        is_extreme = stmt.op in ("max", "min") and not stmt.where and bool(self._at(stmt.source))
        return is_computed and is_extreme and not self._context.chip.features.registers

    def _reduce_filled(self, stmt: tile.Reduce) -> Value:
        """Gives the tile that was reduced, which differs from the source only in dead lanes."""
        build, source = self._build, stmt.source
        filled = self._choose(self._at(source), source, build.full(f32, stmt.reduction.fold.identity(f32)), build)
        self._live[filled.name] = self._of(source)
        reduce_tile(replace(stmt, source=filled), None, build, self._context)
        return filled

    def _statement(self, stmt: Stmt) -> None:
        build = self._build
        match stmt:
            case sir.Load():
                self._load(stmt)
            case sir.Store():
                self._store(stmt)
            case sir.Take():
                self._take(stmt)
            case sir.Keep(result, new, old) if _less(self._of(old), self._of(new)):
                self._live[result.name] = (build.op("or", *(self._mask(self._of(each), build) for each in (old, new))),)
                build.define(result, "broadcast", self._choose(self._of(new), new, old, build))
            case sir.Keep(result, new, old):
                self._live[result.name] = self._of(old)
                build.define(result, "broadcast", self._choose(_less(self._of(new), self._of(old)), new, old, build))
            case tile.Op(result, "where", (condition, a, b)):
                self._live[result.name] = _join(self._of(condition), self._either(condition, a, b))
                if a.name in self._unfilled:
                    self._note_padding(result, condition, a, b)
                build.body.append(stmt)
            case tile.Op(result, _, args):
                self._live[result.name] = _join(*map(self._of, args))
                build.body.append(stmt)
            case tile.Reduce(result, _, source, _, where):
                live = _join(self._at(source), self._of(where) if where else (), [where] if where else [])
                reduce_tile(stmt, self._mask(live, build) if live else None, build, self._context)
                self._live[result.name] = self._of(source) if stmt.reduction.is_scan else ()
            case tile.TopK():
                self._top_k(stmt)
            case tile.Dot():
                self._dot(stmt)
            case sir.Steps():
                self._steps(stmt)
            case sir.If():
                self._if(stmt)
            case sir.Tasks():
                build.body.append(replace(stmt, body=tuple(self.body(stmt.body).body)))
            case tile.Full() | tile.Scalar() | tile.Pos():
                build.body.append(stmt)
            case _:
                raise AssertionError(f"a {type(stmt).__name__} has no rule for dead lanes")

    def _of(self, value: Value) -> Live:
        return self._live.get(value.name, ())

    def _within(self, live: Live, axes: Iterable[str]) -> Live:
        return tuple(condition for condition in live if set(self._context.tile_axes(condition)) <= set(axes))

    def _at(self, value: Value) -> Live:
        """Where a value is live here: its own conditions and those of the loops around."""
        return _join(self._of(value), self._within(self._bounds, value.axes))

    def _mask(self, live: Live, build: Builder) -> Value:
        """An unrolled loop adds a condition with each copy, so a long mask goes on from an earlier one."""
        if len(live) <= _SHORT:
            return self._conjunction(live, build)
        known, last = self._long_masks.get(build, ((), None))
        if last and live[: len(known)] == known:
            mask = self._conjunction((last, *live[len(known) :]), build)
        else:
            mask = self._conjunction(live, build)
        self._long_masks[build] = live, mask
        return mask

    def _conjunction(self, live: Live, build: Builder) -> Value:
        masks = [as_mask(item, build, self._context) if isinstance(item, Expr) else item for item in live]
        return reduce(lambda a, b: build.op("and", a, b), masks) if masks else build.full(bool_, 1)

    def _choose(self, live: Live, value: Value, otherwise: Value, build: Builder) -> Value:
        return (
            build.op("where", self._mask(live, build), value, otherwise, name=f"{value.name}_live") if live else value
        )

    def _zero(self, live: Live, value: Value) -> Value:
        """Without registers, a narrowed float is zeroed while it is wide: a sum of it may need the same."""
        made, build = self._sources.get(value.name), self._build
        is_narrow = live and value.dtype in (f16, bf16) and not self._context.chip.features.registers
        if is_narrow and isinstance(made, tile.Op) and made.op == "cast" and made.args[0].dtype is f32:
            return build.cast(self._zero(live, made.args[0]), value.dtype)
        return self._choose(live, value, build.full(value.dtype, 0), build) if live else value

    def _zero_dead_scalars(self, values: Iterable[Value]) -> None:
        for value in values:
            if value.name in self._symbols and self._of(value):
                self._zeroed.symbols[value.name] = ex.sym(self._zero(self._of(value), value).name)

    def _either(self, condition: Value, a: Value, b: Value) -> Live:
        """Where `td.where` is live. A side's edge needs no mask if the condition keeps that side within it."""
        only_a, only_b = _less(self._of(a), self._of(b)), _less(self._of(b), self._of(a))
        common = _less(self._of(a), only_a)
        margin = as_margin(condition, self._sources, self._context)
        only_a = self._unless_implied(only_a, self._conjuncts(condition))
        only_b = self._unless_implied(only_b, (-1 - self._zeroed(margin),) if margin else ())
        if not (only_a or only_b):
            return common
        build = self._build
        return (*common, build.op("where", condition, self._mask(only_a, build), self._mask(only_b, build)))

    def _unless_implied(self, live: Live, known: Live) -> Live:
        def is_implied(item: Condition) -> bool:
            slacks = (item - margin for margin in known if isinstance(item, Expr) and isinstance(margin, Expr))
            return any(self._context.facts.assume(slack) for slack in slacks)

        return tuple(item for item in live if not is_implied(item))

    def _load(self, load: sir.Load) -> None:
        context, build, result = self._context, self._build, load.result
        found = Edges((), ()) if load.scales else edges(load.tensor, load.index, context)
        load = replace(load, margins=found.margins)
        zero: list[Condition] = list(found.zero)
        index: list[Place] = []
        for place, extent in zip(load.index, context.tensors[load.tensor].shape, strict=True):
            lookup = self._lookup(place, load) if isinstance(place, Value) else None
            index.append(lookup.result if lookup else place)
            if isinstance(place, Value) and not (lookup and is_inside(lookup, extent, context)):
                wide = build.cast(place, i32 if i32.covers(place.dtype) and context.magnitudes().fits(extent) else i64)
                zero += [build.op("le", build.full(wide.dtype, 0), wide)]
                zero += [build.op("lt", wide, build.scalar(wide.dtype, extent))]
        inherited = _join(*map(self._of, flow.values_read(load)))
        self._live[result.name] = _join(found.dead, inherited)
        load = replace(load, index=tuple(index))
        if load.tensor in self._promised and (bounds := self._within(self._bounds, result.axes)):
            # Lanes outside per-row bounds may be another task's.
            load = replace(load, mask=self._mask(bounds, build))
        if not zero or (not result.axes and result.dtype.kind != "float"):
            build.body.append(raw := load)
        else:
            build.body.append(raw := replace(load, result=build.value(result.name, result.dtype, result.axes)))
            build.define(result, "where", self._mask(tuple(zero), build), raw.result, build.full(result.dtype, 0))
        if not inherited and feeds_cube(load, self._written, self._sources, context):
            self._unfilled[result.name] = self._loaded[raw.result.name] = raw

    def _take(self, take: sir.Take) -> None:
        """The masks of the source are taken as it is. Where the index is outside, they do not count."""
        context, build, result = self._context, self._build, take.result
        (axis,), (index,) = take.axes, take.indices
        found = edges_of([extent := context.axes[axis].extent], [index], context)
        zero: Live = found.zero
        if strides := self._strides(index, extent):
            place: Place = strides
        elif isinstance(index, Value):
            place = build.cast(index, i32)
            zero = build.op("le", build.full(i32, 0), place), build.op("lt", place, build.scalar(i32, extent))
        else:
            clamped = ex.maximum(ex.minimum(index, extent - 1), 0)
            place = as_tile(index, build, context) if context.tile_axes(index) else clamped

        def taken(source: Value, value: Value | None = None) -> Value:
            axes = *(other for other in source.axes if other != axis), *context.tile_axes(place)
            value = value or build.value(result.name, source.dtype, dict.fromkeys(axes))
            is_empty = not context.axes[axis].size
            build.body.append(
                tile.Full(value, 0, take.span) if is_empty else sir.Take(value, source, (axis,), (place,), take.span)
            )
            return value

        def moved(item: Condition) -> Condition:
            if axis not in context.tile_axes(item):
                return item
            if isinstance(item, Expr) and isinstance(place, Expr):
                return item.substitute({axis: place})
            return taken(self._mask((item,), build))

        live = tuple(map(moved, self._of(take.source)))
        if live and zero:
            live = (build.op("or", self._mask(live, build), build.op("not", self._mask(zero, build))),)
        self._live[result.name] = _join(found.dead, live, self._of(index) if isinstance(index, Value) else ())
        if zero:
            build.define(result, "broadcast", self._zero(zero, taken(take.source)))
        else:
            taken(take.source, result)

    def _strides(self, index: Place, extent: Expr) -> Expr | None:
        """An index as a sum of multiples of axes, if it is one and stays below `extent`."""
        context = self._context
        found = index if isinstance(index, Expr) else as_expression(index, self._sources)
        if found is None or set(axes := context.tile_axes(found)) != set(context.tile_axes(index)):
            return None
        rest = found - sum(ex.sym(name) * found.coefficient(name) for name in axes)
        is_inside = not context.tile_axes(rest) and all(map(context.facts.assume, (found, extent - 1 - found)))
        return self._zeroed(found) if is_inside else None

    def _lookup(self, index: Value, access: sir.Transfer) -> sir.Lookup | None:
        """An index from data stays a tile if it has two axes, or if the vector cores will gather with it."""
        found = lookup_of(index, self._sources, self._written, self._context) if len(index.axes) == 1 else None
        if not found or (
            found[0] and isinstance(access, sir.Load) and is_small_table(access, self._written, self._context)
        ):
            return None
        result = self._build.value(f"{index.name}.gm", index.dtype, index.axes)
        lookup = self._sources[result.name] = self._zeroed(sir.Lookup(result, *found, self._build.span))
        self._build.body.append(lookup)
        return lookup

    def _note_padding(self, result: Value, condition: Value, a: Value, b: Value) -> None:
        """`td.where(m.pos >= 1, x[m - 1, k], 0)` is a load with one more margin, as far as the cube is concerned."""
        fill = self._sources.get(b.name)
        is_padding = isinstance(fill, tile.Full) and repr(fill.number) in ("0", "0.0") and not self._of(condition)
        if is_padding and len(result.axes) == len(a.axes):
            known = self._gathered_edges(self._unfilled[a.name])
            live = tuple(item for item in self._conjuncts(condition) if self._as_margin(item) not in known)
            if load := self._clipped(a, live):
                self._unfilled[result.name] = load

    def _gathered_edges(self, load: sir.Load) -> Live:
        """The margins of a load's lookups. It gives zeros outside them unasked."""
        margins: list[Expr] = []
        for place, extent in zip(load.index, self._context.tensors[load.tensor].shape, strict=True):
            if isinstance(place, Value) and isinstance(lookup := self._sources[place.name], sir.Lookup):
                margins += [lookup.value, extent - 1 - lookup.value]
        return tuple(margins)

    def _as_margin(self, item: Condition) -> Expr | None:
        return item if isinstance(item, Expr) else as_margin(item, self._sources, self._context)

    def _clipped(self, value: Value, live: Live) -> sir.Load | None:
        """A load for the cube that gives a value, with zeros where it is dead or outside `live`."""
        load = self._unfilled.get(value.name)
        margins = [
            item for item in self._within(live, value.axes) if isinstance(item, Expr) and self._is_straight(item)
        ]
        if load is None or len(margins) < len(live):
            return None
        load = replace(load, margins=tuple(dict.fromkeys((*load.margins, *margins))))
        return load if feeds_cube(load, self._written, self._sources, self._context) else None

    def _store(self, store: sir.Store) -> None:
        """Clips the transfer where the live lanes form a rectangle; elsewhere merges with what the tensor holds.

        An atomic one sends the identity of its operation there instead.
        """
        context, build = self._context, self._build
        axes, outside = store.axes, edges(store.tensor, store.index, context).margins
        tiles = [place for place in store.index if isinstance(place, Value)]
        live = _join(self._of(store.value), *map(self._of, tiles), self._within(self._bounds, axes))
        lookups = {place.name: lookup.result for place in tiles if (lookup := self._lookup(place, store))}
        store = replace(store, index=flow.Renaming(lookups)(store.index))
        if store.mask:
            live = _join(live, self._of(store.mask), self._conjuncts(store.mask))
        margins = tuple(item for item in live if isinstance(item, Expr) and self._is_straight(item))
        value, mask = store.value, None
        if rest := _less(live, margins):
            # Where any store rests on a promise, the lanes left out may be another task's. A scalar is simply skipped.
            if store.tensor in self._promised or not axes:
                mask = self._mask(rest, build)
            elif store.atomic:
                neutral = ATOMICS[store.atomic].identity(value.dtype) or (-0.0 if value.dtype.kind == "float" else 0)
                value = self._choose(rest, value, build.full(value.dtype, neutral), build)
            else:
                old = build.load(f"{store.tensor}_old", context.tensors[store.tensor], store.index, axes, outside)
                value = self._choose(rest, value, old, build)
        build.body.append(replace(store, value=value, mask=mask, margins=tuple(dict.fromkeys((*outside, *margins)))))

    def _conjuncts(self, mask: Value) -> Live:
        match self._sources.get(mask.name):
            case tile.Op(_, "and" | "broadcast", args):
                return _join(*map(self._conjuncts, args))
            case _:
                pass
        margin = as_margin(mask, self._sources, self._context)
        return (self._zeroed(margin) if margin and self._is_straight(margin) else mask,)

    def _is_straight(self, margin: Expr) -> bool:
        """Whether a margin cuts a tile at one place along one axis, or not at all."""
        axes = self._context.tile_axes(margin)
        rest = margin - sum(ex.sym(name) * margin.coefficient(name) for name in axes)
        return len(axes) < 2 and not self._context.tile_axes(rest)

    def _top_k(self, stmt: tile.TopK) -> None:
        """A dead lane becomes a missing one."""
        build, live, fill = self._build, self._at(stmt.source), None
        at = self._choose(live, stmt.positions or build.pos(stmt.axis, i32), build.full(i32, NOWHERE), build)
        is_packed, is_sorted = all(self._cuts_tail(item, stmt.axis) for item in live), stmt.positions is not None
        parts = [Entries(stmt.source, at, stmt.axis, not (live or is_sorted), is_packed, is_sorted, not is_sorted)]
        if stmt.prior:
            values, at = stmt.prior
            identity = (MAX if stmt.largest else MIN).identity(values.dtype)
            fill = self._choose(self._of(values), values, build.full(values.dtype, identity), build)
            if not self._rankings.is_empty(at):
                live = _join(self._of(values), self._of(at))
                is_sorted = not live and self._rankings.is_sorted(values, at, stmt.largest)
                at = self._choose(live, at, build.full(i32, NOWHERE), build)
                at = at if is_sorted else build.op("maximum", at, build.full(i32, NOWHERE))
                parts.insert(0, Entries(values, at, stmt.into, False, is_sorted, is_sorted))
        if (
            len(parts) == 2
            and parts[1].is_full
            and (limits := self._empty_folds.get((stmt.prior[1], stmt.axis))) is not None
        ):
            fold_top(stmt, parts, fill, limits, build, self._context)
        else:
            select_top(stmt, parts, fill, build, self._context)

    def _cuts_tail(self, condition: Condition, axis: str) -> bool:
        """Whether no lane along an axis is live after one that it leaves dead."""
        if isinstance(condition, Value):
            return axis not in condition.axes
        slope = condition.coefficient(axis)
        return slope <= 0 and axis not in (condition - ex.sym(axis) * slope).symbols()

    def _dot(self, dot: tile.Dot) -> None:
        """Zeroes a dead step in both operands, and a dead row in the result too, since 0 times NaN is NaN."""
        live_a, live_b = self._at(dot.a), self._at(dot.b)
        steps = self._within(_join(live_a, live_b), (dot.over,))
        a, b = self._operand(dot.a, _join(live_a, steps)), self._operand(dot.b, _join(live_b, steps))
        rows = _less(self._within(_join(self._of(dot.a), self._of(dot.b)), dot.result.axes), steps)
        product = self._build.value(dot.result.name, dot.result.dtype, dot.result.axes) if rows else dot.result
        self._build.body.append(tile.Dot(product, a, b, dot.over, dot.span))
        if rows:
            self._build.define(dot.result, "broadcast", self._zero(rows, product))

    def _operand(self, value: Value, live: Live) -> Value:
        """One that only renames a load is zeroed before it is renamed, so that the cube can load it by itself."""
        take, extra = self._sources.get(value.name), _less(live, self._of(value))
        if not extra and isinstance(take, sir.Take) and self._renames_load(take):
            source = self._operand(take.source, self._of(take.source))
            result = self._build.value(value.name, value.dtype, value.axes)
            self._build.body.append(replace(take, result=result, source=source))
            return result
        if not (load := self._clipped(value, extra)):
            return self._zero(live, value)
        if load != self._loaded.get(load.result.name):
            self._build.body.append(
                load := replace(load, result=self._build.value(value.name, value.dtype, value.axes))
            )
        return load.result

    def _renames_load(self, take: sir.Take) -> bool:
        return take.source.name in self._unfilled and bool(renamed_axes(take, self._context))

    def _steps(self, loop: sir.Steps) -> None:
        start, stop = self._bound(loop.start), self._bound(loop.stop)
        head = Builder(self._context.names, loop.span)
        lanes, rows = self._row_bounds(loop.axis, start, stop, head)
        outer, self._bounds = self._bounds, _join(self._bounds, lanes)
        if not (isinstance(start, Value) or isinstance(stop, Value)) and loop.every == 1:
            limits = self._context.limits(replace(loop, start=start, stop=stop))
            empty = (carry.inner for carry in loop.carries if self._rankings.is_empty(carry.init))
            self._empty_folds |= {(inner, loop.axis): limits for inner in empty}
        inside, masks = self._loop_body(loop)
        self._bounds, inside.span = outer, loop.span
        carries = []
        for carry in loop.carries:
            live = _less(self._of(carry.next), self._of(carry.inner))
            if carry in masks or not self._adds_dot(carry):
                live = _join(live, self._within(rows, carry.inner.axes))
            if (mask := masks.get(carry)) is not None:
                first = self._full_mask(self._of(carry.init), mask.axes, self._build)
                updated = self._mask(_join(self._of(carry.next), live), inside)
                carries.append(
                    Carry(mask, first, inside.op("or", mask, updated), inside.value("live", bool_, mask.axes))
                )
                self._live[carry.result.name] = (carries[-1].result,)
            carries.append(replace(carry, next=self._choose(live, carry.next, carry.inner, inside)))
        start, stop = (bound if isinstance(bound, Expr) else None for bound in (start, stop))
        body = *head.body, *inside.body
        self._build.body.append(replace(loop, start=start, stop=stop, carries=tuple(carries), body=body))

    def _loop_body(self, loop: sir.Steps) -> tuple[Builder, dict[Carry, Value]]:
        """The body, and a mask to carry beside each value that starts dead in lanes which a step can make live."""
        masks: dict[Carry, Value] = {}
        symbols = dict(self._zeroed.symbols)
        while True:
            for carry in loop.carries:
                live = (masks[carry],) if carry in masks else self._of(carry.init)
                self._live[carry.inner.name] = self._live[carry.result.name] = live
            inside = self.body(loop.body, [carry.inner for carry in loop.carries])
            revived = [c for c in loop.carries if c not in masks and _less(self._of(c.init), self._of(c.next))]
            if not revived:
                return inside, masks
            masks |= {carry: self._build.value("live", bool_, carry.inner.axes) for carry in revived}
            self._zeroed.symbols = dict(symbols)

    def _full_mask(self, live: Live, axes: tuple[str, ...], build: Builder) -> Value:
        return build.define(build.value("live", bool_, axes), "broadcast", self._mask(live, build))

    def _adds_dot(self, carry: Carry) -> bool:
        """Such an update adds zeros to a row with no live lane, so it needs no mask and may stay on the cube."""
        match self._sources.get(carry.next.name):
            case tile.Op(_, "add", (a, b)) if carry.inner in (a, b):
                return isinstance(self._sources.get((b if a == carry.inner else a).name), tile.Dot)
            case _:
                return False

    def _bound(self, bound: Place | None) -> Place | None:
        """A bound as an expression whose extremes are known, or else as an `i32` tile."""
        build = self._build
        if isinstance(bound, Expr):
            bound = without_overflow(bound, self._sources, self._context)
            return as_tile(bound, build, self._context) if None in self._context.across_tile(bound) else bound
        return bound and build.cast(self._zero(self._of(bound), bound), i32)

    def _row_bounds(self, axis: str, start: Place | None, stop: Place | None, build: Builder) -> tuple[Live, Live]:
        """The conditions that per-row bounds put on a lane, and on a row for it to have a live lane in this tile."""
        context, tiling = self._context, self._context.axes[axis]
        position, first, end = ex.sym(axis), tiling.origin, tiling.origin + tiling.length
        low, high = (bound if context.tile_axes(bound) else None for bound in (start, stop))

        def before(a: Place, b: Place) -> Condition:
            if isinstance(a, Expr) and isinstance(b, Expr):
                return b - a - 1
            return build.op("lt", *(as_tile(x, build, context) if isinstance(x, Expr) else x for x in (a, b)))

        def with_reach(bound: Place | None, op: Literal["min", "max"]) -> list[Place]:
            """The loop cannot skip what no row of a tile of bounds reaches, so that is masked too."""
            if not isinstance(bound, Value):
                return [bound] if bound else []
            reach = build.value("reach", i32)
            build.body.append(tile.Reduce(reach, op, bound, bound.axes[0], None, build.span))
            return [bound, reach]

        lanes = [before(edge, position + 1) for edge in with_reach(low, "min")]
        lanes += [before(position, edge) for edge in with_reach(high, "max")]
        rows = [before(a, b) for a, b in ((low, end), (first, high), (low, high)) if a and b]
        return tuple(lanes), tuple(row for row in rows if not (isinstance(row, Expr) and context.facts.assume(row)))

    def _if(self, branch: sir.If) -> None:
        then, otherwise = self.body(branch.then), self.body(branch.otherwise)
        merges = list(branch.merges)
        for merge in branch.merges:
            a, b = self._of(merge.then), self._of(merge.otherwise)
            if a or b:
                live = self._build.value("live", bool_, merge.result.axes)
                masks = self._full_mask(a, live.axes, then), self._full_mask(b, live.axes, otherwise)
                merges.append(Merge(live, *masks))
                self._live[merge.result.name] = (live,)
        self._build.body.append(
            sir.If(branch.condition, tuple(then.body), tuple(otherwise.body), tuple(merges), branch.span)
        )
