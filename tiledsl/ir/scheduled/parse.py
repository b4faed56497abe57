"""Reads the text form of the scheduled IR. It extends the tile IR's grammar and reader."""

from __future__ import annotations

from tiledsl.errors import InputError, Span
from tiledsl.ir import scheduled as sir
from tiledsl.ir.core import Buffer, Space
from tiledsl.ir.expr import ONE, ZERO, sym
from tiledsl.ir.scheduled import Memory
from tiledsl.ir.scheduled.text import FORMAT_VERSION
from tiledsl.ir.scheduled.verify import verify
from tiledsl.ir.statement import Value
from tiledsl.ir.tile.parse import Children, Reader

_GRAMMAR = r"""
start: "scheduled-ir" INT _signature declared guards ["blocks" expr] axes buffer* phases
declared: shape*
shape: "declared" name "[" exprs "]"
guards: ("guard" expr)*
axes: axis*
axis: "axis" name ["as" string] ":" kind "(" expr ")" ["by" integer] ["at" pair] [parallel] ["reach" pair] within
within: ["within" name]
!kind: "tiled" | "each" | "whole" | "spanned" | "part"
buffer: "buffer" name string ":" space dtype "[" integer "," integer "]" ["copies" integer] ["pages" integer]
!space: "ub" | "l1" | "l0c" | "gm"
phases: phase*
phase: "phase" [paired] halves* "{" body "}"
halves: "halves" name pair ["slice" integer]

typed: name ":" dtype "[" names "]" [placement]
placement: "in" memory ["for" unit] [view]
!memory: "scalar" | "gm" | "register" | "recomputed" | "ub" | "l1" | "l0c" | "relay"
!unit: "vector" | "cube"
view: name "(" strides ")" ["offset" "(" expr ")"] ["page" "(" expr ")"] ["window" pair]
strides: (stride ("," stride)*)?
stride: name ["*" integer]

?statement: shared
    | "store" name "[" places "]" "along" "(" names ")" "=" use [unique] ["atomic" atomic] transfer at -> store
    | "accumulate" use "+=" "dot" "(" use "," use ")" [seen] "over" name ["first" "in" "(" names ")"] at -> accumulate
    | "sort" ["keys" typed] "tags" typed "=" part ("," part)* "in" "(" names ")" at -> sort
    | "select" typed "," typed "=" "(" ranked ")" "tags" "(" ranked ")" "in" "(" names ")" "bits" INT at -> select
    | "define" name "=" expr at -> define
    | "count" name "modulo" integer at -> count
    | "extract" name "=" use at -> extract
    | "stage" integer at -> stage
    | "steps" name ["from" place] ["until" place] ["every" integer] [runs] at loop_body -> steps
    | "for" name "in" "(" expr "," expr "," expr ")" "along" "(" names ")" [continues] at loop_body -> core_loop
    | "tasks" "(" names ")" at "{" body "}" -> tasks
    | "block" "(" names ")" at "{" body "}" -> block
    | "preload" name at "{" body "}" -> preload
    | "slices" name "in" "(" expr ")" "along" "(" names ")" at "{" body "}" -> slices
    | "call" at "{" body "}" -> call
?definition: pure
    | "load" name "[" places "]" [scales] transfer -> load
    | "lookup" "(" expr ")" reading* -> lookup
    | "keep" use "else" use -> keep
    | "shift" use "along" name "by" integer -> shift
    | "take" use "along" "(" names ")" "at" "(" places ")" [group] [nibbles] -> take_lanes
    | "copy" use -> copy
    | "spill" use -> spill
    | "deinterleave" use "residue" integer -> deinterleave
    | "interleave" "(" uses ")" -> interleave
    | "accumulator" -> accumulator

transfer: ["where" use] ["margins" "(" exprs ")"] ["gaps" gaps] ["waits" wait] [route]
seen: "as" "(" names ")" "as" "(" names ")"
!gaps: "avoid" | "cross" | "cover"
!wait: "stores" | "all"
route: "route" "(" (lanes ("," lanes)*)? ")" "step" integer ["run" integer] [joined]
!joined: "joined"
reading: "reading" name "=" name "[" exprs "]" ["margins" "(" exprs ")"]
ranked: (use ("," use)*)?
part: "(" use "," use ")" [presorted]
!presorted: "sorted"
lanes: name ":" expr "to" expr

pair: "(" expr "," expr ")"
!integer: "-"? INT
group: "group" integer "phase" "(" expr ")"
scales: "scales" name "[" exprs "]"
!nibbles: "nibbles"
!parallel: "parallel"
!paired: "paired"
!runs: "runs"
!continues: "continues"
"""

