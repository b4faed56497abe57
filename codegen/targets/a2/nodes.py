"""Turns the nodes of a block into steps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import assert_never

from tiledsl.chips.hardware import BLOCK_BYTES, LANES
from tiledsl.dtypes import bf16, bool_, f16, f32, i8, i16, i32, u8
from tiledsl.errors import Span
from tiledsl.ir.calls import ELEMENT_BYTES, FIELD_LIMIT, Number
from tiledsl.ir.core import Buffer
from tiledsl.ir.vector import Access, Apply, Block, Fold, Iota, Read, Splat, Take, Write

from ..common import values
from ..common.expand import Native, expand
from . import accesses
from .builder import Lanes, Mask, StepBuilder, Value
from .comparisons import Sides, compare_integers, compare_positions, compared_positions
from .folds import fold
from .spreads import widen_spreads
from .steps import COLS, ROWS, Grid, Operand, Step, ceil_div, round_up
from .temporaries import needed
from .weaving import separate_weaves

_UNARY = {"exp": "Exp", "log": "Ln", "sqrt": "Sqrt", "abs": "Abs"}
_BINARY = {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "div": "Div",
    "maximum": "Max",
    "minimum": "Min",
    "shr": "ShiftRight",
    "bitand": "And",
    "bitor": "Or",
}
_LOGIC = ("and", "or", "not")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_ARITHMETIC = ("splat", "add", "sub", "mul", "maximum", "minimum")
_BOTH_WAYS = ((f32, f16), (f32, bf16), (f32, i32), (f16, i8), (f16, u8))


def _where_narrow(mask: values.Value, a: values.Value, b: values.Value) -> values.Value:
    """Sides that are numbers or were just narrowed from `f32` are selected there, where other work may share that."""
    wide = [side.args[0] if side.op == "cast" else side if side.number is None else side.to(f32) for side in (a, b)]
    if all(side.dtype is f32 for side in wide):
        return mask.where(*wide).to(a.dtype)
    return mask.graph.primitive("where", a.dtype, mask, a, b)


# Masks are made on 32-bit lanes only, so that one layout of their bits serves every reader.
NATIVE = Native(
    ops={
        f32: frozenset((*_ARITHMETIC, *_UNARY, *_COMPARISONS, "div", "where", "cast_odd")),
        f16: frozenset((*_ARITHMETIC, "abs")),
        i32: frozenset((*_ARITHMETIC, "shr", *_COMPARISONS, "bitand", "bitor", "where")),
        bool_: frozenset(_LOGIC),
    },
    casts=frozenset(
        (*_BOTH_WAYS, *(pair[::-1] for pair in _BOTH_WAYS), (f16, i32), (bf16, i32), (i16, f32), (i32, i16))
    ),
    rules={
        ("where", f16): _where_narrow,
        ("where", bf16): _where_narrow,
        ("bitxor", i32): lambda a, b: a.apply("bitor", b) - a.apply("bitand", b),
        ("neg", f16): lambda x: x * -1.0,
    },
)


def steps_of(block: Block, names: Iterator[str], saves_room: bool) -> list[Step]:
    """The steps that compute the block, on temporaries that have no place yet. New buffers take `names`.

    Where the bits of a row fill whole blocks, masks that go along rows may need just one call each for the tile.
    """
    given = set(compared_positions(block).values())  # those that expansion adds may wrap
    block = expand(block, NATIVE)
    positions = {name: sides for name, sides in compared_positions(block).items() if sides in given and not saves_room}
    grid = _grid(block)
    block, weaves = separate_weaves(block, grid, names)
    if grid.by_strip and round_up(grid.max_cols, LANES) % (8 * BLOCK_BYTES) == 0:
        steps = _steps(block, replace(grid, by_strip=False), positions, saves_room)
        if all(step.flattened() for step in steps if step.has_bits):
            return steps + weaves
    return _steps(block, grid, positions, saves_room) + weaves


def _steps(block: Block, grid: Grid, positions: Sides, saves_room: bool) -> list[Step]:
    translation = _Translation(StepBuilder(grid, saves_room=saves_room), positions, block.span)
    writes: list[tuple[StepBuilder, Access, Value]] = []
    for node in block.nodes:
        if isinstance(node, Write | Fold):
            writes.append(translation.result(node))
        else:
            translation.define(node)
    overwritten = set(block.writes) if len(writes) > 1 else set()
    writes = [(builder, access, _kept(builder, value, overwritten)) for builder, access, value in writes]
    for builder, access, value in writes:
        accesses.write(builder, access, value, block.span)
    steps = needed(translation.builder.steps)
    return steps if saves_room else widen_spreads(steps)


def _kept(builder: StepBuilder, value: Value, overwritten: set[Buffer]) -> Value:
    """A value that another write might overwrite where it lies, copied out of the way."""
    if isinstance(value, Lanes) and value.array.buffer in overwritten:
        return builder.step("Copy", value.element, value.rank, Operand(value.array, value.element))
    return value


def _grid(block: Block) -> Grid:
    """Masks go by strips where that takes fewer calls, and every row's pitch fits the field of a stride."""
    rows, cols = block.capacity
    pitches = [round_up(cols, LANES) * 4]
    for node in block.nodes:
        if isinstance(node, Read | Write):
            pitches.append(node.access.row_stride * node.access.buffer.dtype.size)
    by_strip = ceil_div(cols, LANES) < rows and max(pitches) <= FIELD_LIMIT * BLOCK_BYTES
    return Grid(block.rows, block.cols, rows, cols, by_strip)


