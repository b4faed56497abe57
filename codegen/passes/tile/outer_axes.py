"""Chooses the outer axes: those that must become loops, so that every tile is left with only rows and lanes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from math import prod

from tiledsl.analysis import dataflow as flow
from tiledsl.errors import KernelError
from tiledsl.ir import tile
from tiledsl.ir.expr import Expr, sym

from ..symbolic import as_expression

UNROLL_LIMIT = 64  # copies of one statement
_SHORT = 4  # so few lanes are better unrolled
_SMALL = 512  # lanes of a tile: fewer take less time than a trip takes to start


def batch_axes(dot: tile.Dot) -> set[str]:
    """The axes that both operands have and that are not contracted."""
    return set(dot.a.axes).intersection(dot.b.axes) - {dot.over}


def mixed_axes(stmt: tile.Stmt) -> tuple[str, ...]:
    """The axes whose lanes meet in a statement."""
    match stmt:
        case tile.Reduce(axis=axis) | tile.Take(axis=axis) | tile.Dot(over=axis):
            return (axis,)
        case tile.TopK():
            return stmt.axis, stmt.into
        case _:
            return ()


class OuterAxes:
    """`names` are the outer axes. Axes that share a knob are outer together, since a schedule sizes them together."""

    def __init__(self, kernel: tile.Kernel, shape: Mapping[str, int]) -> None:
        self.axes = tile.axes_of(kernel)
        self.names: set[str] = set()
        self._kernel, self._shape = kernel, shape
        self._stmts, self._sources = tile.walk(kernel.body), flow.definitions(kernel.body)
        self._rows = {
            stmt.axis.name: row for stmt in self._stmts if isinstance(stmt, tile.Steps) for row in self._spanned(stmt)
        }
        for stmt in self._stmts:
            for name in batch_axes(stmt) if isinstance(stmt, tile.Dot) else ():
                self._add(name)
        for stmt in self._stmts:
            for axes in self._tiles(stmt):
                while len(inner := sorted(axes - self.names)) > 2:
                    copies = prod(self.extent(name) for name in axes & self.names if self._unrolls(name))
                    self._add(min(inner, key=partial(self._worth, inner=inner, copies=copies)))

    def extent(self, name: str) -> int:
        return max(self.axes[name].extent.evaluate(self._shape), 0)

    def unrolled(self, tasks: tile.Tasks) -> list[str]:
        """The outer axes that are unrolled in a task loop. Refuses if that takes too many copies."""
        found = [name for name in sorted(self.names) if self._must_unroll(name, tasks)]
        for stmt in tile.walk(tasks.body):
            if isinstance(stmt, tile.Steps) and (row := self._rows.get(stmt.axis.name)) in found:
                cause = f"the bounds of this loop vary along {row}, which is neither a row nor a lane of its tiles"
                raise KernelError(cause, f"walk {row} with td.tasks or td.steps", stmt.span)
            for axes in self._tiles(stmt):
                names = [name for name in found if name in axes]
                if (copies := prod(map(self.extent, names))) > UNROLL_LIMIT:
                    cause = f"unrolling {' and '.join(names)} takes {copies:,} copies, over the limit of {UNROLL_LIMIT}"
                    raise KernelError(cause, f"walk {names[0]} with td.tasks or td.steps", stmt.span)
        return found

    def _spanned(self, stmt: tile.Stmt) -> set[str]:
        """The tile axes of a statement's operands."""
        names = flow.symbols(stmt).union(*(place.axes for place in stmt.operands if isinstance(place, tile.Value)))
        return {name for name in names if name in self.axes and self.axes[name].kind != "each"}

    def _tiles(self, stmt: tile.Stmt) -> list[set[str]]:
        """The axes of each tile that a statement makes or stores."""
        return [self._spanned(stmt)] if stmt.effects.writes else [set(value.axes) for value in stmt.results]

    def _add(self, name: str) -> None:
        """A loop of one lane has scalar bounds, so the row axis of its bounds becomes outer too."""
        if name not in self.names:
            self.names.add(name)
            chosen = self.axes[name]
            for axis in self.axes.values():
                if axis.kind == chosen.kind == "tiled" and axis.knob == chosen.knob:
                    self._add(axis.name)
            if name in self._rows:
                self._add(self._rows[name])

    def _ranked(self, stmt: tile.TopK) -> list[str]:
        """The axes that a top-k needs as lanes. A whole one may be unrolled if there is room to lay it out again."""
        return [name for name in mixed_axes(stmt) if len(stmt.source.axes) > 2 or self.axes[name].kind != "whole"]

    def _unrolls(self, name: str) -> bool:
        return any(self._must_unroll(name, tasks) for tasks in self._kernel.body)

    def _worth(self, name: str, inner: list[str], copies: int) -> tuple[int, ...]:
        """How much an axis gains from staying a row or a lane: most if it must, then by the cube, then by memory.

        The tile has these `inner` axes left, and so many `copies` already. Each copy of an axis that a take runs along
        costs a choice, and each copy of one that runs along memory a strided read, so the longest of those stays.
        A strided write costs more than either.
        """
        unrolls, size, kind = self._unrolls(name), self.extent(name), self.axes[name].kind
        accesses = [stmt for stmt in self._stmts if isinstance(stmt, tile.Load | tile.Store | tile.Take)]
        indices = [stmt.index for stmt in accesses if not isinstance(stmt, tile.Take)]
        depths = [at for index in indices for at, place in enumerate(reversed(index)) if name in _named(place)]
        dense = [stmt for stmt in accesses if self._is_dense(stmt, name)]
        is_long = kind == "whole" and size > _SHORT
        return (
            any(isinstance(stmt, tile.TopK) and name in self._ranked(stmt) for stmt in self._stmts),
            unrolls and (size * copies > UNROLL_LIMIT or name in self._rows.values()),
            any(isinstance(stmt, tile.Dot) and name in self._spanned(stmt) for stmt in self._stmts),
            kind == "tiled" and self._needs_rows(name, [each for each in inner if each != name]),
            is_long and unrolls and any(isinstance(stmt, tile.Store) for stmt in dense),
            size if is_long and (self._is_taken(name) or (unrolls and dense)) else 0,
            is_long or kind != "whole",
            bool(dense),
            0 in depths,
            unrolls,
            name in self._rows,
            -min(depths, default=tile.MOST_AXES),
        )

    def _needs_rows(self, name: str, others: list[str]) -> bool:
        """Whether one row is too little for a trip: a top-k's steps wait for each other, or the tile is small."""
        if any(isinstance(stmt, tile.TopK) and name in stmt.at.axes for stmt in self._stmts):
            return True
        are_whole = all(self.axes[each].kind == "whole" for each in others)
        is_on_chip = are_whole and all(self._unrolls(each) or self._is_taken(each) for each in others)
        return is_on_chip and prod(map(self.extent, others)) < _SMALL

    def _is_taken(self, name: str) -> bool:
        return any(isinstance(stmt, tile.Take) and name in (stmt.axis, *_named(stmt.index)) for stmt in self._stmts)

    def _is_dense(self, access: tile.Load | tile.Store | tile.Take, name: str) -> bool:
        """Whether the next position along an axis is the next element."""
        places = (access.index,) if isinstance(access, tile.Take) else access.index[-1:]
        found = (place if isinstance(place, Expr) else as_expression(place, self._sources) for place in places)
        return any(each and abs(each.coefficient(name)) == 1 for each in found)

    def _must_unroll(self, name: str, tasks: tile.Tasks) -> bool:
        """Whether the lanes of a whole axis meet, in a reduction or in memory, and so cannot be tasks of their own."""
        if self.axes[name].kind != "whole":
            return False
        stmts, written = tile.walk(tasks.body), flow.written(tasks.body)
        if not any(name in axes for stmt in stmts for axes in self._tiles(stmt)):
            return False
        apart: dict[str, set[int]] = {}  # the dims of each written tensor that every access indexes by this axis alone
        for stmt in stmts:
            if name in mixed_axes(stmt):
                return True
            if isinstance(stmt, tile.Load | tile.Store) and stmt.tensor in written:
                own = {at for at, place in enumerate(stmt.index) if place == sym(name)}
                apart[stmt.tensor] = apart.get(stmt.tensor, own) & own
        return not all(apart.values())

    def looped(self, tasks: tile.Tasks) -> list[tile.Axis]:
        """The outer whole axes that become task axes of a task loop."""
        used = {name for stmt in tile.walk(tasks.body) for axes in self._tiles(stmt) for name in axes} & self.names
        return [axis for axis in self._kernel.wholes if axis.name in used and not self._must_unroll(axis.name, tasks)]


def _named(place: tile.Place) -> set[str]:
    return place.symbols() if isinstance(place, Expr) else set(place.axes)
