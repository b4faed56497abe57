"""Runs one `td.steps` loop on a few made-up numbers, in one tile and in several.

Every other axis has a single lane, every lane is live, and floats are not rounded. The numbers are fixed, so a kernel
is always accepted or always refused.
"""

from __future__ import annotations

import itertools
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from tiledsl.dtypes import DType
from tiledsl.ir import ops, tile, tile_flow
from tiledsl.ir.expr import Expr
from tiledsl.ir.ops import Array

LANES = 6
_CUTS = ((0, 1, 4, 6), (0, 3, 6), (0, 2, 3, 6), (0, 2, 4, 6))
_EIGHTHS = (range(1, 33), range(-32, 33), (16,), range(-24, 9))  # positive; mixed; all tied; mostly negative
_INTEGERS = (range(1, LANES), range(-2, LANES), (2,), range(LANES))
_OTHER_POSITION = 4
_WIDE: dict[str, Any] = {"float": np.float64, "int": np.int64, "bool": np.bool_}
_IDENTITIES = {"sum": 0, "cumsum": 0, "max": -np.inf, "argmax": -np.inf, "min": np.inf}


def first_difference(tasks: tile.Tasks, loop: tile.Steps) -> tile.Carry | tile.Store | None:
    """A carried value or a store that comes out differently in some trial, if there is one."""
    with np.errstate(all="ignore"):
        for number, cuts in enumerate(_CUTS):
            trial = _Trial(tasks, loop, number)
            (carried, stored), (other_carried, other_stored) = trial.run((0, LANES)), trial.run(cuts)
            for carry, a, b in zip(loop.carries, carried, other_carried, strict=True):
                if _differ(a, b):
                    return carry
            for store in stored | other_stored:
                if _differ(stored.get(store), other_stored.get(store)):
                    return store
    return None


def _differ(a: Array | None, b: Array | None) -> bool:
    if a is None or b is None:
        return True
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    return not np.all((a == b) | (abs(a - b) <= 1e-6 + 1e-4 * np.minimum(abs(a), abs(b))) | ((a != a) & (b != b)))


