"""Prints register code as `@pl.vector_function`s."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Callable, Mapping
from typing import assert_never

import numpy as np

from tiledsl.chips.hardware import LANES, VECTOR_BYTES
from tiledsl.dtypes import DType, bf16, bool_, f8e4m3, f8e5m2, f16, f32, i8, i32
from tiledsl.ir import registers as reg
from tiledsl.ir.expr import Expr, sym

from ...names import Names
from .register_names import renamed
from .scalars import Printer
from .text import INDENT, Lines, pl_dtype
from .words import plain, unnumbered

_FP8 = (f8e4m3, f8e5m2)
_FP8_NAN = 0x7F  # in both formats
_BARRIERS = {
    ("store", "load"): "VST_VLD",
    ("load", "store"): "VLD_VST",
    ("store", "store"): "VST_VST",
    ("all", "all"): "VV_ALL",
}
_SPELLINGS = {
    **{"and": "and_", "or": "or_", "not": "not_", "bitand": "and_", "shrs": "shift_right"},
    **{"bitor": "or_", "bitxor": "xor", "shr": "shift_right", "ushrs": "shift_right", "view": "bit_cast"},
    **{"fill": "full", "cast": "astype", "expsub": "exp_sub", "muldstadd": "mul_dst_add", "muladddst": "mul_add_dst"},
    **{f"{op}s": op for op in ("lt", "le", "gt", "ge", "eq", "ne")},
}
# `vf.astype` has no form for this pair. Every step on the way is exact.
_DETOURS = {(i8, i32): (f16,)}

WAIT_FOR_VECTOR_WORK = "vf.mem_bar(mode=pl.MemBarMode.VV_ALL)"


def spelling(op: str) -> str:
    """The name in `vf` of one of the register IR's operations."""
    return _SPELLINGS.get(op, op)


def survives_printing(value: float) -> bool:
    """Whether the code generator keeps an `f32` constant: it prints six decimals, and has no infinity or NaN."""
    return math.isfinite(value) and bool(np.float32(f"{value:.6f}") == np.float32(value))


class _Scope(Names):
    """`aliases` maps the parameters of the version that is being printed to what is passed for them."""

    def __init__(self) -> None:
        super().__init__(("pl", "vf"))
        self.aliases: dict[str, str] = {}

    def of(self, name: str) -> str:
        return self.aliases.get(name) or super().of(name)


