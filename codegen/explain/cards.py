"""The step between cards: the time of each half alone, their ratio, and how much of the shorter one is hidden."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from tiledsl.chips.links import Links, links_of
from tiledsl.ir import core
from tiledsl.schedule import Schedule

from ..cost import Costs, Estimate, estimate
from ..cost.links import FITS, link_times
from ..passes.core.cards import without_traffic
from ..problem import Problem
from ..scheduling.choose import choose
from .words import Chapter, Paste, Table, counted, microseconds, size

_BALANCED = 1.1
_STRONGLY = 2.0


@dataclass(frozen=True, slots=True)
class Between:
    """As the vendor measures them: the halves are those of the kernel without `chunk`, each with the other removed."""

    cards: int
    links: Links
    by_peer: tuple[int, ...]
    compute_us: float
    comm_us: float
    fused_us: float

    @property
    def ratio(self) -> float | None:
        return self.compute_us / self.comm_us if self.comm_us else None

    @property
    def overlap(self) -> float | None:
        """1 if the shorter half is wholly hidden, 0 if they run in turn, and less if joining them costs time."""
        shorter = min(self.compute_us, self.comm_us)
        return min((self.compute_us + self.comm_us - self.fused_us) / shorter, 1.0) if shorter else None

    @property
    def is_rough(self) -> bool:
        return self.links.topology == "unknown" or self.cards > self.links.cards

    def as_dict(self) -> dict[str, Any]:
        return {
            "count": self.cards,
            "compute_us": self.compute_us,
            "comm_us": self.comm_us,
            "ratio": self.ratio,
            "overlap": self.overlap,
            "link_bytes": sum(self.by_peer) * self.cards,
            "topology": self.links.topology,
            "rough": self.is_rough,
            "kind": "estimated",
        }


def between_cards(
    problem: Problem, schedule: Schedule, program: core.Program, fused: Estimate, costs: Costs
) -> Between | None:
    if not program.cards:
        return None
    if any(map(core.rounds_in, program.sections.values())):
        whole = dict.fromkeys(schedule.chunk, 2**40)
        program = choose(problem, replace(schedule, chunk=whole), costs)[1]
    by_peer = fused.counters.by_peer
    compute_us, comm_us = (
        estimate(without_traffic(program), problem, costs).time_us,
        sum(link_times(problem.chip, by_peer)),
    )
    return Between(program.cards, links_of(problem.chip), by_peer, compute_us, comm_us, fused.time_us)


def chapter(between: Between | None, meetings: int) -> Chapter | None:
    """None if no card reads from another."""
    if between is None or between.ratio is None or between.overlap is None:
        return None
    links, ratio, peers = between.links, between.ratio, sum(map(bool, between.by_peer))
    lead = max(ratio, 1 / ratio)
    longer = "compute" if ratio > 1 else "communication"
    bound = "balanced" if lead <= _BALANCED else f"{'strongly ' * (lead > _STRONGLY)}bound by {longer}"
    times = (microseconds(each) for each in (between.compute_us, between.comm_us, between.fused_us))
    items: list[str | Table | Paste] = [
        f"Each of {between.cards} cards reads {size(sum(between.by_peer))} from {counted(peers, 'peer')}, "
        f"and they meet at {counted(meetings, 'barrier')}.",
        Table(
            ("compute", "communication", "fused", "ratio", "overlap"),
            [(*times, f"{ratio:.2f}", f"{between.overlap:.2f}")],
        ),
        f"The kernel is {bound}. An overlap of 1 hides all of the shorter half.",
        f"Links: {links.pair_rate:g} GB/s from a peer and {links.card_rate:g} GB/s from all, "
        f"topology {links.topology}, from {links.source}. Their efficiency is {FITS[links.family].source}.",
    ]
    if links.topology == "unknown":
        items.append("This estimate is rough, since only one rate has been published for these links.")
    elif between.is_rough:
        items.append(f"This estimate is rough, since it takes all cards to be linked as {links.cards} of a server are.")
    return Chapter("Between cards", items)
