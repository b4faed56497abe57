"""The parameters of a lowered kernel."""

from __future__ import annotations

from tiledsl.codegen.lower.context import Context
from tiledsl.codegen.problem import stride_name
from tiledsl.ir import core, tile
from tiledsl.ir import expr as ex


def launch_frame(context: Context) -> core.Program:
    """A program with its parameters and no body yet."""
    kernel = context.problem.kernel
    tensors = tuple(_tensor(tensor, context) for tensor in context.tensors.values())
    fixed = {dim for axis in kernel.wholes for dim in axis.extent.symbols()}
    strides = [
        str(stride) for tensor in tensors if tensor.name in context.problem.strided for stride in tensor.strides[:-1]
    ]
    dims = (*(dim for dim in kernel.dims if dim not in fixed), *strides)
    return core.Program(
        kernel.name, context.chip.arch, tensors, kernel.arguments, dims, (), ex.ZERO, str(context.schedule), ()
    )


def _tensor(tensor: tile.Tensor, context: Context) -> core.Tensor:
    shape = tuple(map(context.facts.tidy, tensor.shape))
    strides = [ex.ONE] * len(shape)
    for dim in reversed(range(len(shape) - 1)):
        given = tensor.name in context.problem.strided
        strides[dim] = ex.sym(stride_name(tensor.name, dim)) if given else strides[dim + 1] * shape[dim + 1]
    bypass = context.schedule.l2.get(tensor.name) == "bypass"
    return core.Tensor(tensor.name, tensor.role, tensor.dtype, shape, tuple(strides), bypass)
