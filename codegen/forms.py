"""The forms in which a kernel can be printed. Each printer is imported when it is first used."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tiledsl.ir import core
    from tiledsl.schedule import Schedule

    from .problem import Problem

OUTPUT_FORMS = ("ascendc", "pypto", "pypto-tensor", "tile-ir", "core-ir", "passes")


def as_text(problem: Problem, schedule: Schedule, program: core.Program, form: str) -> str:
    """A program in one of the `OUTPUT_FORMS` that follow lowering."""
    if form == "ascendc":
        from .emit import ascendc

        return ascendc.emit(program)
    if form == "pypto":
        from .emit import pypto

        return pypto.emit(program, problem.chip)
    if form == "passes":
        from .pipeline import format_passes

        return format_passes(problem, schedule)
    from tiledsl.ir.core.text import format_program

    return format_program(program)
