"""A few lowered variants of one kernel, and the rule that picks one by the dims of a call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tiledsl.ir import core, registers, tile
from tiledsl.ir.expr import Expr


def as_variant(program: core.Program, number: int) -> core.Program:
    """The program with the number in its name and in those of its functions, which a linker would otherwise merge."""

    def renamed(stmt: core.Stmt) -> tuple[core.Stmt]:
        return (replace(stmt, label=f"{stmt.label}_v{number}") if isinstance(stmt, registers.Function) else stmt,)

    return replace(program, name=f"{program.name}_v{number}", body=core.expand(program.body, renamed))


@dataclass(frozen=True, slots=True)
class Row:
    """Where all of `conditions` hold, the variant at this position is the fastest known."""

    conditions: tuple[Expr, ...]
    variant: int


@dataclass(frozen=True, slots=True)
class Dispatch:
    """Each variant has a name of its own. The rows do not overlap."""

    kernel: tile.Kernel
    variants: tuple[core.Program, ...]
    rows: tuple[Row, ...]

    def tests(self, guards: Sequence[Sequence[Expr]]) -> Iterator[Row]:
        """What to try, in order, given each variant's guards: the rows, then any variant that can serve the call."""
        anywhere = (Row((), variant) for variant in range(len(self.variants)))
        seen = set()
        for row in (*self.rows, *anywhere):
            guarded = Row(tuple(dict.fromkeys((*row.conditions, *guards[row.variant]))), row.variant)
            if guarded not in seen:
                seen.add(guarded)
                yield guarded
            if not guarded.conditions:
                return
