"""The report's three pictures, as inline SVG. Their size does not grow with the kernel's."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING

from tiledsl.ir import calls, core, registers, sorting

from ..cost.pricing import PIPE_NAMES, price
from ..cost.skeleton import move_of
from ..cost.timeline import Bar
from ..cost.trace import Job
from ..overflow import Origins
from . import steps
from .words import microseconds, size

if TYPE_CHECKING:
    from .explanation import Explanation

_WIDTH, _LEFT, _RIGHT = 960, 92, 20
_PLOT = _WIDTH - _LEFT - _RIGHT
_ROW, _BAR = 28, 22
_COLOURS = 8  # classes c0 to c7 of the page's style
_LETTER = 6.6  # the width of one letter of a label
_MOST_BARS = 240  # transfers, multiplications and vector functions; more could not be told apart
_THINNEST = 2.0  # bars that are narrower than this, and touch, are drawn as one


def _figure(height: float, name: str, shapes: Sequence[str], caption: str) -> str:
    opening = f'<svg viewBox="0 0 {_WIDTH} {height:.0f}" role="img" aria-label="{name}">'
    picture = "\n".join([opening, *shapes, "</svg>"])
    return f'<figure><div class="scroll">{picture}</div><figcaption>{escape(caption)}</figcaption></figure>'


def _text(x: float, y: float, text: str, anchor: str = "start", style: str = "label") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" class="{style}">{escape(text)}</text>'


def _line(points: Sequence[tuple[float, float]], style: str) -> str:
    return f'<polyline points="{" ".join(f"{x:.1f},{y:.1f}" for x, y in points)}" class="{style}"/>'


def _box(x: float, y: float, width: float, style: str, hint: str, label: str = "") -> str:
    """A bar with a hint under the pointer, and a label if one fits."""
    place = f'x="{x:.1f}" y="{y:.1f}" width="{max(width, 0.8):.1f}" height="{_BAR}"'
    box = f'<rect {place} class="{style}{" thin" if width < 3 else ""}"><title>{escape(hint)}</title></rect>'
    fits = label and _LETTER * len(label) + 4 < width
    return box + (_text(x + width / 2, y + 15, label, "middle", "inside") if fits else "")


def _layers(placements: Sequence[core.Placement], names: Mapping[core.Buffer, str]) -> list[list[core.Placement]]:
    """Rows in which no two buffers overlap. Buffers that are never live together may share addresses."""
    layers: list[list[core.Placement]] = []
    for placement in sorted(placements, key=lambda each: (each.address, -steps.end_of(each))):
        name, end = names[placement.buffer], steps.end_of(placement)
        if any(names[other.buffer] == name and steps.end_of(other) >= end for layer in layers for other in layer):
            continue  # it lies inside another of its name
        layer = next((layer for layer in layers if steps.end_of(layer[-1]) <= placement.address), None)
        if layer is None:
            layers.append([placement])
        else:
            layer.append(placement)
    return layers


def memory_map(report: Explanation) -> str:
    shapes, y, colours, origins = [], 4.0, dict[str, int](), Origins(report.program)
    for space, placements in steps.memory_map(report.program).items():
        room = report.problem.chip.capacity(space)
        shapes.append(_text(_LEFT - 8, y + 15, f"{space.name} {size(room)}", "end"))
        names = {each.buffer: origins.name(each.buffer) for each in placements}
        for layer in _layers(placements, names):
            shapes.append(_box(_LEFT, y, _PLOT, "track", f"{space.name}: free"))
            for placement in layer:
                buffer = placement.buffer
                colour = colours.setdefault(names[buffer], len(colours)) % _COLOURS
                for copy in range(buffer.copies):
                    address = placement.address + copy * placement.stride
                    hint = f"{names[buffer]}: {size(buffer.slot_bytes)} of {buffer.dtype} at {address:#x}"
                    x, width = _LEFT + _PLOT * address / room, _PLOT * buffer.slot_bytes / room
                    shapes.append(_box(x, y, width, f"c{colour}", hint, names[buffer]))
            y += _BAR + 2
        y += 8
    return _figure(
        y, "Memory map", shapes, "One core's memories. Buffers that are never live together share addresses."
    )


def _describe(job: Job, origins: Origins) -> tuple[str, str]:
    """A job's short label, and its hint."""
    work, sizes = job
    if move := move_of(work):
        tiles = [origins.name(end.buffer) for end in (move.target, move.source) if isinstance(end, core.Tile)]
        route = f"{move.source.space.name} to {move.target.space.name}"
        return tiles[0], f"{tiles[0]}, {sizes[0]} x {sizes[1]}, {route}, line {move.span.line}"
    match work:
        case core.Mmad():
            return f"line {work.span.line}", f"dot, {' x '.join(map(str, sizes))}, line {work.span.line}"
        case registers.Function(nests=(first, *_)):
            return f"line {first.span.line}", f"vector function, line {first.span.line}"
        case calls.Call():
            return f"line {work.span.line}", f"vector calls, line {work.span.line}"
        case sorting.SortRuns() | sorting.MergeRuns():
            return f"line {work.span.line}", f"sorting, line {work.span.line}"
        case _:
            return "", type(work).__name__.lower()


def _merged(bars: list[tuple[float, float, str, str]]) -> Iterator[tuple[float, float, str, str]]:
    """Joins thin neighbours, and cuts each bar where the next begins. A bar is its two ends, its label and its hint."""
    left, right, label, hint = bars[0]
    for start, end, *words in bars[1:]:
        thin = min(right, start) - left < _THINNEST or (words[1] == hint and hint.startswith("vector calls"))
        if thin and start - right < _THINNEST / 2:
            right = max(right, end)
        else:
            yield left, min(right, start), label, hint
            left, right, label, hint = start, end, words[0], words[1]
    yield left, right, label, hint


