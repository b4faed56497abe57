"""The core IR: what one core does. After lowering every decision is made; emitters print it and the model prices it.

A symbol in an `Expr` names a dim, a stride, an integer argument, a loop variable, a `Let`, a `Delay`, a `ScalarLoad`,
or one of `CORE`, `CORES` and `SUBCORE`. Names are the user's where possible, so emitters must make them safe. Tensors,
arguments and buffers are unique; a variable is never shadowed, but sibling scopes may use one name.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from enum import StrEnum
from functools import cache
from typing import Any, Literal, TypeVar

from tiledsl.chips.hardware import Space as Space
from tiledsl.dtypes import DType
from tiledsl.errors import Span
from tiledsl.ir.expr import ZERO, Expr
from tiledsl.ir.reductions import Atomic
from tiledsl.ir.tile import Argument, Role, Side

CORE = "@core"  # this block's index; in a mixed kernel a cube core and its two vector cores share it
CORES = "@cores"  # the number of blocks launched
SUBCORE = "@subcore"  # 0 or 1, on the vector side of a mixed kernel
CARD = "@card"  # this card's index, in a kernel across cards; it is passed as a dim is
ROUND = "@round"  # the variable of the loop in which task loops take turns, part by part
WORKSPACE = "@workspace"  # the tensor at the head of the memory that peers have mapped

End = Literal["producer", "consumer"]
_Node = TypeVar("_Node")


class Pipe(StrEnum):
    S = "S"
    V = "V"
    MTE1 = "MTE1"
    MTE2 = "MTE2"
    MTE3 = "MTE3"
    M = "M"
    FIX = "FIX"
    ALL = "ALL"


@dataclass(frozen=True, slots=True)
class Tensor:
    """A tensor in GM. Strides count elements; the last is 1. The runtime allocates those whose role is `scratch`.

    In one that is `flattened`, an index may run past the end of its dim, on through the rows that follow.
    Of a `sliced` one the card holds one slice, so its first stride is 0. A `shared` one lies in the card's workspace,
    where peers read it.
    """

    name: str
    role: Role
    dtype: DType
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    bypass_l2: bool = False
    flattened: bool = False
    packs: DType | None = None  # as in the tile IR
    sliced: bool = False
    shared: bool = False


@dataclass(frozen=True, slots=True)
class Buffer:
    """`copies` slots, each of `pages` tiles of `rows` by `cols` elements. `label` is the user's name for its contents.

    - In UB it is row-major, and `cols` is a multiple of 64, so that whole registers may be read from any row.
      The exceptions are only gathered or scattered: single elements and narrow rows, padded to whole blocks.
      With `nz` it is laid out as in L1, though an access of vector work still counts elements row by row.
    - In L1 it is NZ with `rows` rows to a column of fractals. One of `e8m0` holds the scales of an operand instead:
      for every 16 rows, a block for each two columns. An operand of `u8` has two elements of `f4e2m1` in each byte.
    - In L0A, L0B and L0C the sizes are capacities: a tile is packed by the sizes of the step that uses it.
    - In GM it is row-major: a relay between a cube core and its vector cores, in that block's part of `Program.relay`.
    """

    name: str
    label: str
    space: Space
    dtype: DType
    rows: int
    cols: int
    copies: int = 1
    pages: int = 1
    nz: bool = False

    @property
    def page_bytes(self) -> int:
        return self.rows * self.cols * self.dtype.size

    @property
    def slot_bytes(self) -> int:
        return self.pages * self.page_bytes

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(frozen=True, slots=True)
class Tile:
    """The part of a buffer's current slot that starts at `(row, col)` of one page."""

    buffer: Buffer
    row: Expr = ZERO
    col: Expr = ZERO
    page: Expr = ZERO

    @property
    def space(self) -> Space:
        return self.buffer.space

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype


@dataclass(frozen=True, slots=True)
class Window:
    """Rows of a tensor: the first starts at `origin`, each next one `step` further, and they run along the last dim."""

    tensor: Tensor
    origin: tuple[Expr, ...]
    step: tuple[int, ...]

    @property
    def space(self) -> Space:
        return Space.GM

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def peer(self) -> Expr | None:
        """The card that it lies on, if that may be another."""
        return self.origin[0] if self.tensor.shared and self.origin[0].name != CARD else None

    @property
    def offset(self) -> Expr:
        return sum((at * stride for at, stride in zip(self.origin, self.tensor.strides, strict=True)), ZERO)

    @property
    def pitch(self) -> Expr:
        return sum((stride * by for by, stride in zip(self.step, self.tensor.strides, strict=True)), ZERO)


