"""Shortens the time for which tensor calls hold the slot of a channel."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from tiledsl.ir import core
from tiledsl.ir.calls import Call
from tiledsl.ir.core import Pipe

from ..context import Options


def shorten_holds(program: core.Program, options: Options) -> core.Program:
    """Takes a slot just before the first call that touches it, and hands it on just after the last.

        acquire x; acquire y; t = exp(x); y = -t; release x; release y
        ->   acquire x; t = exp(x); release x; acquire y; y = -t; release y

    A transfer then overlaps with the calls that do not need its tile, even if that has a single buffer.
    """
    if options.chip.features.registers:
        return program
    channels = {channel.name: channel for channel in program.channels if channel.buffers and not channel.crosses}

    def tightened(body: core.Body) -> core.Body:
        delayed = _delayed(body, core.Acquire, channels)
        return tuple(reversed(_delayed(reversed(delayed), core.Release, channels)))

    def rule(stmt: core.Stmt) -> core.Body:
        match stmt:
            case core.Loop():
                return (replace(stmt, body=tightened(stmt.body)),)
            case core.If():
                return (replace(stmt, then=tightened(stmt.then), otherwise=tightened(stmt.otherwise)),)
            case _:
                return (stmt,)

    return replace(program, body=core.expand(program.body, rule))


def _delayed(
    body: Iterable[core.Stmt], kind: type[core.Acquire | core.Release], channels: Mapping[str, core.Channel]
) -> list[core.Stmt]:
    """Moves the vector pipe's statements of one kind past the calls and hand-offs that do not touch their buffers."""
    result: list[core.Stmt] = []
    waiting: list[tuple[core.Stmt, core.Channel]] = []
    for stmt in body:
        touched: set[str] | None = None
        if isinstance(stmt, core.Acquire | core.Release) and (channel := channels.get(stmt.channel)):
            if getattr(channel, stmt.end) is Pipe.V and isinstance(stmt, kind):
                waiting.append((stmt, channel))
                continue
            touched = set(channel.buffers) if getattr(channel, stmt.end) is Pipe.V else None
        elif waiting and isinstance(stmt, Call):
            touched = {each.name for each in (*stmt.reads, *stmt.writes)}
        due = [each for each in waiting if touched is None or not touched.isdisjoint(each[1].buffers)]
        result += [*(moved for moved, _ in due), stmt]
        waiting = [each for each in waiting if each not in due]
    return result + [moved for moved, _ in waiting]
