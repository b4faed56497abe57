"""Puts every hand-off between pipes on a channel: a ring of slots with its own flags."""

from __future__ import annotations

from collections import Counter
from dataclasses import fields, replace
from typing import Any

from tiledsl.chips.hardware import ALIGNMENT
from tiledsl.ir import core, vector
from tiledsl.ir.core import Pipe, Space
from tiledsl.ir.expr import ZERO, round_up

from ...overflow import Origins, ShortageError
from ..context import Options
from .allocate import capacity
from .handoffs import HandOff, Hold, fill_together, find_hand_offs

Ring = list[HandOff]  # hand-offs that take turns with the same slots
_Pair = tuple[str, Pipe, Pipe] | None  # a pool of flag ids; None is the one for flags between cores
_L0 = (Space.L0A, Space.L0B, Space.L0C)


def insert_channels(program: core.Program, options: Options) -> core.Program:
    """Brackets the writers and the readers of each handed-off buffer with `Acquire` and `Release`.

    Hand-offs that are never held at once share a ring, so its memory and its flags. Where flags or L0 run out, outer
    buffers get fewer copies, and a note says so.
    """
    hand_offs = find_hand_offs(program.body)
    crowded: set[_Pair] = set()
    while True:
        rings = _share_rings(fill_together(hand_offs), crowded)
        for sharing in (crowded - {None}, crowded) if None in crowded else ():
            if 2 * sum(ring[0].crosses for ring in rings) > options.chip.features.cross_core_flags:
                rings = _share_rings(fill_together(hand_offs, thrifty=True), sharing)
        if not _relieve(rings, hand_offs, crowded, program, options):
            break
    counts = ((buffer, item.copies) for item in hand_offs if item.page is None for buffer in item.buffers)
    copies = {buffer: count for buffer, count in counts if count != buffer.copies}
    notes = [
        f"{Origins(program).name(buffer)} has {count} of {buffer.copies} buffers: its pipes have no more flags"
        for buffer, count in copies.items()
        if buffer.space not in _L0
    ]
    ids: Counter[_Pair] = Counter()
    channels = [_channel(ring, ids, options) for ring in rings]
    body = _bracket(program.body, rings, channels)
    final = {buffer: replace(buffer, copies=count) for buffer, count in copies.items()}
    final |= {buffer: replace(buffer, copies=1) for buffer in _left_without_transfer(program.body, hand_offs)}
    if final:
        body = core.expand(body, lambda stmt: [_with_buffers(stmt, final)])
    return replace(program, body=body, channels=tuple(channels), notes=(*program.notes, *notes))


def _left_without_transfer(body: core.Body, hand_offs: list[HandOff]) -> set[core.Buffer]:
    """Buffers that were meant to be streamed, but whose transfer is known to be empty and so was left out."""
    works = [stmt for stmt in core.walk(body) if isinstance(stmt, core.Work)]
    touched = (buffer for work in works for buffer in (*work.reads, *work.writes))
    streamed = {buffer for buffer in touched if isinstance(buffer, core.Buffer) and buffer.copies > 1}
    return streamed.difference(buffer for item in hand_offs for buffer in item.buffers)


def _pairs(item: HandOff) -> tuple[_Pair, _Pair]:
    """The pools of a hand-off's flags: for full slots, and for free ones."""
    if item.crosses:
        return None, None
    return (item.side, item.producer, item.consumer), (item.side, item.consumer, item.producer)


def _share_rings(hand_offs: list[HandOff], crowded: set[_Pair]) -> list[Ring]:
    """Within one loop a ring is shared only in L0 or for want of flags, since it shortens the look-ahead."""
    rings: list[Ring] = []
    for new in hand_offs:
        thrifty = new.buffers[0].space in _L0 or not crowded.isdisjoint(_pairs(new))
        for ring in rings:
            if ring[0].kind == new.kind and all(_takes_turns(old, new, thrifty) for old in ring):
                ring.append(new)
                break
        else:
            rings.append([new])
    return _by_size(rings)


