"""Sets one of our kernels' measured times beside the cost model's, pipe by pipe."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tiledsl.codegen.cost import Estimate
from tiledsl.codegen.names import identifier
from tiledsl.codegen.problem import Problem
from tiledsl.dtypes import parse_dtype
from tiledsl.errors import InputError
from tiledsl.profile.compare import same_clock
from tiledsl.profile.diagnose import diagnose
from tiledsl.profile.records import KernelProfile, Profile


@dataclass(frozen=True, slots=True)
class Versus:
    """`rows` gives measured and estimated microseconds: `duration`, then each pipe under msprof's name."""

    kernel: KernelProfile
    schedule: str
    estimate: Estimate
    rows: Mapping[str, tuple[float | None, float]]
    notes: tuple[str, ...]

    def as_dict(self) -> dict[str, object]:
        return {
            "name": self.kernel.name,
            "soc": self.estimate.soc,
            "schedule": self.schedule,
            "bound": {"measured": diagnose(self.kernel).bound, "estimated": self.estimate.bound},
            "times_us": {name: {"measured": pair[0], "estimated": pair[1]} for name, pair in self.rows.items()},
            "notes": list(self.notes),
        }

    def lines(self) -> Iterator[str]:
        yield f"against the model of {self.estimate.soc}, with {self.schedule}"
        yield f"  {'us':12} {'measured':>10} {'estimated':>10} {'error':>7}"
        for name, (measured, estimated) in self.rows.items():
            error = f"{estimated / measured - 1:+.0%}" if measured else ""
            yield f"  {name:12} {'-' if measured is None else f'{measured:.2f}':>10} {estimated:10.2f} {error:>7}"
        yield f"  {'bound':12} {diagnose(self.kernel).bound:>10} {self.estimate.bound:>10}"
        yield from (f"note: {note}" for note in self.notes)


def versus(profile: Profile, problem: Problem, schedule: str, estimate: Estimate) -> Versus:
    """Refuses a profile that shows another shape, dtype or clock."""
    kernel = _find(profile, problem)
    metrics, chip, notes = kernel.metrics, problem.chip, []
    clock = metrics.get("clock_mhz")
    if clock and not (same_clock(clock, chip.cube_mhz) or same_clock(clock, chip.vector_mhz)):
        cause = f"the profile shows a clock of {clock:.0f} MHz, and {chip.name} has {chip.cube_mhz}"
        raise InputError(cause, "name the chip that was profiled with --soc")
    _check_dtypes(kernel, problem)
    if not kernel.identity.shapes:
        notes.append("the export has no shapes, so --shape and --dtype could not be checked")
    if kernel.identity.blocks not in (0, estimate.blocks):
        notes.append(
            f"it ran {kernel.identity.blocks} blocks and this schedule has {estimate.blocks}: check --schedule"
        )
    rows: dict[str, tuple[float | None, float]] = {"duration": (kernel.duration_us, estimate.time_us)}
    for pipe, estimated in estimate.pipes.items():
        ratio, side_us = metrics.get(f"{pipe}_ratio"), metrics.get(f"{pipe[:3]}_time")
        rows[pipe] = None if ratio is None or side_us is None else ratio * side_us, estimated
    return Versus(kernel, schedule, estimate, rows, tuple(notes))


def _check_dtypes(kernel: KernelProfile, problem: Problem) -> None:
    ours = {tensor.dtype for tensor in problem.kernel.tensors if tensor.role in ("in", "inout")}
    try:
        theirs = {parse_dtype(name.removeprefix("DT_")) for name in kernel.identity.dtypes.split(";")}
    except InputError:  # the export has no dtypes, or one that the language lacks
        return
    if not ours <= theirs:
        cause = f"the profile has inputs of {kernel.identity.dtypes}, and the kernel of {sorted(map(str, ours))}"
        raise InputError(cause, "give the --dtype that was profiled")


def _find(profile: Profile, problem: Problem) -> KernelProfile:
    """The only kernel, or the one that has our kernel's name in its own, at our shape."""
    names = {kernel.name for kernel in profile.kernels}
    named = profile.named(identifier(problem.kernel.name).rstrip("_")) if len(names) > 1 else profile
    inputs = (tensor for tensor in problem.kernel.tensors if tensor.role in ("in", "inout"))
    ours = [",".join(str(size.evaluate(problem.shape)) for size in tensor.shape) for tensor in inputs]
    found = [
        each for each in named.kernels if not each.identity.shapes or set(ours) <= set(each.identity.shapes.split(";"))
    ]
    if not found:
        cause = f"the profile has inputs of [{named.kernels[0].identity.shapes}], and the kernel [{';'.join(ours)}]"
        raise InputError(cause, "give the --shape that was profiled")
    if len(found) > 1:
        listed = ", ".join(f"{each.name} on {each.identity.blocks} blocks" for each in found[:5])
        raise InputError(f"several kernels could be ours: {listed}", "choose one with --name, or profile just one")
    return found[0]
