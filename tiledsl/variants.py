"""From a call to a launch: parses, schedules and lowers a kernel as its calls need, and remembers the results."""

from __future__ import annotations

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from tiledsl import precompiled
from tiledsl.analysis.coverage import find_gap
from tiledsl.autotune.store import winners
from tiledsl.autotune.store.sizes import sizes_of
from tiledsl.codegen.broadcast import can_narrow, narrowed
from tiledsl.codegen.cost import Costs, estimate, load_costs
from tiledsl.codegen.emit.ascendc.syntax import expression
from tiledsl.codegen.problem import Problem
from tiledsl.codegen.scheduling.choose import choose
from tiledsl.definition import Definition, Options
from tiledsl.dtypes import DType
from tiledsl.errors import InputError, KernelError, ScheduleError
from tiledsl.home import peek
from tiledsl.ir import core
from tiledsl.ir.expr import round_up
from tiledsl.runtime.binding import Binding, Form, bind
from tiledsl.runtime.cache import cache_dir
from tiledsl.runtime.device import Device, build_device, choose_device, parse_device
from tiledsl.runtime.executable import Executable, Launch, admits
from tiledsl.schedule import Schedule


class _Tensors(Protocol):
    key: Hashable
    card: int | None

    def forms(self) -> dict[str, Form]: ...


_REMEMBERED_CALLS = 4096
_ROUND = 64  # a multiple of this is likely a size of the model, and has a variant of its own
_SMALL = 16
_STEP_BITS = 3


@dataclass(frozen=True, slots=True)
class Plan:
    """A complete schedule, its program, and the stored winner that it comes from, if any."""

    schedule: Schedule
    program: core.Program
    winner: winners.Winner | None


@dataclass(frozen=True, slots=True)
class Family:
    """All that the calls which may share variants have in common. `options` has those that shape a program."""

    definition: Definition
    options: str
    device: Device
    dtypes: tuple[tuple[str, DType], ...]
    strided: frozenset[str] = frozenset()
    narrowed: tuple[tuple[str, tuple[int, ...]], ...] = ()

    @classmethod
    def of(cls, definition: Definition, options: Options, device: Device, binding: Binding) -> Family:
        text = repr((options.schedule and str(options.schedule), options.costs, options.batch_invariant))
        dtypes, cut = tuple(sorted(binding.dtypes.items(), key=str)), tuple(binding.narrowed.items())
        return cls(definition, text, device, dtypes, binding.strided, cut)

    @property
    def dense(self) -> Family:
        """That of the same calls on contiguous tensors."""
        return replace(self, strided=frozenset(), narrowed=())

    def lowered(self, problem: Problem) -> Problem:
        """The problem whose kernel loads one index of each broadcast dim."""
        return replace(problem, kernel=narrowed(problem.kernel, dict(self.narrowed))) if self.narrowed else problem


class Chosen(Launch):
    """A launch, and what a recording needs to know of the calls that it serves."""

    def __init__(
        self,
        executable: Executable,
        symbols: Mapping[str, int],
        timeout: float | None,
        problem: Problem,
        family: Family,
    ) -> None:
        super().__init__(executable, symbols, timeout)
        self.problem, self.family = problem, family

    @functools.cached_property
    def steering(self) -> list[str]:
        return sorted(self.problem.steering)

    @functools.cached_property
    def stopping(self) -> list[str]:
        return sorted(self.problem.stopping - self.problem.steering)

    @functools.cached_property
    def sizes(self) -> dict[str, int]:
        """The dims, and the integer arguments that bound loops."""
        return sizes_of(self.problem)


@dataclass(slots=True)
class _Bound:
    """The launches for calls of one form: one, or one for each set of integer arguments if those matter to it."""

    binding: Binding
    family: Family
    launch: Chosen | None = None
    by_integers: dict[Hashable, Chosen] = field(default_factory=dict)


