"""A kernel as a `torch.library` custom op, which `torch.compile` and `torch.export` can trace."""

from __future__ import annotations

import functools
import itertools
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tiledsl.dtypes import DType, f32
from tiledsl.errors import InputError, ToolchainError
from tiledsl.ir.expr import Expr, sym
from tiledsl.language.signature import Constant, Signature, TensorParam
from tiledsl.runtime.binding import tensor_dtype
from tiledsl.runtime.recorder import RECORDERS, is_dry
from tiledsl.runtime.tensors import torch_dtype

_GENERIC = 1009  # stands for any known dim, to see whether a size is linear in the one that is left


def register(name: str, signature: Signature, dtypes: Mapping[str, DType], call: Callable[..., Any]) -> Any:
    """An op may not return what it was given. So it changes `InOut` tensors in place, and returns new `Out` ones.

    An `Out` whose shape or dtype the inputs leave open is passed to it instead, and changed in place too.
    """
    if not re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", str(name), re.ASCII):
        raise InputError(f"{name!r} cannot name a torch op", "use namespace::name, as in 'my_ops::rmsnorm'")
    try:
        import torch
    except ImportError:
        raise ToolchainError("torch is not installed", "install it to register a custom op") from None

    define = functools.partial(_define, torch, signature, dtypes, call)
    plain, every = (_allocatable(signature, dtypes, products) for products in (False, True))
    op = first = define(name, plain, ())
    if every != plain:
        op = define(f"{name}.allocating", every, ())
    if (dims := _open_dims(signature)) and (sized := _allocatable(signature, dtypes, True, dims)) != every:
        define(f"{name}.sized", sized, dims)
    elif op is first:
        return op
    return _Overloads(op, functools.reduce(getattr, name.split("::"), torch.ops))


