"""Prints the tile IR. `tile_parse.parse_kernel` reads the text back exactly.

Each statement ends with `@` and its line in the kernel's file, or with another file and a line.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator

from tiledsl.errors import Span
from tiledsl.ir import tile

FORMAT_VERSION = 1


def format_kernel(kernel: tile.Kernel) -> str:
    return "".join(f"{line}\n" for line in _Printer(kernel.span.file).kernel(kernel))


def _listed(items: Iterable[object]) -> str:
    return ", ".join(item.name if isinstance(item, tile.Value) else str(item) for item in items)


def _typed(value: tile.Value) -> str:
    return f"{value.name}: {value.dtype}[{_listed(value.axes)}]"


def _axis(axis: tile.Axis) -> str:
    knob = "" if axis.knob == axis.name else f" as {axis.knob}"
    return f"{axis.name}{knob}: {axis.kind}({axis.extent})"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


def _place(place: tile.Place) -> str:
    """A tile is marked with `$`, to tell it from a symbol."""
    return f"${place.name}" if isinstance(place, tile.Value) else str(place)


def _definition(stmt: tile.Full | tile.Scalar | tile.Pos | tile.Op | tile.Load | tile.Reduce | tile.Dot) -> str:
    match stmt:
        case tile.Full():
            return f"argument {stmt.number}" if isinstance(stmt.number, str) else f"full {stmt.number!r}"
        case tile.Scalar():
            return f"scalar {stmt.expr}"
        case tile.Pos():
            return "pos"
        case tile.Op():
            return f"{stmt.op}({_listed(stmt.args)})"
        case tile.Load():
            return f"load {stmt.tensor}[{_listed(map(_place, stmt.index))}]"
        case tile.Reduce():
            where = f" where {stmt.where.name}" if stmt.where else ""
            return f"reduce {stmt.op}({stmt.source.name}) over {stmt.axis}{where}"
    return f"dot({stmt.a.name}, {stmt.b.name}) over {stmt.over}"


class _Printer:
    def __init__(self, file: str) -> None:
        self.file = file

    def at(self, span: Span) -> str:
        return f"@ {span.line}" if span.file == self.file else f"@ {_quoted(span.file)} {span.line}"

    def kernel(self, kernel: tile.Kernel) -> Iterator[str]:
        yield f"tile-ir {FORMAT_VERSION}"
        yield f"kernel {_quoted(kernel.name)} of {_quoted(self.file)} {self.at(kernel.span)}"
        yield f"dims ({_listed(kernel.dims)})"
        for tensor in kernel.tensors:
            yield f"tensor {tensor.name}: {tensor.role} {tensor.dtype}[{_listed(tensor.shape)}]"
        for argument in kernel.arguments:
            default = "" if argument.default is None else f" = {argument.default!r}"
            yield f"argument {argument.name}: {argument.dtype}{default}"
        for axis in kernel.wholes:
            yield f"axis {_axis(axis)}"
        for loop in kernel.body:
            yield from self.statement(loop)

    def block(self, body: tile.Body, head: Iterable[str] = (), tail: Iterable[str] = ()) -> Iterator[str]:
        lines = [*head, *(line for stmt in body for line in self.statement(stmt)), *tail]
        return (f"  {line}" for line in lines)

    def statement(self, stmt: tile.Stmt) -> Iterator[str]:
        at = self.at(stmt.span)
        match stmt:
            case tile.Store():
                options = (f" where {stmt.mask.name}" if stmt.mask else "") + " unique" * stmt.unique
                yield f"store {stmt.tensor}[{_listed(stmt.index)}] = {stmt.value.name}{options} {at}"
            case tile.Tasks():
                yield f"tasks {_listed(map(_axis, stmt.axes))} {at} {{"
                yield from self.block(stmt.body)
                yield "}"
            case tile.Steps():
                bounds = (("from", stmt.start), ("until", stmt.stop))
                limits = "".join(f" {word} {_place(bound)}" for word, bound in bounds if bound is not None)
                yield f"steps {_axis(stmt.axis)}{limits} {at} {{"
                head = (f"carry {_typed(carry.inner)} = {carry.init.name}" for carry in stmt.carries)
                tail = (f"yield {carry.next.name} -> {_typed(carry.result)}" for carry in stmt.carries)
                yield from self.block(stmt.body, head, tail)
                yield "}"
            case tile.If():
                yield f"if {stmt.condition} {at} {{"
                yield from self.block(stmt.then)
                yield "} else {"
                yield from self.block(stmt.otherwise)
                yield "}"
                for merge in stmt.merges:
                    yield f"merge {_typed(merge.result)} = {merge.then.name}, {merge.otherwise.name}"
            case tile.Combine():
                yield f"combine {at} {{"
                head = (f"take {_typed(param)} = {arg.name}" for param, arg in zip(stmt.params, stmt.args, strict=True))
                pairs = zip(stmt.yields, stmt.results, strict=True)
                yield from self.block(stmt.body, head, (f"yield {each.name} -> {_typed(to)}" for each, to in pairs))
                yield "}"
            case _:
                yield f"let {_typed(stmt.result)} = {_definition(stmt)} {at}"
