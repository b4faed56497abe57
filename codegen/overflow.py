"""The error that smaller tiles would cure."""

from __future__ import annotations

from tiledsl.errors import ScheduleError, Span
from tiledsl.ir.core import Space


class CapacityError(ScheduleError):
    """The tiles in `space` are `excess` times too large. `knob` is set if only one is to blame."""

    def __init__(
        self,
        cause: str,
        fix: str,
        span: Span | None = None,
        *,
        space: Space = Space.UB,
        excess: float = 2.0,
        knob: str | None = None,
    ) -> None:
        super().__init__(cause, fix, span)
        self.space, self.excess, self.knob = space, excess, knob
