"""Matches the arguments of a call with a kernel's signature, and refuses what does not fit."""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tiledsl.dtypes import DTYPES, DType, e8m0, f4e2m1, f32, i4, parse_dtype, u8
from tiledsl.errors import InputError
from tiledsl.ir.interface import Argument, stride_name
from tiledsl.language.signature import Signature
from tiledsl.runtime.layout import Shape, dense_strides, is_nested, usable_strides

_OWN_BYTES = {i4: "int8", f4e2m1: "float4_e2m1fn_x2", e8m0: "float8_e8m0fnu"}
_F32_OVERFLOW = 2.0**128 - 2.0**103  # the least number that rounds to infinity


class Form(NamedTuple):
    """All that binding needs to know of a tensor. `dtype` is NumPy's or torch's, and strides count elements."""

    dtype: object
    shape: Shape
    strides: Sequence[float]


@dataclass(frozen=True, slots=True)
class Binding:
    """What follows from the forms of a call's tensors.

    `strided` tensors are used as they lie, with gaps; `copied` ones lie in a way that no kernel can use. `symbols`
    holds the dims and the strides, and `omitted` the name, shape and dtype of each output to allocate. `narrowed`
    gives the dims of inputs that have a stride of 0, and of which the kernel is passed the first index alone.
    """

    dtypes: Mapping[str, DType]
    dims: Mapping[str, int]
    symbols: Mapping[str, int]
    strided: frozenset[str]
    copied: frozenset[str]
    omitted: tuple[tuple[str, Shape, DType], ...]
    narrowed: Mapping[str, tuple[int, ...]]

    def narrow(self, tensors: dict[str, Any]) -> None:
        """Replaces each of the `narrowed` tensors by the view of it that the kernel takes."""
        for name, dims in self.narrowed.items():
            tensors[name] = tensors[name][tuple(slice(1 if at in dims else None) for at in range(max(dims) + 1))]


class Parameters:
    """A signature, arranged for sorting the arguments of many calls."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.tensors = tuple(tensor.name for tensor in signature.tensors if tensor.role != "scratch")
        self.required = tuple(t.name for t in signature.tensors if t.role in ("in", "inout") and not t.optional)
        self.packed = {tensor.name: tensor.packs for tensor in signature.tensors if tensor.packs}
        self.optional = tuple(tensor.name for tensor in signature.tensors if tensor.optional)
        self.dims = frozenset(signature.dims)
        self.when_compiling = self.dims.union(constant.name for constant in signature.constants)
        self.written = tuple(tensor.name for tensor in signature.tensors if tensor.role in ("out", "inout"))
        self.arguments = {argument.name: argument for argument in signature.arguments}
        self.integers = tuple(argument.name for argument in signature.arguments if argument.dtype is not f32)
        self.defaults = {arg.name: arg.default for arg in signature.arguments if arg.default is not None}

    def sort(self, args: Sequence[object], kwargs: Mapping[str, object]) -> tuple[dict[str, Any], dict[str, float]]:
        """The tensors that are given, and every scalar."""
        tensors = self.name_tensors(args)
        scalars = dict(self.defaults)
        for name, value in kwargs.items():
            if name in self.arguments:
                scalars[name] = scalar_value(self.arguments[name], value)
            elif name in self.tensors and name not in tensors:
                if value is not None:
                    tensors[name] = as_bytes(name, value, self.packed[name]) if name in self.packed else value
            elif name not in self.when_compiling:
                problem = f"got {name} twice" if name in tensors else f"takes no {name}"
                raise self.misuse(problem)
        for name in self.required:
            if name not in tensors:
                raise self.misuse(f"needs the tensor {name}")
        if len(scalars) < len(self.arguments):
            raise self.misuse(f"needs the scalar {next(name for name in self.arguments if name not in scalars)}")
        return tensors, scalars

    def name_tensors(self, args: Sequence[object]) -> dict[str, Any]:
        if len(args) > len(self.tensors):
            raise self.misuse(f"takes {len(self.tensors)} tensors, not {len(args)}; scalars go by keyword")
        tensors = {name: value for name, value in zip(self.tensors, args, strict=False) if value is not None}
        for name in self.packed.keys() & tensors if self.packed else ():
            tensors[name] = as_bytes(name, tensors[name], self.packed[name])
        return tensors

    def given_scalars(self, given: Mapping[str, object]) -> dict[str, float]:
        """The scalars that are given or have a default; others are left out."""
        for name in given:
            if name not in self.arguments:
                fix = f"use {', '.join(self.arguments)}" if self.arguments else "leave it out"
                raise InputError(f"{self.signature.name} has no scalar argument {name}", fix)
        return self.defaults | {name: scalar_value(self.arguments[name], value) for name, value in given.items()}

    def misuse(self, problem: str) -> InputError:
        keywords = (*self.arguments, *(constant.name for constant in self.signature.constants))
        shown = [*self.tensors, *(f"{name}=..." for name in keywords)]
        return InputError(f"{self.signature.name} {problem}", f"call it as {self.signature.name}({', '.join(shown)})")


def scalar_value(argument: Argument, value: object) -> float:
    """A Python float or int that the argument's dtype can hold."""
    name, dtype = argument.name, argument.dtype
    if type(value) not in (float, int) and getattr(value, "ndim", None) == 0:
        value = value.item()  # type: ignore[attr-defined]
    if dtype is f32 and isinstance(value, float | int | numbers.Real):
        if _F32_OVERFLOW <= abs(value) < math.inf:  # type: ignore[operator]
            raise InputError(f"{name} = {value} is too large for f32", "pass a smaller number, or infinity")
        return float(value)
    if not isinstance(value, int):
        kind = "a number" if dtype is f32 else "an integer"
        raise InputError(f"{name} is {dtype}, but got {value!r:.60}", f"pass {kind}")
    if not dtype.lowest <= value <= dtype.highest:
        raise InputError(f"{name} = {value} does not fit in {dtype}", "pass a smaller number, or declare it as i64")
    return int(value)


