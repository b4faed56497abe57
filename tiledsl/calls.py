"""`td.recording`: the kernel calls of a block, to be priced, tuned, precompiled or packaged together."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, overload

from tiledsl.errors import InputError
from tiledsl.runtime.recorder import RECORDERS, Recorder
from tiledsl.schedule import Schedule

if TYPE_CHECKING:
    from tiledsl.ahead import Precompiled
    from tiledsl.autotune.multi_shape.workload import WorkloadTuning
    from tiledsl.autotune.report.result import Tuning
    from tiledsl.codegen.problem import Problem
    from tiledsl.kernel import Kernel
    from tiledsl.packaging import Package
    from tiledsl.runtime.layout import Array
    from tiledsl.variants import Chosen

_Times = dict[Hashable, float]  # the estimates that the calls of one recording share

_MOST_ROWS = 40  # of the table
_MOST_TUNED = 16  # shapes of one kernel


def recording(*, run: bool = True) -> Recording:
    """Gathers the kernel calls of a `with` block. Without `run`, outputs are allocated and nothing is launched.

    >>> with td.recording(run=False) as calls:
    ...     y = twice(twice(x))
    >>> list(calls)
    [<call of twice at M=2,N=3>, <call of twice at M=2,N=3>]
    """
    if not isinstance(run, bool):
        raise InputError(f"run is {run!r}", "pass True or False")
    return Recording(run)


class Call:
    """One call of a kernel. It holds none of the call's tensors."""

    __slots__ = ("_data", "_launch", "_scalars", "_specialised", "_times")

    def __init__(
        self, times: _Times, kernel: Kernel, launch: Chosen, scalars: Mapping[str, float], data: Mapping[str, Array]
    ) -> None:
        self._times, self._specialised, self._launch, self._scalars, self._data = times, kernel, launch, scalars, data

    @property
    def kernel(self) -> Kernel:
        """The kernel that was called."""
        return self._specialised._called

    @property
    def shape(self) -> dict[str, int]:
        """The size of each dim."""
        return dict(self._launch.problem.shape)

    @property
    def schedule(self) -> Schedule:
        """That of the variant which served the call."""
        return Schedule.parse(self._launch.executable.program.schedule)

    @property
    def time_us(self) -> float:
        """Estimated, with a cold L2."""
        from tiledsl.codegen.cost import estimate, load_costs

        launch = self._launch
        scalars = self._scalars if self._data else self._integers  # floats count only beside the values of tensors
        key = launch, tuple(scalars.items()), *((name, id(array)) for name, array in self._data.items())
        if (known := self._times.get(key)) is None:
            costs = load_costs(launch.problem.chip, self._specialised._options.costs)
            known = self._times[key] = estimate(launch.executable.program, self._problem, costs).time_us
        return known

    @property
    def _integers(self) -> dict[str, int]:
        return {name: int(self._scalars[name]) for name in self._specialised._parameters.integers}

    @property
    def _problem(self) -> Problem:
        return replace(self._launch.problem, integers=self._integers, tensors=self._data, floats=self._scalars)

    def __repr__(self) -> str:
        return f"<call of {self.kernel.name} at {_shape_text(self.shape)}>"


