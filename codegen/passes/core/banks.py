"""Chooses where in UB's banks each buffer starts, so that the two sources of a vector call do not meet there."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import TypeVar

from tiledsl.chips.hardware import SMALL_BYTES
from tiledsl.ir import core
from tiledsl.ir.calls import ELEMENT_BYTES, Call, View

Region = TypeVar("Region", bound=Hashable)

_TRIPS = 4  # that a loop is taken to have


def bank_sides(body: core.Body, homes: Mapping[core.Buffer, tuple[Region, int]], skew: int) -> dict[Region, int]:
    """Whether each region that matters should start at an even (0) or an odd (1) multiple of `skew`.

    `homes` has each buffer's region and its offset there. This is a maximum cut: each region takes the better side in
    turn, the most tightly bound first, and then single regions change sides while that gains.
    """
    gains: defaultdict[Region, Counter[Region]] = defaultdict(Counter)  # of two regions being on different sides
    for views, weight in _pairs(body, 1):
        (first, a), (second, b) = (_start(view, homes) for view in views)
        if first is not second and (a - b) % skew == 0:
            gain = -weight if (a - b) // skew % 2 else weight
            gains[first][second] += gain
            gains[second][first] += gain
    sides: dict[Region, int] = {}
    pulls = dict.fromkeys(gains, 0)  # towards side 1, by the regions that have a side

    def put(region: Region, side: int) -> None:
        change = (1 - 2 * side) * (2 if region in sides else 1)
        sides[region] = side
        for other, gain in gains[region].items():
            pulls[other] += gain * change

    for root in gains:
        reached = {} if root in sides else {root: None}
        while reached:
            region = max(reached, key=lambda each: abs(pulls[each]))
            put(region, int(pulls[region] > 0))
            del reached[region]
            reached |= {other: None for other in gains[region] if other not in sides}
    while losers := [region for region, side in sides.items() if pulls[region] * (1 - 2 * side) > 0]:
        put(losers[0], 1 - sides[losers[0]])
    return sides


def _start(view: View, homes: Mapping[core.Buffer, tuple[Region, int]]) -> tuple[Region, int]:
    region, offset = homes[view.buffer]
    return region, offset + view.offset.const * ELEMENT_BYTES[view.element]


def _pairs(body: core.Body, trips: int) -> Iterator[tuple[tuple[View, View], int]]:
    """The sources of each long call that streams two, with a guess at the bytes that it reads of each in all."""
    for stmt in body:
        if isinstance(stmt, Call) and (views := stmt.streams):
            size = min(view.buffer.page_bytes for view in views)
            if size > SMALL_BYTES:
                yield views, size * trips
        for inner in core.bodies(stmt):
            yield from _pairs(inner, trips * _TRIPS if isinstance(stmt, core.Loop) else trips)
