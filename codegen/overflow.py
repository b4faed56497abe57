"""The errors of a schedule that asks for more than the chip has."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable

from tiledsl.errors import ScheduleError, Span
from tiledsl.ir import core, registers
from tiledsl.ir.core import Space

_STORES = registers.Store | registers.Scatter


class ShortageError(ScheduleError):
    """The schedule is legal, but needs more memory or flags than there are. Another one may do."""


class CapacityError(ShortageError):
    """The tiles in `space` are `excess` times too large. `knob` is set if only one is to blame.

    `loops` are the spans of the loops in the phase that takes the most room, where that is known.
    """

    def __init__(
        self,
        cause: str,
        fix: str,
        span: Span | None = None,
        *,
        space: Space = Space.UB,
        excess: float = 2.0,
        knob: str | None = None,
        loops: Collection[Span] = (),
    ) -> None:
        super().__init__(cause, fix, span)
        self.space, self.excess, self.knob, self.loops = space, excess, knob, loops


class Origins:
    """Says what buffers hold, in the user's names and lines."""

    def __init__(self, program: core.Program) -> None:
        self._spans: dict[str, Span] = {}  # of the line that first fills each buffer
        for stmt in reversed(core.walk(program.body)):
            if isinstance(stmt, registers.Function):
                stores = ((each, nest.span) for nest in stmt.nests for each in registers.walk(nest.body))
                self._spans |= {each.pointer.buffer.name: span for each, span in stores if isinstance(each, _STORES)}
            elif isinstance(stmt, core.Work) and (span := getattr(stmt, "span", None)):
                self._spans |= {written.name: span for written in stmt.writes}
        code = " ".join(span.text.partition("#")[0] for span in set(self._spans.values()))
        self._own = {*re.findall(r"(?<![\w.])\w+\b(?!\()", code), *(tensor.name for tensor in program.tensors)}
        self._has_several_files = len({span.file for span in self._spans.values()}) > 1

    def line(self, buffers: Iterable[core.Buffer]) -> Span | None:
        return next((self._spans[buffer.name] for buffer in buffers if buffer.name in self._spans), None)

    def name(self, buffer: core.Buffer) -> str:
        """A tensor or a variable goes by its name. Any name that the compiler made up gives way to a line."""
        origin = self._origin(buffer)
        return f"line {self._label(origin)}" if isinstance(origin, Span) else origin

    def of(self, buffers: Iterable[core.Buffer]) -> str:
        """Their names as one phrase, with the lines last."""
        origins = dict.fromkeys(map(self._origin, buffers))
        names = [each for each in origins if isinstance(each, str)]
        spans = sorted((each for each in origins if isinstance(each, Span)), key=lambda span: (span.file, span.line))
        lines = list(map(self._label, spans))
        return _listed([*names, *([f"the values of line{'s' * (len(lines) > 1)} {_listed(lines)}"] if lines else ())])

    def _origin(self, buffer: core.Buffer) -> str | Span:
        label = buffer.label.partition(".")[0]
        for name in (label, re.sub(r"_\d+$", "", label)):  # a variable that is assigned again is numbered
            if name in self._own:
                return name
        return self._spans.get(buffer.name, "working space")

    def _label(self, span: Span) -> str:
        return f"{os.path.basename(span.file)}:{span.line}" if self._has_several_files else str(span.line)


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))
