"""Sets two profiles side by side, where that is fair."""

from __future__ import annotations

import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tiledsl.errors import InputError
from tiledsl.profile.records import Identity, KernelProfile, Profile

NOISE = 0.05
_CLOCK_TOLERANCE = 0.01
_SKU = re.compile(r"(?<![0-9a-z])(?:ascend)?(910b\d|910_93\d\d|950(?:pr|dt)_\d{4})(?![0-9a-z])")

# Ways to tell that two kernels do one job, strictest first. Names hold a hash that changes with the tiling.
_MATCHES: tuple[Callable[[Identity], object], ...] = (
    lambda kernel: kernel,
    lambda kernel: (kernel.name, kernel.shapes, kernel.dtypes),
    lambda kernel: (kernel.op_type or kernel.name, kernel.shapes, kernel.dtypes),
)


@dataclass(frozen=True, slots=True)
class Pair:
    before: KernelProfile
    after: KernelProfile

    @property
    def change(self) -> float:
        """The change in median duration, as a fraction: below 0 is faster."""
        return self.after.duration_us / self.before.duration_us - 1 if self.before.duration_us else 0.0

    @property
    def verdict(self) -> str:
        """With five launches each, the middle halves must lie apart; with fewer, the change must exceed `NOISE`."""
        if min(self.before.launches, self.after.launches) >= 5:
            lower, upper = sorted((self.before.quartiles_us, self.after.quartiles_us))
            real = lower[1] < upper[0] and abs(self.change) > NOISE / 5
        else:
            real = abs(self.change) > NOISE
        return "within noise" if not real else "faster" if self.change < 0 else "slower"


@dataclass(frozen=True, slots=True)
class Comparison:
    pairs: tuple[Pair, ...]
    only_before: tuple[KernelProfile, ...]
    only_after: tuple[KernelProfile, ...]
    notes: tuple[str, ...]


def clock_mhz(profile: Profile) -> float | None:
    clocks = [kernel.metrics["clock_mhz"] for kernel in profile.kernels if kernel.metrics.get("clock_mhz")]
    return statistics.median(clocks) if clocks else None


def same_clock(one: float, other: float) -> bool:
    return abs(one / other - 1) <= _CLOCK_TOLERANCE


def compare(before: Profile, after: Profile) -> Comparison:
    """Pairs kernels that have the same shapes and dtypes. Profiles of different chips, or with no pair, are refused."""
    notes = [_check_chips(before, after)]
    old, new = list(before.kernels), list(after.kernels)
    matches = _MATCHES + ((lambda kernel: (kernel.shapes, kernel.dtypes),) if len(old) == len(new) == 1 else ())
    pairs: list[Pair] = []
    for match in matches:
        candidates = _unique(old, match)
        found = [Pair(candidates[key], kernel) for key, kernel in _unique(new, match).items() if key in candidates]
        old = _without(old, (pair.before for pair in found))
        new = _without(new, (pair.after for pair in found))
        pairs += found
    if not pairs:
        cause = f"the profiles share no kernel at one shape and dtype: {_describe(old[0])} against {_describe(new[0])}"
        raise InputError(cause, "profile both versions on the same inputs")
    if not all(pair.after.identity.shapes for pair in pairs):
        notes.append("some kernels have no shapes in the export, so equal shapes could not be checked")
    pairs.sort(key=lambda pair: -pair.after.total_us)
    return Comparison(tuple(pairs), tuple(old), tuple(new), tuple(notes))


def _check_chips(before: Profile, after: Profile) -> str:
    """Exports do not name their chip. Refuses on any sign that there are two, and says what was checked."""
    fix = "profile both versions on one card"
    old, new = (set(_SKU.findall(" ".join(file.stem for file in each.files).lower())) for each in (before, after))
    if old and new and old != new:
        raise InputError(f"the files are named for different chips: {min(old).upper()} and {min(new).upper()}", fix)
    old_mhz, new_mhz = clock_mhz(before), clock_mhz(after)
    if not (old_mhz and new_mhz):
        return "the exports show neither chip nor clock: make sure that they come from one card"
    if not same_clock(old_mhz, new_mhz):
        raise InputError(f"the profiles come from different chips: {old_mhz:.0f} MHz and {new_mhz:.0f} MHz", fix)
    return f"exports do not name their chip; both have a clock of {new_mhz:.0f} MHz"


def _unique(kernels: list[KernelProfile], match: Callable[[Identity], object]) -> dict[object, KernelProfile]:
    groups = defaultdict(list)
    for kernel in kernels:
        groups[match(kernel.identity)].append(kernel)
    return {key: group[0] for key, group in groups.items() if len(group) == 1}


def _without(kernels: list[KernelProfile], paired: Iterable[KernelProfile]) -> list[KernelProfile]:
    taken = {kernel.identity for kernel in paired}
    return [kernel for kernel in kernels if kernel.identity not in taken]


def _describe(kernel: KernelProfile) -> str:
    identity = kernel.identity
    return f"{identity.op_type or identity.name} [{identity.shapes}] {identity.dtypes}".strip()
