"""Vector functions in the register API, and the calls that start them."""

from __future__ import annotations

from typing import assert_never

from tiledsl.chips.hardware import VECTOR_BYTES
from tiledsl.dtypes import DType, bool_, f32
from tiledsl.ir import registers
from tiledsl.ir.core import Tile
from tiledsl.ir.expr import ZERO, Expr
from tiledsl.ir.registers import (
    Barrier,
    Compute,
    Function,
    Gather,
    Instruction,
    Load,
    Mask,
    Nest,
    Number,
    Pointer,
    Reg,
    Repeat,
    Scalar,
    Scatter,
    Seam,
    Squeeze,
    Store,
    Weave,
)

from ...names import Names
from . import syntax
from .printer import File, Printer
from .syntax import INDENT, TYPES

_SCALAR_TYPES = {"count": "uint16_t", "i32": "int32_t", "f32": "float"}
_MEMORY = {"load": "VEC_LOAD", "store": "VEC_STORE", "all": "VEC_ALL"}
_UNWRITTEN = "@unwritten"  # the register in which the elements after the last whole block of a run wait
_UNSIGNED = {1: "uint8_t", 2: "uint16_t", 4: "uint32_t"}

# By the bytes of an element that is narrower than its lane.
_UNPACKING = {1: "UNPACK4_B8", 2: "UNPACK_B16"}
_PACKING = {1: "PACK4_B32", 2: "PACK_B32"}

_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_PLAIN = "add sub mul div max min adds muls maxs mins neg abs exp ln sqrt and or xor not select arange"

# The function for each operation; `{type}` is that of the first operand.
CALLS = {
    **{op: op.capitalize() for op in _PLAIN.split()},
    **{op: f"Compare<{{type}}, CMPMODE::{op.upper()}>" for op in _COMPARISONS},
    **{f"{op}s": f"Compares<{{type}}, CMPMODE::{op.upper()}>" for op in _COMPARISONS},
    **{f"reduce_{op}": f"Reduce<Reg::ReduceType::{op.upper()}>" for op in ("sum", "max", "min")},
    "bitand": "And",
    "bitor": "Or",
    "bitxor": "Xor",
    "view": "And",  # of the operand with itself
    "shr": "ShiftRight",
    "ushrs": "ShiftRights",
    "shrs": "ShiftRights",
    "expsub": "ExpSub",
    "muldstadd": "MulDstAdd",
    "muladddst": "MulAddDst",
    "fill": "Duplicate",
    "cast": "Cast<{result}, {type}, {trait}>",
    "unpack": "Cast<{result}, int4x2_t, {trait}>",
    "pack": "Cast<int4x2_t, {type}, {trait}>",
}

# The layout, saturation and rounding of each kind of cast. The saturation agrees with what the kernel sets in CTRL.
_TRAITS = {
    "Widening": ("ZERO", "UNKNOWN", "UNKNOWN"),
    "Narrowing": ("ZERO", "NO_SAT", "CAST_RINT"),
    "ToInteger": ("UNKNOWN", "SAT", "CAST_RINT"),
    "SameWidth": ("UNKNOWN", "UNKNOWN", "CAST_RINT"),
    "ToByte": ("ZERO", "SAT", "CAST_RINT"),
    "ToWiderInteger": ("ZERO", "UNKNOWN", "CAST_RINT"),
}
_TRAIT = """\
constexpr Reg::CastTrait {} = {{
    Reg::RegLayout::{}, Reg::SatMode::{}, Reg::MaskMergeMode::ZEROING, RoundMode::{}}};"""


_UB_POINTER = """\
template <typename T>
__aicore__ inline __ubuf__ T* UbPointer(const LocalTensor<T>& tensor) { return (__ubuf__ T*)tensor.GetPhyAddr(); }"""


def call(out: Printer, function: Function) -> None:
    """Defines the function, unless the file has an equal one, and calls it."""
    file = out.file
    parameters, body = _Definition(file).of(function)
    text = "\n".join((*parameters, *body))
    if text not in file.functions:
        file.functions[text] = name = file.names.fresh(f"compute_{function.label}")
        signature = syntax.wrapped(f"__simd_vf__ inline void {name}(", parameters, ")")
        file.routines.append("\n".join((*signature, "{", *body, "}")))
    if function.nests:
        out.comment(function.nests[-1].span)
    pointers = [_pointer(out, pointer) for pointer in function.pointers]
    scalars = [_scalar(out, scalar) for scalar in function.scalars]
    out.call(f"asc_vf_call<{file.functions[text]}>", *pointers, *scalars)


def _pointer(out: Printer, pointer: Pointer) -> str:
    tensor, ctype = out.at(Tile(pointer.buffer, page=pointer.page)), TYPES[pointer.dtype]
    if ctype != TYPES[pointer.buffer.dtype]:
        return f"(__ubuf__ {ctype}*){tensor}.GetPhyAddr()"
    return f"{out.file.define('UbPointer', _UB_POINTER)}({tensor})"


def _scalar(out: Printer, scalar: Scalar) -> str:
    if isinstance(scalar.value, str):
        return out.name(scalar.value)
    return f"{_SCALAR_TYPES[scalar.kind]}({out.expr(scalar.value)})"


