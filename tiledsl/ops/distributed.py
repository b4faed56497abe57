"""The public functions across cards.

With a `group` of `torch.distributed`, each rank passes its own tensors. Without one, every tensor has one more dim in
front, which counts cards, and the emulator plays them all. These functions have no gradient.
"""

from __future__ import annotations

from typing import Any

from tiledsl.errors import InputError
from tiledsl.kernel import Kernel
from tiledsl.ops import collectives
from tiledsl.ops.custom_op import Tensor, refuse_gradients
from tiledsl.ops.options import configured

__all__ = ["all_gather_matmul", "matmul_all_reduce", "matmul_reduce_scatter", "moe_combine", "moe_dispatch"]


def _call(kernel: Kernel, group: Any, *tensors: Tensor, **dims: int) -> Tensor:
    refuse_gradients(kernel, *tensors)
    return configured(kernel, "", group)(*tensors, **dims)


def all_gather_matmul(x: Tensor, weight: Tensor, group: Any = None) -> Tensor:
    """Multiplies all cards' rows `x[M, K]`, in the order of the ranks, by this card's `weight[N, K].T`.

    >>> all_gather_matmul(np.float16([[[1]], [[2]]]), np.float16([[[10]], [[100]]]))[..., 0]
    array([[ 10.,  20.],
           [100., 200.]], dtype=float16)
    """
    y = _call(collectives.all_gather_matmul, group, x, weight)
    *cards, peers, rows, cols = y.shape
    return y.reshape((*cards, peers * rows, cols))


def matmul_reduce_scatter(x: Tensor, weight: Tensor, group: Any = None) -> Tensor:
    """Adds up all cards' `x[C * M, K] @ weight[N, K].T`, and gives each card its `M` rows of the sum.

    >>> matmul_reduce_scatter(np.float16([[[1], [2]], [[3], [4]]]), np.float16([[[1]], [[10]]]))[..., 0]
    array([[31.],
           [42.]], dtype=float16)
    """
    if len(x.shape) != (3 if group is None else 2):
        raise InputError(
            f"x has the shape {list(x.shape)}", "pass [C * M, K] in a group, and [C, C * M, K] without one"
        )
    *leading, rows, depth = x.shape
    cards = leading[0] if group is None else group.size()
    if not cards or rows % cards:
        raise InputError(f"x has {rows} rows, which {cards} cards cannot share evenly", "pad it with rows of zeros")
    return _call(collectives.matmul_reduce_scatter, group, x.reshape((*leading, cards, rows // cards, depth)), weight)


def matmul_all_reduce(x: Tensor, weight: Tensor, group: Any = None) -> Tensor:
    """Gives every card the sum of all cards' `x[M, K] @ weight[N, K].T`.

    >>> matmul_all_reduce(np.float16([[[1]], [[2]]]), np.float16([[[1]], [[10]]])).ravel()
    array([21., 21.], dtype=float16)
    """
    return _call(collectives.matmul_all_reduce, group, x, weight)


def moe_dispatch(x: Tensor, places: Tensor, rows: int, group: Any = None) -> Tensor:
    """Sends each token of `x[M, H]` to its `places[M, J]`, and gives the `[rows, H]` that this card receives.

    Place `c * rows + r` is row `r` of card `c`, and -1 is none. No two places are the same. Other rows are zero.

    >>> moe_dispatch(np.float16([[[1]], [[2]]]), np.int32([[[3, -1]], [[0, 2]]]), rows=2)[..., 0]
    array([[2., 0.],
           [2., 1.]], dtype=float16)
    """
    return _call(collectives.moe_dispatch, group, x, places, R=rows)


def moe_combine(x: Tensor, places: Tensor, weights: Tensor, group: Any = None) -> Tensor:
    """The way back: gives each token the sum of the rows of `x[rows, H]` at its `places`, times `weights[M, J]`.

    >>> x, places = np.float16([[[2], [0]], [[4], [1]]]), np.int32([[[3, -1]], [[0, 2]]])
    >>> moe_combine(x, places, np.float32([[[1, 1]], [[0.5, 0.5]]])).ravel()
    array([1., 3.], dtype=float16)
    """
    return _call(collectives.moe_combine, group, x, places, weights)
