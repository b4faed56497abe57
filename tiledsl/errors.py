"""The errors that users see. Each names a cause and, where there is one, a fix."""

from __future__ import annotations

import linecache
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Span:
    """A line of the user's source."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()


class TiledslError(Exception):
    """The base of every error that tiledsl raises on purpose."""

    exit_status = 2

    def __init__(self, cause: str, fix: str | None = None, span: Span | None = None) -> None:
        super().__init__(cause, fix, span)
        self.cause, self.fix, self.span = cause, fix, span

    def __str__(self) -> str:
        lines = [f"{self.span}: {self.cause}" if self.span else self.cause]
        if self.span and self.span.text:
            lines.append(f"    {self.span.text}")
        if self.fix:
            lines.append(f"fix: {self.fix}")
        return "\n".join(lines)


class InputError(TiledslError, ValueError):
    """An argument, option or file that cannot be used."""


class KernelError(TiledslError):
    """A kernel that the language, the chip or the back end does not allow."""


class ScheduleError(InputError):
    """A schedule that is malformed, or illegal for this kernel and chip."""


class ToolchainError(TiledslError):
    """A compiler or library that is missing, or that failed."""


class CheckError(TiledslError):
    """A run that went wrong: a wrong result, or a fault on the emulator or the card."""

    exit_status = 1
