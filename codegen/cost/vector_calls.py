"""The price of a vector call on a chip without vector registers."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tiledsl.chips.hardware import BLOCK_BYTES, VECTOR_BYTES
from tiledsl.ir import calls, core

from .constants import Constants
from .timeline import Price

_SLOW = ("Exp", "Ln", "Sqrt", "Div")
_WIDTHS = {"GatherMask": 2.0}  # it reads 128 bytes a cycle: CANN asc-devkit 9.1.0, API appendix
_BANK_GROUPS = 16  # consecutive blocks of UB fall in consecutive groups, each of which serves one block a cycle
_BLOCKS = VECTOR_BYTES // BLOCK_BYTES


@dataclass(frozen=True, slots=True)
class Issue:
    """`instructions` of `repeats` each. `rate` names the constant that prices a repeat, which counts `width` times."""

    instructions: int
    repeats: int
    rate: str
    width: float
    conflicts: bool


def _first_group(view: calls.View, placements: Mapping[str, core.Placement]) -> int:
    address = placements[view.buffer.name].address + view.offset.const * calls.ELEMENT_BYTES[view.element]
    return address // BLOCK_BYTES % _BANK_GROUPS


def _conflicts(call: calls.Call, placements: Mapping[str, core.Placement]) -> bool:
    """Whether two sources that are both read in whole repeats meet in a bank group."""
    views = call.streams
    if not views or not all(view.buffer.name in placements for view in views):
        return False
    return (_first_group(views[0], placements) - _first_group(views[1], placements)) % _BANK_GROUPS != _BLOCKS


def describe_call(call: calls.Call, sizes: tuple[int, ...], placements: Mapping[str, core.Placement]) -> Issue:
    lanes, repeats, *spans = sizes
    instructions = math.prod(len(range(0, span, sweep.step)) for span, sweep in zip(spans, call.sweeps, strict=True))
    lane_bytes = call.lane_bytes
    if call.repeats is None:
        repeats = -(-lanes * lane_bytes // VECTOR_BYTES)
    if call.name in _SLOW or call.family == "gather":  # these go by elements, not bytes
        rate, width = "slow_repeat" if call.name in _SLOW else "gather_repeat", 4 / lane_bytes
    else:
        rate, width = "reduce_repeat" if call.name == "ReduceRepeat" else "repeat", _WIDTHS.get(call.name, 1.0)
    return Issue(instructions, max(repeats, 0), rate, width, rate == "repeat" and _conflicts(call, placements))


def price_call(issue: Issue, c: Constants) -> Price:
    repeat = getattr(c, issue.rate) * issue.width * (c.bank_conflict if issue.conflicts else 1.0)
    cycles = issue.instructions * (c.call_setup + issue.repeats * repeat)
    return cycles, c.call_latency if issue.instructions else 0.0, issue.instructions * c.scalar_issue