class _Overloads:
    """An op that may also be given the outputs which it would allocate. Its attributes are the allocating form's."""

    def __init__(self, allocating: Any, packet: Any) -> None:
        self._allocating, self._packet = allocating, packet

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._packet(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_allocating"), name)


def _define(
    torch: Any,
    signature: Signature,
    dtypes: Mapping[str, DType],
    call: Callable[..., Any],
    name: str,
    returned: list[TensorParam],
    named_dims: Sequence[str],
) -> Any:
    passed = [tensor for tensor in signature.tensors if tensor.role != "scratch" and tensor not in returned]
    written = [tensor for tensor in signature.tensors if tensor.role in ("out", "inout")]
    names = [tensor.name for tensor in passed]

    def run(*tensors: Any, **scalars: Any) -> Any:
        results = call(**dict(zip(names, tensors, strict=False)), **scalars)
        outputs = zip(written, [results] if len(written) == 1 else results, strict=True)
        # A reshaped output is a view, and autograd lets nobody change in place a view that an op made.
        return _packed(
            [each.detach() if tensor.is_reshaped else each for tensor, each in outputs if tensor in returned]
        )

    def describe(*tensors: Any, **keywords: Any) -> Any:
        if is_dry(RECORDERS.get()) and torch._guards.TracingContext.try_get() is None:  # a trace is not a call
            return run(*tensors, **keywords)
        given = {key: value for key, value in zip(names, tensors, strict=False) if value is not None}
        _refuse_mixed_devices(given)
        present = [tensor for tensor in signature.tensors if tensor.name in given or not tensor.optional]
        used = tuple(each for each in signature.dtype_vars if any(tensor.dtype == each for tensor in present))
        chosen = replace(signature, dtype_vars=used).solve_dtypes(
            {t.name: tensor_dtype(t.name, given[t.name].dtype) for t in present if t.name in given and not t.packs},
            {each.name: dtypes[each.name] for each in used if each.name in dtypes},
        )
        sizes, groups = _symbolic_sizes(signature, given)
        sizes |= {sym(dim): keywords[dim] for dim in named_dims}
        dims = _solve(sizes, products=True)
        forms = [
            (
                tensor.restored([sizes[s] if s in sizes else s.evaluate(dims) for s in tensor.shape], groups),
                tensor.dtype_in(chosen),
            )
            for tensor in returned
        ]
        return _packed(
            [next(iter(given.values())).new_empty(shape, dtype=torch_dtype(dtype)) for shape, dtype in forms]
        )

    changed = [tensor.name for tensor in passed if tensor.role != "in"]
    schema = _schema(signature, passed, named_dims, len(returned))
    op = torch.library.custom_op(name, run, mutates_args=changed, schema=schema)
    op.register_fake(describe)
    return op


def _refuse_mixed_devices(given: Mapping[str, Any]) -> None:
    """One meta tensor is enough for torch to skip the kernel, and a real output would then hold garbage."""
    for (other, before), (name, tensor) in itertools.pairwise(given.items()):
        if tensor.device != before.device:
            cause = f"{name} is on {tensor.device}, but {other} is on {before.device}"
            raise InputError(cause, "put all tensors on one device")


def _packed(outputs: list[Any]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None


def _inputs(signature: Signature) -> list[TensorParam]:
    return [tensor for tensor in signature.tensors if tensor.role in ("in", "inout") and not tensor.optional]


def _open_dims(signature: Signature) -> list[str]:
    """The dims of outputs that no input has."""
    outputs = [tensor for tensor in signature.tensors if tensor.role == "out" and not tensor.optional]
    wanted, known = ({d for t in each for s in t.shape for d in s.symbols()} for each in (outputs, _inputs(signature)))
    return [dim for dim in signature.dims if dim in wanted - known]


def _allocatable(
    signature: Signature, dtypes: Mapping[str, DType], products: bool, named_dims: Sequence[str] = ()
) -> list[TensorParam]:
    """The `Out` tensors whose dims and dtype follow from the inputs: with `products`, also from sizes like `G * R`."""
    inputs = _inputs(signature)
    sizes = dict.fromkeys((*(size for tensor in inputs for size in tensor.elements), *map(sym, named_dims)), 1)
    dims = _solve(sizes, products).keys()
    known = {tensor.dtype.name for tensor in inputs} | dtypes.keys()
    return [
        tensor
        for tensor in signature.tensors
        if inputs
        and tensor.role == "out"
        and not tensor.optional
        and all(size.symbols() <= dims or (products and size in sizes) for size in tensor.shape)
        and (isinstance(tensor.dtype, DType) or tensor.dtype.name in known)
    ]


def _symbolic_sizes(signature: Signature, given: Mapping[str, Any]) -> tuple[dict[Expr, Any], dict[str, Any]]:
    """Each declared size as torch's symbolic one, so that one trace serves every shape, and each starred dim's sizes.

    The real call checks them.
    """
    sizes: dict[Expr, Any] = {}
    groups: dict[str, Any] = {}
    for tensor in (each for each in signature.tensors if each.name in given):
        shape = given[tensor.name].shape
        if tensor.is_reshaped:
            before, group, after = tensor.parted(shape)
            shape = (*before, math.prod(group), *after)
            groups.setdefault(str(tensor.shape[len(before)]), group)
        if len(shape) != len(tensor.shape):
            signature.solve_dims({tensor.name: shape})  # refuses the rank in the usual words
        sizes = dict(zip(tensor.elements, tensor.counted(shape), strict=True)) | sizes
    return sizes, groups


def _solve(sizes: Mapping[Expr, Any], products: bool) -> dict[str, Any]:
    """The dims that sizes fix: one in a size of its own or, with `products`, beside others that are known."""
    dims: dict[str, Any] = {}
    for _ in sizes:
        for size, actual in sorted(sizes.items(), key=lambda pair: len(pair[0].symbols())):
            known = size.symbols() & dims.keys() if products else set()
            match size.substitute(dict.fromkeys(known, _GENERIC)).terms:
                case ((str(name), _),) if name not in dims:
                    base, step = (size.evaluate({**dims, name: value}) for value in (0, 1))
                    dims[name] = (actual - base) // ((step - base) or 1)
                case _:
                    pass
    return dims


def _constant_text(constant: Constant) -> str:
    default = json.dumps(constant.default, ensure_ascii=False) if constant.type is str else repr(constant.default)
    return f"{constant.type.__name__} {constant.name}" + ("" if constant.default is None else f"={default}")


def _schema(signature: Signature, passed: list[TensorParam], named_dims: Sequence[str], results: int) -> str:
    required = max((number for number, tensor in enumerate(passed) if not tensor.optional), default=-1)
    tensors = [
        ("Tensor" if tensor.role == "in" else f"Tensor(a{number}!)")
        + f"{'?' * tensor.optional} {tensor.name}{'=None' * (number > required)}"
        for number, tensor in enumerate(passed)
    ]
    scalars = [
        f"{'float' if argument.dtype is f32 else 'SymInt'} {argument.name}"
        + ("" if argument.default is None else f"={argument.default!r}")
        for argument in signature.arguments
    ]
    scalars += [*map(_constant_text, signature.constants), *(f"SymInt {dim}" for dim in named_dims)]
    returns = "Tensor" if results == 1 else f"({', '.join(['Tensor'] * results)})"
    return f"({', '.join([*tensors, *(['*'] if scalars else []), *scalars])}) -> {returns}"
