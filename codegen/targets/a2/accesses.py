"""Reads and writes of the kernel's buffers.

Rows that start on a block are used where they lie, and every second or fourth lane of them is a `GatherMask`. Any
other read is a `Gather`. There is no scatter, so any other write is inverted: each element of the page works out which
lane, if any, falls on it, and gathers that.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product

from tiledsl.chips.hardware import BLOCK_BYTES, LANES
from tiledsl.errors import KernelError, Span
from tiledsl.ir.calls import ELEMENT_BYTES, Number
from tiledsl.ir.expr import ONE, ZERO, Expr, const, lt, maximum, minimum, quot, rem, select
from tiledsl.ir.vector import Access, Take

from .builder import Lanes, Mask, StepBuilder, Value, integer, rank_of
from .groups import can_stretch, stretch
from .steps import COLS, FULL, ROWS, UNIFORM, Array, Grid, Operand, Step, line, round_up, temporary

_FIRST_PATTERN = {2: 1, 4: 3}  # of `GatherMask`, by stride; the next ones start a lane later each


def _is_multiple(value: Expr, unit: int) -> bool:
    return value.const % unit == 0 and all(factor % unit == 0 for _, factor in value.terms)


def _rank(access: Access, grid: Grid) -> int:
    return grid.rank & (ROWS * (access.row_stride != 0) | COLS * (access.col_stride != 0))


def _strides(access: Access, rank: int) -> tuple[int, int]:
    """The strides of the access in the grid of its rank."""
    if rank == FULL:
        return access.row_stride, access.col_stride
    return 0, access.row_stride if rank == ROWS else access.col_stride if rank == COLS else 1


def _array(access: Access, grid: Grid, pitch: int, offset: Expr) -> Array:
    buffer, size = access.buffer, access.buffer.dtype.size
    start = access.page * buffer.page_bytes + offset * size
    return Array(grid, buffer.dtype.name, pitch * size, buffer.page_bytes, buffer, start, exact=True)


def _page(access: Access) -> Array:
    """The whole page, as one row."""
    count = access.buffer.rows * access.buffer.cols
    return _array(access, line(const(count), count), count, ZERO)


def _in_place(access: Access, grid: Grid, rank: int) -> Array | None:
    """The lanes where they lie, if calls can address them there."""
    pitch, stride = _strides(access, rank)
    block = BLOCK_BYTES // access.buffer.dtype.size
    if stride != 1 or pitch < 0 or pitch % block or not _is_multiple(access.offset, block):
        return None
    return _array(access, grid.at(rank), pitch, access.offset)


def _stays_inside(access: Access, array: Array, width: int) -> bool:
    """Whether `width` lanes of every row of the array are known to lie in the page."""
    size = access.buffer.dtype.size
    span = (array.grid.max_rows - 1) * array.pitch + width * size
    return access.offset.value is not None and 0 <= access.offset.value * size <= array.size - span


def _has_whole_repeats(access: Access, array: Array) -> bool:
    """Whether a row can be read in whole repeats without leaving the page."""
    padded = access.buffer.cols % LANES == 0 and array.pitch % (LANES * access.buffer.dtype.size) == 0
    if padded and _is_multiple(access.offset, LANES):
        return True
    return _stays_inside(access, array, round_up(array.grid.max_cols, LANES))


def fills_rows(access: Access, grid: Grid) -> bool:
    """Whether the buffer's rows are those of the lanes, and have no more room than the lanes need."""
    return access.row_stride == access.buffer.cols <= access.col_stride * round_up(grid.max_cols, LANES)


def read(builder: StepBuilder, access: Access) -> Lanes:
    rank = _rank(access, builder.grid)
    array = _in_place(access, builder.grid, rank)
    if array and (access.window is None or _stays_inside(access, array, array.grid.max_cols)):
        if access.buffer.dtype.size == 1 or _has_whole_repeats(access, array):
            return Lanes(array, rank)
        return builder.step("Copy", array.element, rank, Operand(array, array.element))
    return _sieved(builder, access, rank) or _gather_lanes(builder, access, integer(0))