Storage = Buffer | Tensor


def storage(operand: Tile | Window) -> Storage:
    return operand.buffer if isinstance(operand, Tile) else operand.tensor


class Work:
    """A statement that occupies a pipe. Vector work, before and after it is legalised, is defined in other modules."""

    __slots__ = ()

    @property
    def pipe(self) -> Pipe:
        raise NotImplementedError

    @property
    def reads(self) -> tuple[Storage, ...]:
        return ()

    @property
    def writes(self) -> tuple[Storage, ...]:
        return ()

    @property
    def side(self) -> Side | None:
        """The kind of core that runs it; None if any may."""
        return "vector"


_MOVE_PIPES = {Space.GM: Pipe.MTE2, Space.UB: Pipe.MTE3, Space.L1: Pipe.MTE1, Space.L0C: Pipe.FIX}


@dataclass(frozen=True, slots=True)
class Move(Work):
    """Copies `rows` by `cols` elements, counted in the source and at least 1 each.

    - GM to UB and UB to GM. Rows in GM never overlap.
    - GM to L1 and UB to L1 turn rows into NZ, unless they already are.
    - L1 to L0A gives `[m, k]` and L1 to L0B gives `[k, n]`; `transpose` says that the source is `[k, m]` or `[n, k]`.
    - L0C to GM or L1 converts to the target's dtype; `rows` is the `m` of the `Mmad`, unless `height` is.
    - L0C to UB goes to the first vector core or, with `halves`, gives each `ceil(rows / 2)` rows.
    - Into a tensor, an `atomic` one merges with what is there.
    - L1 to L0 may take the operand's `scales` along, which stay beside it for a `scaled` `Mmad`.
    """

    target: Tile | Window
    source: Tile | Window
    rows: Expr
    cols: Expr
    span: Span
    transpose: bool = False
    halves: bool = False
    atomic: Atomic | None = None
    scales: Tile | None = None
    height: Expr | None = None

    @property
    def pipe(self) -> Pipe:
        return _MOVE_PIPES[self.source.space]

    @property
    def reads(self) -> tuple[Storage, ...]:
        return (storage(self.source), self.scales.buffer) if self.scales else (storage(self.source),)

    @property
    def writes(self) -> tuple[Storage, ...]:
        return (storage(self.target),)

    @property
    def side(self) -> Side:
        on_vector = self.source.space is Space.UB or (self.source.space, self.target.space) == (Space.GM, Space.UB)
        return "vector" if on_vector else "cube"


@dataclass(frozen=True, slots=True)
class Clear(Work):
    """Fills one page of an L1 buffer with zeros, or only so many `rows` of it, from the target's."""

    target: Tile
    span: Span
    rows: Expr | None = None

    @property
    def pipe(self) -> Pipe:
        return Pipe.MTE2

    @property
    def writes(self) -> tuple[Storage, ...]:
        return (self.target.buffer,)

    @property
    def side(self) -> Side:
        return "cube"


@dataclass(frozen=True, slots=True)
class Mmad(Work):
    """`acc = a @ b` where `first` holds, else `acc += a @ b`. Sizes are exact and at least 1, so may be ragged.

    A `scaled` one uses the scales that came with its operands, and its `k` is a multiple of 64 elements.
    """

    acc: Tile
    a: Tile
    b: Tile
    m: Expr
    n: Expr
    k: Expr
    first: Expr
    span: Span
    scaled: bool = False

    @property
    def pipe(self) -> Pipe:
        return Pipe.M

    @property
    def reads(self) -> tuple[Storage, ...]:
        return self.a.buffer, self.b.buffer

    @property
    def writes(self) -> tuple[Storage, ...]:
        return (self.acc.buffer,)

    @property
    def side(self) -> Side:
        return "cube"


@dataclass(frozen=True, slots=True)
class ScalarLoad(Work):
    """Defines `name` as one integer element of GM or UB where `when` holds, else as 0 without reading it.

    If the kernel writes the tensor, the scalar unit's cached copy must be dropped first.
    """

    name: str
    source: Tile | Window
    when: Expr
    span: Span

    @property
    def pipe(self) -> Pipe:
        return Pipe.S

    @property
    def reads(self) -> tuple[Storage, ...]:
        return (storage(self.source),)

    @property
    def side(self) -> Side | None:
        return "vector" if isinstance(self.source, Tile) else None


