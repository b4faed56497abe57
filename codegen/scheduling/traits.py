"""What scheduling needs to know of a kernel, at one shape on one chip: its loops, tiles and matmuls."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import prod
from typing import TypeVar

from tiledsl.analysis import dataflow as flow
from tiledsl.chips.hardware import BLOCK_BYTES, LANES, SCALED_STEP
from tiledsl.dtypes import DType
from tiledsl.ir import scheduled as sir
from tiledsl.ir import tile
from tiledsl.ir.statement import Value, walk
from tiledsl.schedule import Schedule

from ..passes.accesses import NARROW_ROW, granule, lane_axis, row_and_col
from ..passes.context import Context, Options
from ..passes.mapping.layout import Layout
from ..passes.tile.cse import eliminate_dead
from ..passes.tile.deal import dealable
from ..passes.tile.fast_math import relaxed
from ..passes.tile.flatten import flatten_axes
from ..passes.tile.microscale import scale_on_cube
from ..passes.tile.pages import paged_nest
from ..passes.tile.rank import reduce_rank
from ..passes.tile.tables import columns_of
from ..passes.tile.tiling import own_knobs, size_tiles
from ..passes.tile.uniform import group_of
from ..passes.tile.updates import splittable
from ..problem import Problem

_Item = TypeVar("_Item")

_MOST_LOWERED = 15_000  # operations, over all the schedules that one search lowers
_FEWEST_LOWERINGS = 4


@dataclass(frozen=True, slots=True)
class Loop:
    """The loops that share one variable name.

    `extent` is the longest of them at this shape, over all pages if a tile can hold several.
    Any tile is legal, but multiples of `granule` waste no lanes.
    `lanes` says that it runs along the last dim of a tensor, and not just of one that holds a value for each row.
    `gathers` says that each lane may need a transfer of its own, unless the tile divides `group`. An index divides
    the positions by `period`, for the quotient or the remainder.
    """

    extent: int
    kind: str  # as `Axis.kind`
    granule: int
    lanes: bool
    reduced: bool
    gathers: bool
    group: int | None
    period: int | None


@dataclass(frozen=True, slots=True)
class Matmul:
    """The loops of one dot. Where an operand is a single row, `m` or `n` is None.

    `bits` is the width of an element in L1, and `scaled` says that scales lie there too.
    """

    m: str | None
    n: str | None
    k: str
    dtype: DType
    bits: int
    scaled: bool

    @property
    def loops(self) -> tuple[str, ...]:
        return tuple(name for name in (self.m, self.n, self.k) if name)

    def granule(self, name: str) -> int:
        """What the cube takes a multiple of, along one of its loops."""
        return SCALED_STEP if self.scaled and name == self.k else granule(self.dtype)


@dataclass(frozen=True, slots=True)
class Traits:
    """A kernel as schedules see it. Loops go by the names of their variables, or by those in `variables`."""

    problem: Problem
    context: Context  # of the kernel with tiles of one lane
    task_loops: tuple[sir.Tasks, ...]
    loops: Mapping[str, Loop]
    variables: Mapping[str, str]  # of the loops that have names of their own
    tasks: tuple[tuple[str, ...], ...]  # the axes of each task loop
    shapes: tuple[tuple[str, ...], ...]  # the axes of each kind of tile, rows first
    vector_shapes: tuple[tuple[str, ...], ...]  # those that the vector cores compute on
    matmuls: tuple[Matmul, ...]
    inner: Mapping[str, int]  # the loops worth stepping through L0, to the number that a step must be a multiple of
    splittable: Mapping[str, tuple[str, ...]]  # to the axes of its task loop
    dealable: Mapping[str, tuple[str, ...]]  # the same, for loops that a `split` needs no merge for
    cores: int  # of the kind that the kernel is launched on
    tensors: tuple[str, ...]  # those that it reads or writes
    is_plain_matmul: bool  # whether it does little but dots, sums and casts

    @property
    def register_loops(self) -> bool:
        return self.problem.chip.features.registers and not self.is_plain_matmul

    @property
    def tile(self) -> dict[str, Loop]:
        return {name: loop for name, loop in self.loops.items() if loop.kind == "tiled"}

    @property
    def ranked(self) -> set[str]:
        """The tiled loops along which a top-k is folded."""
        statements: list[sir.Stmt] = walk(self.task_loops)
        axes = (stmt.axis for stmt in statements if isinstance(stmt, tile.TopK))
        return {self.context.axes[name].knob for name in axes} & self.tile.keys()

    @property
    def loaded(self) -> tuple[str, ...]:
        """The tensors that it reads."""
        return unique(name for stmt in walk(self.task_loops) for name in stmt.effects.reads)

    @property
    def relaxes(self) -> bool:
        """Whether `math fast` changes the kernel."""
        options = self.context.options
        program = eliminate_dead(self.context.program, options)
        return relaxed(program, options) != program

    @property
    def task_axes(self) -> tuple[str, ...]:
        return unique(name for names in self.tasks for name in names)

    def by_task_loop(self) -> list[Traits]:
        """Each task loop as a kernel by itself."""
        if len(self.task_loops) == 1:
            return [self]
        return [_traits(self.problem, self.context, (tasks,), self.variables) for tasks in self.task_loops]

    def size(self, name: str | None, tiles: Mapping[str, int]) -> int:
        """The lanes in one tile of a loop."""
        if name is None:
            return 1
        return self.loops[name].extent if self.loops[name].kind == "whole" else tiles.get(name, 1)

    def lanes(self, shape: Iterable[str], tiles: Mapping[str, int]) -> int:
        return prod(self.size(name, tiles) for name in shape)

    def trips(self, name: str, tiles: Mapping[str, int]) -> int:
        return -(-self.loops[name].extent // max(self.size(name, tiles), 1))

    def task_count(self, tiles: Mapping[str, int]) -> int:
        """The tasks of the largest task loop, with every axis folded."""
        return max((prod(self.trips(name, tiles) for name in names) for names in self.tasks), default=0)

    @property
    def most_lowerings(self) -> int:
        """How many schedules a search may lower. Only a kernel that unrolls to many operations gets that far."""
        return max(_MOST_LOWERED // max(len(walk(self.task_loops)), 1), _FEWEST_LOWERINGS)

    def spare_parts(self, name: str, tiles: Mapping[str, int], cores: int) -> int:
        """Into how many parts a loop can be split before its task loop has more tasks than there are cores."""
        around = self.splittable.get(name) or self.dealable.get(name, ())
        return cores // max(prod(self.trips(other, tiles) for other in around), 1)


def traits_of(problem: Problem, *schedules: Schedule) -> Traits:
    """Task loops that tile one variable each have their own name for it, unless `schedules` use the variable alone.

    Axes are flattened as the first of them that flattens any says, and likewise laid along the lanes.
    """
    kernel, words = reduce_rank(problem.kernel, problem.shape), set(re.split("[ ;=]", " ".join(map(str, schedules))))
    variables = {own: axis.knob for axis, own in own_knobs(kernel).items() if own in words or axis.knob not in words}
    flatten = next((each.flatten for each in schedules if each.flatten), None)
    lanes = next((each.lanes for each in schedules if each.lanes), None)
    schedule = Schedule(tile=dict.fromkeys(variables, 1), flatten=flatten, lanes=lanes)
    options = Options(problem.chip, schedule, problem.shape, problem.strided, problem.back_end)
    program = flatten_axes(size_tiles(kernel, options), options)
    context = Context(scale_on_cube(program, options, any_tile=True), options)
    task_loops = tuple(stmt for phase in context.program.phases for stmt in phase.body if isinstance(stmt, sir.Tasks))
    return _traits(problem, context, task_loops, variables)


def _traits(
    problem: Problem, context: Context, task_loops: tuple[sir.Tasks, ...], variables: Mapping[str, str]
) -> Traits:
    chip, layout = problem.chip, Layout(task_loops, context)
    statements: list[sir.Stmt] = walk(task_loops)

    def names(axes: Iterable[str]) -> tuple[str, ...]:
        return tuple(context.axes[name].knob for name in axes)

    def shape_of(axes: tuple[str, ...]) -> tuple[str, ...]:
        return names(layout.order(axes))

    scaled = {stmt.result: stmt.tensor for stmt in statements if isinstance(stmt, sir.Load) and stmt.scales}

    def matmul_of(dot: tile.Dot) -> Matmul:
        stored = (dot.a in scaled and context.tensors[scaled[dot.a]].packs) or dot.a.dtype
        m, n = row_and_col(shape_of(dot.result.axes), None)
        return Matmul(m, n, context.axes[dot.over].knob, dot.a.dtype, stored.bits, dot.a in scaled)

    matmuls = tuple(matmul_of(dot) for dot in statements if isinstance(dot, tile.Dot))
    shapes = unique(map(shape_of, unique(value.axes for value in flow.defined(task_loops))))
    loops = _loops(statements, shapes, matmuls, context)
    rows = {found.m for found in matmuls}
    return Traits(
        problem=problem,
        context=context,
        task_loops=task_loops,
        loops=loops,
        variables=variables,
        tasks=tuple(names(tasks.axes) for tasks in task_loops),
        shapes=shapes,
        vector_shapes=unique(shape_of(stmt.result.axes) for stmt in statements if isinstance(stmt, tile.Op)),
        matmuls=matmuls,
        inner={name: loops[name].granule for p in matmuls for name in (p.n, p.k) if name and name not in rows},
        cores=chip.cube_cores if matmuls else chip.vector_cores,
        splittable={
            context.axes[loop.axis].knob: names(tasks.axes) for tasks in task_loops for loop, _ in splittable(tasks)
        },
        dealable={
            context.axes[loop.axis].knob: names(tasks.axes) for tasks in task_loops for loop in dealable(tasks, context)
        },
        tensors=unique(stmt.tensor for stmt in statements if isinstance(stmt, sir.Load | sir.Store)),
        is_plain_matmul=bool(matmuls) and all(map(_is_cube_work, statements)),
    )


def unique(items: Iterable[_Item]) -> tuple[_Item, ...]:
    return tuple(dict.fromkeys(items))


def _is_cube_work(stmt: sir.Stmt) -> bool:
    """Whether a statement can be part of a plain matmul, which has no register loops to tune."""
    if isinstance(stmt, tile.Op):
        return stmt.op in ("add", "cast", "broadcast")
    return not isinstance(stmt, tile.Reduce | tile.TopK | tile.Combine | tile.Pos)


def _gathering(load: sir.Load, context: Context) -> list[Value]:
    """The integer tiles of an index, but for one that only finds the bytes of 4-bit elements."""
    packs = context.tensors[load.tensor].packs
    return [at for at in load.index[: -1 if packs and packs.bits == 4 else None] if isinstance(at, Value)]


def _loops(
    statements: list[sir.Stmt], shapes: tuple[tuple[str, ...], ...], matmuls: tuple[Matmul, ...], context: Context
) -> dict[str, Loop]:
    axes = context.axes
    transfers = (stmt for stmt in statements if isinstance(stmt, sir.Load | sir.Store))
    rows = {shape[0] for shape in shapes if len(shape) == 2}
    runs = [
        (found[0], context.index_axes(access.index)) for access in transfers if (found := lane_axis(access, context))
    ]
    lanes = {axes[axis].knob for axis, tiled in runs if len(tiled) == 2 or axes[axis].knob not in rows}
    asked = context.schedule.lanes or ()
    turned = {shape[0] for shape in shapes if len(shape) == 2 and shape[1] in asked}
    lanes = (lanes - turned).union(asked)
    tables = (columns_of(stmt, context) for stmt in statements if isinstance(stmt, sir.Load))
    columns = {axes[table.lane].knob: BLOCK_BYTES // table.size for table in tables if table}
    reduced = {axes[stmt.axis].knob for stmt in statements if isinstance(stmt, tile.Reduce | tile.TopK)} | {
        found.k for found in matmuls
    }
    sources = {value.name: stmt for stmt in statements for value in stmt.results}
    indices = [place for load in statements if isinstance(load, sir.Load) for place in _gathering(load, context)]
    gathers = {axes[axis].knob for place in indices for axis in place.axes}
    groups = {axes[group[0]].knob: group[1] for place in indices if (group := group_of(place, sources))}
    cycles = {axes[cycle[0]].knob: cycle[1] for place in indices if (cycle := group_of(place, sources, "mod"))}
    looped = {name for stmt in statements if isinstance(stmt, sir.Tasks) for name in stmt.axes}
    looped.update(stmt.axis for stmt in statements if isinstance(stmt, sir.Steps))
    written = flow.written(statements)
    nests = (paged_nest(stmt, written, context) for stmt in statements)
    pages = {nest.rows.axis: axes[nest.pages.axis].extent for nest in nests if nest}
    loops = {}
    for name in unique(axis.knob for axis in axes.values() if axis.name in looped or axis.kind == "whole"):
        alike = [axis for axis in axes.values() if axis.knob == name]
        alike = [axis for axis in alike if axis.kind == "tiled"] or alike
        blocks = [found.granule(name) for found in matmuls if name in found.loops]
        extent = max(0, *(context.facts.value(axis.extent * pages.get(axis.name, 1)) for axis in alike))
        block = max(blocks, default=LANES if name in lanes else 1)
        if name in turned:  # narrow rows stay whole, and gathered columns fill a block
            block = extent if 0 < extent <= NARROW_ROW else columns.get(name, block)
        loops[name] = Loop(
            extent,
            alike[0].kind,
            block,
            name in lanes,
            name in reduced,
            name in gathers,
            groups.get(name),
            groups.get(name) or cycles.get(name),
        )
    return loops
