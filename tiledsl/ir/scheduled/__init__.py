"""The scheduled IR: a kernel under one schedule, on its way from the tile IR to the core IR.

Tiles have sizes from the start. Pass by pass, dead lanes become masks, each value gets a layout, a memory, a unit and
a view of a buffer, and each statement a stage. All that one pass tells another is in here.

It is in single-assignment form, and shares the tile IR's pure computations. A symbol in an `Expr` names what it does
there, or the origin or length of a tile, a `Let`, a `Counter`, or one of `core.CORE`, `CORES` and `SUBCORE`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from tiledsl.errors import Span
from tiledsl.ir import statement, tile
from tiledsl.ir.core import Buffer
from tiledsl.ir.expr import ZERO, Expr, sym
from tiledsl.ir.reductions import Atomic
from tiledsl.ir.statement import NAMES_AXES, Carry, Computation, Directive, Effects, Merge, Place, Statement, Value

Unit = Literal["scalar", "vector", "cube"]
Lanes = tuple[Expr, Expr]  # from which lane of a tile, to before which


@dataclass(frozen=True, slots=True)
class Axis:
    """Positions 0 to `extent`, in tiles of `size`. The current tile starts at `origin` and has `length` lanes.

    An axis is `spanned` if one tile covers it, so that, like a `whole` one, it has no loop. The tiles of a `parallel`
    axis are independent tasks. `reach` is from where to before where its loop runs, if that is less than the extent.

    The tile of a `part` is a piece of the current tile of the axis that it is `within`, and its positions are that
    axis's. A transfer or a product may pair the two, and then takes just that piece.
    """

    name: str
    knob: str
    extent: Expr
    kind: Literal["tiled", "each", "whole", "spanned", "part"]
    size: int
    origin: Expr
    length: Expr
    parallel: bool = False
    reach: tuple[Expr, Expr] | None = None
    within: str | None = None


class Memory(StrEnum):
    """Where a value is."""

    SCALAR = "scalar"  # an integer in the scalar unit, which is also a symbol
    GM = "gm"  # a `Lookup`, whose lanes the scalar unit works out where they are needed
    REGISTER = "register"  # the result of vector work, which lasts for one block
    RECOMPUTED = "recomputed"  # nowhere: every block that needs it computes it again
    UB = "ub"
    L1 = "l1"
    L0C = "l0c"
    RELAY = "relay"  # in GM, on its way between a cube core and its vector cores


@dataclass(frozen=True, slots=True)
class View:
    """Where a value lies in one page of a buffer: its rows and lanes run along `axes`.

    In UB they are `strides` apart, from `offset`, and `window` limits the last axis as in `vector.Access`.
    """

    buffer: Buffer
    axes: tuple[str, ...]
    strides: tuple[int, ...] = ()
    offset: Expr = ZERO
    page: Expr = ZERO
    window: Lanes | None = None


@dataclass(frozen=True, slots=True)
class Placed(Value):
    """A value after partitioning, in `memory`, where `unit` reads it. Its last axis runs along the lanes.

    After bufferisation it has a view, if it is in a buffer.
    """

    memory: Memory = Memory.REGISTER
    unit: Unit = "vector"
    view: View | None = None

    def __hash__(self) -> int:
        return hash(self.name)


def placed(value: Value) -> Placed:
    """A value of a program that has been partitioned."""
    assert isinstance(value, Placed), f"{value.name} has no memory yet"
    return value


def view_of(value: Value) -> View:
    """The view of a value that has been given a buffer."""
    view = placed(value).view
    assert view is not None, f"{value.name} has no buffer yet"
    return view


@dataclass(frozen=True, slots=True)
class Route:
    """How an access is cut into transfers: `lanes` of each of `axes` are moved, the outer axes first.

    The last axis runs along the tensor's last dim in steps of `step`. If that is 0, every element is a row of its own.
    Gathered rows are an even distance apart within each `run` of so many positions, which is then one transfer.
    If it is `joined`, the rows are whole and adjoin, in GM and in UB, and so are moved as one.
    """

    axes: tuple[str, ...] = field(metadata=NAMES_AXES)
    step: int
    lanes: tuple[Lanes, ...]
    run: int = 1
    joined: bool = False


# What a strided access does about the elements between its own: it leaves them alone, may read them, or covers them.
Gaps = Literal["avoid", "cross", "cover"]
# What an access waits for, since it could overtake it in GM.
Wait = Literal["stores", "all"]


@dataclass(frozen=True, slots=True)
class Scales:
    """Where the scales of an operand of the microscaling cube lie. The last place counts lanes, not groups."""

    tensor: str
    index: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Load(Computation):
    """Reads the elements at which every margin is 0 or more and `mask` holds.

    The others are 0 in L1 or in a scalar, and else anything. Each margin is affine in at most one tile axis. Until
    masks are applied there are no margins, and lanes may be dead.

    One with `scales` is an operand of dots alone, and lies inside its tensor. If that has 4-bit elements, the last
    place counts those, and the result has the dtype that holds them.
    """

    result: Value
    tensor: str
    index: tuple[Place, ...]
    span: Span
    margins: tuple[Expr, ...] = ()
    mask: Value | None = None
    gaps: Gaps = "cross"
    waits: Wait | None = None
    route: Route | None = None
    scales: Scales | None = None

    @property
    def operands(self) -> tuple[Place, ...]:
        scales = self.scales.index if self.scales else ()
        return *self.index, *scales, *self.margins, *_ends(self.route), *([self.mask] if self.mask else ())

    @property
    def effects(self) -> Effects:
        return Effects(reads=(self.tensor, self.scales.tensor) if self.scales else (self.tensor,))


@dataclass(frozen=True, slots=True)
class Store(Statement):
    """Writes the elements at which every margin is 0 or more and `mask` holds. `axes` are those of the index."""

    tensor: str
    index: tuple[Place, ...]
    axes: tuple[str, ...] = field(metadata=NAMES_AXES)
    value: Value
    mask: Value | None
    unique: bool
    span: Span
    margins: tuple[Expr, ...] = ()
    gaps: Gaps = "avoid"
    waits: Wait | None = None
    route: Route | None = None
    atomic: Atomic | None = None

    @property
    def operands(self) -> tuple[Place, ...]:
        return *self.index, *self.margins, *_ends(self.route), self.value, *([self.mask] if self.mask else ())

    @property
    def results(self) -> tuple[Value, ...]:
        return ()

    @property
    def effects(self) -> Effects:
        return Effects(writes=(self.tensor,))


def _ends(route: Route | None) -> list[Expr]:
    return [end for lanes in route.lanes for end in lanes] if route else []


@dataclass(frozen=True, slots=True)
class Read:
    """In a `Lookup`, defines the symbol `name` as one element of an input, or as 0 where a margin is negative."""

    name: str
    tensor: str
    index: tuple[Expr, ...]
    margins: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Lookup(Computation):
    """An index tile of one axis that the scalar unit can work out lane by lane: after `reads`, it is `value`.

    In its expressions the axis stands for the position of the lane.
    """

    result: Value
    reads: tuple[Read, ...]
    value: Expr
    span: Span

    @property
    def operands(self) -> tuple[Place, ...]:
        parts = self.value, *[place for read in self.reads for place in (*read.index, *read.margins)]
        names = {name for part in parts for name in part.symbols()}.difference(read.name for read in self.reads)
        return tuple(map(sym, sorted(names)))

    @property
    def effects(self) -> Effects:
        return Effects(reads=tuple([read.tensor for read in self.reads]))


@dataclass(frozen=True, slots=True)
class Keep(Computation):
    """`new`, but `old` in the lanes where that is dead: what a loop of one trip leaves in a carried value."""

    result: Value
    new: Value
    old: Value
    span: Span

    @property
    def operands(self) -> tuple[Place, ...]:
        return self.new, self.old


@dataclass(frozen=True, slots=True)
class _Unary(Computation):
    result: Value
    source: Value
    span: Span

    @property
    def operands(self) -> tuple[Place, ...]:
        return (self.source,)


@dataclass(frozen=True, slots=True)
class Shift(_Unary):
    """Lane `i` along `axis` takes lane `i - distance` of the source; the first lanes take anything."""

    axis: str = field(metadata=NAMES_AXES)
    distance: int


@dataclass(frozen=True, slots=True)
class Take(Computation):
    """The lanes of a tile that `indices` name along its `axes`. Until masks are applied, it is as in the tile IR.

    Afterwards the indices are `i32` tiles, and it is a gather on chip that gives anything outside the tile. With a
    `group`, the one index is `(lane + phase) // group`. Or they are sums of multiples of axes that stay inside the
    tile, and it only reads with other strides.
    With `nibbles`, the group is 2 and each lane gets its own half of the byte: a signed integer, as an `f16`.
    """

    result: Value
    source: Value
    axes: tuple[str, ...] = field(metadata=NAMES_AXES)
    indices: tuple[Place, ...]
    span: Span
    group: int | None = None
    phase: Expr = ZERO
    nibbles: bool = False

    @property
    def operands(self) -> tuple[Place, ...]:
        return self.source, *self.indices, self.phase

    @property
    def is_strided(self) -> bool:
        return all(isinstance(index, Expr) for index in self.indices)


@dataclass(frozen=True, slots=True)
class Sort(Statement):
    """A stable sort of `f32` keys, each with an `i32` tag, in falling order with NaN first. No key is -0.

    It sorts each row, along `rows`, of all `sources` end to end. Those that are `presorted` are in order already.
    `keys` and `tags` get the first lanes, and -inf and -1 where there are no more. If `tags` is the longer, its further
    lanes are those of a sort in which each source was first cut to no fewer lanes than `keys` has.

    With `bits` it only chooses those lanes, from `i32` keys, as a `sorting.Select` does.
    """

    keys: Value | None
    tags: Value
    sources: tuple[Value, ...]
    source_tags: tuple[Value, ...]
    presorted: tuple[bool, ...]
    rows: tuple[str, ...] = field(metadata=NAMES_AXES)
    span: Span
    bits: int | None = None

    @property
    def operands(self) -> tuple[Place, ...]:
        return *self.sources, *self.source_tags

    @property
    def results(self) -> tuple[Value, ...]:
        return (self.keys, self.tags) if self.keys else (self.tags,)

    @property
    def effects(self) -> Effects:
        return statement.PURE

    def order(self, value: Value) -> tuple[str, ...]:
        """The axes of an operand or a result as the sort unit wants them: the sorted one last."""
        return tuple(sorted(value.axes, key=lambda axis: axis not in self.rows))

    @property
    def axes(self) -> set[str]:
        """Those whose lanes it mixes."""
        return {self.order(value)[-1] for value in (*self.sources, *self.results)}


@dataclass(frozen=True, slots=True)
class Copy(_Unary):
    """A transfer between a cube core and its vector cores. Or one from L0C to L1, which narrows to 16 bits."""


@dataclass(frozen=True, slots=True)
class Spill(_Unary):
    """Vector work that writes its source, broadcast to the result's axes, into the result's buffer in UB."""


@dataclass(frozen=True, slots=True)
class Deinterleave(_Unary):
    """The elements that lie `residue` after those of a load that covers its gaps. It moves nothing."""

    residue: int


@dataclass(frozen=True, slots=True)
class Interleave(Computation):
    """What a store that covers its gaps writes: element `r` of each gap from `parts[r]`. It moves nothing."""

    result: Value
    parts: tuple[Value, ...]
    span: Span

    @property
    def operands(self) -> tuple[Place, ...]:
        return self.parts


@dataclass(frozen=True, slots=True)
class Accumulator(Computation):
    """Declares a sum in L0C: the one kind of value that changes. It can be read once its products have been added."""

    result: Value
    span: Span

    @property
    def operands(self) -> tuple[Place, ...]:
        return ()


@dataclass(frozen=True, slots=True)
class Accumulate(Statement):
    """Adds a product to an accumulator. The first overwrites it instead, on the first trip of each of `loops`.

    For all but the first, `loops` is None. With `renamed`, the product takes the operands as if they had those axes.
    """

    total: Value
    a: Value
    b: Value
    over: str = field(metadata=NAMES_AXES)
    loops: tuple[str, ...] | None = field(metadata=NAMES_AXES)
    span: Span
    renamed: tuple[tuple[str, ...], tuple[str, ...]] | None = None

    @property
    def operands(self) -> tuple[Place, ...]:
        return self.total, self.a, self.b

    @property
    def results(self) -> tuple[Value, ...]:
        return ()

    @property
    def effects(self) -> Effects:
        return Effects(writes=(self.total.name,))


@dataclass(frozen=True, slots=True)
class Let(Directive):
    """Defines a symbol."""

    name: str
    value: Expr
    span: Span

    @property
    def operands(self) -> tuple[Place, ...]:
        return (self.value,)


@dataclass(frozen=True, slots=True)
class Counter(Directive):
    """Defines a symbol that counts the trips of the loop around it, from 0 and modulo `period`."""

    name: str
    period: int
    span: Span


@dataclass(frozen=True, slots=True)
class Extract(Directive):
    """Defines the symbol `name` as an integer that the vector cores computed."""

    name: str
    source: Value
    span: Span

    @property
    def operands(self) -> tuple[Place, ...]:
        return (self.source,)


@dataclass(frozen=True, slots=True)
class Stage(Directive):
    """In a loop: the statements that follow, up to the next `Stage`, run `lag` trips late. Others are in stage 0."""

    lag: int
    span: Span


@dataclass(frozen=True, slots=True)
class Steps(statement.Loop):
    """An ordered loop over the tiles of an axis, as in the tile IR. If `runs`, it is known to have a trip.

    From `start` on, it takes `every` so-manyth tile.
    """

    axis: str = field(metadata=NAMES_AXES)
    start: Place | None
    stop: Place | None
    carries: tuple[Carry, ...]
    body: Body
    span: Span
    runs: bool = False
    every: int = 1

    @property
    def operands(self) -> tuple[Place, ...]:
        return tuple([bound for bound in (self.start, self.stop) if bound is not None])


@dataclass(frozen=True, slots=True)
class Tasks(Directive):
    """Independent tasks, one for each combination of tiles."""

    BODIES = ("body",)

    axes: tuple[str, ...] = field(metadata=NAMES_AXES)
    body: Body
    span: Span


@dataclass(frozen=True, slots=True)
class For(statement.Loop):
    """A loop as one core runs it, like `core.Loop`. Each trip has new tiles of `axes`, whose symbols it defines.

    A loop that `continues` shares the stages of the loop around it.
    """

    var: str
    start: Expr
    stop: Expr
    step: Expr
    axes: tuple[str, ...] = field(metadata=NAMES_AXES)
    carries: tuple[Carry, ...]
    body: Body
    span: Span
    continues: bool = False

    @property
    def operands(self) -> tuple[Place, ...]:
        return self.start, self.stop, self.step


@dataclass(frozen=True, slots=True)
class If(statement.Branch):
    condition: Expr
    then: Body
    otherwise: Body
    merges: tuple[Merge, ...]
    span: Span


@dataclass(frozen=True, slots=True)
class Preload(Directive):
    """A loop over `axis` whose loads stay on chip, a page for each tile, for later loops over that axis to use."""

    BODIES = ("body",)

    axis: str = field(metadata=NAMES_AXES)
    body: Body
    span: Span

    @property
    def results(self) -> tuple[Value, ...]:
        return tuple([stmt.result for stmt in statement.walk(self.body) if isinstance(stmt, Load)])


@dataclass(frozen=True, slots=True)
class Slices(Directive):
    """A loop of `count` trips over the pieces of a tile. What it makes of whole tiles, piece by piece, outlasts it.

    `axes` has the part whose tile it defines. Without one, the pieces are those of a vector core's half.
    """

    BODIES = ("body",)

    var: str
    count: Expr
    axes: tuple[str, ...] = field(metadata=NAMES_AXES)
    body: Body
    span: Span

    @property
    def operands(self) -> tuple[Place, ...]:
        return (self.count,)

    @property
    def results(self) -> tuple[Value, ...]:
        made = (value for stmt in self.body for value in stmt.results)
        return tuple([value for value in made if not any(axis in value.axes for axis in self.axes)])


@dataclass(frozen=True, slots=True)
class Block(Directive):
    """Vector work that is fused into one sweep over the tiles of `axes`. Only what it puts in UB outlasts it."""

    BODIES = ("body",)

    axes: tuple[str, ...] = field(metadata=NAMES_AXES)
    body: tuple[VectorWork, ...]
    span: Span

    @property
    def results(self) -> tuple[Value, ...]:
        return tuple([stmt.result for stmt in self.body if placed(stmt.result).view])


@dataclass(frozen=True, slots=True)
class Call(Directive):
    """Blocks that the vector unit runs as one piece of work."""

    BODIES = ("body",)

    body: tuple[Block, ...]
    span: Span

    @property
    def results(self) -> tuple[Value, ...]:
        return tuple([value for block in self.body for value in block.results])


Transfer = Load | Store
VectorWork = tile.Op | tile.Reduce | Shift | Take | Spill
Stmt = (
    (tile.Pure | Keep | Shift | Take | Sort | Spill)
    | (Load | Store | Lookup | Copy | Deinterleave | Interleave | Accumulator | Accumulate)
    | (Let | Counter | Extract | Stage)
    | (Steps | Tasks | For | If | Preload | Slices | Block | Call)
)
Body = tuple[Stmt, ...]


def mixed_axes(stmt: Stmt) -> tuple[str, ...]:
    """The axes along which vector work reads other lanes than the one that it writes."""
    if isinstance(stmt, Take | Sort):
        return tuple(stmt.axes)
    if isinstance(stmt, tile.TopK):
        return stmt.axis, stmt.into
    return (stmt.axis,) if isinstance(stmt, tile.Reduce | Shift) else ()


@dataclass(frozen=True, slots=True)
class Halves:
    """Each of the two vector cores takes half of the tile of `axis`: `length` rows, after `skipped` others.

    With a `slice`, it takes them so many at a time, and its buffers hold one slice to a page.
    """

    axis: str
    skipped: Expr
    length: Expr
    slice: int | None = None


@dataclass(frozen=True, slots=True)
class Phase:
    """The work between two grid barriers. It ends in its one task loop; before that stands what each core does once.

    In a `paired` phase the two vector cores of a cube core serve its tasks: in `halves`, or else the first alone.
    """

    body: Body
    paired: bool = False
    halves: tuple[Halves, ...] = ()  # no tile has two of their axes


@dataclass(frozen=True, slots=True)
class Program(tile.Signature):
    """A kernel under a schedule. It is right for every call that meets `guards`. `dims` are those not compiled in.

    `declared` has the shapes that callers know, for the tensors in which one dim has taken in those before it.
    """

    name: str
    tensors: tuple[tile.Tensor, ...]
    arguments: tuple[tile.Argument, ...]
    dims: tuple[str, ...]
    axes: Mapping[str, Axis]
    phases: tuple[Phase, ...]
    span: Span
    guards: tuple[Expr, ...] = ()
    blocks: Expr | None = None  # how many to launch, once the tasks are mapped
    declared: Mapping[str, tuple[Expr, ...]] = field(default_factory=dict)
