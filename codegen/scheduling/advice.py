"""What to tell a user whose kernel is short of memory or flags. Each schedule or size that it offers was compiled."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count

from tiledsl.errors import ScheduleError, TiledslError
from tiledsl.schedule import Schedule

from ..overflow import CapacityError, ShortageError
from ..problem import Problem
from .defaults import leanest
from .knobs import Knobs

Complete = Callable[[Problem, Schedule], Schedule]  # raises if the schedule cannot be completed and lowered

_SHORTEST = 16  # of the sizes that are tried for a whole axis
_MOST_DIMS = 3  # that are tried
_USUAL_LOWERINGS = 4  # in completing one schedule


def advised(error: ShortageError, problem: Problem, given: Schedule, complete: Complete) -> ScheduleError:
    """The error with the smallest change to `given` that fits or, if none does, with what the kernel needs at least."""
    traits, searches = Knobs(problem).traits, count(1)

    def fitted(schedule: Schedule, at: Problem = problem) -> Schedule | None:
        if next(searches) * _USUAL_LOWERINGS <= traits.most_lowerings:
            with suppress(TiledslError):
                return complete(at, schedule)
        return None

    if fix := next(_changes(given, isinstance(error, CapacityError), fitted), None):
        return ScheduleError(f"under this schedule, {error.cause}", fix, error.span)
    lean, cause = leanest(traits), error.cause
    try:
        return ScheduleError(cause, f"use '{complete(problem, lean)}', which fits", error.span)
    except TiledslError as least:
        if isinstance(least, ShortageError):
            error, cause = least, f"even with the smallest tiles and single buffers, {least.cause}"
    fix = "divide the kernel into several task loops, which pass their values through td.Scratch"
    wholes = {axis: axis.extent.evaluate(problem.shape) for axis in problem.kernel.wholes}
    longest = sorted((axis for axis in wholes if wholes[axis] > _SHORTEST), key=lambda axis: -wholes[axis])
    if longest and isinstance(error, CapacityError):
        dims = list(dict.fromkeys(dim for axis in longest for dim in sorted(axis.extent.symbols())))[:_MOST_DIMS]
        smaller = (
            (dim, size, replace(problem, shape={**problem.shape, dim: size}))
            for dim in dims
            for size in _powers_of_two_below(problem.shape[dim])
        )
        found = next(((dim, size) for dim, size, at in smaller if fitted(lean, at) and fitted(Schedule(), at)), None)
        axis = next(axis for axis in longest if not found or found[0] in axis.extent.symbols())
        fix = f"{axis.knob} is a td.whole axis, so all its {wholes[axis]:,} lanes are held at once: "
        fix += f"use {found[0]}={found[1]}, which fits, or " if found else "shorten it, or "
        fix += "walk it with td.steps if the kernel allows"
    return ScheduleError(f"no schedule fits: {cause}", fix, error.span)


def _changes(given: Schedule, is_memory: bool, fitted: Callable[[Schedule], Schedule | None]) -> Iterator[str]:
    """The changes to a schedule that fit, the smallest first."""
    for most in reversed(range(1, max(given.stages.values(), default=1))):
        fewer = Schedule(stages={name: most for name, stages in given.stages.items() if stages > most})
        if fitted(given | fewer):
            yield f"use fewer stages: '{fewer}' fits"
    untiled = replace(given, tile={}, inner={})
    if is_memory and untiled != given and (found := fitted(untiled)):
        retiled = replace(untiled, tile=found.tile)
        yield f"use '{retiled if fitted(retiled) else found}', which fits"
    for rest in (replace(given, buffers=None, buffers_of={}), replace(given, reuse=None)):
        if rest != given and fitted(rest):
            dropped = "; ".join(each for each in given.statements() if each not in rest.statements())
            yield f"leave out '{dropped}', and it fits"
    if given != Schedule() and (found := fitted(Schedule())):
        yield f"use '{found}', which fits"


def _powers_of_two_below(size: int) -> list[int]:
    return [1 << bits for bits in reversed(range(_SHORTEST.bit_length() - 1, max(size - 1, 0).bit_length()))]
