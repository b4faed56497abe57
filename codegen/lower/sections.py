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
    """

    def skew(loop: core.Stmt) -> Iterator[core.Stmt]:
        cuts = (
            [at for at, stmt in enumerate(loop.body) if isinstance(stmt, core.NextStage)]
            if isinstance(loop, core.Loop)
            else []
        )
        if not (cuts and isinstance(loop, core.Loop)):
            yield loop
            return
        early, late = loop.body[: cuts[0]], loop.body[cuts[0] + 1 :]
        scalars = [stmt for stmt in early if isinstance(stmt, core.Let | core.Fetch)]
        ahead = ex.sym(context.names.fresh(f"{loop.var}_ahead"))
        first = core.If(ex.lt(ahead, loop.stop), (core.Let(loop.var, ahead), *early))
        second = core.If(ex.lt(loop.start, ahead), (core.Let(loop.var, ahead - loop.step), *scalars, *late))
        yield replace(loop, var=str(ahead), stop=loop.stop + loop.step, body=(first, second))

    if not any(channel.crosses for channel in program.channels):
        return program
    return replace(program, body=core.expand(program.body, skew))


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
                f"{stmt.name} is computed on the vector cores, so it cannot steer a dot",
                "store it in a td.Scratch tensor in an earlier task loop, and load it here",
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
