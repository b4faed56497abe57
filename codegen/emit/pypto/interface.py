"""What an operator is called, what it takes, and how its dims follow from the shapes of its tensors."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tiledsl.dtypes import f32
from tiledsl.ir import core, tile
from tiledsl.ir.expr import ZERO, Expr, sym
from tiledsl.ir.interface import stride_name

from ...names import Names, identifier
from .scalars import Printer
from .text import Lines, number, unsupported

AnyTensor = core.Tensor | tile.Tensor

# What the generated files use as it is, and the parameters that PyPTO-Pro's launcher adds.
_RESERVED = """
    pl vf pypto torch floor_div floor_mod get_platform_info hasattr blocks device stream blockDim ffts_addr pto
    abs all any dict len list range str sum tuple zip
"""
_PROBE = 2**31 - 1  # a size is linear in a dim if it is so at 0, at 1 and here
_SUFFIXES = ("kernel", "wrapper", "golden", "golden_cpu")


def operator_name(name: str) -> str:
    """The kernel's name in lower snake case, fit for a folder, a Python module and the start of a C++ function."""
    plain = identifier(identifier(name).lower())
    plain = f"{plain}op" if plain.endswith("_") else plain
    return f"op_{plain}" if plain.startswith("test") else plain  # or pytest would collect the wrapper


class Reading(NamedTuple):
    """`dim` is `(size * per - rest) // factor`, where `size` is entry `axis` of the tensor's shape."""

    dim: str
    tensor: AnyTensor
    axis: int
    rest: Expr
    factor: Expr
    per: int

    def solve(self, size: Expr) -> Expr:
        return (size * self.per - self.rest) // self.factor


class Interface:
    """Tensors go by position and scalars by keyword. An output whose shape the inputs fix may be left out."""

    def __init__(self, name: str, tensors: Sequence[AnyTensor], arguments: Sequence[tile.Argument]) -> None:
        self.op = operator_name(name)
        self.arguments = tuple(arguments)
        self.tensors = tuple(tensor for tensor in tensors if tensor.role != "scratch")
        self.scratch = tuple(tensor for tensor in tensors if tensor.role == "scratch")
        self.written = tuple(tensor for tensor in self.tensors if tensor.role != "in")
        self.names = Names((*_RESERVED.split(), *(f"{self.op}_{suffix}" for suffix in _SUFFIXES)))
        self.printer = Printer(self.names.of)
        self.readings = _readings(self.tensors)
        for known in (*(item.name for item in (*self.tensors, *arguments)), *(found.dim for found in self.readings)):
            self.names.of(known)
        needed = {reading.tensor.name for reading in self.readings}
        self.optional = {tensor.name for tensor in self.written if tensor.role == "out"} - needed
        self.anchor = next((tensor for tensor in self.tensors if tensor.name not in self.optional), self.tensors[0])
        self.optional.discard(self.anchor.name)  # one tensor must say which device is meant

    def parameters(self) -> list[str]:
        """An optional output that comes before a required tensor has no default, but may be given as `None`."""
        required = max((i for i, tensor in enumerate(self.tensors) if tensor.name not in self.optional), default=-1)
        tensors = [self.names.of(tensor.name) + "=None" * (i > required) for i, tensor in enumerate(self.tensors)]
        scalars = [self.names.of(argument.name) + _default(argument) for argument in self.arguments]
        return [*tensors, "*", *scalars] if scalars else tensors

    def shape(self, tensor: AnyTensor) -> list[str]:
        return [self.printer.value(size) for size in tensor.shape]

    def read_dims(self, code: Lines, dims: Iterable[str] = ()) -> None:
        """Defines every dim that the shapes give, and the strides among `dims`."""
        names, missing = self.names, set(dims) - {reading.dim for reading in self.readings}
        sizes: dict[str, str] = {}
        for tensor in self.tensors:
            readings = [reading for reading in self.readings if reading.tensor is tensor]
            plain = [reading for reading in readings if tensor.shape[reading.axis].name]
            if len(plain) == len(tensor.shape) > 1:
                readings = []
                code.add(f"{', '.join(self.shape(tensor))} = {names.of(tensor.name)}.shape")
            for reading in readings:
                if reading in plain:
                    sizes[names.of(reading.dim)] = f"{names.of(tensor.name)}.shape[{reading.axis}]"
            for axis in range(len(tensor.shape)):
                if (stride := stride_name(tensor.name, axis)) in missing:
                    missing.remove(stride)
                    sizes[names.of(stride)] = f"{names.of(tensor.name)}.stride({axis})"
        code.assign_all(sizes)
        for reading in self.readings:
            if not reading.tensor.shape[reading.axis].name:
                value = self.printer.value(reading.solve(sym("@size")))
                size = f"{names.of(reading.tensor.name)}.shape[{reading.axis}]"
                code.add(f"{names.of(reading.dim)} = " + re.sub(rf"\b{names.of('@size')}\b", size, value))
        if missing:
            raise unsupported(f"read {min(missing)} from the shapes of the tensors", "make it a dim of some tensor")

    def results(self) -> str:
        return ", ".join(self.names.of(tensor.name) for tensor in self.written) or "None"


def _default(argument: tile.Argument) -> str:
    if argument.default is None:
        return ""
    return f"={number(float(argument.default)) if argument.dtype is f32 else int(argument.default)}"


def _elements(tensor: AnyTensor, axis: int) -> tuple[Expr, int]:
    """A size without the halving of a last dim of 4-bit elements, and what it was divided by."""
    size = tensor.shape[axis]
    is_halved = tensor.packs and tensor.packs.bits == 4 and axis == len(tensor.shape) - 1
    return (size.call.args[0], 2) if is_halved and size.call and size.call.op in ("floordiv", "quot") else (size, 1)


def _readings(tensors: Sequence[AnyTensor]) -> list[Reading]:
    """Where to read each dim, in an order that works: from inputs before outputs, and from a plain dim if it can."""
    found: dict[str, Reading] = {}
    inputs = [tensor for tensor in tensors if tensor.role != "out"]
    for candidates in (inputs, tensors):
        sizes = [(tensor, axis, size) for tensor in candidates for axis, size in enumerate(tensor.shape)]
        sizes.sort(key=lambda entry: entry[2].name is None)
        for tensor, axis, _ in sizes * len(sizes):
            size, per = _elements(tensor, axis)
            unknown = size.symbols() - found.keys()
            if len(unknown) == 1:
                dim = unknown.pop()
                rest = size.substitute({dim: 0})
                factor = size.substitute({dim: 1}) - rest
                if factor != ZERO and size.substitute({dim: _PROBE}) == factor * _PROBE + rest:
                    found[dim] = Reading(dim, tensor, axis, rest, factor, per)
    return list(found.values())
