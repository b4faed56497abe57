"""Vector work on a chip without vector registers: calls that read and write whole runs of UB.

Every field is within its width on the chip, every operand starts on a block of 32 bytes (but for the target of
`ReduceRepeat`), and a call of no lanes or no repeats does nothing.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from tiledsl.chips.hardware import VECTOR_BYTES
from tiledsl.errors import Span
from tiledsl.ir.core import Buffer, Move, Pipe, Storage, Work
from tiledsl.ir.expr import Expr
from tiledsl.ir.tile import Side

FIELD_LIMIT = 255  # the most repeats in a call, and the longest stride in blocks

# The calls see more types than the language has. A `u8` may hold eight lanes of a comparison's result.
ELEMENT_BYTES = {"i8": 1, "u8": 1, "f16": 2, "bf16": 2, "i16": 2, "u16": 2, "f32": 4, "i32": 4, "u32": 4}
ELEMENT_BYTES["i4"] = 1  # an end of a cast, whose offset counts bytes though each holds two lanes

Family = Literal[
    "unary", "binary", "scalar", "cast", "fill", "spread", "compare", "select", "reduce", "gather", "sieve"
]

# Each call by its name in Ascend C. The sources of each family are:
#   unary, cast   one view; a cast's `mode` is its rounding: NONE, RINT or ODD
#   binary        two views
#   scalar        a view and a number
#   fill          a number
#   spread        a view, each of whose elements fills one block of the target: 8 in a repeat
#   compare       a view, then a view or a number; the target gets a bit a lane; `mode` is LT, LE, GT, GE, EQ or NE
#   select        those bits, the view taken where they are set, and the view or number taken elsewhere
#   reduce        a view; the target gets an element a repeat, or for `BlockReduce` a block; `mode` is SUM, MAX or MIN
#   gather        a view, and a view of `u32` byte offsets into it
#   sieve         a view, of whose `lanes` the target gets those in a pattern, packed; `mode` is the pattern's number
FAMILIES: dict[str, Family] = {
    **dict.fromkeys(("Exp", "Ln", "Sqrt", "Abs", "Not"), "unary"),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Max", "Min", "And", "Or"), "binary"),
    **dict.fromkeys(("Adds", "Muls", "Maxs", "Mins", "ShiftRight"), "scalar"),
    **dict.fromkeys(("Compare", "Compares"), "compare"),
    "Cast": "cast",
    "Duplicate": "fill",
    "Brcb": "spread",
    "Select": "select",
    "ReduceRepeat": "reduce",
    "BlockReduce": "reduce",
    "Gather": "gather",
    "GatherMask": "sieve",
}


@dataclass(frozen=True, slots=True)
class View:
    """The current slot of `buffer` seen as `element`s, from element `offset` on.

    The strides count blocks from start to start, within a repeat and between repeats. The count form ignores them.
    """

    buffer: Buffer
    element: str
    offset: Expr
    block_stride: int = 1
    repeat_stride: int = 8


@dataclass(frozen=True, slots=True)
class Number:
    """A constant, a float argument by name, or an expression converted to `element`."""

    element: str
    value: float | str | Expr


@dataclass(frozen=True, slots=True)
class Sweep:
    """`var` runs from `start` in steps of `step` while it is below `stop`. The trips need no order among them."""

    var: str
    start: Expr
    stop: Expr
    step: int


@dataclass(frozen=True, slots=True)
class Call(Work):
    """One of `FAMILIES`, issued once for each trip of `sweeps`, the outermost first.

    In the count form `repeats` is None and the call covers `lanes` consecutive elements. In the repeat form it covers
    the first `lanes` elements of each repeat, and leaves the target's others alone.
    """

    name: str
    target: View
    sources: tuple[View | Number, ...]
    lanes: Expr
    repeats: Expr | None
    span: Span
    mode: str = ""
    sweeps: tuple[Sweep, ...] = ()

    @property
    def pipe(self) -> Pipe:
        return Pipe.V

    @property
    def reads(self) -> tuple[Storage, ...]:
        return tuple(source.buffer for source in self.sources if isinstance(source, View))

    @property
    def writes(self) -> tuple[Storage, ...]:
        return (self.target.buffer,)

    @property
    def family(self) -> Family:
        return FAMILIES[self.name]

    @property
    def lane_bytes(self) -> int:
        """The size of the widest element, which sets how many lanes a repeat holds."""
        return max(ELEMENT_BYTES[operand.element] for operand in (self.target, *self.sources))

    @property
    def streams(self) -> tuple[View, View] | None:
        """Its two sources, if they differ and both are read in whole repeats, so that they may meet in a bank."""
        match self.sources[-2:]:
            case View(block_stride=1) as first, View(block_stride=1) as second if first != second:
                return first, second
            case _:
                return None

    def issued(self, values: Mapping[str, int]) -> tuple[int, int]:
        """How many instructions are issued, and the repeats of each, taking every trip to be like the first."""
        instructions = 1
        for sweep in self.sweeps:
            start = sweep.start.evaluate(values)
            instructions *= len(range(start, sweep.stop.evaluate(values), sweep.step))
            values = {**values, sweep.var: start}
        if self.repeats is not None:
            return instructions, self.repeats.evaluate(values)
        return instructions, -(-self.lanes.evaluate(values) * self.lane_bytes // VECTOR_BYTES)


@dataclass(frozen=True, slots=True)
class RowByRow(Work):
    """A move from GM to L1 made as one transfer a row, because its pitch is too long for the transfer's field."""

    move: Move

    @property
    def pipe(self) -> Pipe:
        return self.move.pipe

    @property
    def reads(self) -> tuple[Storage, ...]:
        return self.move.reads

    @property
    def writes(self) -> tuple[Storage, ...]:
        return self.move.writes

    @property
    def side(self) -> Side:
        return self.move.side