def _by_size(rings: list[Ring]) -> list[Ring]:
    """Moves each hand-off in UB to the ring in which it adds the least, so that large tiles share with large ones."""

    def growth(ring: Ring, new: HandOff) -> int:
        others = [item for item in ring if item is not new and item.scope.phase == new.scope.phase]
        return _bytes([new, *others], Space.UB) - (_bytes(others, Space.UB) if others else 0)

    for home, item in [(ring, item) for ring in rings for item in ring if item.buffers[0].space is Space.UB]:
        alike = (ring for ring in rings if ring and ring is not home and ring[0].kind == item.kind)
        open_rings = [ring for ring in alike if all(_takes_turns(old, item, thrifty=False) for old in ring)]
        if open_rings and (best := min(home, *open_rings, key=lambda ring: growth(ring, item))) is not home:
            home.remove(item)
            best.append(item)
    return [ring for ring in rings if ring]


def _takes_turns(a: HandOff, b: HandOff, thrifty: bool) -> bool:
    if a.page is not None:  # their pages may lie differently, so one must have drained before the other starts
        return a.scope.phase != b.scope.phase
    apart = a.held.stop <= b.held.start or b.held.stop <= a.held.start
    return apart and (thrifty or a.scope.loop is not b.scope.loop)


def _is_once(ring: Ring) -> bool:
    return len(ring) == 1 and ring[0].scope.loop is None


def _flags(ring: Ring) -> list[tuple[_Pair, int]]:
    count = 1 if ring[0].crosses else ring[0].copies
    full, free = _pairs(ring[0])
    return [(full, count), (free, 0 if _is_once(ring) else count)]


def _relieve(
    rings: list[Ring], hand_offs: list[HandOff], crowded: set[_Pair], program: core.Program, options: Options
) -> bool:
    """Takes one step towards fitting the flags and L0, if they do not fit and a step is left."""
    features = options.chip.features
    needed: Counter[_Pair] = Counter()
    for ring in rings:
        for pair, count in _flags(ring):
            needed[pair] += count
    for pair, count in needed.items():
        most = features.flags_per_pair if pair else features.cross_core_flags
        if count <= most:
            continue
        if pair not in crowded:
            crowded.add(pair)
            return True
        rivals = [ring for ring in rings if pair in _pairs(ring[0])]
        named = options.schedule.buffers_of.keys()
        free = [ring for ring in rivals if named.isdisjoint(buffer.label for item in ring for buffer in item.buffers)]
        if pair and _drop_copy(sorted(free, key=lambda ring: max(item.scope.depth for item in ring)), hand_offs):
            return True
        origins, buffers = Origins(program), [buffer for ring in rivals for item in ring for buffer in item.buffers]
        between = f"{pair[1]} and {pair[2]}" if pair else "the cube and the vector cores"
        fewer = "use fewer buffers" if pair else "give fewer dots an operand that is computed, masked or gathered"
        staged = " ".join(f"{loop}=1" for loop, count in options.schedule.stages.items() if count > 1)
        if staged and any(item.skewed for ring in rivals for item in ring):
            fewer = f"use fewer stages, down to 'stages {staged}', or {fewer}"
        raise ShortageError(
            f"the transfers of {origins.of(buffers)} need {count} flags between {between}, and there are {most}",
            f"{fewer}, or divide the kernel into several task loops",
            origins.line(buffers),
        )
    for space in _L0:
        sized = sorted(((_bytes(ring, space), ring) for ring in rings), key=lambda entry: -entry[0])
        too_much = sum(size for size, _ in sized) > capacity(options.chip, space)
        if too_much and _drop_copy([ring for size, ring in sized if size], hand_offs):
            return True
    return False


def _bytes(ring: Ring, space: Space) -> int:
    sizes = (
        sum(round_up(buffer.slot_bytes, ALIGNMENT[space]) for buffer in item.buffers if buffer.space is space)
        for item in ring
    )
    return max(sizes) * ring[0].copies


