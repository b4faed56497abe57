"""The four steps of a performance analysis, and the evidence that stands behind its figures."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tiledsl.ir import core
from tiledsl.ir.core import Space

from ..cost.constants import names_for
from ..cost.table import KINDS
from ..overflow import Origins
from ..scheduling.traits import traits_of
from . import cards, lines
from .levers import WORTHWHILE
from .words import Chapter, Paste, Table, counted, microseconds, size

if TYPE_CHECKING:
    from .explanation import Explanation

NOISE = 0.05  # differences on a card below this are usually noise
ON_CHIP = (Space.UB, Space.L1, Space.L0A, Space.L0B, Space.L0C)

_MOST_ALIKE = 2
_NEAR = 0.85  # of a roof
_ONCE = 1.1  # times the least bytes


def end_of(placement: core.Placement) -> int:
    return placement.address + (placement.buffer.copies - 1) * placement.stride + placement.buffer.slot_bytes


def memory_map(program: core.Program) -> dict[Space, list[core.Placement]]:
    """The buffers of each on-chip memory that is used, by address."""
    placements = sorted(program.placements.values(), key=lambda placement: (placement.address, placement.buffer.name))
    spaces = {space: [each for each in placements if each.buffer.space is space] for space in ON_CHIP}
    return {space: found for space, found in spaces.items() if found}


def _buffer_rows(placements: list[core.Placement], origins: Origins) -> Iterator[tuple[str, ...]]:
    """One row for each buffer, but only one for many of a kind, such as the temporaries of a line."""
    kinds = {each.buffer: (origins.name(each.buffer), each.buffer.label) for each in placements}
    for placement in placements:
        buffer, address, name = placement.buffer, f"{placement.address:#07x}", kinds[placement.buffer][0]
        alike = [other for other in placements if kinds[other.buffer] == kinds[buffer]]
        if len(alike) <= _MOST_ALIKE:
            shape = " x ".join(map(str, (buffer.pages, buffer.rows, buffer.cols)[buffer.pages == 1 :]))
            yield address, name, f"{buffer.dtype} {shape}", f"{buffer.copies} x {size(buffer.slot_bytes)}"
        elif placement is alike[0]:
            span = max(map(end_of, alike)) - placement.address
            yield address, name, f"{len(alike)} buffers", f"within {size(span)}"


def _tiling(report: Explanation) -> Chapter:
    traits, tiles, chip = traits_of(report.problem, report.schedule), report.schedule.tile, report.problem.chip
    kind = "cube" if traits.matmuls else "vector"
    partners = ", each with two vector cores" if report.workload.mixed else ""
    balance = f"The average core has {report.estimate.balance:.0%} of the work of the slowest."
    items: list[str | Table | Paste] = [f"{report.estimate.blocks} of {traits.cores} {kind} cores{partners}. {balance}"]
    loops = []
    for name, loop in traits.loops.items():
        tile = max(traits.size(name, tiles), 1)
        role = "whole" if loop.kind == "whole" else "tasks" if name in traits.task_axes else "steps"
        numbers = (f"{loop.extent:,}", f"{tile:,}", f"{traits.trips(name, tiles):,}", str(loop.extent % tile or "-"))
        loops.append((name, role, *numbers))
    items.append(Table(("axis", "loop", "extent", "tile", "tiles", "tail"), loops))
    for matmul in traits.matmuls:
        names = (matmul.m, matmul.n, matmul.k)
        outer = [traits.size(name, tiles) for name in names]
        inner = [
            min(report.schedule.inner.get(name or "", most), most) for name, most in zip(names, outer, strict=True)
        ]
        in_l1, in_l0 = (" x ".join(map(str, sizes)) for sizes in (outer, inner))
        items.append(f"{matmul.dtype} dot over {matmul.k}: m x n x k is {in_l1} in L1 and {in_l0} in L0.")
    buffers, origins = [], Origins(report.program)
    for space, placements in memory_map(report.program).items():
        used, room = max(map(end_of, placements)), chip.capacity(space)
        items.append(f"{space.name}: {size(used)} of {size(room)} ({used / room:.0%}).")
        buffers += [(space.name, *row) for row in _buffer_rows(placements, origins)]
    if buffers:
        items.append(Table(("memory", "address", "holds", "tile", "copies x bytes"), buffers))
    return Chapter("Tiling", [*items, *report.program.notes], chart="memory")


def _between_cores(report: Explanation) -> Chapter | None:
    estimate, program = report.estimate, report.program
    crossing = [channel for channel in program.channels if channel.crosses]
    barriers = max(
        (sum(isinstance(stmt, core.GridBarrier) for stmt in core.walk(body)) for body in program.sections.values()),
        default=0,
    )
    if not crossing and not barriers:
        return None
    items: list[str | Table | Paste] = []
    if crossing:
        rows, origins = [], Origins(program)
        for channel in crossing:
            buffers = [program.placements[name].buffer for name in channel.buffers if name in program.placements]
            way = "cube to vector" if channel.side == "cube" else "vector to cube"
            through = ", ".join(sorted({buffer.space.name for buffer in buffers}))
            rows.append((origins.of(buffers), way, through, str(channel.slots)))
        items.append(Table(("hand-off", "direction", "through", "slots"), rows))
    if barriers:
        items.append(f"All cores meet at {counted(barriers, 'barrier')}.")
    scratch = [tensor.name for tensor in program.tensors if tensor.role == "scratch"]
    extra = sum(estimate.counters.read.get(name, 0) + estimate.counters.written.get(name, 0) for name in scratch)
    items.append(f"Extra traffic through GM: {size(extra)}.")
    return Chapter("Between cores", items)


def _within_a_core(report: Explanation) -> Chapter:
    estimate = report.estimate
    rows = [
        (f"{name}_ratio", f"{ratio:.3f}", microseconds(estimate.pipes[name])) for name, ratio in estimate.ratios.items()
    ]
    summary = f"Launch {microseconds(estimate.launch_us)}, then {microseconds(estimate.core_us)} on the slowest core."
    items: list[str | Table | Paste] = [summary, *([Table(("pipe", "ratio", "busy"), rows)] if rows else ())]
    busiest = max(estimate.ratios.values(), default=1.0)
    waiting = f", but it is busy only {busiest:.0%} of the time: the pipes take turns" if busiest < 0.7 else ""
    items.append(f"Bound: {estimate.bound}{'' if estimate.bound == 'launch' else waiting}.")
    return Chapter("Within a core", items, chart="timeline")


def _by_line(report: Explanation) -> Chapter | None:
    timed, pipes, home = report._lines(), report.estimate.pipes, report.problem.kernel.span
    if not timed:
        return None
    used = [pipe for pipe in pipes if any(pipe in line.pipes for line in timed)]
    busiest = max(used, key=pipes.__getitem__)
    top = max(timed, key=lambda line: line.pipes.get(busiest, 0.0))
    others = ", with those fused into it," if top.fused and busiest == "aiv_vec" else ""
    where = f"Line {lines.label(top.span, home)}{others}"
    summary = f"{where} takes {top.pipes[busiest] / pipes[busiest]:.0%} of {busiest}, the busiest pipe. Pipes overlap."
    return Chapter("Time by line", [summary, lines.table(timed, used, home)], chart="source")


def _traffic(report: Explanation) -> Chapter:
    estimate, roofline = report.estimate, report.roofline
    rows = []
    for way, moved, least in (
        ("read", estimate.counters.read, roofline.read),
        ("written", estimate.counters.written, roofline.written),
    ):
        for name, count in moved.items():
            needed = least.get(name, 0)
            rows.append((name, way, size(count), size(needed), f"{count / needed:.2f}x" if needed else "-"))
    items: list[str | Table | Paste] = [Table(("tensor", "", "moved", "minimum", "ratio"), rows)] if rows else []
    if estimate.time_us:
        rate = (estimate.counters.gm_read_bytes + estimate.counters.gm_write_bytes) / estimate.time_us / 1e6
        dram = f"{size(estimate.dram_read_bytes)} come from DRAM and {size(estimate.dram_write_bytes)} reach it"
        items.append(f"The cores move {rate:.2f} TB/s. {dram} during the launch; L2 serves and holds the rest.")
    if roofline.macs:
        items.append(
            f"The cube does {estimate.counters.macs / roofline.macs:.2f}x the {roofline.macs:.3g} MACs needed."
        )
    roofs = [
        (
            name,
            f"{roof.bytes_per_s / 1e12:.2f} TB/s",
            *map(microseconds, (roof.memory_us, roof.cube_us, roof.vector_us)),
        )
        for name, roof in (("platform file", roofline.ini), ("attainable", roofline.attainable))
    ]
    items.append(Table(("roof", "bandwidth", "memory", "cube", "vector"), roofs))
    if 0 < estimate.time_us < roofline.ini.memory_us:
        items.append("The estimate is under the platform file's roof, which counts every byte as crossing to DRAM.")
    return Chapter("Bytes and roofs", items, chart="roofline")


def _evidence(report: Explanation) -> Chapter:
    chip, costs, install = report.problem.chip, report.costs, report.install
    kinds = [costs.entries[name].kind for name in names_for(chip.arch)]
    tally = ", ".join(f"{kinds.count(kind)} {kind}" for kind in KINDS if kind in kinds)
    rows = [
        ("device", f"{chip.name}, NpuArch {chip.arch}; {install.card or 'no card in use'}"),
        ("CANN", install.cann or "not found"),
        ("PyPTO", install.pypto or "not found"),
        ("chip's figures", chip.source),
        ("constants", f"{costs.origin} ({tally})"),
        ("profile", "none: record one with msprof, and compare with `tiledsl profile`"),
    ]
    if costs.error:
        error = f"median {costs.error.median:.0%}, 90th percentile {costs.error.p90:.0%}: {costs.error.source}"
        rows.append(("model's error", error))
    items: list[str | Table | Paste] = ["Unverified: every time here is estimated, and nothing ran on a card."]
    return Chapter(
        "Evidence", [*items, Table(("needs", "has"), rows), *(f"Note: {note}." for note in report.workload.notes)]
    )


def at_the_wall(report: Explanation) -> str | None:
    """The limit that this schedule is near, if any. It is the wall only if the levers were tried and none helps."""
    estimate, roof = report.estimate, report.roofline.attainable
    if not estimate.time_us:
        return "this shape has no work, so nothing is launched"
    if estimate.bound == "launch":
        return (
            f"the launch takes {estimate.launch_us / estimate.time_us:.0%} of the time; fuse this kernel with another"
        )
    moved = estimate.counters.gm_read_bytes + estimate.counters.gm_write_bytes
    if roof.cube_us >= _NEAR * estimate.time_us:
        return f"the cube cores run at {roof.cube_us / estimate.time_us:.0%} of their peak"
    if moved <= _ONCE * report.roofline.bytes and max(estimate.dram_us, roof.memory_us) >= _NEAR * estimate.core_us:
        return "every byte moves once, at the attainable bandwidth; to save more, fuse kernels or use a narrower dtype"
    if roof.vector_us >= _NEAR * estimate.time_us:
        return f"the vector cores run at {roof.vector_us / estimate.time_us:.0%} of their peak"
    return None


def verdict(report: Explanation) -> str:
    if report.levers and (best := report.levers[0]).gain >= WORTHWHILE:
        return f"Try first: {best.name} ({best.change}), estimated to save {best.gain:.0%}."
    if reason := at_the_wall(report):
        if report.tuned:
            return f"With the tuner's winner, {reason}."
        if report.levers is None:
            return f"No levers were tried, and one may still help. With this schedule, {reason}."
        return f"At the wall: {reason}."
    reached = report.roofline.attainable.time_us / report.estimate.time_us
    if report.tuned:
        return (
            f"The tuner's winner is bound by {report.estimate.bound}, at {reached:.0%} of the attainable roof. "
            "To gain more, give the search more trials, or change the lines that take the most time."
        )
    tried = "No levers were tried" if report.levers is None else "No single lever helps"
    return (
        f"{tried}. The bound is {report.estimate.bound}, at {reached:.0%} of the attainable roof; "
        "`tiledsl autotune` changes several things at once."
    )


def _next(report: Explanation) -> Chapter:
    items: list[str | Table | Paste] = [verdict(report)]
    levers = report.levers or ()
    for rank, lever in enumerate((lever for lever in levers if lever.gain >= WORTHWHILE), 1):
        remarks = [f"Trap: {lever.trap}."]
        remarks += ["The last bits of the result may change."] * lever.changes_bits
        remarks += ["A gain this small is within a card's noise."] * (lever.gain < NOISE)
        outcome = f"{microseconds(lever.time_us)}, {lever.gain:.0%} less"
        items += [f"{rank}. {lever.name}: {outcome}. {' '.join(remarks)}", Paste(f'--schedule "{lever.schedule}"')]
    rest = [(lever.name, lever.change, f"{0.0 - lever.gain:+.1%}") for lever in levers if lever.gain < WORTHWHILE]
    if rest:
        items.append(Table(("no use here", "best change", "time"), rest))
    return Chapter("What to try next", items)


def chapters(report: Explanation) -> list[Chapter]:
    """Those that apply to this kernel."""
    analysis = [
        _tiling(report),
        cards.chapter(report.cards, report.workload.meetings),
        _between_cores(report),
        _within_a_core(report),
        _by_line(report),
    ]
    return [*filter(None, analysis), _traffic(report), _evidence(report), _next(report)]