@dataclass(frozen=True, slots=True)
class Let:
    name: str
    value: Expr


@dataclass(frozen=True, slots=True)
class Delay:
    """Defines `name` as what `value` was `trips` executions of this statement ago, or as 0 before there were so many.

    It is a shift register. `value` may mention `name` itself, which makes a counter. The name is unique in its section.
    """

    name: str
    value: Expr
    trips: int


@dataclass(frozen=True, slots=True)
class Pipeline:
    """What an expanded software pipeline leaves on its outermost loop.

    The last `drain` trips start nothing new. The buffers in `keeps` hold values from one trip to another.
    """

    drain: int
    keeps: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Loop:
    """`var` runs from `start`, which is 0 or more, in positive steps while it is below `stop`; perhaps not at all.

    A loop that `continues` shares the stages of the loop around it, so their pipeline does not drain when it ends.
    """

    var: str
    start: Expr
    stop: Expr
    step: Expr
    body: Body
    span: Span
    continues: bool = False
    pipeline: Pipeline | None = None

    @property
    def last_stop(self) -> Expr:
        """Where the trips that start new work end."""
        return self.stop - self.step * self.pipeline.drain if self.pipeline else self.stop


@dataclass(frozen=True, slots=True)
class If:
    condition: Expr
    then: Body
    otherwise: Body = ()


@dataclass(frozen=True, slots=True)
class Acquire:
    """One end of a channel waits for the current slot: the producer until it is free, the consumer until it is full.

    A `paged` channel has no current slot, so `page` names one.
    """

    channel: str
    end: End
    page: Expr = ZERO


@dataclass(frozen=True, slots=True)
class Release:
    """One end of a channel hands the current slot to the other, once its pipe has finished with it."""

    channel: str
    end: End
    page: Expr = ZERO


@dataclass(frozen=True, slots=True)
class Fence:
    """Earlier work on `pipe` finishes before later work on it starts."""

    pipe: Pipe


@dataclass(frozen=True, slots=True)
class GridBarrier:
    """Every core finishes its work so far before any goes on: those of this card, or of all `cards`.

    A core that `publishes` first makes its writes visible to other cards. Nothing follows the `last` barrier.
    """

    cards: bool = False
    publishes: bool = False
    last: bool = False
    one_side: bool = False  # only the vector cores take part


@dataclass(frozen=True, slots=True)
class Stage:
    """In a loop's body: what follows, up to the next `Stage`, runs `lag` trips late. Expanding pipelines removes it."""

    lag: int


@dataclass(frozen=True, slots=True)
class Section:
    """The program of one kind of core."""

    side: Side
    body: Body


Stmt = Work | Let | Delay | Loop | If | Acquire | Release | Fence | GridBarrier | Stage | Section
Body = tuple[Stmt, ...]
_COMPOUND = (Loop, If, Section)


@dataclass(frozen=True, slots=True)
class Channel:
    """A ring of slots that one pipe fills and another empties. Its buffers all have `slots` copies.

    Each core keeps one cursor, the current slot, from 0. It advances after the consumer's `Release`; if the channel
    `crosses` between a cube core and its vector cores, after that core's own `Release`. Every slot starts free
    (a section primes its flags) and ends free (it drains them), so loops of zero trips are safe. A channel that is
    used `once` has no way back, and so no `free` flags.

    `full` and `free` are the flag ids: one for each slot, or one counting flag if the channel crosses. Both vector
    cores take part in every hand-off that crosses. `side` is where the producer runs.

    `turns` divides `buffers` into the sets that take turns with one slot's memory, by giving the size of each.
    A `skewed` channel is held from one stage or trip of a pipeline to another. If one core has several of its slots in
    hand at once, it is also `paged`: the slots are the pages of its buffers, and every use names its page.
    """

    name: str
    producer: Pipe
    consumer: Pipe
    side: Side
    slots: int
    buffers: tuple[str, ...]
    crosses: bool = False
    once: bool = False
    full: tuple[int, ...] = ()
    free: tuple[int, ...] = ()
    turns: tuple[int, ...] = ()
    skewed: bool = False
    paged: bool = False

    @property
    def has_cursor(self) -> bool:
        return self.slots > 1 and not self.paged


