"""Vector work after it is legalised for a chip with vector registers: functions of loops over registers.

A register holds 256 bytes, divided into the `lanes` of the `Nest` that uses it. With 64 lanes, a value narrower than
32 bits sits in the low bytes of its lane, and every mask is made for 32-bit elements. With 128 lanes, values and masks
are 16-bit. Lanes that an instruction's mask leaves out become zero, or are not stored.

Pointers, scalars, loop variables and registers share one name space in a function. A later nest may use the name of
a loop variable again, or that of a register for one of the same dtype.
Inside a function, a symbol in an `Expr` names one of its integer scalars or a loop variable.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from tiledsl.dtypes import DType
from tiledsl.errors import Span
from tiledsl.ir.core import Buffer, Pipe, Work
from tiledsl.ir.expr import Expr

# The operations of `Compute`, by their operands: r is a register, m a mask register, s a `Number`.
OPERATIONS: dict[str, str] = {
    **dict.fromkeys(("add", "sub", "mul", "div", "max", "min", "bitand", "bitor", "bitxor"), "rr"),
    **dict.fromkeys(("adds", "muls", "maxs", "mins"), "rs"),
    "expsub": "rr",  # exp(a - b)
    "muldstadd": "rrr",  # a * b + c, rounded once; `a` is also the result
    "muladddst": "rrr",  # a + b * c, likewise
    "shrs": "rs",  # arithmetic shift to the right
    "shr": "rr",  # likewise, by 0 to 31 bits
    "ushrs": "rs",  # logical shift to the right
    "view": "r",  # the same bits in a register of another dtype
    **dict.fromkeys(("neg", "abs", "exp", "ln", "sqrt"), "r"),
    **dict.fromkeys(("lt", "le", "gt", "ge", "eq", "ne"), "rr"),  # these give masks
    **dict.fromkeys(("lts", "les", "gts", "ges", "eqs", "nes"), "rs"),
    **dict.fromkeys(("and", "or", "xor"), "mm"),
    "not": "m",
    "select": "rr",  # the first operand where the instruction's mask is set, else the second
    "cast": "r",  # to nearest even; IEEE to floats (fp8 is only given what fits); to integers, saturating with NaN to 0
    "unpack": "r",  # the two signed nibbles of the first byte of every four, as `f16`
    "pack": "r",  # the reverse, for `f16` that four bits hold
    "fill": "s",
    "arange": "s",  # the number plus the lane's index
    **dict.fromkeys(("reduce_sum", "reduce_max", "reduce_min"), "r"),  # into lane 0
}


@dataclass(frozen=True, slots=True)
class Reg:
    """A register, or a mask register if `dtype` is `bool_`. It may be assigned more than once."""

    name: str
    dtype: DType


@dataclass(frozen=True, slots=True)
class Pointer:
    """A parameter: the start of one page of a buffer's current slot, as elements of `dtype`.

    That is the buffer's own dtype, but `i8` for `bool_`, and `i32` for the halves of an `i64`.
    """

    name: str
    buffer: Buffer
    page: Expr
    dtype: DType


@dataclass(frozen=True, slots=True)
class Scalar:
    """A parameter that the caller computes: a float argument by name, or an expression of the core IR.

    A `count` is unsigned and 16 bits wide; an `i32` keeps the low 32 bits of its value.
    """

    name: str
    kind: Literal["count", "i32", "f32"]
    value: str | Expr


# A scalar operand, of the type of the instruction's registers: a constant, an `f32` scalar, or an `i32` expression.
Number = float | Scalar | Expr


@dataclass(frozen=True, slots=True)
class Mask:
    """Enables the first `count` lanes, at least one; all of them, at no cost, if there is no count.

    With a `size` it counts elements of so many bytes instead, for a store by blocks or an `unpack`.
    """

    dst: Reg
    count: Expr | None = None
    size: int | None = None


@dataclass(frozen=True, slots=True)
class Load:
    """Reads one element for each lane, from a 32-byte boundary and with no mask; or one element for all lanes.

    A `paired` load reads two bytes for each lane of 32 bits, one into each of its halves.
    """

    dst: Reg
    pointer: Pointer
    offset: Expr
    broadcast: bool = False
    paired: bool = False


@dataclass(frozen=True, slots=True)
class Store:
    """Writes the low bytes of each enabled lane, as many as the pointer's dtype has, from a 32-byte boundary.

    With `first` it writes lane 0 alone, to any element. With a `block_stride` the elements are packed in the register,
    and its 32-byte blocks go so many blocks apart.
    """

    pointer: Pointer
    offset: Expr
    src: Reg
    mask: Reg
    first: bool = False
    block_stride: int = 0


@dataclass(frozen=True, slots=True)
class Gather:
    """Reads the elements that an `i32` register names. Indices of elements under 32 bits fit 16 bits, unsigned."""

    dst: Reg
    pointer: Pointer
    index: Reg
    mask: Reg


@dataclass(frozen=True, slots=True)
class Scatter:
    """Writes the low bytes of each enabled lane to the element that `index` names, as for `Gather`."""

    pointer: Pointer
    index: Reg
    src: Reg
    mask: Reg


@dataclass(frozen=True, slots=True)
class Squeeze:
    """Appends the enabled lanes of `src` to the run of elements at `offset`. They pass through `dst`."""

    dst: Reg
    pointer: Pointer
    offset: Expr
    src: Reg
    mask: Reg


@dataclass(frozen=True, slots=True)
class Seam:
    """Starts the run that `Squeeze` appends to, or writes out its last elements. One run is open at a time."""

    pointer: Pointer
    offset: Expr
    ends: bool = False


@dataclass(frozen=True, slots=True)
class Compute:
    """One of `OPERATIONS`."""

    op: str
    dst: Reg
    args: tuple[Reg | Number, ...]
    mask: Reg

    @property
    def sources(self) -> tuple[Reg | Number, ...]:
        """The operands that a call names besides its result."""
        return self.args[1:] if self.op in ("muldstadd", "muladddst") else self.args


@dataclass(frozen=True, slots=True)
class Weave:
    """Interleaves two registers' elements of `size` bytes into two others; or, `apart`, gives the even and odd ones."""

    results: tuple[Reg, Reg]
    sources: tuple[Reg, Reg]
    size: int
    apart: bool = False


