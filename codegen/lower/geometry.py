"""How an index meets its tensor: which edges it may cross, and whether its rows are runs in GM."""

from __future__ import annotations

from dataclasses import dataclass

from tiledsl.codegen.lower.context import Context
from tiledsl.codegen.lower.layout import index_axes
from tiledsl.codegen.lower.nodes import Clipped
from tiledsl.ir import tile
from tiledsl.ir.expr import Expr

Transfer = tile.Load | tile.Store


@dataclass(frozen=True, slots=True)
class Edges:
    """Margins that are negative outside the tensor: where a lane is then dead, and where it loads 0."""

    dead: tuple[Expr, ...]
    zero: tuple[Expr, ...]


def edges(access: Transfer, context: Context) -> Edges:
    """The edges that an access is not known to stay within. Integer tiles in its index are left to the caller."""
    dead: list[Expr] = []
    zero: list[Expr] = []
    for place, extent in zip(access.index, context.tensors[access.tensor].shape, strict=True):
        if isinstance(place, Expr):
            data = _is_from_data(place, context)
            for margin, gives_zero in ((place, data), (extent - 1 - place, data and not context.tile_axes(place))):
                if not context.facts.always(margin):
                    (zero if gives_zero else dead).append(margin)
    return Edges(tuple(dead), tuple(zero))


def _is_from_data(place: Expr, context: Context) -> bool:
    kernel = context.problem.kernel
    arguments = {argument.name for argument in kernel.arguments}
    return bool(place.symbols() - context.owners.keys() - set(kernel.dims) - arguments)


def lane_axis(access: Transfer, context: Context) -> tuple[str, int] | None:
    """The axis that runs along the tensor's last dim and no other, with its step."""
    if not access.index or not isinstance(last := access.index[-1], Expr):
        return None
    for name in context.tile_axes(last):
        if name not in index_axes(access.index[:-1], context):
            return name, last.coefficient(name)
    return None


def is_rectangle(access: Transfer, context: Context) -> bool:
    """Whether one transfer can move it: consecutive elements, in rows an even distance apart."""
    lane = lane_axis(access, context)
    if lane is None or lane[1] != 1:
        return False
    return all(
        isinstance(place, Expr) and all(place.coefficient(name) > 0 for name in context.tile_axes(place))
        for place in access.index
    )


def feeds_cube(load: tile.Load, written: set[str], context: Context) -> bool:
    """Whether a dot's operand can go from GM straight to L1; if not, the vector cores prepare it.

    A transfer can stop short of the end of a tile in L1, which is then zero, but cannot start in its middle.
    """
    if load.tensor in written or not is_rectangle(load, context):
        return False
    return all(
        margin.coefficient(axis) < 0 for margin in margins_of(load, context) for axis in context.tile_axes(margin)
    )


def margins_of(access: Transfer, context: Context) -> tuple[Expr, ...]:
    """All that must be 0 or more at an element for it to be moved."""
    found = edges(access, context)
    clips = access.margins if isinstance(access, Clipped) else ()
    return tuple(dict.fromkeys((*found.dead, *found.zero, *clips)))
