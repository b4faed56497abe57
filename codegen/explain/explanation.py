"""An explanation of one kernel under one schedule, as text, as data and as a page."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from tiledsl.ir import core
from tiledsl.schedule import Schedule

from ..cost import Costs, Estimate, Roofline, count, load_costs, roofline
from ..cost.pricing import summarise
from ..cost.workload import Workload, workload
from ..overflow import Origins
from ..problem import Problem
from ..scheduling.choose import choose, invariant_rounding
from . import steps
from .cards import Between, between_cards
from .levers import WORTHWHILE, Lever, try_levers
from .lines import Line, timed_lines
from .words import Paste, Table, microseconds

if TYPE_CHECKING:
    from .html import Section

_EXACT_UP_TO = 5_000_000  # transfers; larger kernels keep the estimate's sampled counts


@dataclass(frozen=True, slots=True)
class Install:
    """What this machine has of the things that a verified figure needs."""

    card: str | None = None
    cann: str | None = None
    pypto: str | None = None


@dataclass(frozen=True, slots=True)
class InvarianceCost:
    """The choices that batch invariance in `dims` fixes, the estimate without it, and the share that it adds."""

    dims: tuple[str, ...]
    fixed: str
    without_us: float
    cost: float

    def __str__(self) -> str:
        price = f"adds {self.cost:.0%}" if self.cost >= 0.005 else "adds nothing"
        dims, without = ", ".join(self.dims), microseconds(self.without_us)
        return f"batch_invariant in {dims} {price} ({without} without it, estimated). It fixes: {self.fixed}"


@dataclass(frozen=True, slots=True, repr=False)
class Explanation:
    """Print it, or use `as_dict` or `html`. `levers` is None if none were tried."""

    problem: Problem
    schedule: Schedule
    costs: Costs
    workload: Workload
    estimate: Estimate
    roofline: Roofline
    levers: Sequence[Lever] | None
    install: Install
    invariance: InvarianceCost | None = None
    cards: Between | None = None
    tuned: bool = False  # whether the schedule is the winner of the search that this report is about

    @property
    def program(self) -> core.Program:
        return self.workload.program

    @property
    def time_us(self) -> float:
        return self.estimate.time_us

    @property
    def kind(self) -> str:
        return self.estimate.kind

    @property
    def bound(self) -> str:
        return self.estimate.bound

    @property
    def roofline_us(self) -> float:
        return self.roofline.time_us

    @property
    def soc(self) -> str:
        return self.problem.chip.name

    def _lines(self) -> list[Line]:
        return timed_lines(self.problem, self.schedule, self.workload, self.costs)

    @property
    def title(self) -> str:
        shape = ", ".join(f"{name}={size}" for name, size in self.problem.shape.items())
        dtypes = "/".join(dict.fromkeys(tensor.dtype.name for tensor in self.problem.kernel.tensors))
        return f"{self.problem.kernel.name} ({', '.join(filter(None, (shape, dtypes)))}) on {self.soc}"

    @property
    def band(self) -> str:
        band = self.estimate.band_us
        text = "no error band" if band is None else f"likely {microseconds(band[0])} to {microseconds(band[1])}"
        return text if self.estimate.calibrated else f"{text}; this chip is not calibrated"

    @property
    def l2(self) -> str:
        """What L2 is taken to hold at the launch, in the estimate and the attainable roof."""
        share = self.costs.constants.l2_warm
        meaning = {"cold": "the inputs come from DRAM", "warm": "tensors that fit are there already"}
        state = self.costs.l2_state
        return f"{state}: {meaning.get(state, f'the cost table has {share:.0%} of the inputs there already')}"

    def __str__(self) -> str:
        lines = [
            self.title,
            f"schedule   {self.schedule}",
            f"estimated  {microseconds(self.time_us)} ({self.band})",
            f"L2         {self.l2}",
            f"bound      {self.bound}",
            f"roofline   {microseconds(self.roofline_us)} by the platform file, "
            f"{microseconds(self.roofline.attainable.time_us)} attainable ({self.roofline.attainable.bound})",
        ]
        lines += [f"invariant  {self.invariance}"] if self.invariance else []
        for chapter in steps.chapters(self):
            lines += ["", chapter.title]
            for item in chapter.items:
                if isinstance(item, Table):
                    lines += [f"    {line}" for line in item.lines()]
                else:
                    lines.append(f"     {item.text}" if isinstance(item, Paste) else f"  {item}")
        return "\n".join(lines)

    __repr__ = __str__

    def as_dict(self) -> dict[str, Any]:
        """What `tiledsl explain --json` prints."""
        estimate, counters, origins = self.estimate, self.estimate.counters, Origins(self.program)
        helps = any(lever.gain >= WORTHWHILE for lever in self.levers or ())
        return {
            "time_us": self.time_us,
            "kind": self.kind,
            "roofline_us": self.roofline_us,
            "bound": self.bound,
            "schedule": str(self.schedule),
            "soc": self.soc,
            "l2": self.costs.l2_state,
            "band_us": estimate.band_us and list(estimate.band_us),
            "calibrated": estimate.calibrated,
            "attainable_us": self.roofline.attainable.time_us,
            "launch_us": estimate.launch_us,
            "cores": estimate.blocks,
            "balance": estimate.balance,
            "pipes": {f"{name}_ratio": ratio for name, ratio in estimate.ratios.items()},
            "lines": [line.as_dict() for line in self._lines()],
            "gm_read_bytes": counters.gm_read_bytes,
            "gm_write_bytes": counters.gm_write_bytes,
            "minimum_bytes": self.roofline.bytes,
            "macs": counters.macs,
            "cards": self.cards and self.cards.as_dict(),
            "memory": [
                {
                    "space": space.name,
                    "holds": origins.name(placement.buffer),
                    "address": placement.address,
                    "bytes": placement.buffer.slot_bytes,
                    "copies": placement.buffer.copies,
                }
                for space, placements in steps.memory_map(self.program).items()
                for placement in placements
            ],
            "levers": [
                {
                    "name": lever.name,
                    "change": lever.change,
                    "schedule": str(lever.schedule),
                    "time_us": lever.time_us,
                    "gain": lever.gain,
                }
                for lever in self.levers or ()
            ],
            "at_the_wall": self.levers is not None and not helps and steps.at_the_wall(self) is not None,
            "verdict": steps.verdict(self),
            "evidence": {
                "verified": False,
                **asdict(self.install),
                "chip_source": self.problem.chip.source,
                "costs_source": self.costs.origin,
            },
            "notes": list(estimate.notes),
            "batch_invariant": self.invariance and asdict(self.invariance),
        }

    def html(self, sections: Sequence[Section] = ()) -> str:
        """A page that needs no other file. `sections` come before the analysis."""
        from .html import render

        return render(self, sections)

    def _repr_html_(self) -> str:
        from .html import render

        return render(self, (), embedded=True)


def _pypto() -> str | None:
    """Its version and the place of `pypto_pro`, found without importing either."""
    try:
        version, spec = importlib.metadata.version("pypto"), importlib.util.find_spec("pypto_pro")
    except (ImportError, ValueError):
        return None
    return f"{version}, pypto_pro in {os.path.dirname(spec.origin)}" if spec and spec.origin else version


def explain(
    problem: Problem,
    schedule: Schedule,
    costs: Costs | str | os.PathLike[str] | None = None,
    *,
    levers: bool = True,
    card: str | None = None,
    cann: str | None = None,
) -> Explanation:
    """Completes `schedule` and analyses it. `card` and `cann` describe what the runtime found, for the evidence."""
    table = load_costs(problem.chip, costs)
    schedule, program = choose(problem, schedule, table)
    load = workload(program, problem)
    estimate = summarise(load, table)
    if estimate.counters.transfers <= _EXACT_UP_TO:
        estimate = replace(estimate, counters=count(program, problem))
    tried = try_levers(problem, schedule, estimate, table) if levers else None
    install = Install(card, cann, _pypto())
    cost = _invariance_cost(problem, estimate.time_us, table)
    cards = between_cards(problem, schedule, program, estimate, table)
    return Explanation(problem, schedule, table, load, estimate, roofline(problem, table), tried, install, cost, cards)


def _invariance_cost(problem: Problem, time_us: float, costs: Costs) -> InvarianceCost | None:
    if problem.invariance is None or (fixed := invariant_rounding(problem)) is None:
        return None
    free = replace(problem, invariance=None)
    without = summarise(workload(choose(free, problem.invariance.given, costs)[1], free), costs).time_us
    return InvarianceCost(problem.invariance.dims, str(fixed.pinned), without, time_us / without - 1 if without else 0)
