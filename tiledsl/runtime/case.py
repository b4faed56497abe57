"""The values of one call, on the host."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tiledsl.runtime.layout import Array


@dataclass(frozen=True, slots=True)
class Case:
    """Every tensor but scratch, with outputs as they are before the call, and every scalar argument and dim.

    Whoever runs a case works on copies, so one case serves many runs.
    """

    arrays: Mapping[str, Array]
    scalars: Mapping[str, float]
    dims: Mapping[str, int]