class FunctionPrinter:
    """One function, or its special and its general version under a flag that the frontend folds.

    `constant` names the kernel parameter that brings a float which cannot be written down. After `print`, `arguments`
    holds what goes before the flag, and what only the general version takes, after it.
    """

    def __init__(
        self, versions: tuple[reg.Function, ...], constant: Callable[[float], str], descriptions: Mapping[str, str]
    ) -> None:
        self.versions, self.constant, self.descriptions = versions, constant, descriptions
        self.names = _Scope()
        self.printer = Printer(self.names.of)
        self.code = Lines(depth=1, width=sys.maxsize)
        self.pointers: dict[object, tuple[str, reg.Pointer]] = {}
        self.scalars: dict[object, tuple[str, reg.Scalar]] = {}
        self.constants: dict[str, None] = {}
        self.arguments: tuple[list[reg.Pointer | reg.Scalar | str], ...] = ()
        self.lanes = LANES
        self.registers: dict[str, str] = {}
        self.full: dict[int, str] = {}
        self.compares_bf16 = False

    def print(self, fenced: bool) -> tuple[list[str], str]:
        """The parameters and the body. A function that is `fenced` first waits for the earlier ones."""
        flags = [self.names.fresh("edge") for _ in self.versions[1:]]
        aliases = [self.parameters(version) for version in self.versions]
        if fenced:
            self.code.add(WAIT_FOR_VECTOR_WORK)
        return self.signed(flags, self.nests(flags, aliases))

    def nests(self, flags: list[str], aliases: list[dict[str, str]]) -> set[str]:
        """Prints once those that the versions share. Gives the names that the first version uses."""
        last, general_only = None, set[int]()
        for nests in zip(*(version.nests for version in self.versions), strict=True):
            special, general = nests[0], nests[-1]
            if general.span != last and general.span.text and not general.span.text.startswith("for "):
                self.code.comment(general.span.text)
            last = general.span
            if [*map(type, reg.walk(special.body))] == [*map(type, reg.walk(general.body))]:
                self.nest(general, aliases[-1])
                continue
            for self.lanes in dict.fromkeys(nest.lanes for nest in nests):
                self.mask(reg.Reg("full", bool_), None)
            with self.code.block(f"if not {flags[0]}"):
                self.nest(special, aliases[0])
            start = len(self.code.lines)
            with self.code.block("else"):
                self.nest(general, aliases[-1])
            general_only.update(range(start, len(self.code.lines)))
        self.names.aliases = {}
        common = (line for at, line in enumerate(self.code.lines) if at not in general_only)
        return set(re.findall(r"\w+", "\n".join(common)))

    def signed(self, flags: list[str], used: set[str]) -> tuple[list[str], str]:
        """The parameters and the body, under their final names."""
        given: dict[str, reg.Pointer | reg.Scalar | str] = dict([*self.pointers.values(), *self.scalars.values()])
        given |= {self.named(each): each for each in self.constants}
        first = [name for name, each in given.items() if name in used or isinstance(each, reg.Pointer) or not flags]
        more = [name for name in given if name not in first]
        self.arguments = [given[name] for name in first], [given[name] for name in more]
        dtypes = {name: pl_dtype(each.dtype) for name, each in self.pointers.values()}
        dtypes = {name: dtypes.get(name, "") for name in (*first, *flags, *more)}
        parameters, lines = renamed(self.code.lines, dtypes, lambda name: plain(name, self.descriptions))
        defaults = [""] * len(first) + ["=False"] * len(flags) + ["=0"] * len(more)
        parameters = [name + default for name, default in zip(parameters, defaults, strict=True)]
        body = Lines()
        for line in lines:
            body.depth = (len(line) - len(text := line.lstrip())) // len(INDENT)
            (body.add if text.startswith("#") else body.statement)(text)
        return parameters, str(body) or "    pass"

    def parameters(self, function: reg.Function) -> dict[str, str]:
        """The identifier of each. Those for which the same is passed are one."""
        found = {}
        for pointer in function.pointers:
            key = pointer.buffer.name, pointer.page, pointer.dtype
            found[pointer.name] = self.pointers.setdefault(key, (self.names.fresh(pointer.name), pointer))[0]
        for scalar in function.scalars:
            same = scalar.kind == "f32", scalar.value
            found[scalar.name] = self.scalars.setdefault(same, (self.names.fresh(scalar.name), scalar))[0]
        return found

    def named(self, constant: str) -> str:
        return self.names.of(f"@{constant}")

    def nest(self, nest: reg.Nest, aliases: dict[str, str]) -> None:
        self.lanes, self.registers, self.names.aliases = nest.lanes, {}, aliases
        self.body(nest.body)

    def body(self, body: tuple[reg.Instruction, ...]) -> None:
        for instruction in body:
            match instruction:
                case reg.Mask():
                    self.mask(instruction.dst, instruction.count, instruction.size)
                case reg.Load():
                    self.load(instruction)
                case reg.Store():
                    self.store(instruction)
                case reg.Gather():
                    self.gather(instruction)
                case reg.Scatter():
                    self.scatter(instruction)
                case reg.Compute():
                    self.compute(instruction)
                case reg.Weave():
                    self.weave(instruction)
                case reg.Squeeze() | reg.Seam():
                    raise AssertionError("a top-k selects by a threshold only in Ascend C")
                case reg.Barrier(earlier, later):
                    self.code.add(f"vf.mem_bar(mode=pl.MemBarMode.{_BARRIERS[earlier, later]})")
                case reg.Repeat():
                    self.repeat(instruction)
                case _:
                    assert_never(instruction)

    def repeat(self, loop: reg.Repeat) -> None:
        outside = dict(self.registers)
        with self.code.block(f"for {self.names.of(loop.var)} in pl.range(0, {self.printer.value(loop.trips)})"):
            if loop.countdown and loop.countdown.count is not None:
                self.mask(loop.countdown.dst, loop.countdown.count - sym(loop.var) * self.lanes)
            self.body(loop.body)
        self.registers = outside

    def assign(self, register: reg.Reg, call: str, *args: str, hint: str = "") -> None:
        """A register that a loop defines is local to it, so its next definition gets a name of its own."""
        if register.name not in self.registers:
            self.registers[register.name] = self.names.fresh(hint or register.name)
        self.code.call(f"{self.registers[register.name]} = vf.{call}", *args)

    def temporary(self, hint: str, call: str, *args: str) -> str:
        name = self.names.fresh(hint)
        self.code.call(f"{name} = vf.{call}", *args)
        return name

    def mask(self, register: reg.Reg, count: Expr | None, size: int | None = None) -> None:
        dtype = f"dtype={pl_dtype({1: i8, 2: f16, 4: f32}[size or VECTOR_BYTES // self.lanes])}"
        if count is not None:
            name = self.temporary(register.name, "update_mask", self.printer.value(count), dtype)
        elif not (name := self.full.get(self.lanes, "")):
            name = self.temporary(register.name, "create_mask", "pattern=pl.MaskPattern.ALL", dtype)
            if self.code.depth == 1:
                self.full[self.lanes] = name
        self.registers[register.name] = name

    def bits(self, register: reg.Reg, size: int) -> str:
        """The register, read as unsigned elements of `size` bytes."""
        return f"vf.bit_cast({self.registers[register.name]}, dtype=pl.DT_UINT{8 * size})"

    def spread(self, dtype: DType) -> int:
        """How many elements would fit in one lane."""
        return VECTOR_BYTES // self.lanes // dtype.size

    def load(self, load: reg.Load) -> None:
        bits = load.pointer.dtype.bits
        unpacking = {1: None, 2: f"UNPK_B{bits}", 4: "UNPK4"}[self.spread(load.pointer.dtype)]
        dist = f"BRC_B{bits}" if load.broadcast else unpacking
        options = [f"dist=pl.LoadDist.{dist}"] if dist else []
        pointer, offset = self.names.of(load.pointer.name), self.printer.value(load.offset)
        self.assign(load.dst, "load_align", pointer, offset, *options, hint=unnumbered(load.pointer.buffer.label))

    def store(self, store: reg.Store) -> None:
        """A packing store takes its width from the register's dtype, so it is given whole lanes."""
        dtype, source = store.pointer.dtype, self.registers[store.src.name]
        dist = "FIRST_ELEMENT" if store.first else {1: None, 2: "PACK", 4: "PACK4"}[self.spread(dtype)]
        size = dtype.size if store.first or store.block_stride else VECTOR_BYTES // self.lanes
        if store.src.dtype.size != size:
            source = self.bits(store.src, size)
        target = self.names.of(store.pointer.name)
        if store.offset.value != 0:
            single = len(store.offset.terms) == 1 and not store.offset.const and store.offset.terms[0][1] > 0
            target += f" + {(self.printer.value if single else self.printer.operand)(store.offset)}"
        options = [f"dist=pl.StoreDist.{dist}"] if dist else []
        if store.block_stride:
            options = ["data_copy_mode=pl.DataCopyMode.DATA_BLOCK_COPY", f"block_stride={store.block_stride}"]
        self.code.call("vf.store_align", target, source, self.registers[store.mask.name], *options)

    def gather(self, gather: reg.Gather) -> None:
        """Only with `i8` as the result's dtype does the code generator gather single bytes."""
        dtype = gather.pointer.dtype
        index = self.bits(gather.index, 2 if dtype.size == 1 else 4)
        args = self.names.of(gather.pointer.name), index, self.registers[gather.mask.name]
        if dtype.size == 1 and dtype is not i8:
            raw = self.temporary(f"{gather.dst.name}_bits", "gather", *args, f"dtype={pl_dtype(i8)}")
            self.assign(gather.dst, "bit_cast", raw, f"dtype={pl_dtype(dtype)}")
        else:
            self.assign(gather.dst, "gather", *args)

    def scatter(self, scatter: reg.Scatter) -> None:
        """The data goes as bits, since a scatter of `i32` does not compile and one of fp8 is refused."""
        size = scatter.pointer.dtype.size
        source = self.registers[scatter.src.name] if scatter.src.dtype in (f32, f16) else self.bits(scatter.src, size)
        index, mask = self.bits(scatter.index, max(size, 2)), self.registers[scatter.mask.name]
        self.code.call("vf.scatter", self.names.of(scatter.pointer.name), source, index, mask)

    def weave(self, weave: reg.Weave) -> None:
        """It takes its width from the registers' dtype, so narrower ones go as bits, as does fp8."""
        call = "vf.de_interleave" if weave.apart else "vf.interleave"
        dtype = weave.results[0].dtype
        if all(each.dtype is dtype for each in weave.sources) and dtype.size == weave.size and dtype not in _FP8:
            self.registers |= {each.name: self.names.fresh(each.name) for each in weave.results}
            targets = ", ".join(self.registers[each.name] for each in weave.results)
            self.code.call(f"{targets} = {call}", *(self.registers[each.name] for each in weave.sources))
            return
        raw = [self.names.fresh(f"{each.name}_bits") for each in weave.results]
        self.code.call(f"{', '.join(raw)} = {call}", *(self.bits(each, weave.size) for each in weave.sources))
        for result, bits in zip(weave.results, raw, strict=True):
            self.assign(result, "bit_cast", bits, f"dtype={pl_dtype(result.dtype)}")

    def compute(self, compute: reg.Compute) -> None:
        op, dst, mask = compute.op, compute.dst, self.registers[compute.mask.name]
        first = compute.args[0]
        dtype = first.dtype if isinstance(first, reg.Reg) else dst.dtype
        if op == "fill" and dtype is bf16 and isinstance(first, int | float):  # a scalar cannot be a bf16
            pattern = int(np.array(first, bf16.numpy).view(np.uint16))
            raw = self.temporary(f"{dst.name}_bits", "full", hex(pattern), mask, "dtype=pl.DT_UINT16")
            self.assign(dst, "bit_cast", raw, f"dtype={pl_dtype(dtype)}")
            return
        self.compares_bf16 |= dtype is bf16 and dst.dtype is bool_
        args = [self.operand(arg, dtype) for arg in compute.sources]
        if op == "muls" and dtype is i32:  # it refuses the type that plain integers have
            factor = self.temporary("factor", "full", args[1], mask, f"dtype={pl_dtype(i32)}")
            self.assign(dst, "mul", args[0], factor, mask)
        elif op == "not" and self.compares_bf16:  # it refuses a mask that came from bf16 values
            self.assign(dst, "xor", *args, mask, mask)
        elif op == "fill":
            self.assign(dst, "full", *args, mask, f"dtype={pl_dtype(dtype)}")
        elif op == "arange":
            self.assign(dst, "arange", *args, f"dtype={pl_dtype(dtype)}")
        elif op == "ushrs" and isinstance(first, reg.Reg):
            raw = self.temporary(f"{dst.name}_bits", "shift_right", self.bits(first, 4), args[1], mask)
            self.assign(dst, "bit_cast", raw, f"dtype={pl_dtype(i32)}")
        elif op == "view" and isinstance(first, reg.Reg):  # through a copy, since a multiply-add may overwrite it
            bits = self.bits(first, dst.dtype.size)
            raw = self.temporary(f"{dst.name}_bits", "and_", bits, bits, mask)
            self.assign(dst, "bit_cast", raw, f"dtype={pl_dtype(dst.dtype)}")
        elif op == "cast" and dst.dtype in _FP8:
            self.cast_to_fp8(dst, args[0], mask)
        elif op == "cast":
            for step in _DETOURS.get((dtype, dst.dtype), ()):
                args = [self.temporary(f"{dst.name}_{step}", "astype", *args, mask, f"dtype={pl_dtype(step)}")]
            may_overflow = dst.dtype.kind == "int" and dst.dtype.size <= dtype.size
            saturate = ["saturate=pl.SaturateMode.ON"] if may_overflow else []
            self.assign(dst, "astype", *args, mask, f"dtype={pl_dtype(dst.dtype)}", *saturate)
        elif op == "select" and dtype in _FP8:
            sides = (f"vf.bit_cast({arg}, dtype=pl.DT_UINT8)" for arg in args)
            raw = self.temporary(f"{dst.name}_bits", "select", *sides, mask)
            self.assign(dst, "bit_cast", raw, f"dtype={pl_dtype(dtype)}")
        else:
            self.assign(dst, spelling(op), *args, mask)

    def cast_to_fp8(self, dst: reg.Reg, source: str, mask: str) -> None:
        """The chip's default mode, which PyPTO-Pro cannot change, turns NaN into 0. This puts it back."""
        dtype = f"dtype={pl_dtype(dst.dtype)}"
        rounded = self.temporary(f"{dst.name}_rounded", "astype", source, mask, dtype)
        is_number = self.temporary("is_number", "eq", source, source, mask)
        nan = self.temporary("nan_bits", "full", hex(_FP8_NAN), mask, "dtype=pl.DT_UINT8")
        bits = f"vf.bit_cast({rounded}, dtype=pl.DT_UINT8)"
        self.assign(dst, "bit_cast", self.temporary(f"{dst.name}_bits", "select", bits, nan, is_number), dtype)

    def operand(self, arg: reg.Reg | reg.Number, dtype: DType) -> str:
        if isinstance(arg, reg.Reg):
            return self.registers[arg.name]
        if isinstance(arg, reg.Scalar):
            return self.names.of(arg.name)
        if isinstance(arg, Expr):
            return self.printer.value(arg)
        if dtype.kind != "float":
            return str(int(arg))
        if survives_printing(arg):
            return min(repr(float(arg)), repr(float(f"{arg:.6f}")), str(np.float32(arg)), key=_shortest(arg))
        name = self.constant(float(arg))
        self.constants[name] = None
        return self.named(name)


def _shortest(value: float) -> Callable[[str], float]:
    """Ranks spellings by length, leaving out those that the code generator would not print as `value`."""
    return lambda text: len(text) if np.float32(f"{float(text):.6f}") == np.float32(value) else math.inf
