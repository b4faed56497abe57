"""Ahead-of-time builds: plans a covering for each family of calls, builds its variants in parallel and stores them."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from rich import progress as rich
from rich.console import Console

from tiledsl import precompiled
from tiledsl.autotune.multi_shape.shapes import given_shapes
from tiledsl.chips import Chip
from tiledsl.codegen.problem import Problem
from tiledsl.covering import Variant, cover
from tiledsl.definition import Definition, Options
from tiledsl.errors import InputError
from tiledsl.runtime.cache import cache_dir
from tiledsl.runtime.device import Device, build_device
from tiledsl.runtime.executable import Executable

_MOST_WORKERS = 256
_USUAL_WORKERS = 16  # at most, since each compiler takes memory


@dataclass(frozen=True, slots=True)
class Job:
    """One kernel at some shapes, as `cover` takes them, and the device to build for."""

    definition: Definition
    options: Options
    problems: Sequence[Problem]
    device: Device

    @staticmethod
    def at(
        definition: Definition,
        options: Options,
        shapes: object,
        problem_at: Callable[[Chip, Mapping[str, int]], Problem],
    ) -> Job:
        """The job for a list or a file of shapes, with the one of most weight first."""
        device = build_device(options.soc, options.device)
        entries = sorted(given_shapes(shapes, definition.signature.dims, {}), key=lambda entry: -entry.weight)
        return Job(definition, options, [problem_at(device.chip, entry.shape) for entry in entries], device)


@dataclass(frozen=True, slots=True, repr=False)
class Precompiled:
    """How many variants are ready, and the folder that holds them."""

    variants: int
    folder: Path

    def __repr__(self) -> str:
        return f"{self.variants} variant{'s' * (self.variants != 1)} built in {self.folder}"


def precompile(jobs: Sequence[Job], workers: int | None) -> Precompiled:
    """One job is built while the next is planned. Nothing is stored for any unless every build succeeds."""
    if workers is not None and not (type(workers) is int and 1 <= workers <= _MOST_WORKERS):
        raise InputError(f"workers is {workers!r}", f"give a whole number from 1 to {_MOST_WORKERS}")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    columns = rich.TextColumn("precompiling"), rich.BarColumn(), rich.MofNCompleteColumn(), rich.TimeElapsedColumn()
    console = Console(file=sys.stderr)
    pool, plans, count = ThreadPoolExecutor(workers or min(cores, _USUAL_WORKERS)), [], 0
    with rich.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=None)

        def build(variant: Variant, device: Device) -> precompiled.Built:
            built = precompiled.Built.of(variant.problem.shape, variant.schedule, Executable(variant.program, device))
            bar.advance(task)
            return built

        try:
            for job, problems in [(each, group) for each in jobs for group in _by_parse(each)]:
                covering = cover(job.definition, job.options, problems)
                bar.update(task, total=(count := count + len(covering.variants)))
                builds = [pool.submit(build, variant, job.device) for variant in covering.variants]
                plans.append((job, problems[0], covering.rows, builds))
            results = [[future.result() for future in builds] for *_, builds in plans]
        finally:
            pool.shutdown(cancel_futures=True)
    for (job, problem, rows, _), built in zip(plans, results, strict=True):
        precompiled.store(problem, job.options.schedule, job.device, built, rows)
    return Precompiled(count, cache_dir())


def _by_parse(job: Job) -> list[list[Problem]]:
    """A kernel that is unrolled for other dims is another kernel."""
    unrolled, groups = sorted(job.definition.unrolled_dims()), dict[tuple[int, ...], list[Problem]]()
    for problem in job.problems:
        groups.setdefault(tuple(problem.shape[dim] for dim in unrolled), []).append(problem)
    return list(groups.values())