class _Trial:
    def __init__(self, tasks: tile.Tasks, loop: tile.Steps, number: int) -> None:
        self.loop, self.axis, self.number = loop, loop.axis.name, number
        self.random = random.Random(number)
        self.memory: dict[object, float] = {}
        self.values: dict[str, Array] = {}
        self.positions = np.arange(LANES)
        self.stored: dict[tile.Store, Array] = {}
        self.forced: dict[Expr, bool] = {}
        self.axes = {axis.name for axis in tasks.axes}
        self._enter(tasks.body)
        self.outer = dict(self.values)

    def _enter(self, body: tile.Body) -> None:
        """Runs what precedes the loop. What earlier loops and branches give is made up."""
        for stmt in body:
            if stmt is self.loop:
                return
            if isinstance(stmt, tile.Store):
                continue
            if not isinstance(stmt, tile.Steps | tile.If):
                self._execute(stmt)
                continue
            if isinstance(stmt, tile.Steps):
                self.axes.add(stmt.axis.name)
                self.values |= {carry.inner.name: self.values[carry.init.name] for carry in stmt.carries}
            for inner in tile.bodies(stmt):
                if any(each is self.loop for each in tile.walk(inner)):
                    self._enter(inner)
                    return
            self.values |= {each.name: self._made_up(each.dtype, [each.name])[0] for each in tile_flow.results(stmt)}

    def run(self, cuts: Sequence[int]) -> tuple[list[Array], dict[tile.Store, Array]]:
        """The carried values at the end, and for each store what every lane wrote."""
        carries = self.loop.carries
        self.values, self.stored = dict(self.outer), {}
        carried = [self.values[carry.init.name] for carry in carries]
        for start, stop in itertools.pairwise(cuts):
            self.positions = np.arange(start, stop)
            self.values |= {carry.inner.name: value for carry, value in zip(carries, carried, strict=True)}
            self._body(self.loop.body)
            carried = [self.values[carry.next.name] for carry in carries]
        return carried, self.stored

    def _made_up(self, dtype: DType, keys: Sequence[object]) -> Array:
        choices = {"float": _EIGHTHS[self.number], "int": _INTEGERS[self.number], "bool": (0, 1)}[dtype.kind]
        for key in keys:
            if key not in self.memory:
                self.memory[key] = self.random.choice(choices) / (8 if dtype.kind == "float" else 1)
        return np.array([self.memory[key] for key in keys]).astype(_WIDE[dtype.kind])

    def _integer(self, place: tile.Place) -> list[int]:
        """An index or a condition in each lane of the current tile."""
        if isinstance(place, tile.Value):
            return [int(each) for each in np.broadcast_to(self.values[place.name], self.positions.shape)]
        known = {
            name: int(self.values[name]) if name in self.values else _OTHER_POSITION if name in self.axes else LANES
            for name in place.symbols()
        }
        if self.axis not in known:
            return [place.evaluate(known)] * len(self.positions)
        return [place.evaluate(known | {self.axis: int(position)}) for position in self.positions]

    def _body(self, body: tile.Body) -> None:
        for stmt in body:
            self._execute(stmt)

    def _bind(self, targets: Sequence[tile.Value], sources: Sequence[tile.Value]) -> None:
        self.values |= {to.name: self.values[source.name] for to, source in zip(targets, sources, strict=True)}

    def _execute(self, stmt: tile.Stmt) -> None:
        match stmt:
            case tile.Store():
                self._store(stmt)
            case tile.Combine():
                self._bind(stmt.params, stmt.args)
                self._body(stmt.body)
                self._bind(stmt.results, stmt.yields)
            case tile.Steps():
                self.axes.add(stmt.axis.name)
                self._bind([carry.inner for carry in stmt.carries], [carry.init for carry in stmt.carries])
                self._body(stmt.body)
                self._bind(tile_flow.results(stmt), [carry.next for carry in stmt.carries])
            case tile.If():
                taken = self._decide(stmt.condition)
                self._body(stmt.then if taken else stmt.otherwise)
                self._bind(tile_flow.results(stmt), [each.then if taken else each.otherwise for each in stmt.merges])
            case tile.Tasks():
                raise AssertionError("task loops do not nest")
            case _:
                value = np.asarray(self._compute(stmt)).astype(_WIDE[stmt.result.dtype.kind], copy=False)
                if not value.ndim and self.axis in stmt.result.axes:
                    value = np.full(self.positions.shape, value)
                self.values[stmt.result.name] = value

    def _decide(self, condition: Expr) -> bool:
        """A condition that the loop cannot change goes one way in some trials and the other way in the rest."""
        if any(name in self.values and name not in self.outer for name in condition.symbols()):
            return bool(self._integer(condition)[0])
        return self.forced.setdefault(condition, bool(self.number >> (len(self.forced) % 2) & 1))

    def _compute(self, stmt: tile.Full | tile.Scalar | tile.Pos | tile.Op | tile.Load | tile.Reduce | tile.Dot) -> Any:
        dtype, has_lanes = stmt.result.dtype, self.axis in stmt.result.axes
        match stmt:
            case tile.Op():
                args = [self.values[arg.name] for arg in stmt.args]
                if stmt.op == "cast" and dtype.kind == "int" and stmt.args[0].dtype.kind == "float":
                    return ops.convert(args[0], dtype)
                return ops.OPS[stmt.op].numpy(*args)
            case tile.Full():
                return self._made_up(dtype, [stmt.number])[0] if isinstance(stmt.number, str) else stmt.number
            case tile.Scalar():
                return max(-(2**62), min(self._integer(stmt.expr)[0], 2**62))
            case tile.Pos():
                return self.positions if has_lanes else _OTHER_POSITION
            case tile.Load():
                keys = [(stmt.tensor, *index) for index in zip(*map(self._integer, stmt.index), strict=True)]
                return self._made_up(dtype, keys) if has_lanes else self._made_up(dtype, keys[:1])[0]
            case tile.Dot():
                product = self.values[stmt.a.name] * self.values[stmt.b.name]
                return product.sum() if stmt.over == self.axis else product
        return self._reduce(stmt)

    def _reduce(self, stmt: tile.Reduce) -> Any:
        identity = _IDENTITIES[stmt.op]
        if stmt.source.dtype.kind == "int" and identity:
            identity = stmt.source.dtype.lowest if identity < 0 else stmt.source.dtype.highest
        source = self.values[stmt.source.name]
        chosen = np.broadcast_to(self.values[stmt.where.name] if stmt.where else True, source.shape)
        lanes = np.where(chosen, source, identity)
        if stmt.axis != self.axis:
            return np.where(chosen, _OTHER_POSITION, -1) if stmt.op == "argmax" else lanes
        if stmt.op == "argmax":
            return self.positions[chosen][source[chosen].argmax()] if chosen.any() else -1
        return getattr(lanes, stmt.op)()

    def _store(self, stmt: tile.Store) -> None:
        """Notes, for each lane, whether it was written, where, and with what."""
        record = self.stored.setdefault(stmt, np.zeros((LANES, 2 + len(stmt.index))))
        chosen = np.broadcast_to(self.values[stmt.mask.name] if stmt.mask else True, self.positions.shape)
        columns = [chosen, np.broadcast_to(self.values[stmt.value.name], chosen.shape), *map(self._integer, stmt.index)]
        record[self.positions[chosen]] = np.array(columns, np.float64).T[chosen]