def as_bytes(name: str, tensor: Any, dtype: DType) -> Any:
    """A tensor of a storage dtype as `u8`. It may also come in the dtype that NumPy or torch has for its bytes."""
    found = str(getattr(tensor, "dtype", "uint8")).rpartition(".")[2]
    if found == "uint8":
        return tensor
    if found != _OWN_BYTES[dtype]:
        fix = "pass bytes with two elements each, the first in the low nibble: q[..., 0::2] & 15 | q[..., 1::2] << 4"
        cause = f"{name} is {found}, but {dtype} is passed as uint8 or {_OWN_BYTES[dtype]}"
        raise InputError(cause, fix if dtype.bits == 4 else "pass each exponent plus 127, as a byte")
    return tensor.view(u8.numpy if isinstance(tensor, np.ndarray) else sys.modules["torch"].uint8)


def tensor_dtype(name: str, native: object) -> DType:
    try:
        return parse_dtype(native)
    except InputError:
        choices = ", ".join(map(str, DTYPES))
        raise InputError(f"{name} is {native}, which no kernel can take", f"convert it to one of {choices}") from None


def bind(
    signature: Signature,
    forms: Mapping[str, Form],
    dtypes: Mapping[str, DType],
    dims: Mapping[str, int],
    can_narrow: Callable[[str, int], bool] = lambda tensor, dim: False,
) -> Binding:
    """Checks the forms against the signature and each other, and against the `dtypes` and `dims` already known."""
    dtypes = signature.solve_dtypes({name: tensor_dtype(name, form.dtype) for name, form in forms.items()}, dtypes)
    dims = signature.solve_dims({name: form.shape for name, form in forms.items()}, dims)
    symbols, strided, copied, omitted = dict(dims), set(), set(), []
    narrowed: dict[str, tuple[int, ...]] = {}
    for tensor in signature.tensors:
        shape = tensor.shape_in(dims)
        strides = dense_strides(shape)
        if form := forms.get(tensor.name):
            if tensor.role != "in" and not is_nested(shape, form.strides):
                raise InputError(f"{tensor.name} is written, but its elements overlap each other", "pass a copy")
            repeated = (at for at, size in enumerate(shape) if size > 1 and not form.strides[at] and 0 not in shape)
            if cut := tuple(at for at in repeated if can_narrow(tensor.name, at)):
                narrowed[tensor.name] = cut
                shape = tuple(1 if at in cut else size for at, size in enumerate(shape))
                strides = dense_strides(shape)
            usable = usable_strides(shape, form.strides)
            if usable is None:
                copied.add(tensor.name)
            elif usable != strides:
                strided.add(tensor.name)
                strides = usable
        elif tensor.role == "out":
            omitted.append((tensor.name, shape, tensor.dtype_in(dtypes)))
        symbols |= {stride_name(tensor.name, dim): stride for dim, stride in enumerate(strides)}
    return Binding(dtypes, dims, symbols, frozenset(strided), frozenset(copied), tuple(omitted), narrowed)


def overlap_error(written: str, other: str) -> InputError:
    return InputError(
        f"{written} is written, but overlaps {other}",
        "pass a copy of one; to update a tensor in place, declare it once, as InOut",
    )
