"""What `Kernel.tune` and `tiledsl autotune` both do: tune one shape or many, and write the record."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from tiledsl.codegen.cost import load_costs
from tiledsl.codegen.problem import Problem
from tiledsl.errors import InputError
from tiledsl.files import StrPath
from tiledsl.home import data_dir
from tiledsl.language.signature import signature_of
from tiledsl.ownership import Manifest
from tiledsl.runtime.device import Device
from tiledsl.schedule import Schedule
from tiledsl.schedule_text import suggestion

from .measure.checking import Oracle
from .multi_shape.shapes import given_shapes
from .multi_shape.workload import WorkloadTuning, tune_workload
from .report.result import Tuning
from .search.loop import Progress
from .store import winners
from .store.database import file_errors
from .tuning import Settings, tune


@file_errors()
def autotune(
    oracle: Oracle,
    problem_at: Callable[[Mapping[str, int]], Problem],
    shape: Mapping[str, int],
    device: Device,
    pinned: Schedule,
    costs: StrPath | None,
    *,
    shapes: StrPath | Sequence[Mapping[str, float]] | None = None,
    output: StrPath | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Tuning | WorkloadTuning:
    """`options` are the fields of `Settings`. With `shapes`, `shape` holds the dims that they leave out."""
    known = [each.name for each in fields(Settings)]
    if unknown := options.keys() - set(known):
        raise InputError(f"tuning has no option {min(unknown)}", suggestion(min(unknown), [*known, "shapes", "output"]))
    settings, table = Settings(**options), load_costs(device.chip, costs)
    _refuse_early(oracle, output)
    if signature_of(oracle.fn).cards:  # one process cannot time a kernel across cards, so the model does
        device = Device("emulator", device.chip)
    result: Tuning | WorkloadTuning
    if shapes is None:
        result = tune(problem_at(shape).given(oracle.inputs), pinned, table, oracle, device, settings, progress)
    else:
        if oracle.inputs:
            raise InputError("--inputs fixes the shape, so it cannot go with --shapes", "leave out one of them")
        entries = given_shapes(shapes, signature_of(oracle.fn).dims, shape)
        problems = [(problem_at(entry.shape), entry) for entry in entries]
        result = tune_workload(problems, pinned, table, oracle, device, settings, progress)
    if output is not None:
        from .report.record import write_record

        write_record(result, table, Path(output))
    return result


_REWRITTEN = ("environment.txt", "scope.json", "comparison.md", "report.html", "baseline/schedule.txt")


def _refuse_early(oracle: Oracle, output: StrPath | None) -> None:
    """What would otherwise fail only after the search."""
    for argument in signature_of(oracle.fn).arguments:
        if argument.default is None and argument.name not in oracle.arguments:
            cause = f"{argument.name} has no default, and the winner cannot be checked without it"
            raise InputError(cause, f"give a value, as in --arg {argument.name}=1")
    winners.read(winners.path())
    _refuse_unwritable(data_dir() / "locks", "tiledsl's data", "set TILEDSL_HOME to a folder that you may write to")
    _refuse_unwritable(
        Path(os.path.realpath(winners.path())).parent, "the winner", "set TILEDSL_WINNERS to a file that you may write"
    )
    if output is not None:
        folder = Path(output, signature_of(oracle.fn).name)
        _refuse_unwritable(folder, "the record", "give -o a folder that you may write to")
        Manifest(folder).check(folder / name for name in _REWRITTEN)


def _refuse_unwritable(folder: Path, what: str, fix: str) -> None:
    existing = next(each for each in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(each))
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        raise InputError(f"cannot write {what} under {existing}", fix)
