"""Lowering: the passes that take a kernel and a complete schedule to the core IR, in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from tiledsl.errors import InputError
from tiledsl.ir import core
from tiledsl.ir import scheduled as sir
from tiledsl.ir.expr import le, sym
from tiledsl.schedule import Schedule

from .passes.buffers.bufferise import bufferise
from .passes.buffers.cluster import cluster_vector_work
from .passes.buffers.fuse import fuse
from .passes.buffers.interleave import merge_interleaved
from .passes.buffers.rematerialise import rematerialise
from .passes.buffers.slice_rows import slice_rows
from .passes.buffers.spill import insert_spills
from .passes.buffers.transfers import plan_transfers
from .passes.context import Options
from .passes.core.allocate import allocate
from .passes.core.barriers import insert_barriers
from .passes.core.cards import overlap_chunks, span_cards, stream_chunks
from .passes.core.channels import insert_channels
from .passes.core.fractals import store_operands_in_nz
from .passes.core.holds import shorten_holds
from .passes.core.in_place import update_in_place
from .passes.core.legalise import legalise
from .passes.core.sections import separate_sections
from .passes.mapping.accumulate import accumulate_dots
from .passes.mapping.chunks import chunk_tasks
from .passes.mapping.hazards import order_accesses
from .passes.mapping.layout import assign_layouts
from .passes.mapping.loops import lower_loops
from .passes.mapping.operands import halve_operands
from .passes.mapping.partition import partition
from .passes.mapping.reuse import preload_reused
from .passes.mapping.slice_products import slice_products
from .passes.mapping.subcore import split_subcores
from .passes.mapping.task_map import map_tasks
from .passes.pipelining.depth import deepen_buffers
from .passes.pipelining.expand import expand_pipelines
from .passes.pipelining.schedule import assign_stages
from .passes.tile.collapse import collapse_loops
from .passes.tile.cse import eliminate_common, eliminate_dead
from .passes.tile.deal import deal_loops
from .passes.tile.fast_math import relax_math
from .passes.tile.flatten import flatten_axes
from .passes.tile.forward import forward_stores
from .passes.tile.licm import hoist_invariants
from .passes.tile.masks import apply_masks
from .passes.tile.microscale import scale_on_cube
from .passes.tile.narrow import narrow_comparisons
from .passes.tile.narrow_rows import load_whole_rows
from .passes.tile.nibbles import unpack_nibbles
from .passes.tile.pack import pack_operands
from .passes.tile.pages import stack_pages
from .passes.tile.rank import reduce_rank
from .passes.tile.shorten import shorten_loops
from .passes.tile.split_k import split_reductions
from .passes.tile.tables import gather_on_chip
from .passes.tile.takes import fold_takes
from .passes.tile.task_axes import choose_task_axes
from .passes.tile.tiling import size_tiles
from .passes.tile.uniform import scalarise_indices
from .passes.tile.widen import widen_indices
from .passes.to_core import to_core
from .problem import Problem

SCHEDULED_PASSES: tuple[Callable[[sir.Program, Options], sir.Program], ...] = (
    # Loops and masks
    flatten_axes,
    scale_on_cube,
    widen_indices,
    pack_operands,
    split_reductions,
    deal_loops,
    stack_pages,
    collapse_loops,
    choose_task_axes,
    scalarise_indices,
    shorten_loops,
    apply_masks,
    gather_on_chip,
    load_whole_rows,
    unpack_nibbles,
    narrow_comparisons,
    forward_stores,
    fold_takes,
    eliminate_common,
    eliminate_dead,
    relax_math,
    hoist_invariants,
    # Where the work runs
    assign_layouts,
    accumulate_dots,
    preload_reused,
    order_accesses,
    halve_operands,
    partition,
    split_subcores,
    slice_products,
    merge_interleaved,
    plan_transfers,
    chunk_tasks,
    map_tasks,
    lower_loops,
    # Buffers, stages and fusion
    insert_spills,
    bufferise,
    assign_stages,
    deepen_buffers,
    rematerialise,
    cluster_vector_work,
    fuse,
    slice_rows,
)
CORE_PASSES: tuple[Callable[[core.Program, Options], core.Program], ...] = (
    update_in_place,
    insert_channels,
    separate_sections,
    expand_pipelines,
    store_operands_in_nz,
    legalise,
    shorten_holds,
    allocate,
    insert_barriers,
    stream_chunks,
    overlap_chunks,
    span_cards,
)


def passes(problem: Problem, schedule: Schedule) -> Iterator[tuple[str, sir.Program | core.Program]]:
    """Lowers step by step, and gives the name of each pass with the program after it."""
    options = Options(problem.chip, schedule, problem.shape, problem.strided, problem.back_end, problem.sums_in_order)
    kernel = reduce_rank(problem.kernel, problem.shape)
    yield size_tiles.__name__, (scheduled := size_tiles(kernel, options))
    for scheduled_pass in SCHEDULED_PASSES:
        yield scheduled_pass.__name__, (scheduled := scheduled_pass(scheduled, options))
    yield to_core.__name__, (program := to_core(scheduled, options))
    for core_pass in CORE_PASSES:
        yield core_pass.__name__, (program := core_pass(program, options))


def lower(problem: Problem, schedule: Schedule, *, check: bool = False) -> core.Program:
    """The program for a schedule that leaves nothing open. With `check`, it is verified after each pass."""
    for name, program in passes(problem, schedule):
        if check:
            _verify(name, program, problem)
    assert isinstance(program, core.Program)
    for guard in program.guards:
        if guard.symbols() <= problem.shape.keys() and not guard.evaluate(problem.shape):
            raise InputError(f"this shape is too large for {problem.chip.name}: it needs {guard}", "use smaller dims")
    bands = [guard for dim, (low, high) in problem.bands.items() for guard in (le(low, sym(dim)), le(sym(dim), high))]
    return replace(program, guards=tuple(dict.fromkeys((*program.guards, *bands)))) if bands else program


def format_passes(problem: Problem, schedule: Schedule) -> str:
    """The text of the program after every pass, each under a line that names the pass."""
    from tiledsl.ir.core import text as core_text
    from tiledsl.ir.scheduled import text

    def formatted(program: sir.Program | core.Program) -> str:
        return text.format_program(program) if isinstance(program, sir.Program) else core_text.format_program(program)

    return "\n".join(f"# after {name}\n{formatted(program)}" for name, program in passes(problem, schedule))


def _verify(name: str, program: sir.Program | core.Program, problem: Problem) -> None:
    from tiledsl.ir.core import verify as core_verify
    from tiledsl.ir.scheduled import verify

    try:
        verify.verify(program) if isinstance(program, sir.Program) else core_verify.verify(program, problem.chip)
    except Exception as error:
        error.add_note(f"after the pass {name}")
        raise
