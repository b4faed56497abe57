"""The translation from the scheduled IR to the core IR. Every decision has been made; this spells it out."""

from __future__ import annotations

from itertools import chain, groupby
from typing import assert_never

from tiledsl.analysis import dataflow as flow
from tiledsl.chips.links import HEAD_BYTES
from tiledsl.dtypes import i8
from tiledsl.ir import core, tile
from tiledsl.ir import expr as ex
from tiledsl.ir import scheduled as sir
from tiledsl.ir.expr import ONE, ZERO, Expr
from tiledsl.ir.interface import stride_name
from tiledsl.ir.scheduled import Memory, placed, view_of
from tiledsl.ir.statement import walk

from ..accesses import remote_reads
from ..context import Context, Options
from ..core.fractals import with_fresh_operands
from ..mapping.subcore import Subcore
from .blocks import Blocks
from .cube import Cube
from .dma import Dma
from .sorts import merge_sort, select


def to_core(program: sir.Program, options: Options) -> core.Program:
    """One body for both kinds of core, without hand-offs. A buffer that passes between pipes is written, then read."""
    context = Context(program, options)
    shared = {read.tensor for phase in program.phases for read in remote_reads(phase.body, context)}
    tensors = {tensor.name: _tensor(tensor, tensor.name in shared, context) for tensor in program.tensors}
    if shared:
        tensors[core.WORKSPACE] = core.Tensor(
            core.WORKSPACE, "scratch", i8, (ex.const(HEAD_BYTES),), (ONE,), shared=True
        )
    strides = [str(stride) for each in tensors.values() if each.name in options.strided for stride in each.strides[:-1]]
    strides = [name for name in strides if not name.isdigit()]
    body: list[core.Stmt] = []
    for is_chunked, phases in groupby(program.phases, lambda phase: core.ROUND in flow.all_symbols(phase.body)):
        parts = [(*_translated(phase, tensors, context), core.GridBarrier()) for phase in phases]
        work = tuple(chain.from_iterable(parts))
        if is_chunked:
            work = core.Loop(core.ROUND, ZERO, program.axes[core.ROUND].extent, ONE, work, program.span), work[-1]
        body += work
    card = program.axes.get(core.CARD)
    return core.Program(
        program.name,
        options.chip.arch,
        tuple(tensors.values()),
        program.arguments,
        (*program.dims, *strides, *([core.CARD] if card else ())),
        context.facts.guards,
        program.blocks or ZERO,
        str(options.schedule),
        tuple(body[:-1]),
        cards=card.extent.const if card else 0,
    )


def _translated(phase: sir.Phase, tensors: dict[str, core.Tensor], context: Context) -> core.Body:
    body = _Translation(phase, tensors, context).body(phase.body)
    return with_fresh_operands(body, context.names) if context.options.sends_only_nz else body


def _tensor(tensor: tile.Tensor, is_shared: bool, context: Context) -> core.Tensor:
    declared = context.program.declared
    shape = tuple(map(context.facts.tidy, declared.get(tensor.name, tensor.shape)))
    strides = [ONE] * len(shape)
    for dim in reversed(range(len(shape) - 1)):
        given = tensor.name in context.options.strided
        strides[dim] = ex.sym(stride_name(tensor.name, dim)) if given else strides[dim + 1] * shape[dim + 1]
    bypass = context.schedule.l2.get(tensor.name) == "bypass"
    if tensor.sliced:
        strides[0] = ZERO
    transfers = (
        stmt for phase in context.program.phases for stmt in walk(phase.body) if isinstance(stmt, sir.Transfer)
    )
    is_joined = any(each.tensor == tensor.name and each.route and each.route.joined for each in transfers)
    traits = bypass, tensor.name in declared or is_joined, tensor.packs, tensor.sliced, is_shared
    return core.Tensor(tensor.name, tensor.role, tensor.dtype, shape, tuple(strides), *traits)


class _Translation:
    def __init__(self, phase: sir.Phase, tensors: dict[str, core.Tensor], context: Context) -> None:
        self._context, self._subcore = context, Subcore(phase, context)
        self._sources = sources = flow.definitions(phase.body)
        self._uses = flow.use_counts(phase.body)
        self._dma = Dma(tensors, sources, self._subcore, context)
        self._cube = Cube(tensors, self._subcore, context)
        self._blocks = Blocks(phase.body, sources, self._subcore, context)
        self._firsts: dict[str, Expr] = {}  # for each axis whose loop is open: whether this is its first trip

    def body(self, body: sir.Body) -> core.Body:
        return tuple([part for stmt in body for part in self._statement(stmt)])

    def _statement(self, stmt: sir.Stmt) -> core.Body:
        match stmt:
            case sir.Load():
                return self._dma.load(stmt)
            case sir.Store():
                return self._cube.store(stmt) if placed(stmt.value).unit == "cube" else self._dma.store(stmt)
            case sir.Copy():
                return self._cube.copy(stmt)
            case sir.Accumulate():
                first = ex.FALSE if stmt.loops is None else ex.all_of(self._firsts[axis] for axis in stmt.loops)
                load = self._sources[stmt.a.name]
                return self._cube.multiply(stmt, first, scaled=isinstance(load, sir.Load) and bool(load.scales))
            case sir.Call():
                return self._blocks.call(stmt)
            case sir.Sort() if stmt.bits:
                return select(stmt, self._subcore, self._context)
            case sir.Sort():
                return merge_sort(stmt, self._uses, self._subcore, self._context)
            case sir.Let():
                return (core.Let(stmt.name, stmt.value),)
            case sir.Counter():
                return (core.Delay(stmt.name, ex.rem(ex.sym(stmt.name) + 1, stmt.period), 1),)
            case sir.Extract():
                source = core.Tile(view_of(stmt.source).buffer)
                return (core.ScalarLoad(stmt.name, source, self._subcore.computes(()), stmt.span),)
            case sir.Stage():
                return (core.Stage(stmt.lag),)
            case sir.For():
                self._firsts.update(dict.fromkeys(stmt.axes, ex.eq(ex.sym(stmt.var), stmt.start)))
                body = self.body(stmt.body)
                return (core.Loop(stmt.var, stmt.start, stmt.stop, stmt.step, body, stmt.span, stmt.continues),)
            case sir.If():
                then, otherwise = self.body(stmt.then), self.body(stmt.otherwise)
                return (core.If(self._context.facts.tidy(stmt.condition), then, otherwise),)
            case sir.Slices():
                self._firsts.update(dict.fromkeys(stmt.axes, ex.eq(ex.sym(stmt.var), 0)))
                return (core.Loop(stmt.var, ZERO, stmt.count, ONE, self.body(stmt.body), stmt.span),)
            case sir.Preload():
                return self.body(stmt.body)
            case sir.Accumulator() | sir.Lookup() | sir.Interleave() | sir.Deinterleave():
                return ()
            case tile.Full() | tile.Scalar() | tile.Pos() | tile.Op() | tile.Reduce() | sir.Shift() | sir.Spill():
                assert placed(stmt.result).memory is Memory.RECOMPUTED, f"{stmt.result.name} is in no block"
                return ()
            case (
                tile.Dot()
                | tile.TopK()
                | tile.Combine()
                | sir.Keep()
                | sir.Take()
                | sir.Steps()
                | sir.Tasks()
                | sir.Block()
            ):
                raise AssertionError(f"an earlier pass has left a {type(stmt).__name__} at {stmt.span}")
            case _:
                assert_never(stmt)