class _Translation:
    def __init__(self, builder: StepBuilder, positions: Sides, span: Span) -> None:
        self.builder, self.positions, self.span = builder, positions, span
        self.values: dict[str, Value] = {}
        self.masks: dict[str, Mask] = {}
        self.takes: dict[str, Take] = {}
        self.before_cast: dict[str, Value] = {}  # of each byte that was made from an `f16`

    def define(self, node: Read | Take | Splat | Iota | Apply) -> None:
        match node:
            case Read():
                self.values[node.name] = accesses.read(self.builder, node.access)
            case Take(nibbles=True):
                self.values[node.name] = accesses.unpack(self.builder, node.access)
            case Take(packs=True):
                self.values[node.name] = accesses.pack(self.builder, node.access)
            case Take():
                self.takes[node.name] = node
                self.values[node.name] = accesses.take(self.builder, node, self.values[node.index])
            case Splat():
                self.values[node.name] = Number(node.dtype.name, node.number)
            case Iota():
                self.values[node.name] = self.builder.iota(ROWS if node.along == "rows" else COLS, node.start)
            case Apply() if node.op in _LOGIC:
                self.masks[node.name] = self.builder.logic(node.op.title(), *(self.masks[arg] for arg in node.args))
            case Apply() if node.op in _COMPARISONS:
                self.masks[node.name] = self._compared(node)
            case Apply():
                self.values[node.name] = self._applied(node)
            case _:
                assert_never(node)

    def _compared(self, node: Apply) -> Mask:
        mode, (a, b) = node.op.upper(), (self.values[arg] for arg in node.args)
        if a.element != "i32":
            return self.builder.compare(mode, a, b)
        sides = self.positions.get(node.name)
        quick = sides and compare_positions(self.builder, mode, *sides, self.span)
        return quick or compare_integers(self.builder, mode, a, b)

    def _applied(self, node: Apply) -> Value:
        if node.op == "where":
            mask, a, b = node.args
            return self.builder.where(self.masks[mask], self.values[a], self.values[b])
        args = [self.values[arg] for arg in node.args]
        if node.op == "cast":
            take = self.takes.get(node.args[0])
            is_wider = take and node.dtype.size == 2 * take.access.buffer.dtype.size and node.dtype.kind == "float"
            if take and is_wider and (wide := accesses.stretched(self.builder, take, node.dtype.name)):
                return wide
            if node.dtype.size == 1:
                self.before_cast[node.name] = args[0]
            return self.builder.cast(args[0], node.dtype.name)
        if node.op == "ushr":
            return self.builder.shift_unsigned(*args)
        if node.op == "view":
            return self.builder.view(args[0], node.dtype.name)
        if node.op == "cast_odd":
            return self.builder.cast(args[0], node.dtype.name, "ODD")
        if node.op in _UNARY:
            return self.builder.unary(_UNARY[node.op], *args)
        return self.builder.binary(_BINARY[node.op], *args)

    def result(self, node: Write | Fold) -> tuple[StepBuilder, Access, Value]:
        """What a node writes and where, with the builder for those lanes."""
        builder, value = self.builder, self.values[node.value]
        if isinstance(node, Write):
            if ELEMENT_BYTES[value.element] == 1:
                value = self.before_cast.get(node.value) or builder.cast(value, "f16")
            return builder, node.access, value
        value = fold(builder, node.op, value, node.along)
        if isinstance(value, Lanes) and value.rank:
            value = Lanes(value.array, COLS)
        results = builder.on(builder.grid.at(ROWS if node.along == "cols" else COLS))
        return results, replace(node.access, row_stride=0, col_stride=1), value