_UNITS: dict[Memory, sir.Unit] = {Memory.SCALAR: "scalar", Memory.GM: "scalar", Memory.L1: "cube", Memory.L0C: "cube"}


def parse_program(text: str) -> sir.Program:
    """The verified program that `text` describes."""
    program: sir.Program = _ProgramReader().read(text)
    verify(program)
    return program


class _ProgramReader(Reader):
    GRAMMAR, TITLE, VERSION, OUTPUT_FORM = _GRAMMAR, "scheduled IR", FORMAT_VERSION, "passes"

    def __init__(self) -> None:
        super().__init__()
        self.buffers: dict[str, Buffer] = {}

    space = memory = unit = gaps = wait = Reader.name

    def integer(self, children: Children) -> int:
        return int("".join(children))

    def start(self, children: Children) -> sir.Program:
        _, name, _, span, dims, tensors, arguments, declared, guards, blocks, axes, *_, phases = children
        axes = {axis.name: axis for axis in axes}
        return sir.Program(name, tensors, arguments, dims, axes, phases, span, guards, blocks, dict(declared))

    def axis(self, children: Children) -> sir.Axis:
        name, knob, kind, extent, size, symbols, parallel, reach, (within,) = children
        size = 1 if size is None else size
        origin, length = symbols or (sym(name) if kind == "each" else ZERO, extent if size > 1 else ONE)
        knob = name if knob is None else knob
        return sir.Axis(name, knob, extent, kind, size, origin, length, bool(parallel), reach, within)

    def buffer(self, children: Children) -> None:
        name, label, space, dtype, rows, cols, copies, pages = children
        self.buffers[name] = Buffer(name, label, Space(space), dtype, rows, cols, copies or 1, pages or 1)

    def phase(self, children: Children) -> sir.Phase:
        paired, *halves, body = children
        return sir.Phase(body, bool(paired), tuple(halves))

    def halves(self, children: Children) -> sir.Halves:
        return sir.Halves(children[0], children[1][0], children[1][1], children[2])

    def typed(self, children: Children) -> Value:
        name, dtype, axes, placement = children
        self.values[name] = sir.Placed(name, dtype, axes, *placement) if placement else Value(name, dtype, axes)
        return self.values[name]

    def placement(self, children: Children) -> tuple[Memory, sir.Unit, sir.View | None]:
        memory, unit, view = children
        return Memory(memory), unit or _UNITS.get(memory, "vector"), view

    def view(self, children: Children) -> sir.View:
        name, along, offset, page, window = children
        if name not in self.buffers:
            raise InputError(f"the scheduled IR uses the buffer {name}, but does not declare it")
        axes, strides = tuple(axis for axis, _ in along), tuple(stride for _, stride in along if stride is not None)
        return sir.View(self.buffers[name], axes, strides, offset or ZERO, page or ZERO, window)

    def route(self, children: Children) -> sir.Route:
        *lanes, step, run, joined = children
        ends = tuple((low, high) for _, low, high in lanes)
        return sir.Route(tuple(axis for axis, _, _ in lanes), step, ends, run or 1, joined is not None)

    def scales(self, children: Children) -> sir.Scales:
        return sir.Scales(*children)

    def load(self, children: Children) -> Children:
        tensor, index, scales, (mask, margins, gaps, waits, route) = children

        def make(result: Value, span: Span) -> sir.Load:
            return sir.Load(result, tensor, index, span, margins or (), mask, gaps or "cross", waits, route, scales)

        return [make]

    def store(self, children: Children) -> sir.Store:
        tensor, index, axes, value, unique, atomic, (mask, margins, gaps, waits, route), span = children
        return sir.Store(
            tensor,
            index,
            axes,
            value,
            mask,
            unique is not None,
            span,
            margins or (),
            gaps or "avoid",
            waits,
            route,
            atomic,
        )

    def reading(self, children: Children) -> sir.Read:
        name, tensor, index, margins = children
        return sir.Read(name, tensor, index, margins or ())

    def lookup(self, children: Children) -> Children:
        return [sir.Lookup, tuple(children[1:]), children[0]]

    def slices(self, children: Children) -> sir.Slices:
        var, count, axes, span, body = children
        return sir.Slices(var, count, axes, body, span)

    def keep(self, children: Children) -> Children:
        return [sir.Keep, *children]

    def shift(self, children: Children) -> Children:
        source, axis, distance = children
        return [lambda result, span: sir.Shift(result, source, span, axis, distance)]

    def take_lanes(self, children: Children) -> Children:
        source, axes, indices, group, nibbles = children
        size, phase = group or (None, ZERO)
        return [lambda result, span: sir.Take(result, source, axes, indices, span, size, phase, nibbles is not None)]

    def group(self, children: Children) -> Children:
        return children

    def sort(self, children: Children) -> sir.Sort:
        keys, tags, *parts, rows, span = children
        sources, source_tags, notes = zip(*parts, strict=True)
        return sir.Sort(keys, tags, sources, source_tags, tuple(map(bool, notes)), rows, span)

    def select(self, children: Children) -> sir.Sort:
        keys, tags, sources, source_tags, rows, bits, span = children
        return sir.Sort(keys, tags, tuple(sources), tuple(source_tags), (), rows, span, int(bits))

    def ranked(self, children: Children) -> Children:
        return children

    def copy(self, children: Children) -> Children:
        return [sir.Copy, *children]

    def spill(self, children: Children) -> Children:
        return [sir.Spill, *children]

    def deinterleave(self, children: Children) -> Children:
        source, residue = children
        return [lambda result, span: sir.Deinterleave(result, source, span, residue)]

    def interleave(self, children: Children) -> Children:
        return [sir.Interleave, *children]

    def accumulator(self, children: Children) -> Children:
        return [sir.Accumulator]

    def accumulate(self, children: Children) -> sir.Accumulate:
        total, a, b, renamed, over, loops, span = children
        return sir.Accumulate(total, a, b, over, loops, span, renamed)

    def seen(self, children: Children) -> tuple[object, ...]:
        return tuple(children)

    def define(self, children: Children) -> sir.Let:
        return sir.Let(*children)

    def count(self, children: Children) -> sir.Counter:
        return sir.Counter(*children)

    def extract(self, children: Children) -> sir.Extract:
        return sir.Extract(*children)

    def stage(self, children: Children) -> sir.Stage:
        return sir.Stage(*children)

    def steps(self, children: Children) -> sir.Steps:
        axis, start, stop, every, runs, span, (carries, body) = children
        return sir.Steps(axis, start, stop, carries, body, span, bool(runs), every or 1)

    def core_loop(self, children: Children) -> sir.For:
        var, start, stop, step, axes, continues, span, (carries, body) = children
        return sir.For(var, start, stop, step, axes, carries, body, span, bool(continues))

    def branch(self, children: Children) -> sir.If:
        condition, span, then, otherwise, merges = children
        return sir.If(condition, then, otherwise, merges, span)

    def tasks(self, children: Children) -> sir.Tasks:
        axes, span, body = children
        return sir.Tasks(axes, body, span)

    def block(self, children: Children) -> sir.Block:
        axes, span, body = children
        return sir.Block(axes, body, span)

    def preload(self, children: Children) -> sir.Preload:
        axis, span, body = children
        return sir.Preload(axis, body, span)

    def call(self, children: Children) -> sir.Call:
        span, body = children
        return sir.Call(body, span)