def _ticks(most: float) -> list[float]:
    power = 10 ** math.floor(math.log10(most / 4))
    step = next(step for step in (power, 2 * power, 5 * power, 10 * power) if most / step <= 10)
    return [step * index for index in range(int(most / step) + 1)]


def timeline(report: Explanation) -> str:
    load, bars = report.workload, list[Bar]()
    price(load, report.costs.constants, bars)
    ends = sorted(end for _, job, _, end in bars if not isinstance(load.trace.jobs[job][0], calls.Call))
    if not ends or not ends[-1]:
        return ""
    last = ends[:_MOST_BARS][-1]
    bars = [(side, job, start, min(end, last)) for side, job, start, end in bars if start < last]
    origins = Origins(report.program)
    words = [_describe(job, origins) for job in load.trace.jobs]
    rows: dict[str, list[tuple[float, float, str, str]]] = {name: [] for name in PIPE_NAMES.values()}
    for side, job, start, end in bars:
        name = PIPE_NAMES[side, load.trace.jobs[job][0].pipe]
        rows[name].append((_LEFT + _PLOT * start / last, _LEFT + _PLOT * end / last, *words[job]))
    rows = {name: row for name, row in rows.items() if row}
    height, span = _ROW * len(rows), last / load.chip.cube_mhz
    shapes, colours = [], dict[str, int]()
    for tick in _ticks(span):
        x = _LEFT + _PLOT * tick / span
        shapes += [_line(((x, 0), (x, height + 4)), "grid"), _text(x, height + 18, f"{tick:.6g} us", "middle")]
    for index, (name, row) in enumerate(rows.items()):
        shapes.append(_text(_LEFT - 8, index * _ROW + 18, name, "end"))
        for left, right, label, hint in _merged(row):
            colour = colours.setdefault(label, len(colours)) % _COLOURS
            shapes.append(_box(left, index * _ROW + 3, right - left, f"c{colour}", hint, label))
    caption = "The slowest core's pipes, estimated."
    if span < 0.98 * report.estimate.core_us:
        shown = f"{microseconds(span)} of {microseconds(report.estimate.core_us)}"
        caption += f" It shows {shown}: the start, with long loops cut to a few trips."
    return _figure(height + 26, "Pipe timeline", shapes, caption)


def roofline(report: Explanation) -> str:
    """Operations a second against operations a byte, both on logarithmic scales."""
    roofs, counters = report.roofline, report.estimate.counters
    operations = 2 * roofs.macs or roofs.vector_ops
    if not operations or not roofs.bytes:
        return ""
    peaks = [operations * 1e6 / (roof.cube_us or roof.vector_us) for roof in (roofs.ini, roofs.attainable)]
    needed, achieved = operations / roofs.bytes, operations * 1e6 / report.time_us
    moved = operations / max(counters.gm_read_bytes + counters.gm_write_bytes, 1)
    ridges = [peak / roof.bytes_per_s for peak, roof in zip(peaks, (roofs.ini, roofs.attainable), strict=True)]
    x_low, x_high = (round(math.log10(edge(needed, moved, *ridges)) + pad) for edge, pad in ((min, -0.9), (max, 0.9)))
    y_low = math.floor(math.log10(min(achieved / 2, roofs.attainable.bytes_per_s * 10.0**x_low)))
    y_high, height = math.log10(max(*peaks, achieved)) + 0.35, 260

    def at(intensity: float, rate: float) -> tuple[float, float]:
        across = (math.log10(intensity) - x_low) / (x_high - x_low)
        return _LEFT + _PLOT * across, height * (y_high - math.log10(rate)) / (y_high - y_low)

    shapes = []
    for power in range(x_low, x_high + 1):
        x = at(10.0**power, achieved)[0]
        shapes += [_line(((x, 0), (x, height)), "grid"), _text(x, height + 16, f"{10.0**power:g}", "middle")]
    for power in range(y_low, math.floor(y_high) + 1):
        y = at(needed, 10.0**power)[1]
        label = _text(_LEFT - 8, y + 4, f"{10.0 ** (power - 12):g} Top/s", "end")
        shapes += [_line(((_LEFT, y), (_LEFT + _PLOT, y)), "grid"), label]
    for index, (name, roof) in enumerate((("platform file", roofs.ini), ("attainable", roofs.attainable))):
        corners = (
            (10.0**x_low, roof.bytes_per_s * 10.0**x_low),
            (ridges[index], peaks[index]),
            (10.0**x_high, peaks[index]),
        )
        style, y = ("roof dashed", "roof")[index], height - 34 + 18 * index
        legend = f"{name}: {roof.bytes_per_s / 1e12:.2f} TB/s, {peaks[index] / 1e12:.3g} Top/s"
        shapes += [_line([at(*corner) for corner in corners], style), _line(((660, y - 4), (688, y - 4)), style)]
        shapes.append(_text(696, y, legend))
    for intensity, style in ((moved, "ring"), (needed, "dot")):
        x, y = at(intensity, achieved)
        shapes.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{7 if style == "ring" else 5}" class="{style}"/>')
    shapes.append(_text(x + 12, y + 18, f"{achieved / 1e12:.3g} Top/s, estimated"))
    shapes.append(
        _text(_LEFT + _PLOT / 2, height + 34, f"{'cube' if roofs.macs else 'vector'} operations a byte", "middle")
    )
    caption = "The dot counts the bytes that must move; the ring counts those that the cores do move."
    return _figure(height + 42, "Roofline", shapes, caption)