class Variants:
    """The executables of one kernel with one set of options. Any thread may use it.

    Which one serves a call follows from the call alone. `dry` ones are never launched, so they need no card.
    """

    def __init__(self, definition: Definition, options: Options, dry: bool = False) -> None:
        self._definition, self._options, self._dry = definition, options, dry
        self._lock = threading.Lock()
        self._stamp: Hashable = None
        self._warned: set[str] = set()
        self._calls: dict[Hashable, _Bound] = {}
        self._scheduled: dict[Hashable, Executable | None] = {}
        self._executables: dict[tuple[Device, str], Executable] = {}
        self._tables: dict[Hashable, list[precompiled.Table]] = {}

    def find(
        self, tensors: _Tensors, scalars: Mapping[str, float], dims: Mapping[str, int] | None = None
    ) -> tuple[Binding, Chosen]:
        """`dims` are those that the call gives by name."""
        key = (tensors.key, *dims.items()) if dims else tensors.key
        stamp = self._definition.version(), winners.generation(), precompiled.generation(), peek(b"TILEDSL_SOC")
        bound = self._calls.get(key) if stamp == self._stamp else None
        if bound is not None and bound.launch is not None:
            return bound.binding, bound.launch
        with self._lock:
            if stamp != self._stamp:
                self._calls, self._scheduled, self._executables, self._tables = {}, {}, {}, {}
                self._stamp = stamp
            bound = self._calls.get(key) or self._bind(key, tensors, dims or {})
            try:
                return bound.binding, self._launch(bound, scalars)
            except (InputError, KernelError):  # as when the user's schedule does not fit the narrowed kernel
                if not bound.binding.narrowed:
                    raise
            bound = self._bind(key, tensors, dims or {}, narrow=False)
            return bound.binding, self._launch(bound, scalars)

    def _bind(self, key: Hashable, tensors: _Tensors, dims: Mapping[str, int], narrow: bool = True) -> _Bound:
        bind_call = functools.partial(bind, self._definition.signature, tensors.forms(), self._options.dtypes, dims)
        binding = bind_call()
        if binding.copied and narrow and not self._options.batch_invariant:  # a batch of one is never narrowed
            binding = bind_call(functools.partial(can_narrow, self._definition.parsed(binding.dtypes, binding.dims)))
        if binding.omitted:
            self._warn_of_gaps(binding)
        if len(self._calls) >= _REMEMBERED_CALLS:
            self._calls, self._scheduled = {}, {}
        family = Family.of(self._definition, self._options, self._device(tensors.card), binding)
        self._calls[key] = bound = _Bound(binding, family)
        return bound

    def _warn_of_gaps(self, binding: Binding) -> None:
        """Warns, once for each output, if the call allocates it and will not write all of it."""
        kernel = self._definition.parsed(binding.dtypes, binding.dims)
        fresh = {name for name, _, _ in binding.omitted} - self._warned
        for tensor in kernel.tensors:
            if tensor.name in fresh and (gap := find_gap(kernel, tensor, binding.dims)):
                warnings.warn_explicit(gap.warning(kernel, tensor), RuntimeWarning, gap.span.file, gap.span.line)
                self._warned.add(tensor.name)

    def _device(self, card: int | None) -> Device:
        if card is None:
            return (build_device if self._dry else choose_device)(self._options.soc, self._options.device)
        if parse_device(self._options.device)[0] == "emulator":
            raise InputError(f"the tensors are on npu:{card}, but the device is the emulator", "pass CPU tensors")
        return choose_device(self._options.soc, f"npu:{card}")

    def _launch(self, bound: _Bound, scalars: Mapping[str, float]) -> Chosen:
        integers = {name: int(scalars[name]) for name in self._definition.parameters.integers}
        key = tuple(integers.values())
        if launch := bound.launch or bound.by_integers.get(key):
            return launch
        binding = bound.binding
        symbols = {**binding.symbols, **integers}
        parsed = self._definition.parsed(binding.dtypes, binding.dims)
        chip, invariance = bound.family.device.chip, self._options.invariance
        problem = Problem(parsed, chip, binding.dims, binding.strided, integers, invariance=invariance)
        executable = self._executable(problem, bound.family, symbols)
        launch = Chosen(executable, symbols, self._options.timeout, problem, bound.family)
        if _launch_symbols(executable.program).isdisjoint(integers) and launch.sizes == problem.shape:
            bound.launch = launch
        else:
            if len(bound.by_integers) >= _REMEMBERED_CALLS:
                bound.by_integers.clear()
            bound.by_integers[key] = launch
        return launch

    def _executable(self, problem: Problem, family: Family, symbols: Mapping[str, int]) -> Executable:
        """The precompiled variant for the call, else its own. If frozen, and neither is built, the best that is."""
        lowered, frozen = family.lowered(problem), self._options.frozen and not self._dry
        key = family, *(problem.shape[dim] for dim in sorted(self._definition.unrolled_dims()))
        if key not in self._tables:
            self._tables[key] = precompiled.load(lowered, self._options.schedule, family.device)
        for table in self._tables[key]:
            if frozen or self._options.schedule is not None or not table.is_outdated(problem):
                for made in (each.executable(lowered, family.device) for each in table.serving(problem.shape)):
                    if made and admits(made.program, symbols) and (not frozen or made.is_built()):
                        return made
        own = self._own(problem, family, symbols)
        earlier = self._definition.made.setdefault(key, {})
        earlier.setdefault(own.source, own)
        if not frozen or not own.program.blocks.evaluate(symbols) or own.is_built():
            return own
        stored = (each.executable(lowered, family.device) for table in self._tables[key] for each in table.variants)
        built = [each for each in (*stored, *list(earlier.values())) if each and each.is_built()]
        if not (able := [each for each in built if admits(each.program, symbols)]):
            raise _frozen_error(problem, family, [each.program for each in built], symbols)
        costs = _costs(problem, self._options)
        return min(able, key=lambda each: (estimate(each.program, problem, costs).time_us, each.source))

    def _own(self, problem: Problem, family: Family, symbols: Mapping[str, int]) -> Executable:
        """Calls of about one size share the variant of the greatest of them, where its guards allow.

        Given tiles were meant for the call's own size, so those are shared only if no such size has another program.
        """
        sizes = sizes_of(problem)
        kept = self._definition.unrolled_dims() | problem.kernel.compiled_in
        steps = {dim: (size, size) if dim in kept else _step(size) for dim, size in sizes.items()}
        least, greatest = ({dim: ends[side] for dim, ends in steps.items()} for side in (0, 1))

        def at(wanted: Mapping[str, int], start: Schedule) -> Executable | None:
            is_own, key = wanted == sizes, (family, start, *wanted.values())
            if key not in self._scheduled or (is_own and self._scheduled[key] is None):
                self._scheduled[key] = None
                with contextlib.suppress(*(() if is_own else (InputError, KernelError, ScheduleError))):
                    shape = {dim: wanted[dim] for dim in problem.shape}
                    integers = {name: size for name, size in wanted.items() if name not in shape}
                    lowered = family.lowered(replace(problem, shape=shape, integers=integers))
                    made = Executable(choose(lowered, start, _costs(problem, self._options))[1], family.device)
                    self._scheduled[key] = self._executables.setdefault((made.device, made.source), made)
            return self._scheduled[key]

        def scheduled(start: Schedule) -> Executable:
            shared = at(greatest, start)
            if shared and admits(shared.program, symbols) and (not start.tile or shared is at(least, start)):
                return shared
            own = at(sizes, start)
            assert own is not None
            return own

        return scheduled(_start(problem, self._options, lambda start: scheduled(start).program)[1])


