"""How tensors lie in memory: which a kernel can use as they are, and which overlap."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

_OVERLAP_WORK = 1_000_000  # NumPy's budget for an exact answer; slices of one tensor need a few steps


def dense_strides(shape: Sequence[int]) -> Shape:
    """The strides, in elements, of a contiguous tensor."""
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size
    return tuple(reversed(strides))


def extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The distance from the first element to just past the last, in the unit of `strides`."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def is_nested(shape: Sequence[int], strides: Sequence[float]) -> bool:
    """Whether each stride clears all smaller ones, which proves that no two elements share an address."""
    reach = 1.0
    for stride, size in sorted((abs(stride), size) for stride, size in zip(strides, shape, strict=True) if size > 1):
        if stride < reach:
            return 0 in shape
        reach += (size - 1) * stride
    return True


def usable_strides(shape: Sequence[int], strides: Sequence[float]) -> Shape | None:
    """The strides to give a kernel for a tensor as it lies, or None if it must be copied.

    A kernel needs rows that are contiguous, run forwards and do not overlap. A dim of size 1 may have any stride, so it
    gets the one that it would have in a contiguous tensor of the dims inside it.
    """
    if 0 in shape:
        return dense_strides(shape)
    usable: list[int] = []
    packed = 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size > 1 and (stride <= 0 or stride != int(stride)):
            return None
        usable.insert(0, int(stride) if size > 1 else packed)
        packed = usable[0] * size
    return tuple(usable) if usable[-1:] in ([], [1]) and is_nested(shape, usable) else None


def arrays_overlap(a: Array, b: Array) -> bool:
    """Whether two arrays share an element. Interleaved slices of one array do not. Doubt counts as overlap."""
    try:
        return bool(np.shares_memory(a, b, _OVERLAP_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def footprint(address: int, shape: Sequence[int], strides: Sequence[int], size: int) -> Array:
    """An array at the addresses of a tensor on a card, for `arrays_overlap`. It must never be read."""
    interface = {
        "version": 3,
        "data": (address, True),
        "typestr": f"|V{size}",
        "shape": tuple(shape),
        "strides": tuple(stride * size for stride in strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
