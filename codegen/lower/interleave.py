"""Finds accesses such as `x[m, 2 * n]` and `x[m, 2 * n + 1]`, which can share one transfer of whole rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tiledsl.codegen.lower.context import Context
from tiledsl.codegen.lower.geometry import Transfer, lane_axis, margins_of
from tiledsl.codegen.lower.transfers import BLOCK
from tiledsl.ir import tile
from tiledsl.ir.expr import Expr


@dataclass(frozen=True, slots=True)
class Strand:
    """Every `step`-th element, from `residue` on, of the run that starts where `base` does."""

    base: Transfer
    residue: int
    step: int


def strand_of(access: Transfer, context: Context) -> Strand | None:
    """The strand that an access is, if its stride is small and it needs no clipping."""
    lane, step = lane_axis(access, context) or (None, 1)
    last = access.index[-1] if lane else None
    if not isinstance(last, Expr) or not 1 < step <= BLOCK // context.tensors[access.tensor].dtype.size:
        return None
    base = replace(access, index=(*access.index[:-1], last - last.const % step))  # type: ignore[arg-type]
    if margins_of(access, context) or margins_of(base, context) or (isinstance(access, tile.Store) and access.mask):
        return None
    return Strand(base, last.const % step, step)


def braids(body: tile.Body, context: Context) -> Iterator[list[tile.Store]]:
    """Sets of stores that fill each other's gaps, with no loop and no other use of the tensor between them."""
    growing: dict[str, list[tuple[tile.Store, Strand]]] = {}
    for stmt in body:
        for inner in tile.bodies(stmt):
            growing.clear()
            yield from braids(inner, context)
        if not isinstance(stmt, tile.Load | tile.Store):
            continue
        earlier = growing.pop(stmt.tensor, [])
        if isinstance(stmt, tile.Load) or not (strand := strand_of(stmt, context)):
            continue
        fits = all(old.base.index == strand.base.index and old.residue != strand.residue for _, old in earlier)
        braid = [*earlier, (stmt, strand)] if fits else [(stmt, strand)]
        if len(braid) == strand.step:
            yield [store for store, _ in braid]
        else:
            growing[stmt.tensor] = braid
