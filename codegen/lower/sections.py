"""Skews the stages of pipelined loops, and gives each kind of core its own program."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tiledsl.codegen.lower.context import Context
from tiledsl.errors import KernelError
from tiledsl.ir import core, vector
from tiledsl.ir import expr as ex
from tiledsl.ir.core import Pipe
from tiledsl.ir.expr import Expr
from tiledsl.ir.tile import Side

_CUBE_FENCES = (Pipe.MTE2, Pipe.MTE1, Pipe.M, Pipe.FIX)  # no two loads into UB overlap, so MTE2's are the cube's too


def pipeline(program: core.Program, context: Context) -> core.Program:
    """Runs the second stage of each loop that has one a trip behind the first, in one more trip.

    for j: early(j); NextStage; late(j)   ->   for j, and once more: if j exists: early(j); if j - 1 exists: late(j - 1)

    A loop of at most one trip has nothing to overlap, so its stages are skewed along the loop around it.
    """
    if not any(channel.crosses for channel in program.channels):
        return program
    single = {str(context.tiles[axis].origin) for axis in context.paced_by}
    return replace(program, body=_skewed(program.body, single, context))


def _skewed(body: core.Body, single: set[str], context: Context) -> core.Body:
    """Outermost first, unlike `core.expand`: a loop may take its stages from the one inside it."""
    result = []
    for stmt in body:
        if isinstance(stmt, core.Loop) and (stages := _stages(stmt.body) or _inner_stages(stmt.body, single)):
            ahead = ex.sym(context.names.fresh(f"{stmt.var}_ahead"))
            first = core.If(ex.lt(ahead, stmt.stop), (core.Let(stmt.var, ahead), *stages[0]))
            second = core.If(ex.lt(stmt.start, ahead), (core.Let(stmt.var, ahead - stmt.step), *stages[1]))
            stmt = replace(stmt, var=str(ahead), stop=stmt.stop + stmt.step, body=(first, second))
        result.append(core.map_bodies(stmt, lambda inner: _skewed(inner, single, context)))
    return tuple(result)


def _stages(body: core.Body) -> tuple[core.Body, core.Body] | None:
    """The two stages of a body that has them. The second computes the first one's scalars again."""
    cut = next((at for at, stmt in enumerate(body) if isinstance(stmt, core.NextStage)), None)
    if cut is None:
        return None
    return body[:cut], (*(stmt for stmt in body[:cut] if isinstance(stmt, core.Let | core.Fetch)), *body[cut + 1 :])


def _inner_stages(body: core.Body, single: set[str]) -> tuple[core.Body, core.Body] | None:
    """The stages of a body that is scalars, which stay as they are, and then a loop of one trip in two stages."""
    loop = body[-1] if body else None
    if not (isinstance(loop, core.Loop) and loop.var in single and (stages := _stages(loop.body))):
        return None
    if not all(isinstance(stmt, core.Let) or _fetches_input(stmt) for stmt in body[:-1]):
        return None
    return (*body[:-1], replace(loop, body=stages[0])), (*body[:-1], replace(loop, body=stages[1]))


def _fetches_input(stmt: core.Stmt) -> bool:
    return isinstance(stmt, core.Fetch) and isinstance(stmt.source, core.Window) and stmt.source.tensor.role == "in"


def separate(program: core.Program, context: Context) -> core.Program:
    """One section for each kind of core that has work, with the control flow and the scalars that it needs."""
    sides: tuple[Side, ...] = ("cube", "vector")
    channels = {channel.name: channel for channel in program.channels}
    busy = {stmt.side for stmt in core.walk(program.body) if isinstance(stmt, core.Work)} - {None} or {"vector"}
    sections = [
        core.Section(side, _Projection(side, channels).body(program.body, set())) for side in sides if side in busy
    ]
    return replace(program, body=tuple(sections))


class _Projection:
    def __init__(self, side: Side, channels: dict[str, core.Channel]) -> None:
        self._side, self._channels = side, channels

    def body(self, body: core.Body, needed: set[str]) -> core.Body:
        """Works backwards, adding to `needed` the symbols that what it keeps refers to."""
        kept = []
        for stmt in reversed(body):
            if isinstance(stmt, core.Let | core.Fetch):
                if stmt.name not in needed:
                    continue
                needed.discard(stmt.name)
                self._check_reach(stmt)
            elif isinstance(stmt, core.Loop | core.If):
                stmt = core.map_bodies(stmt, lambda inner: self._inside(inner, needed))
                if not any(core.bodies(stmt)):
                    continue
            elif not self._is_ours(stmt):
                continue
            needed.update(*(value.symbols() for value in _expressions(stmt)))
            kept.append(stmt)
        return tuple(reversed(kept))

    def _inside(self, body: core.Body, needed: set[str]) -> core.Body:
        own: set[str] = set()
        kept = self.body(body, own)
        needed |= own
        return kept

    def _check_reach(self, stmt: core.Let | core.Fetch) -> None:
        if isinstance(stmt, core.Fetch) and stmt.side not in (None, self._side):
            raise KernelError(
                "an integer here is computed on the vector cores, so it cannot steer a dot",
                "compute it from loaded integers with + - * // % alone, or store it in a td.Scratch tensor in an "
                "earlier task loop and load it here",
                stmt.span,
            )

    def _is_ours(self, stmt: core.Stmt) -> bool:
        match stmt:
            case core.Work():
                return stmt.side == self._side
            case core.Fence(pipe):
                return (pipe in _CUBE_FENCES) == (self._side == "cube")
            case core.Acquire(name, end) | core.Release(name, end):
                channel = self._channels[name]
                return (channel.side == self._side) != (channel.crosses and end == "consumer")
        return True


def _expressions(stmt: core.Stmt) -> Iterator[Expr]:
    """The expressions in a statement itself, but for the strides of tensors."""
    match stmt:
        case core.Let():
            yield stmt.value
        case core.Loop():
            yield from (stmt.start, stmt.stop, stmt.step)
        case core.If():
            yield stmt.condition
        case core.Fetch():
            yield from (stmt.when, *_places(stmt.source))
        case core.Move():
            yield from (stmt.rows, stmt.cols, *_places(stmt.source, stmt.target))
        case core.Clear():
            yield from _places(stmt.target)
        case core.Mmad():
            yield from (stmt.m, stmt.n, stmt.k, stmt.first, *_places(stmt.acc))
        case vector.Vector():
            for block in stmt.blocks:
                yield from (block.rows, block.cols)
                for node in block.nodes:
                    if isinstance(node, vector.Read | vector.Write | vector.Fold):
                        yield from (node.access.offset, node.access.page, *(node.access.window or ()))
                    elif isinstance(node, vector.Iota):
                        yield node.start
                    elif isinstance(node, vector.Splat) and isinstance(node.number, Expr):
                        yield node.number


def _places(*operands: core.Tile | core.Window) -> Iterator[Expr]:
    for operand in operands:
        yield from operand.origin if isinstance(operand, core.Window) else (operand.row, operand.col, operand.page)
