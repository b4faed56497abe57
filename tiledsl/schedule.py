"""Schedules: plain data that says how a kernel runs. Whatever one leaves out, the cost model chooses."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, slots=True)
class Reuse:
    """Keep `tensor` on chip while a task loops over one of `groups` parts of the task axis `over`."""

    tensor: str
    over: str
    groups: int | None = None


@dataclass(frozen=True, slots=True)
class Order:
    """How tasks are numbered. `group` is the height, in tiles, of the bands of a grouped order."""

    kind: Literal["linear", "grouped", "diagonal"] = "linear"
    group: int = 1


@dataclass(frozen=True, slots=True)
class Schedule:
    """One field for each statement. `None`, or a missing key, leaves that choice open."""

    tile: Mapping[str, int] = field(default_factory=dict)
    inner: Mapping[str, int] = field(default_factory=dict)
    cores: int | None = None
    fold: tuple[str, ...] | None = None
    hoist: tuple[str, ...] | None = None
    buffers: int | None = None
    buffers_of: Mapping[str, int] = field(default_factory=dict)
    reuse: tuple[Reuse, ...] | None = None
    split: Mapping[str, int] = field(default_factory=dict)
    order: Order | None = None
    l2: Mapping[str, Literal["normal", "bypass"]] = field(default_factory=dict)
    unroll: int | None = None
