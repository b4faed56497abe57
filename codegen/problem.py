"""What lowering, the cost model and the autotuner are asked about."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tiledsl.ir import tile

if TYPE_CHECKING:
    from tiledsl.chips import Chip


@dataclass(frozen=True, slots=True)
class Problem:
    """A kernel, with its dtypes chosen, on one chip at one shape.

    The shape steers choices and is where estimates are taken. The program that results serves every shape that meets
    its guards. `strided` names the tensors that are not contiguous; their outer strides become run-time arguments.
    `integers` holds the values of integer arguments, for estimates only.
    """

    kernel: tile.Kernel
    chip: Chip
    shape: Mapping[str, int]
    strided: frozenset[str] = frozenset()
    integers: Mapping[str, int] = field(default_factory=dict)


def stride_name(tensor: str, dim: int) -> str:
    """The run-time argument that holds one stride, in elements, of a tensor that is not contiguous."""
    return f"{tensor}.stride{dim}"