def _frozen_error(
    problem: Problem, family: Family, built: Sequence[core.Program], symbols: Mapping[str, int]
) -> InputError:
    """Names the guards that keep the nearest of the built variants from a call."""
    shape = ", ".join(f"{dim}={size}" for dim, size in problem.shape.items())
    start = f"{problem.kernel.name} is frozen, and no built variant serves {shape}"
    if built:
        failed = min(([guard for guard in each.guards if not guard.evaluate(symbols)] for each in built), key=len)
        guards = " and ".join(expression(guard, str, lambda _: None) for guard in failed)
        return InputError(f"{start}: the nearest has the guard {guards}", "precompile this shape too")
    dtypes = " and ".join(f"{name}={dtype}" for name, dtype in family.dtypes)
    odd = ", ".join(sorted({*family.strided, *dict(family.narrowed)}))
    kind = f" for {dtypes}" * bool(dtypes) + f" with {odd} not contiguous" * bool(odd)
    fix = "precompile a td.recording of this call" if odd else "precompile it with the same options"
    cause = f"{start}: {cache_dir()} has none{kind} on {family.device} ({problem.chip.name})"
    return InputError(cause, fix)


def _step(size: int) -> tuple[int, int]:
    """The least and the greatest size that share a variant with this one. There are four steps to an octave."""
    if size <= _SMALL or size % _ROUND == 0:
        return size, size
    width = 1 << (size - 1).bit_length() - _STEP_BITS
    return round_up(size, width) - width + 1, round_up(size, width)


def _launch_symbols(program: core.Program) -> set[str]:
    sizes = (size for tensor in program.tensors for size in tensor.shape)
    return {name for expr in (*program.guards, program.blocks, *sizes) for name in expr.symbols()}


def plan(problem: Problem, options: Options) -> Plan:
    """The user's schedule, else the stored winner, completed by the cost model."""
    costs = _costs(problem, options)
    chosen = functools.cache(lambda start: choose(problem, start, costs))
    winner, start = _start(problem, options, lambda start: chosen(start)[1])
    schedule, program = chosen(start)
    return Plan(schedule, program, winner)


def _costs(problem: Problem, options: Options) -> Costs | None:
    return None if options.costs is None else load_costs(problem.chip, options.costs)


def _start(
    problem: Problem, options: Options, program_of: Callable[[Schedule], core.Program]
) -> tuple[winners.Winner | None, Schedule]:
    """The choices to keep, and the winner that made them.

    Nobody has timed the winner of a range at this shape, so it must hold its own against the default on the model.
    """
    if options.schedule is not None:
        return None, options.schedule
    for winner, schedule in winners.claims(problem):
        try:
            program = program_of(schedule)
        except ScheduleError as error:
            name = problem.kernel.name
            warnings.warn(f"the stored winner of {name} does not fit this call ({error.cause})", stacklevel=2)
            continue
        if winner.time_us is None:
            with contextlib.suppress(ScheduleError):  # where there is no default, there is nothing to lose
                default, costs = program_of(Schedule()), _costs(problem, options)
                ours, theirs = (estimate(each, problem, costs).time_us for each in (program, default))
                if ours > theirs * (1 + winners.MODEL_MARGIN[winner.kind]):
                    continue
        return winner, schedule
    return None, Schedule()
