"""The tile IR: what a kernel computes, as structured loops over named axes whose tile sizes are still open.

It is in single-assignment form, for one choice of dtypes. Tensors, dims, scalar arguments, axes and values share one
name space in which every name is unique. A symbol in an `Expr` names one of:

- a dim or an integer scalar argument;
- an axis: its position (for an axis made by `each`, its scalar index);
- an integer or boolean value without axes, such as a scalar load. Such a symbol is "from data".
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from tiledsl.dtypes import DType
from tiledsl.errors import Span
from tiledsl.ir import statement
from tiledsl.ir.expr import Expr
from tiledsl.ir.interface import MOST_AXES as MOST_AXES
from tiledsl.ir.interface import Argument as Argument
from tiledsl.ir.interface import Role as Role
from tiledsl.ir.reductions import REDUCTIONS, Atomic, Reduction
from tiledsl.ir.statement import NAMES_AXES, PURE, Branch, Computation, Directive, Effects, Loop, Statement
from tiledsl.ir.statement import Carry as Carry
from tiledsl.ir.statement import Merge as Merge
from tiledsl.ir.statement import Place as Place
from tiledsl.ir.statement import Value as Value

Side = Literal["cube", "vector"]


@dataclass(frozen=True, slots=True)
class Tensor:
    """One that `packs` a storage dtype is a tensor of its bytes, which the kernel's own statements decode."""

    name: str
    role: Role
    dtype: DType
    shape: tuple[Expr, ...]
    packs: DType | None = None
    sliced: bool = False  # whether its first dim counts cards, each of which holds one slice


@dataclass(frozen=True, slots=True)
class Axis:
    """Positions 0 to `extent`, which depends on dims alone. Schedules know it as `knob`, the user's variable."""

    name: str
    knob: str
    extent: Expr
    kind: Literal["tiled", "each", "whole"]


@dataclass(frozen=True, slots=True)
class Full(Computation):
    """One number in every lane: a constant already rounded to the dtype, or a float argument by name."""

    result: Value
    number: float | str
    span: Span

    @property
    def operands(self) -> tuple[Place, ...]:
        return ()


@dataclass(frozen=True, slots=True)
class Scalar(Computation):
    """An expression without tile axes, as a value of any dtype."""

    result: Value
    expr: Expr
    span: Span

    @property
    def operands(self) -> tuple[Place, ...]:
        return (self.expr,)


@dataclass(frozen=True, slots=True)
class Pos(Computation):
    """The `i32` positions along the result's one axis."""

    result: Value
    span: Span

    @property
    def operands(self) -> tuple[Place, ...]:
        return ()


@dataclass(frozen=True, slots=True)
class Op(Computation):
    """An elementwise operation. Operands share a dtype, but for the condition of `where`, and broadcast by axis.

    The result has the axes of its operands. Only `broadcast` has more; it, `cast` and `view` take one operand.
    """

    result: Value
    op: str
    args: tuple[Value, ...]
    span: Span

    @property
    def operands(self) -> tuple[Place, ...]:
        return self.args


@dataclass(frozen=True, slots=True)
class Load(Computation):
    result: Value
    tensor: str
    index: tuple[Place, ...]
    span: Span

    @property
    def operands(self) -> tuple[Place, ...]:
        return self.index

    @property
    def effects(self) -> Effects:
        return Effects(reads=(self.tensor,))


@dataclass(frozen=True, slots=True)
class Take(Computation):
    """Indexes `source` along a `whole` axis, as a `Load` indexes a dim. A lane that it takes stays dead if it was.

    The result has the other axes of the source, and those of the index.
    """

    result: Value
    source: Value
    axis: str = field(metadata=NAMES_AXES)
    index: Place
    span: Span

    @property
    def operands(self) -> tuple[Place, ...]:
        return self.source, self.index


@dataclass(frozen=True, slots=True)
class Store(Statement):
    """`value` has the tensor's dtype. It and `mask` broadcast to the axes of the index.

    An `atomic` one merges each lane with what the tensor holds, in any order, so its lanes may share an element.
    """

    tensor: str
    index: tuple[Place, ...]
    value: Value
    mask: Value | None
    unique: bool
    span: Span
    atomic: Atomic | None = None

    @property
    def operands(self) -> tuple[Place, ...]:
        return *self.index, self.value, *([self.mask] if self.mask else ())

    @property
    def results(self) -> tuple[Value, ...]:
        return ()

    @property
    def effects(self) -> Effects:
        return Effects(writes=(self.tensor,))


@dataclass(frozen=True, slots=True)
class Reduce(Computation):
    """One of `REDUCTIONS`, over the live lanes of the current tile of `axis`.

    `source` is `f32`, `i32` or `i64`. `where` broadcasts to its axes.
    """

    result: Value
    op: str
    source: Value
    axis: str = field(metadata=NAMES_AXES)
    where: Value | None
    span: Span

    @property
    def reduction(self) -> Reduction:
        return REDUCTIONS[self.op]

    @property
    def operands(self) -> tuple[Place, ...]:
        return (self.source, self.where) if self.where else (self.source,)


