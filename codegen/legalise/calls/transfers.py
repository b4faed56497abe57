"""Fits transfers and matrix products to the fields and layouts of a chip without vector registers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tiledsl.codegen.legalise.calls.forms import ROW
from tiledsl.ir.calls import RowByRow
from tiledsl.ir.core import If, Loop, Mmad, Move, Space, Stmt, Tile, Window
from tiledsl.ir.expr import ZERO, Expr, ceil_quot, const, le, lt, maximum, minimum, sym

_LONGEST_L1_PITCH = 2**16 - 1  # in elements
_PITCH_BYTES = 2**32  # every other pitch in GM is held in 32 bits
_MOST_ROWS = 4095


def fit_move(move: Move) -> Iterator[Stmt]:
    if move.target.space is Space.L1 and isinstance(move.source, Window) and move.rows.value != 1:
        fits = le(move.source.pitch, _LONGEST_L1_PITCH)
        if fits.value is None:
            yield If(fits, (move,), (RowByRow(move),))
        else:
            yield move if fits.value else RowByRow(move)
    elif any(_is_tall(end) for end in (move.source, move.target)):
        start = sym(ROW)
        rows = minimum(move.rows - start, _MOST_ROWS)
        part = replace(move, target=_from_row(move.target, start), source=_from_row(move.source, start), rows=rows)
        yield Loop(ROW, ZERO, move.rows, const(_MOST_ROWS), (part,), move.span)
    else:
        yield move


def _is_tall(end: Tile | Window) -> bool:
    return isinstance(end, Tile) and end.space is Space.UB and end.buffer.rows > _MOST_ROWS


def _from_row(end: Tile | Window, row: Expr) -> Tile | Window:
    if isinstance(end, Tile):
        return replace(end, row=end.row + row)
    return replace(end, origin=tuple(at + row * step for at, step in zip(end.origin, end.step, strict=True)))


def guards_of(move: Move) -> Iterator[Expr]:
    """What a call must meet for the move's pitch to fit its field."""
    for end in (move.source, move.target):
        if isinstance(end, Window) and move.rows.value != 1 and move.target.space is not Space.L1:
            fits = lt(end.pitch, _PITCH_BYTES // end.dtype.size)
            if fits.value != 1:
                yield fits


def fit_mmad(mmad: Mmad) -> Mmad:
    """Pads the product with rows and columns that are never read back.

    With one row the cube would read its left operand as a flat array. Bytes reach L0B in squares of 32.
    """
    n = ceil_quot(mmad.n, 32) * 32 if mmad.b.dtype.size == 1 else mmad.n
    return replace(mmad, m=maximum(mmad.m, 2), n=n)