class Recording(Sequence[Call]):
    """The calls, in order. Print it to see where the time goes. Another thread joins it with `with calls:`."""

    def __init__(self, run: bool) -> None:
        self._calls: list[Call] = []
        calls, times = self._calls, _Times()
        self._recorder = Recorder(run, lambda *parts: calls.append(Call(times, *parts)))

    def __enter__(self) -> Self:
        if self._recorder in RECORDERS.get():
            raise InputError("this recording is already open in this thread", "start another with td.recording()")
        RECORDERS.set((*RECORDERS.get(), self._recorder))
        return self

    def __exit__(self, *_: object) -> None:
        RECORDERS.set(tuple(each for each in RECORDERS.get() if each is not self._recorder))

    def __len__(self) -> int:
        return len(self._calls)

    @overload
    def __getitem__(self, at: int) -> Call: ...
    @overload
    def __getitem__(self, at: slice) -> Sequence[Call]: ...
    def __getitem__(self, at: int | slice) -> Call | Sequence[Call]:
        return self._calls[at]

    @property
    def time_us(self) -> float:
        """The estimated time of all the calls, one after another.

        >>> with td.recording(run=False) as calls:
        ...     y = twice(x)
        >>> calls.time_us == calls[0].time_us
        True
        """
        return sum((call.time_us for call in self), 0.0)

    def __str__(self) -> str:
        if not self:
            return "no kernel calls"
        title, rows = self._table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(f"{cell:{'<' if at < 3 else '>'}{widths[at]}}" for at, cell in enumerate(r)) for r in rows)
        return "\n".join([title, *lines])

    __repr__ = __str__

    def _repr_html_(self) -> str | None:
        from tiledsl.codegen.explain.html import Section, page, table

        if not self:
            return None
        title, (headers, *rows) = self._table()
        return page(title, [], [Section("", table(headers, rows))])

    def _table(self) -> tuple[str, list[tuple[str, ...]]]:
        """A title, and a row for each kernel and shape under a row of headings."""
        times: dict[tuple[str, str, str], list[float]] = {}
        for call in self:
            dtypes = "/".join(dict.fromkeys(tensor.dtype.name for tensor in call._launch.problem.kernel.tensors))
            times.setdefault((call.kernel.name, _shape_text(call.shape), dtypes), []).append(call.time_us)
        ranked = sorted(times.items(), key=lambda row: -sum(row[1]))
        if rest := [time_us for _, each in ranked[_MOST_ROWS:] for time_us in each]:
            ranked[_MOST_ROWS:] = [((f"{len(ranked) - _MOST_ROWS:,} more", "", ""), rest)]
        total = sum(map(sum, times.values()))
        rows: list[tuple[str, ...]] = [("kernel", "shape", "dtypes", "calls", "us each", "us in all", "share")]
        for names, each in ranked:
            us = sum(each)
            rows.append((*names, f"{len(each):,}", f"{us / len(each):,.1f}", f"{us:,.1f}", f"{us / (total or 1):.1%}"))
        chips = ", ".join(dict.fromkeys(call._launch.problem.chip.name for call in self))
        calls = f"{len(self):,} call{'s' * (len(self) != 1)}"
        return f"{calls} on {chips}: {total:,.1f} us, estimated", rows

    def tune(self, **options: Any) -> list[Tuning | WorkloadTuning]:
        """Tunes each kernel at its shapes, weighted by their calls. `options` are those of `Kernel.tune`.

        A kernel with a `schedule` option is left out, since its calls use no stored winner.

        >>> with td.recording(run=False) as calls:
        ...     y = twice(x)
        >>> [tuning.trials for tuning in calls.tune(trials=1)]
        [1]
        """
        if "shapes" in options:
            raise InputError("a recording is tuned at its own shapes", "leave out shapes, or tune the kernel itself")
        families = [calls for calls in self._families("tune") if calls[0]._specialised._options.schedule is None]
        return [_tune(weights, options) for calls in families for weights in _workloads(calls)]

    def precompile(self, *, workers: int | None = None) -> Precompiled:
        """Builds, for each kernel, variants that serve its recorded shapes and all between them.

        >>> with td.recording(run=False) as calls:
        ...     y = twice(x)
        >>> calls.precompile().variants
        1
        """
        from tiledsl.ahead import Job, precompile

        jobs = []
        for calls in self._families("precompile", dense=True):
            shapes = [call._problem for call, _ in _by_shape(calls)]
            # A slice of one row is contiguous, so every layout is built for the shapes of all.
            for family in dict.fromkeys(call._launch.family for call in calls):
                problems = [family.lowered(replace(each, strided=family.strided)) for each in shapes]
                jobs.append(Job(family.definition, calls[0]._specialised._options, problems, family.device))
        return precompile(jobs, workers)

    def package(self, folder: str | os.PathLike[str], *, name: str, device: str | None = None) -> Package:
        """Writes the kernels as a pip project of torch operators, which serve the recorded shapes and all between.

        `device` is `npu`, which is the default, or `emulator`.

        >>> with td.recording(run=False) as calls:
        ...     y = twice(x)
        >>> calls.package("dist", name="my_ops").variants
        {'twice': 1}
        """
        from tiledsl.packaging import Demand, write_package

        demands = []
        for calls in self._families("package", dense=True):
            kernel, problems = calls[0]._specialised, [call._problem for call, _ in _by_shape(calls)]
            demands.append(Demand(kernel._definition, kernel._options, problems, calls[0]._scalars))
        return write_package(folder, name, demands, device)

    def _families(self, verb: str, dense: bool = False) -> list[list[Call]]:
        """The calls that differ only in their dims and scalars and, with `dense`, in how their tensors lie."""
        if not self:
            raise InputError(f"there is nothing to {verb}: no kernel was called", "call the model inside the `with`")
        families: dict[Hashable, list[Call]] = {}
        for call in self:
            families.setdefault(call._launch.family.dense if dense else call._launch.family, []).append(call)
        return list(families.values())


def _shape_text(shape: Mapping[str, int]) -> str:
    return ",".join(f"{name}={size}" for name, size in shape.items())


def _by_shape(
    calls: Sequence[Call], shape: Callable[[Call], Mapping[str, int]] = lambda call: call.shape
) -> list[tuple[Call, int]]:
    """A call at each shape and how many there are, those that take the most time first."""
    counts = Counter(tuple(shape(call).values()) for call in calls)
    last = {tuple(shape(call).values()): call for call in calls}
    return sorted(((last[key], count) for key, count in counts.items()), key=lambda each: -each[0].time_us * each[1])


def _workloads(calls: Sequence[Call]) -> list[Counter[Call]]:
    """The calls to tune and their weights, apart for each value of the integer arguments that bound loops.

    Where there are too many sizes, the dearest are tuned, and each of the others adds its calls to the nearest.
    """
    from tiledsl.autotune.store.sizes import doublings

    shapes = _by_shape([call for call in calls if call._launch.blocks], lambda call: call._launch.sizes)
    octaves = {tuple(map(int.bit_length, call._launch.sizes.values())): call for call, _ in reversed(shapes)}
    tuned = [call for call, _ in shapes if len(shapes) <= _MOST_TUNED or call in octaves.values()][:_MOST_TUNED]
    workloads: dict[Hashable, Counter[Call]] = {}
    for call, count in shapes:
        nearest = min(tuned, key=lambda other: doublings(call._launch.sizes, other._launch.sizes))
        bounds = tuple(size for name, size in nearest._launch.sizes.items() if name not in nearest.shape)
        workloads.setdefault(bounds, Counter())[nearest] += count
    return list(workloads.values())


def _tune(weights: Mapping[Call, int], options: Mapping[str, Any]) -> Tuning | WorkloadTuning:
    from tiledsl.autotune.measure.checking import Oracle
    from tiledsl.autotune.run import autotune

    tuned = list(weights)
    first, kernel = tuned[0], tuned[0]._specialised
    listed = [{**call.shape, "calls": weights[call]} for call in tuned]
    return autotune(
        Oracle(kernel.fn, first._scalars),
        lambda dims: next(call._problem for call in tuned if call.shape == dims),
        first.shape,
        first._launch.executable.device,
        Schedule(),
        kernel._options.costs,
        shapes=listed if len(tuned) > 1 else None,
        **options,
    )
