"""Memory hazards: the transfers of one task that could race in GM, on two pipes of a core or on two vector cores."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tiledsl.analysis import dataflow as flow
from tiledsl.ir import scheduled as sir
from tiledsl.ir import tile
from tiledsl.ir.expr import Expr, sym
from tiledsl.ir.scheduled import Transfer
from tiledsl.ir.statement import Value, bodies, expand, walk

from ..accesses import lane_axis
from ..context import Context, Options


@dataclass(frozen=True, slots=True)
class _Site:
    access: Transfer
    loops: tuple[sir.Steps, ...]


def order_accesses(program: sir.Program, options: Options) -> sir.Program:
    """Makes each access wait that could overtake an earlier one of its task at the same place in GM.

    A strided load also avoids its gaps if a store may write them.
    """
    context = Context(program, options)
    return context.rewrite(lambda phase: _ordered(phase.body, context))


def _ordered(phase: sir.Body, context: Context) -> sir.Body:
    written = _written_in_order(phase)
    sites = list(_sites(phase, written))
    waits = (_wait(at, sites, phase, context) for at in range(len(sites)))  # in the order in which `expand` meets them

    def rule(stmt: sir.Stmt) -> sir.Body:
        if not isinstance(stmt, sir.Transfer) or stmt.tensor not in written:
            return (stmt,)
        avoids = isinstance(stmt, sir.Load) and not _may_read_gaps(stmt, phase, context)
        return (replace(stmt, waits=next(waits), gaps="avoid" if avoids else stmt.gaps),)

    return expand(phase, rule)


def _written_in_order(phase: sir.Body) -> set[str]:
    """Atomic transfers need no order, and nothing else touches their tensors."""
    return flow.written(phase) - {stmt.tensor for stmt in walk(phase) if isinstance(stmt, sir.Store) and stmt.atomic}


def _wait(at: int, sites: list[_Site], phase: sir.Body, context: Context) -> sir.Wait | None:
    site, found = sites[at], set[int]()
    for other_at, other in enumerate(sites):
        first, second = other.access, site.access
        stores = isinstance(first, sir.Store) + isinstance(second, sir.Store)
        if first.tensor != second.tensor or not stores:
            continue
        moved = (stores == 1 and _common_run(first, second, context)) or (first, second)
        if _are_apart(*moved, context):
            continue
        in_one_trip = other_at < at and not _feeds(first, second, phase)
        loops = (loop for loop in site.loops if any(loop is shared for shared in other.loops))
        if in_one_trip or any(_meet_across_trips(*moved, loop, context) for loop in loops):
            found.add(stores)
    return "all" if 1 in found else "stores" if found else None


def rows_stay_on_one_core(phase: sir.Body, axis: str, context: Context) -> bool:
    """Whether, with each tile of `axis` halved between two vector cores, no element that one writes reaches the other.

    Nothing orders those two cores, so a fence cannot help.
    """
    sites = list(_sites(phase, _written_in_order(phase)))
    return all(
        _share_a_core(store, other, axis, context)
        for store in sites
        for other in sites
        if isinstance(store.access, sir.Store) and store.access.tensor == other.access.tensor
    )


def trips_are_apart(loop: sir.Steps, context: Context) -> bool:
    """Whether no trip of a loop touches an element that another writes."""
    accesses = [site.access for site in _sites(loop.body, flow.written(loop.body))]
    return not any(a.tensor == b.tensor and _meet_across_trips(a, b, loop, context) for a in accesses for b in accesses)


def _share_a_core(store: _Site, other: _Site, axis: str, context: Context) -> bool:
    """Whether the two can meet only in one lane of one tile of `axis`, or are both left to the first core."""
    a, b = store.access, other.access
    if isinstance(b, sir.Store) and axis not in context.index_axes((*a.index, *b.index, *a.margins, *b.margins)):
        return True
    if a is b and any(isinstance(place, Value) for place in a.index):
        return True  # it promises to write no element twice
    shared = [loop for loop in store.loops if any(loop is theirs for theirs in other.loops)]
    revisiting = [_changed_by(loop, context) for loop in shared if _meet_across_trips(a, b, loop, context)]
    changing = set[str]().union(*revisiting) - {axis}
    if any(loop.axis == axis and flow.symbols(loop) & changing for loop in shared):
        return False  # its tiles, and so their halves, move with the bounds
    return any(
        isinstance(x, Expr) and x == y and context.tile_axes(x) == (axis,) and changing.isdisjoint(x.symbols())
        for x, y in zip(a.index, b.index, strict=True)
    )


def _changed_by(loop: sir.Steps, context: Context) -> set[str]:
    """The symbols that may differ between two trips of a loop."""
    axes = {stmt.axis for stmt in walk((loop,)) if isinstance(stmt, sir.Steps)}
    names = {value.name for value in flow.defined((loop,))}
    return names | {symbol for symbol, owner in context.owners.items() if owner in axes}


def _may_read_gaps(load: sir.Load, phase: sir.Body, context: Context) -> bool:
    """Whether a strided load can take its gaps along: no store but one of the same trip may write them."""
    stores = (stmt for stmt in walk(phase) if isinstance(stmt, sir.Store) and stmt.tensor == load.tensor)
    return all(_common_run(load, store, context) or _are_apart(load, store, context, gaps=True) for store in stores)


def _common_run(a: Transfer, b: Transfer, context: Context) -> tuple[Transfer, Transfer] | None:
    """Both, moved to where their run starts, if they are strands of one: `2 * n` and `2 * n + 1` are."""
    step = abs((lane_axis(a, context) or ("", 1))[1])
    if step == 1:
        return None
    start = _run_start(a, step)
    if start is None or start != _run_start(b, step):
        return None
    return replace(a, index=start), replace(b, index=start)


def _run_start(access: Transfer, step: int) -> tuple[Expr, ...] | None:
    index = tuple(place for place in access.index if isinstance(place, Expr))
    if index != access.index or any(factor % step for _, factor in index[-1].terms):
        return None
    return *index[:-1], index[-1] - index[-1].const % step


def _sites(body: sir.Body, tensors: set[str], loops: tuple[sir.Steps, ...] = ()) -> Iterator[_Site]:
    for stmt in body:
        if isinstance(stmt, sir.Load | sir.Store) and stmt.tensor in tensors:
            yield _Site(stmt, loops)
        for inner in bodies(stmt):
            yield from _sites(inner, tensors, (*loops, stmt) if isinstance(stmt, sir.Steps) else loops)


def _are_apart(a: Transfer, b: Transfer, context: Context, gaps: bool = False) -> bool:
    """Whether in some dim they cover different ranges, or interleave. With `gaps`, the last dim is moved in runs."""
    for dim, (x, y) in enumerate(zip(a.index, b.index, strict=True), 1):
        if not (isinstance(x, Expr) and isinstance(y, Expr)) or x == y:
            continue
        gap = None if gaps and dim == len(a.index) else (x - y).value
        if gap is not None and any(
            all(factor % step == 0 for _, factor in x.terms) and gap % step for _, step in x.terms
        ):
            return True
        (x_low, x_high), (y_low, y_high) = context.facts.overall(x), context.facts.overall(y)
        for low, high in ((x_low, y_high), (y_low, x_high)):
            if low and high and ((low - high).value or 0) > 0:
                return True
    return False


def _feeds(load: Transfer, store: Transfer, phase: sir.Body) -> bool:
    """Whether a store's data comes from a load, which the hand-offs then order before it."""
    if not (isinstance(load, sir.Load) and isinstance(store, sir.Store)):
        return False
    if not load.result.axes and load.result.dtype.kind != "float":  # the scalar unit reads it, with no hand-off
        return False
    sources, pending = flow.definitions(phase), [store.value]
    while pending:
        source = sources.pop(pending.pop().name, None)
        if source is load:
            return True
        if isinstance(source, tile.Op | tile.Reduce | sir.Shift):
            pending += flow.values_read(source)
    return False


def _meet_across_trips(a: Transfer, b: Transfer, loop: sir.Steps, context: Context) -> bool:
    name = loop.axis
    if context.axes[name].parallel:
        return False
    inside = _changed_by(loop, context)
    for x, y in zip(a.index, b.index, strict=True):
        if isinstance(x, Expr) and x == y and x.coefficient(name):
            rest = x - Expr(((name, x.coefficient(name)),), 0)
            if inside.isdisjoint(rest.symbols()) and _spans_less(rest, abs(x.coefficient(name)), context):
                return False
    return True


def _spans_less(offset: Expr, step: int, context: Context) -> bool:
    """Whether the lanes of an offset lie less than a step apart, as those of `i` do in `n * 64 + i`."""
    axes = [(context.axes[name], offset.coefficient(name)) for name in context.tile_axes(offset)]
    rest = offset - sum(sym(axis.name) * factor for axis, factor in axes)
    is_straight = all(axis.kind == "whole" for axis, _ in axes) and not context.tile_axes(rest)
    return is_straight and sum(abs(factor) * (axis.size - 1) for axis, factor in axes) < step
