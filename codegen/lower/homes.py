"""Where a value lies in UB."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from tiledsl.codegen.lower.context import Context, Tiling
from tiledsl.dtypes import DType
from tiledsl.ir import core
from tiledsl.ir.expr import TRUE, ZERO, Expr, const
from tiledsl.ir.vector import Access

LANES = 64  # rows in UB are padded to whole registers of 32-bit lanes

_Item = TypeVar("_Item")
Domain = tuple[str, ...]  # (), (lane axis,) or (row axis, lane axis)


@dataclass(frozen=True, slots=True)
class Home:
    """Lanes are `strides` apart along `axes`. `window` limits the last axis, as in `Access`."""

    buffer: core.Buffer
    axes: Domain
    strides: tuple[int, ...]
    offset: Expr = ZERO
    page: Expr = ZERO
    window: tuple[Expr, Expr] | None = None

    def shifted(self, elements: int) -> Home:
        return replace(self, offset=self.offset + elements)

    def access(self, domain: Domain) -> Access:
        """How a block over `domain` reaches it."""
        stride = dict(zip(self.axes, self.strides, strict=True))
        row, col = row_and_col((stride.get(axis, 0) for axis in domain), 0)
        return Access(self.buffer, row, col, self.offset, self.page, self.window)


def row_and_col(items: Iterable[_Item], missing: _Item) -> tuple[_Item, _Item]:
    """One item for each axis of a domain, as a pair: a tile of one axis is a single row."""
    row, col = [missing, missing, *items][-2:]
    return row, col


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def dense_home(
    label: str,
    dtype: DType,
    axes: Domain,
    tiles: Mapping[str, Tiling],
    context: Context,
    copies: int = 1,
    pages: int = 1,
    lead: int = 0,
) -> Home:
    """A new buffer that holds a tile row by row, each after `lead` or more unused elements."""
    rows, cols = row_and_col((tiles[axis].size for axis in axes), 1)
    lead = round_up(lead, LANES)
    pitch = lead + round_up(cols, LANES)
    buffer = core.Buffer(context.names.fresh(f"{label}_ub"), label, core.Space.UB, dtype, rows, pitch, copies, pages)
    return Home(buffer, axes, (pitch, 1)[2 - len(axes) :], const(lead))


def when(condition: Expr, *body: core.Stmt) -> core.Body:
    """The statements, run only if the condition holds."""
    if condition.value is None:
        return (core.If(condition, body),)
    return body if condition == TRUE else ()
