"""Turns one block of native dataflow into loops over registers.

There are two loops, over rows and over the registers of a row; one that would run once is left out. Each instruction
goes in the innermost loop in which it varies. Arithmetic runs on all lanes, and only memory accesses and folds look at
which are live.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple, assert_never

from tiledsl.chips.hardware import BLOCK_BYTES, LANES, VECTOR_BYTES
from tiledsl.dtypes import DType, bool_, f16, f32, i32, u8
from tiledsl.ir.expr import ZERO, Expr, const, sym
from tiledsl.ir.reductions import REDUCTIONS
from tiledsl.ir.registers import (
    Barrier,
    Compute,
    Gather,
    Instruction,
    Load,
    Mask,
    Nest,
    Number,
    Reg,
    Repeat,
    Scatter,
    Store,
    Weave,
    results,
)
from tiledsl.ir.vector import Access, Apply, Block, Fold, Iota, Read, Splat, Take, Write, operands

from . import chains, hoist, layout
from .fractals import store_by_blocks
from .groups import group_of, groups_met
from .scope import COLUMN, ROW, FunctionScope
from .unroll import is_short, split_invariant, unrolled

_OUTSIDE, _OUTER, _INNER = range(3)

_SPELLINGS = {"maximum": "max", "minimum": "min", "log": "ln"}
_COMMUTING = ("add", "mul", "max", "min", "eq", "ne")
# The operations that can take a number as their second operand, and what each is with its operands exchanged.
_EXCHANGED = {**{op: op for op in _COMMUTING}, "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}


class _Held(NamedTuple):
    """A value in a register: the loop that it varies in, and the buffers it was computed from."""

    reg: Reg
    depth: int
    origins: frozenset[str] = frozenset()


class _Uniform(NamedTuple):
    """A value that all lanes share. It gets a register only if an instruction needs one."""

    number: Number
    dtype: DType
    depth: int = _OUTSIDE


def build_nest(block: Block, unroll: int, scope: FunctionScope) -> Nest:
    """`block` must have been expanded."""
    scope.start_nest()
    builder = _Builder(block, scope)
    for node in block.nodes:
        match node:
            case Read():
                builder.read(node)
            case Take():
                builder.take(node)
            case Splat():
                builder.splat(node)
            case Iota():
                builder.iota(node)
            case Apply():
                builder.apply(node)
            case Write():
                builder.write(node.access, builder.held(node.value))
            case Fold():
                builder.fold(node)
            case _:
                assert_never(node)
    return Nest(builder.lanes, store_by_blocks(builder.loops(unroll), builder.lanes, scope), block.span)


class _Builder:
    def __init__(self, block: Block, scope: FunctionScope) -> None:
        self.block, self.scope = block, scope
        self.lanes = layout.lanes_of(block)
        self.rows_outside = layout.has_rows_outside(block)
        row_depth, col_depth = (_OUTER, _INNER) if self.rows_outside else (_INNER, _OUTER)
        self.row_depth = row_depth if layout.extent(block.rows, block.capacity[0]) > 1 else _OUTSIDE
        self.col_depth = col_depth if layout.extent(block.cols, block.capacity[1]) > self.lanes else _OUTSIDE
        self.row = sym(ROW) if self.row_depth else ZERO
        self.col = sym(COLUMN) * self.lanes if self.col_depth else ZERO

        self.full = self.live = scope.register("full", bool_)
        self.code: tuple[list[Instruction], ...] = ([Mask(self.full)], [], [])  # by depth
        self.after_inner: list[Instruction] = []
        if block.cols.terms or block.cols.const % self.lanes:
            self.live = scope.register("live", bool_)
            if not self.col_depth:
                self.code[_OUTSIDE].append(Mask(self.live, scope.integer("cols", block.cols)))

        self.uses = Counter(name for node in block.nodes for name in operands(node))
        self.values: dict[str, _Held] = {}
        self.uniforms: dict[str, _Uniform] = {}
        self.ramps: dict[tuple[int, Expr], _Held] = {}
        self.loaded: set[str] = set()
        self.chains: list[chains.Chain] = []
        self.pairs: dict[Access, tuple[Reg, Reg]] = {}  # the even and odd elements that have been loaded
        self.halves: dict[Access, dict[int, _Held]] = {
            each: {} for each in layout.interleaved_writes(block, self.lanes)
        }

    def compute(self, op: str, hint: str, dtype: DType, *args: _Held | _Uniform, mask: _Held | None = None) -> _Held:
        """Adds an instruction with a new result to the loop in which its operands vary."""
        depth, origins = (mask.depth, mask.origins) if mask else (_OUTSIDE, frozenset())
        operands: list[Reg | Number] = []
        for arg in args:
            depth = max(depth, arg.depth)
            operands.append(arg[0])
            if isinstance(arg, _Held):
                origins |= arg.origins
        dst = self.scope.register(hint, dtype)
        self.code[depth].append(Compute(op, dst, tuple(operands), mask.reg if mask else self.full))
        return _Held(dst, depth, origins)

    def held(self, name: str) -> _Held:
        if name not in self.values:
            self.values[name] = self.compute("fill", name, self.uniforms[name].dtype, self.uniforms[name])
        return self.values[name]

    def splat(self, node: Splat) -> None:
        number: Number
        if isinstance(node.number, str):
            number = self.scope.scalar(node.number, "f32", node.number)
        elif not isinstance(node.number, Expr):
            number = node.number
        elif node.dtype is f32:
            number = self.scope.scalar(node.number.name or node.name, "f32", node.number)
        else:
            number = self.scope.integer(node.number.name or node.name, node.number)
        self.uniforms[node.name] = _Uniform(number, node.dtype)

    def iota(self, node: Iota) -> None:
        start = self.scope.integer(f"{node.name}_start", node.start)
        if node.along == "rows":
            self.uniforms[node.name] = _Uniform(start + self.row, i32, self.row_depth)
        else:
            self.values[node.name] = self.ramp(node.name, 1, start + self.col)

    def apply(self, node: Apply) -> None:
        op = _SPELLINGS.get(node.op, node.op)
        if op == "low_byte":  # which is what a store takes
            result = self.held(node.args[0])
        elif op == "fma":
            result = self.multiply_add(node)
        elif op == "where":
            mask, *sides = map(self.held, node.args)
            result = self.compute("select", node.name, node.dtype, *sides, mask=mask)
        elif form := self.with_number(op, node.args):
            result = self.compute(f"{form[0]}s", node.name, node.dtype, self.held(form[1]), form[2])
        else:
            result = self.compute(op, node.name, node.dtype, *map(self.held, node.args))
        self.values[node.name] = result

    def multiply_add(self, node: Apply) -> _Held:
        """Both instructions overwrite an operand: one that nothing reads again, on any trip, or else a copy."""
        held = [self.held(arg) for arg in node.args]
        depth = max(each.depth for each in held)
        shared = {reg for pair in self.pairs.values() for reg in pair}
        last_read = (self.values[arg] for arg in node.args if self.uses[arg] == 1)
        spare = [each for each in last_read if each.depth == depth and each.reg not in shared]
        if not spare:
            at = next(at for at, each in enumerate(held) if each.depth == depth)
            held[at] = self.compute("muls", node.name, f32, held[at], _Uniform(1.0, f32))
            spare = [held[at]]
        a, b, addend = held
        if spare[0] is addend:
            op, args = "muladddst", (addend, a, b)
        else:
            op, args = "muldstadd", (a, b, addend) if spare[0] is a else (b, a, addend)
        self.code[depth].append(Compute(op, args[0].reg, tuple(arg.reg for arg in args), self.full))
        return _Held(args[0].reg, depth, a.origins | b.origins | addend.origins)

    def with_number(self, op: str, args: tuple[str, ...]) -> tuple[str, str, _Uniform] | None:
        """The operation as one on a register and a 32-bit number, if it can be."""
        first, last = self.uniforms.get(args[0]), self.uniforms.get(args[-1])
        if last and last.dtype.size == 4:
            if op in _EXCHANGED or op in ("shr", "ushr"):
                return op, args[0], last
            if op == "sub" and isinstance(last.number, int | float) and last.number != i32.lowest:
                return "add", args[0], _Uniform(-last.number, last.dtype)
        if first and first.dtype.size == 4 and op in _EXCHANGED:
            return _EXCHANGED[op], args[1], first
        return None

    def depth_of(self, offset: Expr) -> int:
        by_row = self.row_depth if offset.coefficient(ROW) else _OUTSIDE
        return max(by_row, self.col_depth if offset.coefficient(COLUMN) else _OUTSIDE)

    def ramp(self, hint: str, step: int, start: Expr) -> _Held:
        """A register of `start + lane * step`."""
        if (step, start) not in self.ramps:
            number = _Uniform(start, i32, self.depth_of(start))
            if step == 1:
                result = self.compute("arange", hint, i32, number)
            elif start == ZERO:
                result = self.compute("muls", hint, i32, self.ramp("lane", 1, ZERO), _Uniform(step, i32))
            else:
                result = self.compute("adds", hint, i32, self.ramp("steps", step, ZERO), number)
            self.ramps[step, start] = result
        return self.ramps[step, start]

    def offset(self, access: Access) -> Expr:
        """The element of a register's lane 0."""
        if access.buffer.nz:
            return self.row * (BLOCK_BYTES // access.buffer.dtype.size) + self.col * access.buffer.rows
        start = self.scope.integer(f"{access.buffer.label}_start", access.offset)
        return start + self.row * access.row_stride + self.col * access.col_stride

    def index(self, access: Access, offset: Expr) -> _Held:
        layout.check_indices(access, self.block)
        return self.ramp(f"{access.buffer.label}_at", access.col_stride, offset)

    def read(self, node: Read) -> None:
        access, buffer = node.access, node.access.buffer
        pointer, offset = self.scope.pointer(access), self.offset(access)
        dst, depth = self.scope.register(node.name, buffer.dtype), self.depth_of(offset)
        single = layout.is_single(access, self.block)
        if single or layout.is_loadable(access, self.block, self.lanes):
            self.code[depth].append(Load(dst, pointer, offset, broadcast=single))
        elif (even := layout.pairs_of(access, self.block)) and layout.is_pair_loadable(even, self.block, self.lanes):
            dst, depth = self.read_pairs(even)[access.offset.const % 2], max(depth, self.col_depth)
        else:
            index, depth = self.index(access, offset), max(depth, self.col_depth)
            index = self.clamped(index, access) if access.window else index
            self.code[depth].append(Gather(dst, pointer, index.reg, self.live))
        self.values[node.name] = _Held(dst, depth, frozenset((buffer.name,)))
        self.loaded.add(buffer.name)

    def read_pairs(self, even: Access) -> tuple[Reg, Reg]:
        """The even and the odd elements of a row, from plain loads."""
        if even not in self.pairs:
            pointer, offset, buffer = self.scope.pointer(even), self.offset(even), even.buffer
            low, high, evens, odds = (
                self.scope.register(f"{buffer.label}_{part}", buffer.dtype) for part in ("low", "high", "even", "odd")
            )
            fits_one = 2 * layout.extent(self.block.cols, self.block.capacity[1]) <= self.lanes
            parts = [low] if fits_one else [low, high]
            code = self.code[self.depth_of(offset)]
            code += [Load(part, pointer, offset + at * self.lanes) for at, part in enumerate(parts)]
            code.append(Weave((evens, odds), (low, parts[-1]), VECTOR_BYTES // self.lanes, apart=True))
            self.pairs[even] = evens, odds
        return self.pairs[even]

    def write_pairs(self, even: Access, evens: _Held, odds: _Held) -> None:
        """Interleaves two values, and stores them as consecutive elements."""
        pointer, offset = self.scope.pointer(even), self.offset(even)
        code = self.code[max(evens.depth, odds.depth, self.depth_of(offset))]
        low, high = (self.scope.register(f"{even.buffer.label}_{part}", evens.reg.dtype) for part in ("low", "high"))
        code.append(Weave((low, high), (evens.reg, odds.reg), VECTOR_BYTES // self.lanes))
        if even.buffer.name in self.loaded:
            code.append(Barrier("load", "store"))
        for start, part in zip(range(0, 2 * self.block.cols.const, self.lanes), (low, high), strict=False):
            mask = self.full
            if (count := 2 * self.block.cols.const - start) < self.lanes:
                self.code[_OUTSIDE].insert(0, Mask(mask := self.scope.register("paired", bool_), const(count)))
            code.append(Store(pointer, offset + start, part, mask))

    def clamped(self, index: _Held, access: Access) -> _Held:
        """An index brought into the access's page."""
        index = self.compute("maxs", "above", i32, index, _Uniform(0, i32))
        return self.compute("mins", "inside", i32, index, _Uniform(access.buffer.rows * access.buffer.cols - 1, i32))

    def take(self, node: Take) -> None:
        read = self.unpacked if node.nibbles else self.gathered if node.index else self.broadcast
        self.values[node.name] = self.packed(node) if node.packs else read(node)
        self.loaded.add(node.access.buffer.name)

    def unpacked(self, node: Take) -> _Held:
        """The cast gives 128 lanes. A nest of 64 spreads the first half of them."""
        buffer, offset = node.access.buffer, self.offset(node.access) + self.col // 2
        pairs, every = self.scope.register(f"{node.name}_pairs", buffer.dtype), self.scope.register("bytes", bool_)
        result, depth = self.scope.register(node.name, f16), self.depth_of(offset)
        self.code[_OUTSIDE].append(Mask(every, const(VECTOR_BYTES), size=1))
        self.code[depth].append(Load(pairs, self.scope.pointer(node.access), offset))
        self.code[depth].append(Compute("unpack", result, (pairs,), every))
        if self.lanes == LANES:
            halves, result = result, self.scope.register(node.name, f16)
            self.code[depth].append(Weave((result, self.scope.register("rest", f16)), (halves, halves), f16.size))
        return _Held(result, depth, frozenset((buffer.name,)))

    def packed(self, node: Take) -> _Held:
        """Two elements for each lane become `f16`, and the cast makes a byte of them."""
        buffer, offset, register = node.access.buffer, self.offset(node.access), self.scope.register
        pairs, halves = register(f"{node.name}_pairs", buffer.dtype), register(f"{node.name}_f16", f16)
        result, every, depth = register(node.name, u8), register("bytes", bool_), self.depth_of(offset)
        self.code[_OUTSIDE].append(Mask(every, const(VECTOR_BYTES), size=1))
        self.code[depth].append(Load(pairs, self.scope.pointer(node.access), offset, paired=True))
        self.code[depth].extend([Compute("cast", halves, (pairs,), every), Compute("pack", result, (halves,), every)])
        return _Held(result, depth, frozenset((buffer.name,)))

    def broadcast(self, node: Take) -> _Held:
        """Loads the element of each group that the register meets, and selects among them, the last first."""
        assert node.group
        pointer, buffer, row = self.scope.pointer(node.access), node.access.buffer, self.offset(node.access)
        start = self.col + self.scope.integer(f"{node.name}_phase", node.phase)
        first, depth = group_of(start, node, self.block), max(self.depth_of(row), self.col_depth)
        later = None
        for group in reversed(range(groups_met(node, self.lanes))):
            own = _Held(self.scope.register(node.name, buffer.dtype), depth, frozenset((buffer.name,)))
            self.code[depth].append(Load(own.reg, pointer, row + first + group, broadcast=True))
            if later:
                mask = self.first_lanes((first + group + 1) * node.group - start)
                own = self.compute("select", node.name, buffer.dtype, own, later, mask=mask)
            later = own
        assert later
        return later

    def first_lanes(self, count: Expr) -> _Held:
        if count.terms:
            return self.compute("lts", "group", bool_, self.ramp("lane", 1, ZERO), _Uniform(count, i32, self.col_depth))
        self.code[_OUTSIDE].append(Mask(mask := self.scope.register("group", bool_), count))
        return _Held(mask, _OUTSIDE)

    def gathered(self, node: Take) -> _Held:
        access, index, offset = node.access, self.held(node.index), self.offset(node.access)
        layout.check_indices(access, self.block)
        if access.col_stride:
            index = self.compute("add", f"{node.name}_at", i32, index, self.index(access, offset))
        elif offset != ZERO:
            index = self.compute("adds", f"{node.name}_at", i32, index, _Uniform(offset, i32, self.depth_of(offset)))
        index = index if node.group else self.clamped(index, access)
        dst, depth = self.scope.register(node.name, access.buffer.dtype), max(index.depth, self.col_depth)
        self.code[depth].append(Gather(dst, self.scope.pointer(access), index.reg, self.live))
        return _Held(dst, depth, index.origins | {access.buffer.name})

    def write(self, access: Access, value: _Held, code: list[Instruction] | None = None) -> None:
        """Adds a store to `code`, or else to the loop in which it varies."""
        if code is None and (even := layout.pairs_of(access, self.block)) and even in self.halves:
            halves = self.halves[even]
            halves[access.offset.const % 2] = value
            if len(halves) == 2:
                self.write_pairs(even, halves[0], halves[1])
            return
        pointer, offset = self.scope.pointer(access), self.offset(access)
        depth = max(value.depth, self.depth_of(offset))
        store: Store | Scatter
        if layout.is_single(access, self.block) and not access.buffer.nz:
            store = Store(pointer, offset, value.reg, self.full, first=True)
        elif layout.is_aligned(access, self.block):
            store = Store(pointer, offset, value.reg, self.live)
        else:
            store = Scatter(pointer, self.index(access, offset).reg, value.reg, self.inside(access))
            depth = max(depth, self.col_depth)
        code = self.code[depth] if code is None else code
        if access.buffer.name in self.loaded - value.origins:  # no chain of registers orders it after the load
            code.append(Barrier("load", "store"))
        code.append(store)

    def inside(self, access: Access) -> Reg:
        """The mask of the live lanes that are in the access's window."""
        mask = _Held(self.live, self.col_depth)
        for op, hint, bound in zip(("ges", "lts"), ("from", "until"), access.window or (), strict=False):
            limit = _Uniform(self.scope.integer(f"{access.buffer.label}_{hint}", bound), i32)
            mask = self.compute(op, "in_window", bool_, self.ramp("column", 1, self.col), limit, mask=mask)
        return mask.reg

    def fold(self, node: Fold) -> None:
        """Folds lane by lane in the inner loop; along columns, the lanes of the result are then reduced."""
        value = self.held(node.value)
        total, live = value.reg, self.live
        if _INNER in (self.row_depth, self.col_depth):
            total, live = self.accumulate(node, value), self.full
        access = node.access
        if node.along == "cols":
            lanes, total = total, self.scope.register(f"{node.value}_{node.op}", total.dtype)
            self.after_inner.append(Compute(f"reduce_{node.op}", total, (lanes,), live))
            access = Access(access.buffer, access.row_stride or 1, 0, access.offset, access.page)
        else:
            access = Access(access.buffer, 0, access.col_stride or 1, access.offset, access.page)
        self.write(access, _Held(total, _OUTER, value.origins), self.after_inner)

    def accumulate(self, node: Fold, value: _Held) -> Reg:
        dtype = value.reg.dtype
        identity = REDUCTIONS[node.op].fold.identity(dtype)
        if node.along == "cols" and self.live is not self.full:
            padding = self.compute("fill", "identity", dtype, _Uniform(identity, dtype))
            value = self.compute("select", "kept", dtype, value, padding, mask=_Held(self.live, _INNER))
        total = self.scope.register(f"{node.value}_lanes", dtype)
        self.code[_OUTER].append(Compute("fill", total, (identity,), self.full))
        op = "add" if node.op == "sum" else node.op
        self.code[_INNER].append(Compute(op, total, (total, value.reg), self.full))
        self.chains.append(chains.Chain(total, op, identity))
        return total

    def loops(self, unroll: int) -> hoist.Code:
        inner, outer = (self.over_cols, self.over_rows) if self.rows_outside else (self.over_rows, self.over_cols)
        innermost = inner(tuple(self.code[_INNER]), unroll)
        nest = outer((*self.code[_OUTER], *innermost, *self.after_inner), 1 if innermost else unroll)
        return (*self.code[_OUTSIDE], *nest)

    def over_rows(self, body: hoist.Code, unroll: int) -> hoist.Code:
        if not (body and self.row_depth):
            return body
        if not self.rows_outside and (ways := chains.ways(self.block.capacity[0], self.block.in_order)) > 1:
            return chains.spread_rows(body, self.block.rows, self.chains, ways, self.full, self.scope)
        return (Repeat(ROW, self.scope.integer("rows", self.block.rows, "count"), body, unroll=unroll),)

    def over_cols(self, body: hoist.Code, unroll: int) -> hoist.Code:
        if not (body and self.col_depth):
            return body
        loop = hoist.RowLoop(body, self.block.cols, self.lanes, self.live, self.full, unroll)
        ragged = self.live is not self.full
        if self.rows_outside and self.row_depth and loop.cols.value and is_short(self.block.capacity[1], self.lanes):
            return self.straight(loop)
        groups: hoist.Code = ()
        ways = chains.ways(self.block.capacity[1] // self.lanes, self.block.in_order)
        if self.rows_outside and self.chains and ways > 1:
            groups, loop = chains.spread(loop, self.chains, ways, ragged and not self.block.hoist, self.scope)
        if not (ragged and self.block.hoist):
            return (*groups, hoist.masked(loop, self.scope))
        mask, code = hoist.hoisted(loop, self.scope)
        self.code[_OUTSIDE].append(mask)
        return (*groups, *code)

    def straight(self, loop: hoist.RowLoop) -> hoist.Code:
        totals = {chain.total for chain in self.chains}
        self.code[_OUTER][:] = [each for each in self.code[_OUTER] if totals.isdisjoint(results(each))]
        if self.live is not self.full:
            self.code[_OUTSIDE].append(Mask(self.live, const(loop.cols.const % self.lanes)))
        once, each_row = split_invariant(unrolled(loop, totals, self.scope), self.block)
        self.code[_OUTSIDE].extend(once)
        return each_row
