"""Element types, and their NumPy counterparts on the host."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

import ml_dtypes
import numpy as np

from tiledsl.errors import InputError


@dataclass(frozen=True, slots=True, eq=False)
class DType:
    """An element type. There is one instance of each, so they compare by identity."""

    name: str
    kind: Literal["float", "int", "bool"]
    size: int
    numpy: np.dtype[Any] = field(repr=False)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return parse_dtype, (self.name,)

    @property
    def lowest(self) -> float:
        """The lowest finite value."""
        return float(ml_dtypes.finfo(self.numpy).min) if self.kind == "float" else int(np.iinfo(self.numpy).min)

    @property
    def highest(self) -> float:
        """The highest finite value."""
        return float(ml_dtypes.finfo(self.numpy).max) if self.kind == "float" else int(np.iinfo(self.numpy).max)


f16 = DType("f16", "float", 2, np.dtype(np.float16))
bf16 = DType("bf16", "float", 2, np.dtype(ml_dtypes.bfloat16))
f32 = DType("f32", "float", 4, np.dtype(np.float32))
f8e4m3 = DType("f8e4m3", "float", 1, np.dtype(ml_dtypes.float8_e4m3fn))
f8e5m2 = DType("f8e5m2", "float", 1, np.dtype(ml_dtypes.float8_e5m2))
i8 = DType("i8", "int", 1, np.dtype(np.int8))
i32 = DType("i32", "int", 4, np.dtype(np.int32))
i64 = DType("i64", "int", 8, np.dtype(np.int64))
bool_ = DType("bool_", "bool", 1, np.dtype(np.bool_))

DTYPES = (f16, bf16, f32, f8e4m3, f8e5m2, i8, i32, i64, bool_)

_SPELLINGS = {
    **{dtype.name: dtype for dtype in DTYPES},
    **{dtype.numpy.name: dtype for dtype in DTYPES},
    **{"fp16": f16, "half": f16, "fp32": f32, "float": f32, "fp8e4m3": f8e4m3, "fp8e5m2": f8e5m2},
}


def parse_dtype(spelling: object) -> DType:
    """The dtype for one of ours, a NumPy or torch dtype, or any usual name (`f16`, `fp16`, `float16`, `half`)."""
    if isinstance(spelling, DType):
        return spelling
    name = spelling.__name__ if isinstance(spelling, type) else str(spelling)
    found = _SPELLINGS.get(name.strip().lower().rpartition(".")[2])
    if found is None:
        raise InputError(f"unknown dtype {name!r}", f"use one of {', '.join(dtype.name for dtype in DTYPES)}")
    return found
