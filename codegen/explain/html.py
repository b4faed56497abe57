"""The report as one HTML page, or as the output of a notebook's cell, with no script and nothing to fetch."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from . import charts, source, steps
from .words import Chapter, Paste, Table, counted, microseconds

if TYPE_CHECKING:
    from .explanation import Explanation

_CHARTS: dict[str, Callable[[Explanation], str]] = {
    "memory": charts.memory_map,
    "timeline": charts.timeline,
    "roofline": charts.roofline,
    "source": lambda report: source.listing(report._lines(), report.problem.kernel.span),
}


@dataclass(frozen=True, slots=True)
class Section:
    """A part of the page. `title` is text; `html` is markup, in which its author has escaped all text."""

    title: str
    html: str
    folded: bool = False


@dataclass(frozen=True, slots=True)
class Figure:
    """One of the numbers at the top of a page."""

    name: str
    value: str
    remark: str = ""


def table(headers: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    """Markup for a table of text."""

    def cells(tag: str, row: Iterable[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in row) + "</tr>"

    body = "\n".join(cells("td", row) for row in rows)
    return f'<div class="scroll"><table><thead>{cells("th", headers)}</thead><tbody>\n{body}</tbody></table></div>'


def _item(item: str | Table | Paste) -> str:
    if isinstance(item, Table):
        return table(item.headers, item.rows)
    if isinstance(item, Paste):
        return f"<pre>{escape(item.text)}</pre>"
    return "<p>" + re.sub("`(.+?)`", r"<code>\1</code>", escape(item)) + "</p>"


def _section(chapter: Chapter, report: Explanation) -> Section:
    chart = _CHARTS[chapter.chart](report) if chapter.chart and report.time_us else ""
    items = list(map(_item, chapter.items))
    if chapter.chart == "source":  # its table says the same at more length
        items[-1] = f"<details><summary>Each line on each pipe</summary>{items[-1]}</details>"
    return Section(chapter.title, "\n".join([chart, *items]))


def render(report: Explanation, sections: Sequence[Section], embedded: bool = False) -> str:
    """The source and the advice come first."""
    *analysis, advice = steps.chapters(report)
    first = [*(chapter for chapter in analysis if chapter.chart == "source"), advice]
    rest = [chapter for chapter in analysis if chapter not in first]
    estimate, roof = report.estimate, report.roofline
    figures = [
        Figure(f"Time, {report.kind}", microseconds(report.time_us), report.band),
        Figure("L2", report.costs.l2_state, "at the launch"),
        Figure("Bound", report.bound, f"on {counted(estimate.blocks, 'core')}, {estimate.balance:.0%} balanced"),
        Figure(
            "Attainable roof",
            microseconds(roof.attainable.time_us),
            f"{microseconds(roof.time_us)} by the platform file",
        ),
    ]
    shown = [*sections, *(_section(chapter, report) for chapter in first)]
    shown += [replace(_section(chapter, report), folded=embedded) for chapter in rest]
    return page(report.title, figures, [Section("", _item(Paste(str(report.schedule)))), *shown], embedded)


def page(title: str, figures: Sequence[Figure], sections: Sequence[Section], embedded: bool = True) -> str:
    """A whole document or, `embedded`, an element for a notebook, whose style reaches nothing else there."""
    import jinja2

    text = (Path(__file__).parent / "templates" / "report.html.j2").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.from_string(text).render(title=title, figures=figures, sections=sections, embedded=embedded)
