"""`buffers 2 a=3`: the copies of each streamed tile, or of one tensor's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tiledsl.analysis import dataflow as flow
from tiledsl.chips.hardware import Space
from tiledsl.schedule import Schedule

from ...overflow import CapacityError
from .knob import Choices, Experiment, Knob, Parameter, Start, Step, waiting
from .tile import resized

_MOST = 3
_LONG_SUM = 4  # trips
_WIDE_GAP = 0.4  # of the time, above the roof


class BuffersKnob(Knob):
    keyword, optional = "buffers", False

    def check(self, schedule: Schedule) -> None:
        self.require_known(schedule.buffers_of, self.traits.tensors, "a tensor that the kernel reads or writes")
        self.require_at_most([schedule.buffers, *schedule.buffers_of.values()], _MOST)

    def default(self, chosen: Schedule) -> int:
        return 2

    def make_room(self, failed: Schedule, error: CapacityError, pinned: Schedule) -> Schedule | None:
        """One copy of the results of a long sum of dots, which leave UB long before the next ones come."""
        traits = self.traits
        is_long = len(traits.matmuls) == 1 and traits.trips(traits.matmuls[0].k, failed.tile) >= _LONG_SUM
        results = sorted(flow.written(traits.task_loops) - failed.buffers_of.keys())
        is_open = pinned.buffers is None and error.space is Space.UB
        return Schedule(buffers_of=dict.fromkeys(results, 1)) if is_long and is_open and results else None

    def values(self) -> dict[str, list[int | None]]:
        counts = range(1, _MOST + 1)
        return {"buffers": [*counts], **{f"buffers {tensor}": [None, *counts] for tensor in self.traits.tensors}}

    def larger(self, parameter: Parameter, at: int) -> list[int]:
        return parameter.nearest(2 * parameter.values[at])[:1] if parameter.name == "buffers" else []

    def follows(self, name: str) -> str:
        return "buffers"

    def keep_pinned(self, schedule: Schedule, pinned: Schedule) -> Schedule:
        """A tensor's count that only repeats the general one is left out, unless it is pinned."""
        own = {tensor: count for tensor, count in schedule.buffers_of.items() if count != schedule.buffers}
        return replace(schedule, buffers_of={**own, **pinned.buffers_of})

    def steps(self, start: Start, gap: float) -> Iterator[Step]:
        if (count := start.schedule.buffers or 1) < _MOST:
            yield Step(Schedule(buffers=count + 1), min(waiting(start.estimate), gap) / 2)
        yield from self._trades(start, gap)

    def _trades(self, start: Start, gap: float) -> Iterator[Step]:
        """Where the set-up of many tensor calls binds, a tile of twice the size may be worth the second buffers."""
        traits, schedule = self.traits, start.schedule
        if traits.problem.chip.features.registers or traits.matmuls or schedule.buffers != 2:
            return
        short = [name for name, loop in traits.tile.items() if 2 * schedule.tile[name] <= loop.extent]
        if short and gap > _WIDE_GAP:
            yield Step(Schedule(tile={short[-1]: 2 * schedule.tile[short[-1]]}, buffers=1), gap / 4)

    def experiments(self, start: Start) -> Iterator[Experiment]:
        tried = list(self.each_value(start.schedule, only="buffers"))
        if start.schedule.buffers == 1:  # a second copy may need smaller tiles
            halved = resized(start.schedule, self.traits, self.traits.tile, (0.5,))
            tried += [each | Schedule(buffers=2) for each in halved]
        yield Experiment("buffers", "deeper buffering pays only while the busiest pipe is often idle", tried)

    @classmethod
    def choices(cls, schedule: Schedule) -> dict[str, Any]:
        return {"buffers": schedule.buffers} | {f"buffers {name}": count for name, count in schedule.buffers_of.items()}

    @classmethod
    def fields(cls, choices: Choices) -> dict[str, Any]:
        own = {name.partition(" ")[2]: count for name, count in choices.items() if name != "buffers"}
        return {"buffers": choices.get("buffers"), "buffers_of": own}