def _drop_copy(rings: list[Ring], hand_offs: list[HandOff]) -> bool:
    """Takes one copy from the first of the rings that can spare it."""
    for ring in rings:
        if ring[0].copies > 1 and ring[0].page is None:
            buffers = {buffer for item in ring for buffer in item.buffers}
            for item in hand_offs:
                item.copies -= item.buffers[0] in buffers
            return True
    return False


def _channel(ring: Ring, ids: Counter[_Pair], options: Options) -> core.Channel:
    first = ring[0]
    buffers = [buffer for item in ring for buffer in item.buffers]
    flags = []
    for pair, count in _flags(ring):
        flags.append(tuple(range(ids[pair], ids[pair] + count)))
        ids[pair] += count
    label = "_".join(list(dict.fromkeys(buffer.label for buffer in buffers))[:2])
    where = {Space.UB: "out" if first.producer is Pipe.V else "in", Space.L0A: "l0", Space.L0B: "l0"}
    name = options.names.fresh(f"{label}_{where.get(buffers[0].space, f'{buffers[0].space}_ring')}")
    return core.Channel(
        name,
        first.producer,
        first.consumer,
        first.side,
        first.copies,
        tuple(buffer.name for buffer in buffers),
        crosses=first.crosses,
        once=_is_once(ring),
        full=flags[0],
        free=flags[1],
        turns=tuple(len(item.buffers) for item in ring),
        skewed=any(item.skewed for item in ring),
        paged=first.page is not None,
    )


def _bracket(body: core.Body, rings: list[Ring], channels: list[core.Channel]) -> core.Body:
    before: dict[int, list[core.Stmt]] = {}
    after: dict[int, list[core.Stmt]] = {}
    for ring, channel in zip(rings, channels, strict=True):
        for item in ring:
            scope, page = item.scope, item.page or ZERO
            ends: dict[core.End, Hold] = {"producer": item.filled, "consumer": item.emptied}
            for end, hold in ends.items():
                acquire = _in_stage(core.Acquire(channel.name, end, page), hold.start, scope.stages[hold.first])
                release = _in_stage(core.Release(channel.name, end, page), hold.end, scope.stages[hold.last])
                before.setdefault(scope.at[hold.first], []).extend(acquire)
                after.setdefault(scope.at[hold.last], []).extend(release)
    count = -1

    def rebuild(body: core.Body) -> core.Body:
        nonlocal count
        result: list[core.Stmt] = []
        for stmt in body:
            at = count = count + 1
            result += [*before.get(at, ()), core.map_bodies(stmt, rebuild), *after.get(at, ())]
        return tuple(result)

    return rebuild(body)


def _in_stage(stmt: core.Stmt, stage: int, around: int) -> core.Body:
    return (stmt,) if stage == around else (core.Stage(stage), stmt, core.Stage(around))


def _with_buffers(stmt: core.Stmt, final: dict[core.Buffer, core.Buffer]) -> core.Stmt:
    if not isinstance(stmt, core.Work) or final.keys().isdisjoint((*stmt.reads, *stmt.writes)):
        return stmt
    if isinstance(stmt, vector.Vector):
        blocks = (replace(block, nodes=tuple(_swap(node, final) for node in block.nodes)) for block in stmt.blocks)
        return replace(stmt, blocks=tuple(blocks))
    swapped: core.Stmt = _swap(stmt, final)
    return swapped


def _swap(node: Any, final: dict[core.Buffer, core.Buffer]) -> Any:
    """A statement or a node, with new buffers in the tiles and accesses among its fields."""
    parts = {field.name: getattr(node, field.name) for field in fields(node)}
    changed = {
        name: replace(part, buffer=final.get(part.buffer, part.buffer))
        for name, part in parts.items()
        if isinstance(part, core.Tile | vector.Access)
    }
    return replace(node, **changed)
