"""The options of all the operators' kernels."""

from __future__ import annotations

import functools
from typing import Any

from tiledsl.errors import InputError
from tiledsl.kernel import Kernel

_chosen = {"frozen": False, "batch_invariant": False}


def set_options(*, frozen: bool | None = None, batch_invariant: bool | None = None) -> None:
    """Sets options for every later call of an operator, in all threads. Those left out stay as they are.

    A `frozen` operator raises rather than compile. A `batch_invariant` one gives a token the same bits in any batch.

    >>> set_options(batch_invariant=True)
    >>> softmax(np.float32([[5, 5]]))
    array([[0.5, 0.5]], dtype=float32)
    >>> set_options(batch_invariant=False)
    """
    given = {"frozen": frozen, "batch_invariant": batch_invariant}
    for name, value in given.items():
        if not isinstance(value, bool | None):
            raise InputError(f"{name} is {value!r}", "pass True or False")
    _chosen.update({name: value for name, value in given.items() if value is not None})


def configured(kernel: Kernel, batch: str, group: Any = None) -> Kernel:
    """The kernel under the current options. `batch` names its dims that change with the batch."""
    return _variant(kernel, _chosen["frozen"], batch if _chosen["batch_invariant"] else "", group)


@functools.cache
def _variant(kernel: Kernel, frozen: bool, batch: str, group: Any) -> Kernel:
    is_plain = not frozen and not batch and group is None
    return kernel if is_plain else kernel.options(frozen=frozen, batch_invariant=batch, group=group)