@dataclass(frozen=True, slots=True)
class Barrier:
    """Earlier accesses to UB of one kind finish before later ones of the other. `all` is only paired with itself."""

    earlier: Literal["load", "store", "all"]
    later: Literal["load", "store", "all"]


@dataclass(frozen=True, slots=True)
class Repeat:
    """A hardware loop: `var` is 16 bits wide and runs from 0 to below `trips`, a constant or one `count`.

    With a `countdown`, each trip starts by setting that mask to the first `count - var * lanes` lanes.
    `unroll` is advice to the device compiler.
    """

    var: str
    trips: Expr
    body: tuple[Instruction, ...]
    countdown: Mask | None = None
    unroll: int = 1


Instruction = Mask | Load | Store | Gather | Scatter | Squeeze | Seam | Compute | Weave | Barrier | Repeat


@dataclass(frozen=True, slots=True)
class Nest:
    """The loops of one block. It uses no register of another nest."""

    lanes: int
    body: tuple[Instruction, ...]
    span: Span


@dataclass(frozen=True, slots=True)
class Function(Work):
    """A vector function, and the call that starts it. `label` is a name for people, and need not be unique.

    It is `special` if it does what the other branch of the `If` around it does, but only for the tiles of its own.
    """

    label: str
    pointers: tuple[Pointer, ...]
    scalars: tuple[Scalar, ...]
    nests: tuple[Nest, ...]
    sources: tuple[Buffer, ...]
    targets: tuple[Buffer, ...]
    special: bool = field(default=False, compare=False)

    @property
    def pipe(self) -> Pipe:
        return Pipe.V

    @property
    def reads(self) -> tuple[Buffer, ...]:
        return self.sources

    @property
    def writes(self) -> tuple[Buffer, ...]:
        return self.targets


def results(instruction: Instruction) -> tuple[Reg, ...]:
    """The registers that an instruction writes, apart from those inside it."""
    if isinstance(instruction, Weave):
        return instruction.results
    return (instruction.dst,) if isinstance(instruction, Mask | Load | Gather | Squeeze | Compute) else ()


def walk(body: tuple[Instruction, ...]) -> Iterator[Instruction]:
    """Every instruction in program order; a loop comes first, then its countdown, then its body."""
    for instruction in body:
        yield instruction
        if isinstance(instruction, Repeat):
            if instruction.countdown:
                yield instruction.countdown
            yield from walk(instruction.body)
