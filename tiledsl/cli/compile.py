"""`tiledsl compile`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from tiledsl.cli import output
from tiledsl.cli.target import Target, takes_target
from tiledsl.codegen.forms import OUTPUT_FORMS, as_text
from tiledsl.errors import InputError
from tiledsl.files import write_atomic


@takes_target
def command(
    target: Target,
    to: Annotated[str, typer.Option(metavar="|".join(OUTPUT_FORMS), help="What to print.")] = "ascendc",
    file: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write it here instead.")] = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Print a kernel as Ascend C, PyPTO or an IR, or as it is after each pass of the compiler."""
    form = to.strip().lower()
    if form not in OUTPUT_FORMS:
        raise InputError(f"cannot compile to {to!r}", f"use --to with one of {', '.join(OUTPUT_FORMS)}")
    if file is not None and file.exists() and file.samefile(target.path):
        raise InputError(f"{file} is the kernel's own file", "give -o another name")
    if form == "tile-ir":
        schedule, text = None, target.kernel.emit(to=form)
    elif form == "pypto-tensor":
        module = target.kernel._for_tensor_frontend(target.problem())
        schedule, text = module.schedule, module.source
        for note in module.notes:
            output.note(f"note: {note}")
    else:
        schedule, program = target.plan(form)
        text = as_text(target.problem(), schedule, program, form)

    if file is not None:
        write_atomic(file, text)
        output.note(f"wrote {file}")
    if as_json:
        result = {"kernel": target.kernel.name, "to": form, "soc": target.chip.name, "schedule": schedule}
        output.print_json(result | ({"source": text} if file is None else {"output": file}))
    elif file is None:
        print(text.rstrip("\n"))
