"""What a kernel's callers share with its IRs. It stands apart so that `import tiledsl` need not load those."""

from dataclasses import dataclass
from typing import Literal

from tiledsl.dtypes import DType

Role = Literal["in", "out", "inout", "scratch"]

MOST_AXES = 4  # of one value; lowering leaves two


@dataclass(frozen=True, slots=True)
class Argument:
    """A scalar parameter: `f32`, `i32` or `i64`."""

    name: str
    dtype: DType
    default: float | None = None


def stride_name(tensor: str, dim: int) -> str:
    """The run-time argument that holds one stride, in elements, of a tensor that is not contiguous."""
    return f"{tensor}.stride{dim}"
