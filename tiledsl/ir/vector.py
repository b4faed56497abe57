"""Vector work before it is legalised: blocks of dataflow over a tile in UB, the same for every architecture."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from tiledsl.dtypes import DType
from tiledsl.errors import Span
from tiledsl.ir.core import Buffer, Pipe, Work
from tiledsl.ir.expr import ZERO, Expr
from tiledsl.ir.reductions import FoldName

Direction = Literal["rows", "cols"]


@dataclass(frozen=True, slots=True)
class Access:
    """Lane `(r, c)` of a block is element `offset + r * row_stride + c * col_stride` of one page of `buffer`.

    A stride of 0 broadcasts. The usual access has offset 0, a row stride of 0, 1 or the buffer's pitch and a column
    stride of 0 or 1; transposed, strided, reversed and shifted tiles have others.

    `window` is the range of columns that exist in the buffer, if not all do. Outside it the formula may leave the
    buffer: a read must not follow it there and gives any value, and a write skips the lane.
    """

    buffer: Buffer
    row_stride: int
    col_stride: int
    offset: Expr = ZERO
    page: Expr = ZERO
    window: tuple[Expr, Expr] | None = None


@dataclass(frozen=True, slots=True)
class Read:
    """Its dtype is the buffer's. `bool_` is one byte, 0 or 1."""

    name: str
    access: Access


@dataclass(frozen=True, slots=True)
class Take:
    """A `Read` in which each lane looks further on by its `index`, an `i32`. Outside the page it gives any value.

    With a `group`, the index in column `c` is `(c + phase) // group`, where the phase is from 0 to below the group.
    A target that needs no more than that drops the index.

    With `nibbles` it has no index. The rows are bytes that start on a block, and column `c` gets the signed integer in
    nibble `c` of its row, as an `f16`. One that `packs` is the reverse: the rows are `i8` from -8 to 7, in whole
    registers, and column `c` gets elements `2 * c` and `2 * c + 1` as the nibbles of a `u8`.
    """

    name: str
    access: Access
    index: str
    group: int | None = None
    phase: Expr = ZERO
    nibbles: bool = False
    packs: bool = False


@dataclass(frozen=True, slots=True)
class Splat:
    """One number in every lane: a constant, a float argument by name, or an expression converted to `dtype`."""

    name: str
    dtype: DType
    number: float | str | Expr


@dataclass(frozen=True, slots=True)
class Iota:
    """The `i32` value `start + r` along rows, or `start + c` along columns."""

    name: str
    along: Direction
    start: Expr


@dataclass(frozen=True, slots=True)
class Apply:
    """An elementwise operation of the tile IR, giving `dtype`."""

    name: str
    dtype: DType
    op: str
    args: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Write:
    access: Access
    value: str


@dataclass(frozen=True, slots=True)
class Fold:
    """Reduces an `f32` or `i32` value: along columns to one element a row, or along rows to one element a column.

    The results are consecutive in `access`. The folds of one block all run the same way.
    """

    access: Access
    op: FoldName
    value: str
    along: Direction


Node = Read | Take | Splat | Iota | Apply | Write | Fold


def operands(node: Node) -> tuple[str, ...]:
    """The nodes that a node reads."""
    if isinstance(node, Take):
        return (node.index,) if node.index else ()
    return node.args if isinstance(node, Apply) else (node.value,) if isinstance(node, Write | Fold) else ()


@dataclass(frozen=True, slots=True)
class Block:
    """Evaluates `nodes` in order on `rows` by `cols` lanes: at least 1 each, and at most `capacity`.

    Lanes may hold anything, NaN and poison included, where their result is not used. A block that reads and writes
    one buffer does both at the same lane, reads first. `hoist` asks for full registers and a masked tail.

    A write may leave anything in lanes that are within the capacity but not live, and in the padding of a buffer that
    is only as wide as they need. The `spent` buffers are read here for the last time, so they may be overwritten.
    With `in_order`, zeros after the live lanes or rows must change no bit of a sum.
    """

    rows: Expr
    cols: Expr
    capacity: tuple[int, int]
    nodes: tuple[Node, ...]
    hoist: bool
    span: Span
    spent: tuple[str, ...] = ()
    in_order: bool = False

    @property
    def reads(self) -> tuple[Buffer, ...]:
        return tuple(node.access.buffer for node in self.nodes if isinstance(node, Read | Take))

    @property
    def writes(self) -> tuple[Buffer, ...]:
        return tuple(node.access.buffer for node in self.nodes if isinstance(node, Write | Fold))


@dataclass(frozen=True, slots=True)
class Vector(Work):
    """Blocks in order; each sees what the earlier ones wrote. Node names are unique within a block."""

    blocks: tuple[Block, ...]
    unroll: int
    special: bool = field(default=False, compare=False)  # as in `registers.Function`

    @property
    def pipe(self) -> Pipe:
        return Pipe.V

    @property
    def reads(self) -> tuple[Buffer, ...]:
        return tuple(buffer for block in self.blocks for buffer in block.reads)

    @property
    def writes(self) -> tuple[Buffer, ...]:
        return tuple(buffer for block in self.blocks for buffer in block.writes)
