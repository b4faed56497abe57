"""Legalises a program for a chip with vector registers: each `Vector` becomes one vector function."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from tiledsl.dtypes import bf16, bool_, f8e4m3, f8e5m2, f16, f32, i8, i16, i32, u8
from tiledsl.ir import core
from tiledsl.ir.registers import Barrier, Function
from tiledsl.ir.sorting import Select
from tiledsl.ir.vector import Block, Vector

from ..common.expand import Native, expand
from ..common.values import COMPARISONS
from .groups import without_indices
from .nest import build_nest
from .scope import FunctionScope
from .threshold import selection
from .unroll import with_full_rows

if TYPE_CHECKING:
    from tiledsl.chips import Chip

_ARITHMETIC = COMPARISONS | {"add", "sub", "mul", "maximum", "minimum", "where", "splat"}
_BOTH_WAYS = (*((f32, other) for other in (f16, bf16, f8e4m3, f8e5m2, i32)), (i8, f16), (u8, f16))

# Division, `exp`, `log` and `sqrt` exist for f16 too, but are not rounded correctly and flush its subnormals.
NATIVE = Native(
    ops={
        f32: _ARITHMETIC | {"neg", "abs", "div", "exp", "log", "sqrt", "fma", "expsub"},
        i32: _ARITHMETIC | {"neg", "abs", "shr", "shr_by_lanes", "bitand", "bitor", "bitxor", "low_byte"},
        f16: _ARITHMETIC | {"neg", "abs"},
        bf16: _ARITHMETIC,
        f8e4m3: frozenset({"where"}),
        f8e5m2: frozenset({"where"}),
        bool_: frozenset({"and", "or", "xor", "not"}),
    },
    casts=frozenset(
        (*_BOTH_WAYS, *(pair[::-1] for pair in _BOTH_WAYS), (f16, bf16), (f16, i32), (i8, i32), (i16, i32), (i16, f32))
    ),
)

Kind = Literal["load", "store"]
_HAZARDS: tuple[tuple[Kind, Kind], ...] = (("store", "load"), ("load", "store"), ("store", "store"))


def legalise(program: core.Program, chip: Chip, saves_room: bool = False) -> core.Program:
    """Replaces every `Vector` and `Select` by a `registers.Function`, which reads and writes the same buffers.

    Work on short rows gets a second function, for the tiles in which they are full.
    """

    def rule(stmt: core.Stmt) -> tuple[core.Stmt]:
        if isinstance(stmt, Select):
            return (selection(stmt),)
        if not isinstance(stmt, Vector):
            return (stmt,)
        blocks = [without_indices(expand(block, NATIVE)) for block in stmt.blocks]
        is_full, full = with_full_rows(blocks)
        general = _function(stmt, blocks)
        return (
            core.If(is_full, (replace(_function(stmt, full), special=True),), (general,)) if is_full.terms else general,
        )

    return replace(program, body=core.expand(program.body, rule))


def _function(vector: Vector, blocks: list[Block]) -> Function:
    reads, writes = vector.reads, vector.writes
    scope = FunctionScope(reads + writes)
    nests = []
    for block, barrier in zip(blocks, _barriers(blocks), strict=True):
        nest = build_nest(block, vector.unroll, scope)
        nests.append(replace(nest, body=(barrier, *nest.body)) if barrier else nest)
    label = writes[-1].label if writes else "nothing"
    return Function(label, scope.pointers, scope.scalars, tuple(nests), reads, writes, vector.special)


def _barriers(blocks: list[Block]) -> Iterator[Barrier | None]:
    """For each block, what must come first, since the chip does not order accesses made through different registers."""
    unordered: dict[tuple[Kind, Kind], set[str]] = {hazard: set() for hazard in _HAZARDS}
    for block in blocks:
        touched = {"load": {buffer.name for buffer in block.reads}, "store": {buffer.name for buffer in block.writes}}
        found = [(earlier, later) for earlier, later in _HAZARDS if unordered[earlier, later] & touched[later]]
        if len(found) > 1:
            yield Barrier("all", "all")
            found = list(_HAZARDS)
        else:
            yield Barrier(*found[0]) if found else None
        for hazard, buffers in unordered.items():
            if hazard in found:
                buffers.clear()
            buffers |= touched[hazard[0]]
