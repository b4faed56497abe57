"""The values of one call, on the host."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tiledsl.dtypes import DType
from tiledsl.errors import InputError
from tiledsl.runtime.layout import Array, Shape


@dataclass(frozen=True, slots=True)
class Case:
    """Every tensor but scratch, with outputs as they are before the call, and every scalar argument and dim.

    Whoever runs a case works on copies, so one case serves many runs.
    """

    arrays: Mapping[str, Array]
    scalars: Mapping[str, float]
    dims: Mapping[str, int]


def require_form(name: str, array: Array, dtype: DType, shape: Shape) -> None:
    if (array.dtype, array.shape) != (dtype.numpy, shape):
        raise InputError(f"{name} is {array.dtype}{list(array.shape)}, but must be {dtype}{list(shape)}")