class _Definition:
    """Prints one function."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.names = Names()
        self.lines: list[str] = []
        self.indent = INDENT
        self.lane_bytes = 4
        self.counters: list[set[str]] = [set()]  # by open scope

    def of(self, function: Function) -> tuple[list[str], list[str]]:
        """The parameters, and the lines of the body."""
        parameters = [f"__ubuf__ {TYPES[each.dtype]}* {self.names.of(each.name)}" for each in function.pointers]
        parameters += [f"{_SCALAR_TYPES[each.kind]} {self.names.of(each.name)}" for each in function.scalars]
        for nest in function.nests:
            self.line(syntax.source_comment(nest.span))
            if len(function.nests) == 1:
                self.nest(nest)
            else:
                self.open("{")
                self.nest(nest)
                self.close()
        return parameters, self.lines

    def line(self, text: str) -> None:
        self.lines.append(self.indent + text)

    def open(self, text: str) -> None:
        self.line(text)
        self.indent += INDENT
        self.counters.append(set())

    def close(self) -> None:
        self.indent = self.indent.removesuffix(INDENT)
        self.counters.pop()
        self.line("}")

    def call(self, function: str, *args: str) -> None:
        self.lines += syntax.wrapped(f"Reg::{function}(", args, ");", self.indent)

    def nest(self, nest: Nest) -> None:
        self.lane_bytes = VECTOR_BYTES // nest.lanes
        assigned: dict[DType, dict[str, None]] = {}
        for instruction in registers.walk(nest.body):
            for result in registers.results(instruction):
                assigned.setdefault(result.dtype, {})[self.reg(result)] = None
        for dtype, names in assigned.items():
            ctype = "MaskReg" if dtype is bool_ else f"RegTensor<{TYPES[dtype]}>"
            self.lines += syntax.wrapped(f"Reg::{ctype} ", names, ";", self.indent)
        if any(isinstance(instruction, Seam) for instruction in registers.walk(nest.body)):
            self.line(f"Reg::UnalignRegForStore {self.names.of(_UNWRITTEN)};")
        for instruction in nest.body:
            self.instruction(instruction)

    def instruction(self, instruction: Instruction) -> None:
        match instruction:
            case Compute():
                self.compute(instruction)
            case Load():
                self.load(instruction)
            case Store():
                self.store(instruction)
            case Repeat():
                self.repeat(instruction)
            case Mask(dst, None):
                self.line(f"{self.reg(dst)} = Reg::CreateMask<{self.lane_type}, Reg::MaskPattern::ALL>();")
            case Mask():
                self.update(instruction, self.counter(instruction))
            case Gather(dst, pointer, index, mask):
                result = self.viewed(dst, "uint16_t") if dst.dtype.size == 1 else self.reg(dst)
                self.call("Gather", result, self.base(pointer), self.index(index, pointer), self.reg(mask))
            case Scatter(pointer, index, src, mask):
                source = self.viewed(src, "uint8_t" if pointer.dtype.size == 1 else TYPES[pointer.dtype])
                self.call("Scatter", self.base(pointer), source, self.index(index, pointer), self.reg(mask))
            case Squeeze(dst, pointer, offset, src, mask):
                ctype, held = TYPES[src.dtype], self.names.of(_UNWRITTEN)
                self.call(f"Squeeze<{ctype}, Reg::GatherMaskMode::STORE_REG>", *map(self.reg, (dst, src, mask)))
                store = f"StoreUnAlign<{ctype}, Reg::PostLiteral::POST_MODE_UPDATE>"
                self.call(store, self.address(pointer, offset), self.reg(dst), held)
            case Seam(pointer, offset, ends=True):
                self.call("StoreUnAlignPost", self.address(pointer, offset), self.names.of(_UNWRITTEN))
            case Seam():
                self.call("ClearSpr<SpecialPurposeReg::AR>")
            case Weave(results, sources, size, apart):
                operands = (self.viewed(reg, _UNSIGNED[size]) for reg in (*results, *sources))
                self.call("DeInterleave" if apart else "Interleave", *operands)
            case Barrier(earlier, later):
                self.call(f"LocalMemBar<Reg::MemType::{_MEMORY[earlier]}, Reg::MemType::{_MEMORY[later]}>")
            case _:
                assert_never(instruction)

    @property
    def lane_type(self) -> str:
        return "float" if self.lane_bytes == 4 else "half"

    def expr(self, expr: Expr) -> str:
        return syntax.expression(expr, self.names.of, self.file.helper)

    def reg(self, reg: Reg) -> str:
        return self.names.of(reg.name)

    def viewed(self, reg: Reg, ctype: str) -> str:
        """The same bits as a register of another type."""
        return self.reg(reg) if TYPES[reg.dtype] == ctype else f"(Reg::RegTensor<{ctype}>&){self.reg(reg)}"

    def index(self, index: Reg, pointer: Pointer) -> str:
        return self.viewed(index, _UNSIGNED[max(pointer.dtype.size, 2)])

    def base(self, pointer: Pointer) -> str:
        """The base of a gather or scatter, which have no forms for fp8."""
        name = self.names.of(pointer.name)
        return f"(__ubuf__ uint8_t*){name}" if pointer.dtype.size == 1 else name

    def address(self, pointer: Pointer, offset: Expr) -> str:
        name = self.names.of(pointer.name)
        rows_first = Expr(tuple(sorted(offset.terms, key=lambda term: -abs(term[1]))), offset.const)
        return name if offset == ZERO else f"{name} + {self.expr(rows_first)}".replace("+ -", "- ")

    def counter(self, mask: Mask) -> str:
        """Sets the variable that `UpdateMask` counts down, and declares it if this scope has not."""
        assert mask.count is not None
        name = self.names.of(f"@{mask.dst.name}.left")
        self.line(f"{'' if name in self.counters[-1] else 'uint32_t '}{name} = {self.expr(mask.count)};")
        self.counters[-1].add(name)
        return name

    def update(self, mask: Mask, counter: str) -> None:
        ctype = _UNSIGNED[mask.size] if mask.size else self.lane_type
        self.line(f"{self.reg(mask.dst)} = Reg::UpdateMask<{ctype}>({counter});")

    def repeat(self, loop: Repeat) -> None:
        counter = self.counter(loop.countdown) if loop.countdown else ""
        if loop.unroll > 1:
            self.line(f"#pragma unroll {loop.unroll}")
        var = self.names.of(loop.var)
        self.open(f"for (uint16_t {var} = 0; {var} < {self.expr(loop.trips)}; ++{var}) {{")
        if loop.countdown:
            self.update(loop.countdown, counter)
        for instruction in loop.body:
            self.instruction(instruction)
        self.close()

    def load(self, load: Load) -> None:
        dtype = load.pointer.dtype
        function = "LoadAlign"
        if load.broadcast or dtype.size < self.lane_bytes:
            mode = f"BRC_B{dtype.bits}" if load.broadcast else "UNPACK_B8" if load.paired else _UNPACKING[dtype.size]
            function += f"<{TYPES[dtype]}, Reg::LoadDist::DIST_{mode}>"
        self.call(function, self.reg(load.dst), self.address(load.pointer, load.offset))

    def store(self, store: Store) -> None:
        dtype = store.pointer.dtype
        function, stride = "StoreAlign", [str(store.block_stride)] if store.block_stride else []
        if stride:
            function += f"<{TYPES[dtype]}, Reg::DataCopyMode::DATA_BLOCK_COPY>"
        elif store.first or dtype.size < self.lane_bytes:
            mode = f"FIRST_ELEMENT_B{dtype.bits}" if store.first else _PACKING[dtype.size]
            function += f"<{TYPES[dtype]}, Reg::StoreDist::DIST_{mode}>"
        source = self.viewed(store.src, TYPES[dtype])
        self.call(function, self.address(store.pointer, store.offset), source, *stride, self.reg(store.mask))

    def operand(self, operand: Reg | Number, dtype: DType) -> str:
        if isinstance(operand, Reg | Scalar):
            return self.names.of(operand.name)
        return self.expr(operand) if isinstance(operand, Expr) else syntax.constant(operand, dtype)

    def compute(self, compute: Compute) -> None:
        op, dst, first = compute.op, compute.dst, compute.args[0]
        dtype = first.dtype if isinstance(first, Reg) else dst.dtype
        self.file.makes_narrow_floats |= dst.dtype in syntax.NARROW_FLOATS
        trait = self.trait(dtype, dst.dtype) if op in ("cast", "unpack", "pack") else ""
        function = CALLS[op].format(type=TYPES[dtype], result=TYPES[dst.dtype], trait=trait)
        args = [self.operand(operand, dtype) for operand in (dst, *compute.sources)]
        if op == "shrs":
            args[-1] = f"int16_t({args[-1]})"
        elif op == "ushrs" and isinstance(first, Reg):
            args = [self.viewed(dst, "uint32_t"), self.viewed(first, "uint32_t"), f"int16_t({args[-1]})"]
        elif op == "unpack" and isinstance(first, Reg):
            args[-1] = self.viewed(first, "int4x2_t")
        elif op == "pack":
            args[0] = self.viewed(dst, "int4x2_t")
        elif op == "view" and isinstance(first, Reg):
            args = [self.viewed(each, _UNSIGNED[dst.dtype.size]) for each in (dst, first, first)]
        elif op == "select" and dtype.size == 1:  # which has no form for fp8
            args = [f"(Reg::RegTensor<uint8_t>&){arg}" for arg in args]
        if op not in ("fill", "arange"):
            args.append(self.reg(compute.mask))
        self.call(function, *args)

    def trait(self, source: DType, result: DType) -> str:
        if (source.kind, result.kind) == ("float", "int"):
            name = "ToByte" if result.size < source.size else "ToInteger" if source is f32 else "ToWiderInteger"
        elif source.size == result.size:
            name = "SameWidth"
        else:
            name = "Widening" if result.size > source.size else "Narrowing"
        return self.file.define(name, _TRAIT.format(name, *_TRAITS[name]))