def take(builder: StepBuilder, node: Take, index: Value) -> Lanes:
    return stretched(builder, node, node.access.buffer.dtype.name) or _gather_lanes(builder, node.access, index)


def unpack(builder: StepBuilder, access: Access) -> Lanes:
    """The nibbles of rows of bytes, as `f16`. The cast takes an even number of lanes."""
    rank = _rank(access, builder.grid) | COLS
    source, result = (
        _in_place(replace(access, col_stride=1), builder.grid, rank),
        temporary(builder.grid.at(rank), "f16"),
    )
    assert source
    grid = replace(result.grid, cols=result.grid.cols + rem(result.grid.cols, 2))
    builder.steps.append(Step("Cast", Operand(result, "f16"), (Operand(source, "i4"),), grid, "NONE"))
    return Lanes(result, rank)


def pack(builder: StepBuilder, access: Access) -> Lanes:
    """Pairs of small `i8` as the nibbles of bytes. The cast takes `f16`."""
    grid = builder.grid
    wide = builder.on(replace(grid, cols=grid.cols * 2, max_cols=grid.max_cols * 2))
    halves = wide.cast(read(wide, replace(access, col_stride=1)), "f16")
    result = temporary(grid.at(halves.rank), "u8")
    builder.steps.append(
        Step("Cast", Operand(result, "i4"), (Operand(halves.array, "f16"),), halves.array.grid, "RINT")
    )
    return Lanes(result, halves.rank)


def stretched(builder: StepBuilder, node: Take, element: str) -> Lanes | None:
    """What is taken, widened to `element`, if its groups are then whole blocks and so need no gather."""
    access, grid = node.access, builder.grid
    if not node.group or node.phase != ZERO or access.col_stride or not grid.rank & COLS:
        return None
    rank = _rank(access, grid) | COLS
    source = can_stretch(grid, element, node.group) and _in_place(replace(access, col_stride=1), grid, rank)
    return stretch(builder, source, element, node.group, rank) if source else None


def _gather_lanes(builder: StepBuilder, access: Access, index: Value) -> Lanes:
    page, own = _page(access), _rank(access, builder.grid)
    is_bytes, rank = access.buffer.dtype.size == 1, own | rank_of(index)
    source = builder.on(page.grid).cast(Lanes(page, COLS), "f16").array if is_bytes else page
    if own == FULL and index == integer(0) and (table := _strided_offsets(builder, access, source)):
        found = _gather_at(builder, source, table, rank)
    else:
        rows, cols = (builder.iota(along & own, ZERO) for along in (ROWS, COLS))
        terms = [(rows, access.row_stride), (cols, access.col_stride), (index, 1)]
        found = _gather(builder, source, terms, access.offset, rank)
    return builder.cast(found, page.element) if is_bytes else found


def _strided_offsets(builder: StepBuilder, access: Access, source: Array) -> Lanes | None:
    """The byte offsets of an access whose corners all lie in its page, as a transposition's do.

    They need no clamp, and so only one step over the whole tile. The padding of a row repeats its last offset.
    """
    grid, start, size = builder.grid, access.offset.value, ELEMENT_BYTES[source.element]
    reaches = (0, (grid.max_rows - 1) * access.row_stride), (0, (grid.max_cols - 1) * access.col_stride)
    if start is None or not all(0 <= start + sum(corner) < source.grid.max_cols for corner in product(*reaches)):
        return None
    width = round_up(grid.max_cols, LANES)
    padded = builder.on(replace(grid, cols=const(width), max_cols=width))
    rows, cols = (padded.iota(along, ZERO) for along in (ROWS, COLS))
    cols = padded.binary("Min", cols, integer(grid.max_cols - 1)) if width > grid.max_cols else cols
    down = padded.affine(rows, access.row_stride * size, start * size)
    return padded.binary("Add", down, padded.affine(cols, access.col_stride * size))