@dataclass(frozen=True, slots=True)
class Placement:
    """Slot `i` of a buffer starts at byte `address + i * stride` of its space."""

    buffer: Buffer
    address: int
    stride: int


@dataclass(frozen=True, slots=True)
class Program:
    """A lowered kernel. `body` ends as one section for each kind of core that has work.

    The kernel takes `tensors`, then `arguments`, then `dims` (64-bit: the dims and strides that are not fixed).
    It is right for every call that meets `guards`, launched on `blocks` blocks; 0 blocks means no launch.
    `relay` names the scratch tensor of `[blocks, bytes]` that holds the buffers in GM, if there are any.
    A kernel across `cards` runs on so many at once. For any other, that is 0.
    """

    name: str
    arch: int
    tensors: tuple[Tensor, ...]
    arguments: tuple[Argument, ...]
    dims: tuple[str, ...]
    guards: tuple[Expr, ...]
    blocks: Expr
    schedule: str
    body: Body
    channels: tuple[Channel, ...] = ()
    placements: Mapping[str, Placement] = field(default_factory=dict)
    relay: str | None = None
    notes: tuple[str, ...] = ()
    cards: int = 0

    @property
    def sections(self) -> dict[Side, Body]:
        return {stmt.side: stmt.body for stmt in self.body if isinstance(stmt, Section)}


def rounds_in(body: Body) -> Loop | None:
    """The loop over the parts of chunked task loops, if it is one of these statements."""
    return next((stmt for stmt in body if isinstance(stmt, Loop) and stmt.var == ROUND), None)


def bodies(stmt: Stmt) -> tuple[Body, ...]:
    """The bodies directly inside a statement."""
    if isinstance(stmt, If):
        return stmt.then, stmt.otherwise
    return (stmt.body,) if isinstance(stmt, Loop | Section) else ()


def map_bodies(stmt: Stmt, change: Callable[[Body], Body]) -> Stmt:
    """The statement with `change` applied to each body directly inside it."""
    if isinstance(stmt, If):
        return If(stmt.condition, change(stmt.then), change(stmt.otherwise))
    return replace(stmt, body=change(stmt.body)) if isinstance(stmt, Loop | Section) else stmt


def walk(body: Body) -> list[Stmt]:
    """Every statement in program order, each before those inside it."""
    found: list[Stmt] = []
    for stmt in body:
        found.append(stmt)
        if isinstance(stmt, _COMPOUND):
            for inner in bodies(stmt):
                found += walk(inner)
    return found


_CLOSED = ("str", "int", "bool", "Span", "DType", "Buffer", "Tensor", "tuple[str, ...]", "tuple[int, ...]", "End")


@cache
def _open_fields(kind: Any) -> tuple[str, ...]:
    """The fields of a kind of node in which an expression may lie. Those of a tensor name only dims and strides."""
    if not is_dataclass(kind) or kind in (Tensor, Buffer, Span, DType):
        return ()
    return tuple(each.name for each in fields(kind) if each.type not in _CLOSED)


def symbols(node: object) -> set[str]:
    """The symbols in all expressions of a statement or a body, at any depth."""
    found: set[str] = set()
    pending = [node]
    while pending:
        part = pending.pop()
        kind: Any = type(part)
        if isinstance(part, Expr):
            if part.terms:
                found |= part.symbols()
        elif isinstance(part, tuple):
            pending += part
        else:
            for name in _open_fields(kind):
                pending.append(getattr(part, name))
    return found


def substituted(node: _Node, values: Mapping[str, Expr]) -> _Node:
    """A statement or a body with symbols replaced in all its expressions."""

    def visit(part: Any) -> Any:
        kind: Any = type(part)
        if kind is Expr:
            return part.substitute(values) if part.terms else part
        if kind is tuple:
            items = tuple([visit(item) for item in part])
            return part if all(map(operator.is_, items, part)) else items
        changed = {}
        for name in _open_fields(kind):
            if (new := visit(old := getattr(part, name))) is not old:
                changed[name] = new
        return replace(part, **changed) if changed else part

    result: _Node = visit(node)
    return result


def expand(body: Body, rule: Callable[[Stmt], Iterable[Stmt]]) -> Body:
    """Replaces every statement, innermost first, by those that `rule` gives for it."""

    def inside(inner: Body) -> Body:
        done = (map_bodies(stmt, inside) if isinstance(stmt, _COMPOUND) else stmt for stmt in inner)
        return tuple([new for stmt in done for new in rule(stmt)])

    return inside(body)
