"""Figures as people read them, and the pieces that a report is made of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]

    def lines(self) -> list[str]:
        widths = [max(len(row[column]) for row in (self.headers, *self.rows)) for column in range(len(self.headers))]
        return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in (self.headers, *self.rows)]


@dataclass(frozen=True, slots=True)
class Paste:
    """Text to copy, which must not be wrapped."""

    text: str


@dataclass(frozen=True, slots=True)
class Chapter:
    """`chart` names the picture that goes with it in the HTML report."""

    title: str
    items: Sequence[str | Table | Paste]
    chart: str | None = None


def size(count: float) -> str:
    for unit, step in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= step:
            return f"{count / step:,.1f}".removesuffix(".0") + f" {unit}"
    return f"{count:.0f} B"


def microseconds(time: float) -> str:
    return f"{time:,.{2 if time < 10 else 1 if time < 1000 else 0}f} us"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
