"""Prints the scheduled IR, in the manner of the tile IR, so that `parse` reads it back. Defaults are left out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import assert_never

from tiledsl.analysis.dataflow import defined
from tiledsl.ir import scheduled as sir
from tiledsl.ir import tile
from tiledsl.ir.core import Buffer
from tiledsl.ir.expr import ZERO
from tiledsl.ir.statement import Value
from tiledsl.ir.tile.text import Printer, bounds_text, listed, place_text, quoted

FORMAT_VERSION = 1


def format_program(program: sir.Program) -> str:
    return "".join(f"{line}\n" for line in _Printer(program.span.file).program(program))


def _axis(axis: sir.Axis) -> str:
    knob = "" if axis.knob == axis.name else f" as {quoted(axis.knob)}"
    tiles = "" if axis.kind == "each" else f" by {axis.size}"
    symbols = f" at ({axis.origin}, {axis.length})" if axis.kind in ("tiled", "part") else ""
    reach = f" reach ({listed(axis.reach)})" if axis.reach else ""
    within = f" within {axis.within}" if axis.within else ""
    notes = f"{' parallel' * axis.parallel}{reach}{within}"
    return f"axis {axis.name}{knob}: {axis.kind}({axis.extent}){tiles}{symbols}{notes}"


def _buffer(buffer: Buffer) -> str:
    counts = "".join(
        f" {word} {count}" for word, count in (("copies", buffer.copies), ("pages", buffer.pages)) if count > 1
    )
    size = f"{buffer.dtype}[{buffer.rows}, {buffer.cols}]"
    return f"buffer {buffer.name} {quoted(buffer.label)}: {buffer.space} {size}{counts}"


def _view(view: sir.View) -> str:
    strides = [f"{axis} * {stride}" for axis, stride in zip(view.axes, view.strides, strict=False)]
    places = "".join(f" {word} ({at})" for word, at in (("offset", view.offset), ("page", view.page)) if at != ZERO)
    window = f" window ({listed(view.window)})" if view.window else ""
    return f" {view.buffer.name}({listed(strides or view.axes)}){places}{window}"


def _read(read: sir.Read) -> str:
    margins = f" margins ({listed(read.margins)})" if read.margins else ""
    return f"{read.name} = {read.tensor}[{listed(read.index)}]{margins}"


def _transfer(access: sir.Transfer) -> str:
    """All that follows the index of a load, or the value of a store."""
    text = f" where {access.mask.name}" if access.mask else ""
    if access.margins:
        text += f" margins ({listed(access.margins)})"
    if access.gaps != ("cross" if isinstance(access, sir.Load) else "avoid"):
        text += f" gaps {access.gaps}"
    if access.waits:
        text += f" waits {access.waits}"
    if route := access.route:
        lanes = (f"{axis}: {low} to {high}" for axis, (low, high) in zip(route.axes, route.lanes, strict=True))
        text += f" route ({listed(lanes)}) step {route.step}" + f" run {route.run}" * (route.run > 1)
        text += " joined" * route.joined
    return text


class _Printer(Printer):
    def program(self, program: sir.Program) -> Iterator[str]:
        yield f"scheduled-ir {FORMAT_VERSION}"
        yield from self.signature(program)
        yield from (f"declared {name}[{listed(shape)}]" for name, shape in program.declared.items())
        yield from (f"guard {guard}" for guard in program.guards)
        if program.blocks:
            yield f"blocks {program.blocks}"
        yield from map(_axis, program.axes.values())
        values = (value for phase in program.phases for value in defined(phase.body))
        yield from map(_buffer, {v.view.buffer: None for v in values if isinstance(v, sir.Placed) and v.view})
        for phase in program.phases:
            halves = "".join(f" halves {half.axis} ({half.skipped}, {half.length})" for half in phase.halves)
            sliced = "".join(f" slice {half.slice}" for half in phase.halves if half.slice)
            yield f"phase{' paired' * phase.paired}{halves}{sliced} {{"
            yield from self.block(phase.body)
            yield "}"

    def typed(self, value: Value) -> str:
        if not isinstance(value, sir.Placed):
            return super().typed(value)
        reader = f" for {value.unit}" if value.memory is sir.Memory.RELAY else ""
        return f"{super().typed(value)} in {value.memory}{reader}{_view(value.view) if value.view else ''}"

    def statement(self, stmt: sir.Stmt | tile.Stmt) -> Iterator[str]:
        at = self.at(stmt.span)
        match stmt:
            case sir.Load() | sir.Keep() | sir.Shift() | sir.Copy() | sir.Spill():
                yield f"let {self.typed(stmt.result)} = {_definition(stmt)} {at}"
            case sir.Deinterleave() | sir.Interleave() | sir.Accumulator():
                yield f"let {self.typed(stmt.result)} = {_definition(stmt)} {at}"
            case sir.Take():
                where = f"along ({listed(stmt.axes)}) at ({listed(map(place_text, stmt.indices))})"
                group = f" group {stmt.group} phase ({stmt.phase})" if stmt.group else ""
                group += " nibbles" * stmt.nibbles
                yield f"let {self.typed(stmt.result)} = take {stmt.source.name} {where}{group} {at}"
            case sir.Sort(bits=int()):
                operands = f"({listed(stmt.sources)}) tags ({listed(stmt.source_tags)}) in ({listed(stmt.rows)})"
                yield f"select {listed(map(self.typed, stmt.results))} = {operands} bits {stmt.bits} {at}"
            case sir.Sort():
                keys = f"keys {self.typed(stmt.keys)} " if stmt.keys else ""
                parts = zip(stmt.sources, stmt.source_tags, stmt.presorted, strict=True)
                sources = listed(f"({listed(pair)}){' sorted' * is_sorted}" for *pair, is_sorted in parts)
                yield f"sort {keys}tags {self.typed(stmt.tags)} = {sources} in ({listed(stmt.rows)}) {at}"
            case sir.Store():
                options = " unique" * stmt.unique + (f" atomic {stmt.atomic}" if stmt.atomic else "") + _transfer(stmt)
                target = f"{stmt.tensor}[{listed(map(place_text, stmt.index))}] along ({listed(stmt.axes)})"
                yield f"store {target} = {stmt.value.name}{options} {at}"
            case sir.Accumulate():
                first = "" if stmt.loops is None else f" first in ({listed(stmt.loops)})"
                seen = "".join(f" as ({listed(axes)})" for axes in stmt.renamed or ())
                product = f"dot({stmt.a.name}, {stmt.b.name}){seen} over {stmt.over}"
                yield f"accumulate {stmt.total.name} += {product}{first} {at}"
            case sir.Let():
                yield f"define {stmt.name} = {stmt.value} {at}"
            case sir.Counter():
                yield f"count {stmt.name} modulo {stmt.period} {at}"
            case sir.Extract():
                yield f"extract {stmt.name} = {stmt.source.name} {at}"
            case sir.Stage():
                yield f"stage {stmt.lag} {at}"
            case sir.Steps():
                notes = f" every {stmt.every}" * (stmt.every > 1) + " runs" * stmt.runs
                yield from self.loop(f"steps {stmt.axis}{bounds_text(stmt.start, stmt.stop)}{notes}", stmt)
            case sir.For():
                trips = f"{stmt.var} in ({listed(stmt.operands)}) along ({listed(stmt.axes)})"
                yield from self.loop(f"for {trips}{' continues' * stmt.continues}", stmt)
            case sir.If():
                yield from self.branch(stmt)
            case sir.Tasks() | sir.Block():
                yield from self._group(f"{type(stmt).__name__.lower()} ({listed(stmt.axes)}) {at}", stmt.body)
            case sir.Preload():
                yield from self._group(f"preload {stmt.axis} {at}", stmt.body)
            case sir.Slices():
                yield from self._group(
                    f"slices {stmt.var} in ({stmt.count}) along ({listed(stmt.axes)}) {at}", stmt.body
                )
            case sir.Lookup():
                reads = "".join(f" reading {_read(read)}" for read in stmt.reads)
                yield f"let {self.typed(stmt.result)} = lookup ({stmt.value}){reads} {at}"
            case sir.Call():
                yield from self._group(f"call {at}", stmt.body)
            case _:
                yield from super().statement(stmt)

    def _group(self, head: str, body: sir.Body) -> Iterator[str]:
        yield f"{head} {{"
        yield from self.block(body)
        yield "}"


def _definition(
    stmt: sir.Load | sir.Keep | sir.Shift | sir.Copy | sir.Spill | sir.Deinterleave | sir.Interleave | sir.Accumulator,
) -> str:
    match stmt:
        case sir.Load():
            scales = f" scales {stmt.scales.tensor}[{listed(stmt.scales.index)}]" if stmt.scales else ""
            return f"load {stmt.tensor}[{listed(map(place_text, stmt.index))}]{scales}{_transfer(stmt)}"
        case sir.Keep():
            return f"keep {stmt.new.name} else {stmt.old.name}"
        case sir.Shift():
            return f"shift {stmt.source.name} along {stmt.axis} by {stmt.distance}"
        case sir.Copy():
            return f"copy {stmt.source.name}"
        case sir.Spill():
            return f"spill {stmt.source.name}"
        case sir.Deinterleave():
            return f"deinterleave {stmt.source.name} residue {stmt.residue}"
        case sir.Interleave():
            return f"interleave ({listed(stmt.parts)})"
        case sir.Accumulator():
            return "accumulator"
        case _:
            assert_never(stmt)
