"""What a top-k chooses from, once its dead lanes are explicit."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tiledsl.ir.statement import Value

from ...passes.context import Context


@dataclass(frozen=True, slots=True)
class Entries:
    """Values along `axis`, each with its position, or with -1 if it is missing and perhaps with anything for a value.

    They are `packed` if the missing ones come last, `full` if there are none, and `fresh` if `at` is the
    axis's own positions.
    """

    values: Value
    at: Value
    axis: str
    is_full: bool = False
    is_packed: bool = False
    is_sorted: bool = False
    is_fresh: bool = False


def has_enough(parts: Iterable[Entries], into: str, context: Context) -> bool:
    """Whether one part alone is sure to fill the lanes of an axis."""
    full = (context.axes[part.axis] for part in parts if part.is_full)
    return any(axis.kind == "whole" and axis.size >= context.axes[into].size for axis in full)