def _sieved(builder: StepBuilder, access: Access, rank: int) -> Lanes | None:
    """`GatherMask` takes the rows as one, and packs what it keeps."""
    grid, element, size = builder.grid.at(rank), access.buffer.dtype.name, access.buffer.dtype.size
    pitch, stride = _strides(access, rank)
    if stride not in _FIRST_PATTERN or size == 1 or access.window:
        return None
    residue, block, result = access.offset.const % stride, BLOCK_BYTES // size, temporary(grid, element)
    if not _is_multiple(access.offset - residue, block):
        return None
    if rank == FULL and pitch * size != result.pitch * stride:
        if pitch % (stride * block) or not stride * grid.max_cols <= pitch <= 2 * stride * result.pitch // size:
            return None
        result = Array(grid, element, pitch * size // stride, grid.max_rows * pitch * size // stride)
    lanes = line((grid.rows - 1) * pitch + grid.cols * stride, (grid.max_rows - 1) * pitch + grid.max_cols * stride)
    source = Operand(_array(access, lanes, pitch, access.offset - residue), element, "whole")
    pattern = str(_FIRST_PATTERN[stride] + residue)
    builder.steps.append(Step("GatherMask", Operand(result, element), (source,), lanes, pattern))
    if result.pitch == round_up(grid.max_cols, LANES) * size:
        return Lanes(result, rank)
    return builder.step("Copy", element, rank, Operand(result, element))


def _gather(builder: StepBuilder, source: Array, terms: list[tuple[Value, int]], offset: Expr, rank: int) -> Lanes:
    """The element of `source` at `offset` plus each value times its stride, or some element where there is none."""
    size = ELEMENT_BYTES[source.element]
    total: Value = integer(offset)
    for value, stride in terms:
        if value != integer(0) and stride:
            scaled = builder.affine(value, stride)
            total = scaled if total == integer(0) else builder.binary("Add", total, scaled)
    # The padding between rows is gathered too, so it must come out in range and aligned whatever it held.
    last = (source.grid.rows - 1) * (source.pitch // size) + source.grid.cols - 1
    table = builder.binary("Mul", builder.clamp(builder.broadcast(total, rank), last), integer(size))
    return _gather_at(builder, source, table, rank)


def _gather_at(builder: StepBuilder, source: Array, table: Lanes, rank: int) -> Lanes:
    whole = Operand(source, source.element, "whole")
    return builder.step("Gather", source.element, rank, whole, Operand(table.array, "u32"))


def write(builder: StepBuilder, access: Access, value: Value, span: Span) -> None:
    """Writes the value, which for a buffer of bytes is an `f16`: only `Cast` handles bytes."""
    grid = builder.grid
    rank = _rank(access, grid)
    first, stop = access.window or (ZERO, grid.cols)
    first, stop = maximum(first, 0), minimum(stop, grid.cols)
    array = _in_place(access, grid, rank)
    _, stride = _strides(access, rank)
    block = BLOCK_BYTES // access.buffer.dtype.size
    if array and not access.window:
        array.exact = not (rank == FULL and access.offset == ZERO and fills_rows(access, grid))
        _store(builder, array, value, rank, shared=_has_whole_repeats(access, array))
    elif (
        rank != FULL and not access.window and stride > 0 and _is_multiple(access.offset, block) and not stride % block
    ):
        lanes = grid.at(rank)
        column = Grid(lanes.cols, ONE, lanes.max_cols, 1)
        if isinstance(value, Lanes) and value.rank:
            value = Lanes(value.array, ROWS)
        _store(builder.on(column), _array(access, column, stride, access.offset), value, FULL, shared=False)
    else:
        _scatter(builder, access, builder.broadcast(value, rank), (first, stop), span)


def _store(builder: StepBuilder, array: Array, value: Value, rank: int, *, shared: bool) -> None:
    """`shared` lets the value be computed in the array, and read from it, in place of a temporary."""
    target = Operand(array, array.element)
    if array.element != value.element:
        step = Step("Cast", target, (builder.operand(value, rank),), array.grid, "RINT")
    elif isinstance(value, Number):
        step = Step("Duplicate", target, (value,), array.grid)
    else:
        step = Step("Copy", target, (builder.operand(value, rank),), array.grid, "shared" * shared)
    builder.steps.append(step)


@dataclass(frozen=True, slots=True)
class _Run:
    """`count` lanes of a value, `source_stride` apart, which fall `stride` apart along one direction of a page."""

    count: Expr
    stride: int
    source_stride: int


def _scatter(builder: StepBuilder, access: Access, value: Lanes, window: tuple[Expr, Expr], span: Span) -> None:
    page = _page(access)
    first, stop = window
    skipped = first if value.rank & COLS else ZERO
    start = access.offset + first * access.col_stride
    grid, runs = _runs(builder.grid, access, value, stop - first, span)
    origins = {COLS: start} if len(runs) == 1 else {ROWS: quot(start, grid.cols), COLS: rem(start, grid.cols)}
    in_step = len(runs) == 2 and runs[ROWS].stride == 1 and origins[ROWS] == ZERO and not access.window
    if in_step:  # lane r falls on row r, so the other rows need not be visited
        grid = replace(grid, rows=runs[ROWS].count)
    elif len(runs) == 1 and runs[COLS].stride > 0 and not access.window:  # nor need what follows the last lane
        grid = replace(grid, cols=start + (runs[COLS].count - 1) * runs[COLS].stride + 1)
    target = builder.on(page.grid).cast(Lanes(page, COLS), "f16").array if access.buffer.dtype.size == 1 else page
    flat = target.grid
    target.grid, target.pitch = grid, grid.max_cols * ELEMENT_BYTES[target.element]

    inverse = builder.on(grid)
    terms: list[tuple[Value, int]] = []
    hits: list[Mask] = []
    for along, run in runs.items():
        origin = origins[along]
        if along == ROWS and in_step:
            terms.append((inverse.iota(ROWS, ZERO), run.source_stride))
            continue
        if access.window:  # an empty one leaves a single lane, which falls before the page
            origin, run = select(lt(first, stop), origin, -1), replace(run, count=select(lt(first, stop), run.count, 1))
        lane, hit = _lane_at(inverse, inverse.iota(along, -origin), run)
        terms.append((lane, run.source_stride))
        hits.append(hit)
    rank = FULL if len(runs) == 2 else COLS
    arriving = _gather(inverse, value.array, terms, skipped, rank)
    hit = inverse.logic("And", *hits) if len(hits) == 2 else hits[0]
    inverse.select(target, rank, hit, arriving, Lanes(target, rank))
    if target is not page:
        builder.steps.append(Step("Cast", Operand(page, page.element), (Operand(target, "f16"),), flat, "RINT"))


def _runs(grid: Grid, access: Access, value: Lanes, cols: Expr, span: Span) -> tuple[Grid, dict[int, _Run]]:
    """The page as a grid, and the run of lanes along each of its directions."""
    buffer = access.buffer
    down = _Run(grid.rows, access.row_stride, value.array.pitch // ELEMENT_BYTES[value.element])
    across = _Run(cols, access.col_stride, 1)
    if value.rank != FULL:
        only = {ROWS: replace(down, source_stride=1), COLS: across, UNIFORM: _Run(ONE, 1, 1)}[value.rank]
        return _page(access).grid, {COLS: only}
    major, minor = sorted((down, across), key=lambda run: (run.stride % buffer.cols != 0, -abs(run.stride)))
    # Where each lane has a row of the buffer to itself, several of those rows make one of the grid.
    width = buffer.cols if minor.stride % buffer.cols else abs(major.stride)
    height, left_over = divmod(buffer.rows * buffer.cols, width)
    if major.stride % buffer.cols or left_over:
        cause = f"this chip cannot write {buffer.label} with strides of {down.stride} and {across.stride} elements"
        raise KernelError(cause, "index each dim of the tensor with one axis at most", span)
    page = Grid(const(height), const(width), height, width)
    return page, {ROWS: replace(major, stride=major.stride // width), COLS: minor}


def _lane_at(builder: StepBuilder, distance: Value, run: _Run) -> tuple[Value, Mask]:
    """The lane nearest to a distance from the first, and whether it falls exactly there."""
    if abs(run.stride) == 1:
        lane = builder.affine(distance, run.stride)
    else:
        scaled = builder.binary("Mul", builder.cast(distance, "f32"), Number("f32", 1 / run.stride))
        lane = builder.cast(scaled, "i32")
    lane = builder.clamp(lane, run.count - 1)
    return lane, builder.compare("EQ", builder.affine(lane, run.stride), distance)