@dataclass(frozen=True, slots=True)
class Dot(Computation):
    """Contracts `over`. Any other axis that both operands have is a batch axis, which the result keeps.

    The operands' dtypes agree; the result is `f32` or `i32`.
    """

    result: Value
    a: Value
    b: Value
    over: str = field(metadata=NAMES_AXES)
    span: Span

    @property
    def operands(self) -> tuple[Place, ...]:
        return self.a, self.b


@dataclass(frozen=True, slots=True)
class TopK(Statement):
    """The greatest or least live lanes of the current tile of `axis`, in order along the whole axis `into`.

    `at` has their positions. NaN is the greatest, -0 becomes 0, and ties go to the earlier lane. `prior` is empty, or
    values and positions like the results, whose lanes count as earlier. A lane with a negative position is missing. In
    the results it has -1, and the prior's value or else the identity of the fold. The results are live.

    With `positions`, the source is the result of another such top-k, and those are its `at`.
    """

    values: Value
    at: Value
    source: Value
    axis: str = field(metadata=NAMES_AXES)
    into: str = field(metadata=NAMES_AXES)
    largest: bool
    prior: tuple[Value, ...]
    span: Span
    positions: Value | None = None

    @property
    def operands(self) -> tuple[Place, ...]:
        return self.source, *self.prior, *([self.positions] if self.positions else ())

    @property
    def results(self) -> tuple[Value, ...]:
        return self.values, self.at

    @property
    def effects(self) -> Effects:
        return PURE


@dataclass(frozen=True, slots=True)
class Combine(Statement):
    """A call of a combiner: `body` computes `yields` from `params`, which stand for `args`.

    The first half of `args` is the left operand and the rest the right. Entry `i` of each half, of `yields` and of
    `results` has one dtype and one set of axes. The body holds only `Full`, `Scalar` and `Op`.
    """

    BODIES = ("body",)

    results: tuple[Value, ...] = field()
    args: tuple[Value, ...]
    params: tuple[Value, ...]
    body: Body
    yields: tuple[Value, ...]
    span: Span

    @property
    def operands(self) -> tuple[Place, ...]:
        return self.args

    @property
    def parameters(self) -> tuple[Value, ...]:
        return self.params

    @property
    def effects(self) -> Effects:
        return PURE


@dataclass(frozen=True, slots=True)
class Steps(Loop):
    """An ordered loop over the tiles of `axis`. Lanes outside `start` and `stop` are dead.

    If a bound has a row axis, every reduction, dot and store along `axis` in the body has that axis too.
    """

    axis: Axis
    start: Place | None
    stop: Place | None
    carries: tuple[Carry, ...]
    body: Body
    span: Span

    @property
    def operands(self) -> tuple[Place, ...]:
        return tuple([bound for bound in (self.start, self.stop) if bound is not None])


@dataclass(frozen=True, slots=True)
class If(Branch):
    condition: Expr
    then: Body
    otherwise: Body
    merges: tuple[Merge, ...]
    span: Span


@dataclass(frozen=True, slots=True)
class Tasks(Directive):
    """Independent tasks, one for each combination of tiles. Only a kernel's own body holds these."""

    BODIES = ("body",)

    axes: tuple[Axis, ...]
    body: Body
    span: Span


Pure = Full | Scalar | Pos | Op | Reduce | Dot | TopK | Combine  # what the scheduled IR has too
Definition = Full | Scalar | Pos | Op | Load | Take | Reduce | Dot  # what has one result and no body
Stmt = Pure | Load | Take | Store | Steps | If | Tasks
Body = tuple[Stmt, ...]
walk: Callable[[Body], list[Stmt]] = statement.walk
bodies: Callable[[Stmt], list[Body]] = statement.bodies


class Signature:
    """What a call of a kernel passes, before and after scheduling."""

    __slots__ = ()

    name: str
    tensors: tuple[Tensor, ...]
    arguments: tuple[Argument, ...]
    dims: tuple[str, ...]
    span: Span


@dataclass(frozen=True, slots=True)
class Kernel(Signature):
    """`body` holds task loops and nothing else: what the user computes outside them is repeated inside each."""

    name: str
    tensors: tuple[Tensor, ...]
    arguments: tuple[Argument, ...]
    dims: tuple[str, ...]
    wholes: tuple[Axis, ...]
    body: tuple[Tasks, ...]
    span: Span

    @property
    def cards(self) -> str | None:
        """The dim that counts cards, if the kernel runs on several."""
        return next((tensor.shape[0].name for tensor in self.tensors if tensor.sliced), None)

    @property
    def compiled_in(self) -> set[str]:
        """The dims that a program is right for at one size only: those of whole axes, and the number of cards."""
        return {dim for axis in self.wholes for dim in axis.extent.symbols()}.union([self.cards] if self.cards else ())


def card_axis(tasks: Tasks, cards: str) -> Axis | None:
    """The axis that says on which card a task runs: the first over the cards."""
    return next((axis for axis in tasks.axes if axis.kind == "each" and axis.extent.name == cards), None)


def axes_of(kernel: Kernel) -> dict[str, Axis]:
    """Every axis by name, in program order."""
    found = list(kernel.wholes)
    for stmt in walk(kernel.body):
        if isinstance(stmt, Tasks):
            found += stmt.axes
        elif isinstance(stmt, Steps):
            found.append(stmt.axis)
    return {axis.name: axis for axis in found}
