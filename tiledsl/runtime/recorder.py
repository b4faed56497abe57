"""The recordings that are open in this thread or task, and what a call leaves in them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np

from tiledsl.runtime.layout import Array
from tiledsl.runtime.tensors import copy_to_host, has_values

_MOST_ELEMENTS = 2**20  # of a tensor that steers a kernel; a larger one is priced as unknown
_MOST_BYTES = 2**28  # of all those that one recorder keeps


class Recorder:
    """`run` says whether calls are launched. `add` takes a call's kernel, launch, scalars and `values`."""

    def __init__(self, run: bool, add: Callable[..., None]) -> None:
        self.run, self.add = run, add
        self._kept: dict[tuple[object, ...], Array] = {}
        self._room = _MOST_BYTES

    def values(self, names: Iterable[str], tensors: Mapping[str, Any], launched: bool) -> dict[str, Array]:
        """Copies of the named tensors, as far as they have values. Equal ones share a copy.

        Where nothing is launched, a tensor of zeros is likely an output that nobody wrote, so it counts as unknown.
        """
        found = {}
        for name in names:
            tensor = tensors[name]
            if not has_values(tensor) or (tensor.numel() if hasattr(tensor, "numel") else tensor.size) > _MOST_ELEMENTS:
                continue
            array = copy_to_host(name, tensor)
            key = array.dtype, array.shape, (data := array.tobytes())
            if key not in self._kept and len(data) <= self._room and (launched or array.any()):
                self._kept[key] = np.frombuffer(data, array.dtype).reshape(array.shape)
                self._room -= len(data)
            if (kept := self._kept.get(key)) is not None:
                found[name] = kept
        return found

    def extremes(self, names: Iterable[str], tensors: Mapping[str, Any], launched: bool) -> dict[str, Array]:
        """Like `values`, but only the least and the greatest element of each tensor, however large it is."""
        arrays = ((name, copy_to_host(name, tensors[name])) for name in names if has_values(tensors[name]))
        ends = {name: np.array([array.min(), array.max()]) for name, array in arrays if array.size}
        return self.values(ends, ends, launched)


RECORDERS: ContextVar[tuple[Recorder, ...]] = ContextVar("recorders", default=())


def is_dry(recorders: tuple[Recorder, ...]) -> bool:
    """Whether any of them keeps calls from being launched."""
    return False in [each.run for each in recorders]
