"""`td.kernel` and the object that it makes. The compiler and the runtime are imported when they are first used."""

from __future__ import annotations

import contextlib
import functools
import numbers
import operator
import os
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn, TypedDict, TypeVar, Unpack, cast, overload

from tiledsl.chips import Chip, find_chip
from tiledsl.codegen.forms import OUTPUT_FORMS, as_text
from tiledsl.definition import Definition, Options, default_dtypes, named_dims, named_dtypes
from tiledsl.errors import InputError
from tiledsl.language.symbols import DTypeVar
from tiledsl.runtime.binding import bind
from tiledsl.runtime.device import Soc, choose_device, parse_device, target_device
from tiledsl.runtime.generic import Flattened, fixed_by
from tiledsl.runtime.recorder import RECORDERS, is_dry
from tiledsl.runtime.tensors import HostTensors, copy_to_host, form_of, gather, gather_dry, has_values, untraced
from tiledsl.schedule import Schedule

if TYPE_CHECKING:
    from tiledsl.ahead import Precompiled
    from tiledsl.autotune.measure.measurers import Measurer
    from tiledsl.autotune.multi_shape.workload import WorkloadTuning
    from tiledsl.autotune.report.result import Tuning
    from tiledsl.codegen.emit.pypto_tensor import Module
    from tiledsl.codegen.explain import Explanation
    from tiledsl.codegen.gym import Export
    from tiledsl.codegen.problem import Problem
    from tiledsl.variants import Plan, Variants

Dims = Mapping[Any, int] | None
Scalars = Mapping[str, Any] | None
Shapes = str | os.PathLike[str] | Sequence[Mapping[Any, float]]
_Method = TypeVar("_Method", bound=Callable[..., Any])

_LARGEST_DIM = 2**63 - 1


class _TuneOptions(TypedDict, total=False):
    """What `Kernel.tune` takes by name, `shapes` apart."""

    shape: Dims
    dtype: object
    arguments: Scalars
    trials: int | None
    seconds: float | None
    seed: int
    space: str
    storage: str | None
    workers: int
    timeout: float | None
    cold: bool
    fresh: bool
    output: str | os.PathLike[str] | None
    measurer: Measurer | None


def kernel(fn: Callable[..., object]) -> Kernel:
    """Makes a function on tiles into a kernel, which is compiled when it is first called.

    >>> @td.kernel
    ... def add(x: In[f32, M, N], y: Out[f32, M, N], by: f32 = 1.0):
    ...     for m, n in td.tasks(M, N):
    ...         y[m, n] = x[m, n] + by
    >>> add.eager(x, by=10).tolist()
    [[13.0, 11.0, 12.0], [14.0, 16.0, 15.0]]
    """
    return Kernel(Definition(fn), Options())


def _specialising(method: _Method) -> _Method:
    """Hands a method of a generic kernel on to the specialisation that its example tensors and `arguments` choose."""

    @functools.wraps(method)
    def wrapper(self: Kernel, /, *tensors: Any, **options: Any) -> Any:
        if not self._definition.is_generic:
            return method(self, *tensors, **options)
        signature, given = self._definition.signature, self._parameters.name_tensors(tensors)
        absent = {name: None for name in self._parameters.optional if tensors and name not in given}
        chosen, arguments = self._for_arguments(absent | dict(options.get("arguments") or {}))
        flat = Flattened(signature, given).tensors
        options |= {
            "arguments": arguments,
            "shape": self._kept(chosen, _as_dims(options.get("shape"))),
            "dtype": self._kept(chosen, named_dtypes(signature, options.get("dtype"))),
        }
        return method(chosen, *(map(flat.get, chosen._parameters.tensors) if tensors else ()), **options)

    return cast(_Method, wrapper)


class Kernel:
    """A kernel. Pass tensors by position or name, and scalars by name; the tensors that it writes are returned.

    `emit`, `explain`, `tune` and `export` learn the shape from example tensors, or from `shape` and `dtype`.
    """

    def __init__(self, definition: Definition, options: Options) -> None:
        functools.update_wrapper(self, definition.fn, updated=())
        self._definition, self._options = definition, options
        self._parameters = definition.parameters
        self._specialisations: dict[Definition, Kernel] = {}
        self._called = self  # for a specialisation, the generic kernel

    @property
    def fn(self) -> Callable[..., object]:
        """The plain function.

        >>> twice.fn.__name__
        'twice'
        """
        return self._definition.fn

    @property
    def name(self) -> str:
        """The name of the function.

        >>> twice.name
        'twice'
        """
        return self._definition.signature.name

    def __repr__(self) -> str:
        return f"<kernel {self.name} at {self._definition.signature.span}>"

    def __deepcopy__(self, memo: object) -> Kernel:
        """The kernel itself, as for a function."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the options and, as for a function, the name under which the kernel can be imported."""
        name = f"{self.fn.__module__}:{self.fn.__qualname__}"
        with contextlib.suppress(ImportError, AttributeError, ValueError):
            if isinstance(named := pkgutil.resolve_name(name), Kernel) and named.fn is self.fn:
                return _unpickle, (name, self._options)
        return _unpickle, (self.fn, self._options)

    @untraced
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the kernel on a card if there is one, and else on the emulator. The first call compiles it.

        >>> twice(x).tolist()
        [[6.0, 2.0, 4.0], [8.0, 12.0, 10.0]]
        """
        given, scalars = self._parameters.sort(args, kwargs)
        if self._definition.is_generic:
            return self._call_generic(Kernel._run, given, scalars, kwargs)
        return self._run(given, scalars, self._named_dims(kwargs) if kwargs else None)

    def __getitem__(self, grid: object) -> NoReturn:
        """Refuses a launch in Triton's form, `kernel[grid](...)`."""
        raise self._parameters.misuse("takes no grid, since its td.tasks loops say what runs in parallel")

    __iter__ = None  # or Python would take anything with `__getitem__` for a sequence

    def _run(self, given: dict[str, Any], scalars: Mapping[str, float], dims: Mapping[str, int] | None) -> Any:
        recorders, in_group = RECORDERS.get(), self._options.group is not None
        dry = is_dry(recorders) if recorders else False
        tensors: Any = (gather_dry if dry else gather)(given, self._parameters.written)
        if in_group:
            from tiledsl.slices import Slices

            tensors = Slices(tensors, self._definition.signature, self._options)
            dims = {**(dims or {}), **tensors.dims}
        binding, launch = (self._dry_variants if dry else self._variants).find(tensors, scalars, dims)
        tensors.complete(binding)
        if not dry:
            tensors.run(launch, binding, scalars)
        for recorder in recorders:
            found = {}
            if not in_group:  # one rank's integers say nothing of the others'
                found = recorder.values(launch.steering, given, launched=not dry)
                found |= recorder.extremes(launch.stopping, given, launched=not dry)
            recorder.add(self, launch, scalars, found)
        return tensors.results()

    @untraced
    def eager(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the function as plain Python on NumPy, so that `print` and `pdb` work. It needs no compiler.

        >>> twice.eager(x).tolist()
        [[6.0, 2.0, 4.0], [8.0, 12.0, 10.0]]
        """
        __tracebackhide__ = True  # so that IPython and pytest go straight to the kernel's own line
        self._refuse_group("the eager run")
        given, scalars = self._parameters.sort(args, kwargs)
        if self._definition.is_generic:
            return self._call_generic(Kernel._run_eagerly, given, scalars, kwargs)
        return self._run_eagerly(given, scalars, self._named_dims(kwargs))

    def _run_eagerly(self, given: dict[str, Any], scalars: Mapping[str, float], dims: Mapping[str, int] | None) -> Any:
        from tiledsl.language.eager import run_eager

        __tracebackhide__ = True
        tensors = HostTensors(given, self._parameters.written)
        binding = bind(self._definition.signature, tensors.forms(), self._options.dtypes, dims or {})
        tensors.complete(binding)
        with self._definition.explaining(binding.dtypes, binding.dims):
            run_eager(self.fn, tensors.arrays, scalars, binding.dims, binding.dtypes)
        return tensors.results()

    def _refuse_group(self, what: str) -> None:
        if self._options.group is not None:
            raise InputError(f"{what} takes whole arrays, and no group", f"use {self.name} without options(group=...)")

    def _named_dims(self, keywords: Mapping[str, Any]) -> dict[str, int] | None:
        names = self._parameters.dims
        return None if names.isdisjoint(keywords) else _as_dims({n: v for n, v in keywords.items() if n in names})

    def _call_generic(
        self, run: Callable[..., Any], given: dict[str, Any], scalars: Mapping[str, float], keywords: Mapping[str, Any]
    ) -> Any:
        __tracebackhide__ = True
        signature = self._definition.signature
        absent = [name for name in self._parameters.optional if name not in given]
        chosen = self._specialised(fixed_by(signature, keywords, absent))
        flat = Flattened(signature if self._options.group is None else signature.of_one_card(), given)
        results, written = run(chosen, flat.tensors, scalars, chosen._named_dims(keywords)), chosen._parameters.written
        return flat.results(dict(zip(written, [results] if len(written) == 1 else results, strict=True)))

    def _specialised(self, fixed: Mapping[str, object]) -> Kernel:
        definition = self._definition.specialised(fixed)
        if definition not in self._specialisations:
            dtypes = self._kept(Kernel(definition, self._options), self._options.dtypes)
            dims = tuple(dim for dim in self._options.batch_invariant if dim in definition.signature.dims)
            options = replace(self._options, dtypes=dtypes, batch_invariant=dims)
            self._specialisations[definition] = Kernel(definition, options)
            self._specialisations[definition]._called = self
        return self._specialisations[definition]

    def _for_arguments(self, arguments: Mapping[str, Any]) -> tuple[Kernel, dict[str, Any]]:
        """The specialisation for these constants, without the tensors that are None, and the other arguments."""
        if not self._definition.is_generic:
            return self, dict(arguments)
        absent = [name for name in self._parameters.optional if arguments.get(name, ...) is None]
        fixed = fixed_by(self._definition.signature, arguments, absent)
        return self._specialised(fixed), {name: value for name, value in arguments.items() if name not in fixed}

    def _kept(self, chosen: Kernel, values: Mapping[str, Any]) -> dict[str, Any]:
        """Dims or dtype variables, less those that only the tensors have which a specialisation leaves out."""
        ours, theirs = (
            {*each.dims, *(variable.name for variable in each.dtype_vars)}
            for each in (self._definition.signature, chosen._definition.signature)
        )
        return {name: value for name, value in values.items() if name in theirs or name not in ours}

    def options(
        self,
        *,
        soc: Soc = None,
        schedule: Schedule | str | os.PathLike[str] | None = None,
        device: str | None = None,
        costs: str | os.PathLike[str] | None = None,
        dtype: object = None,
        timeout: float | None = None,
        frozen: bool | None = None,
        batch_invariant: object = None,
        group: Any = None,
    ) -> Kernel:
        """The same kernel with other options; those left out stay as they are. Keep it, since it holds its builds.

        `soc` is a chip's name or platform file. `schedule` is text or a `Path`, and replaces any stored winner.
        `device` is `auto`, `emulator`, `npu` or `npu:N`. `costs` is a table for the cost model. `dtype` fixes dtype
        variables. `timeout` is how many seconds a call on host arrays waits for the device. A `frozen` kernel uses any
        built variant whose guards hold, and never compiles. `batch_invariant` names dims on which no bit may depend.
        With a `group` of `torch.distributed`, a kernel with `td.cards` takes this rank's slices, and runs on its card.

        >>> by_rows = twice.options(schedule="tile m=1")
        >>> by_rows.explain(x, levers=False).schedule.tile["m"]
        1
        """
        if group is not None:
            from tiledsl.slices import check_group

            check_group(group, self._definition.signature)
        if device is not None:
            parse_device(device)
        if timeout is not None and not (isinstance(timeout, numbers.Real) and timeout > 0):
            raise InputError(f"timeout is {timeout!r}", "give a positive number of seconds")
        if not isinstance(frozen, bool | None):
            raise InputError(f"frozen is {frozen!r}", "pass True or False")
        old = self._options
        invariant = old.batch_invariant if batch_invariant is None else batch_invariant
        new = Options(
            soc=old.soc if soc is None else find_chip(soc),
            schedule=old.schedule if schedule is None else _as_schedule(schedule),
            device=device or old.device,
            costs=costs or old.costs,
            dtypes={**old.dtypes, **named_dtypes(self._definition.signature, dtype)},
            timeout=timeout or old.timeout,
            frozen=old.frozen if frozen is None else frozen,
            batch_invariant=named_dims(self._definition.signature, invariant),
            group=old.group if group is None else group,
        )
        return Kernel(self._definition, new)

    @_specialising
    def emit(
        self, *tensors: Any, to: str = "ascendc", shape: Dims = None, dtype: object = None, arguments: Scalars = None
    ) -> str:
        """The kernel as `ascendc`, `pypto`, `pypto-tensor`, `tile-ir` or `core-ir` text, or after all `passes`.

        >>> "__global__" in twice.emit(x)
        True
        """
        if to not in OUTPUT_FORMS:
            raise InputError(f"cannot emit {to!r}", f"use one of {', '.join(OUTPUT_FORMS)}")
        if to == "pypto-tensor":
            return self._for_tensor_frontend(self._problem(tensors, shape, dtype, arguments)).source
        if to != "tile-ir":
            planned = self._plan(problem := self._problem(tensors, shape, dtype, arguments).printed_as(to))
            return as_text(problem, planned.schedule, planned.program, to)
        from tiledsl.ir.tile.text import format_kernel

        if tensors:
            return format_kernel(self._problem(tensors, shape, dtype, arguments).kernel)
        return format_kernel(self._definition.parsed(self._dtypes(dtype, ()), _as_dims(shape)))

    @_specialising
    def explain(
        self,
        *tensors: Any,
        shape: Dims = None,
        dtype: object = None,
        arguments: Scalars = None,
        levers: bool = True,
        warm: bool = False,
    ) -> Explanation:
        """The estimated time, what bounds it, the memory map and what to try next. Print it.

        L2 is cold at the launch. With `warm`, tensors that fit are there already. Loops that are bounded by data are
        priced from the example tensors.

        >>> report = twice.explain(shape={"M": 2, "N": 3})
        >>> report.kind, report.bound
        ('estimated', 'launch')
        """
        problem = self._problem(tensors, shape, dtype, arguments)
        named = self._parameters.name_tensors(tensors)
        held = [name for name in problem.steering | problem.stopping if has_values(named.get(name))]
        return self._explain(problem.given({name: copy_to_host(name, named[name]) for name in held}), levers, warm)

    def _explain(self, problem: Problem, levers: bool, warm: bool) -> Explanation:
        from tiledsl.codegen.cost import load_costs
        from tiledsl.codegen.explain import explain
        from tiledsl.runtime.cann import find_cann

        device, cann = target_device(problem.chip, self._options.device), find_cann()
        costs = load_costs(problem.chip, self._options.costs)
        return explain(
            problem,
            self._plan(problem).schedule,
            costs.warm() if warm else costs,
            levers=levers,
            card=str(device) if device.kind == "npu" else None,
            cann=f"{cann.version or 'unknown version'} in {cann.root}" if cann else None,
        )

    @_specialising
    def export(
        self, *tensors: Any, shape: Dims = None, dtype: object = None, arguments: Scalars = None, **options: Any
    ) -> Export:
        """Writes a PyPTO-Gym operator.

        Its options are `gym=DIR`, `frontend`, `layout`, `model`, `name`, `reference`, `verify` and `force`.

        >>> twice.export(shape={"M": 8, "N": 64}, gym="gym", model="demo").name
        'twice'
        """
        from tiledsl.exports import export_kernel

        problem = self._problem(tensors, shape, dtype, arguments).printed_as("pypto")
        return export_kernel(self._definition, self._options, problem, arguments or {}, options)

    @overload
    def tune(self, *tensors: Any, shapes: None = None, **options: Unpack[_TuneOptions]) -> Tuning: ...
    @overload
    def tune(self, *tensors: Any, shapes: Shapes, **options: Unpack[_TuneOptions]) -> WorkloadTuning: ...
    @_specialising
    def tune(
        self, *tensors: Any, shape: Dims = None, dtype: object = None, arguments: Scalars = None, **options: Any
    ) -> Tuning | WorkloadTuning:
        """Searches the choices that the `schedule` option leaves open, checks the winner and stores it for calls.

        `options` are `trials`, `seconds`, `seed`, `space`, `shapes`, `storage`, `workers`, `timeout`, `cold`, `fresh`,
        `output` and `measurer`. If example inputs hold integers, which may be indices, the check runs on them.

        >>> tuning = twice.tune(x, trials=1)
        >>> tuning.trials, tuning.checked_shape
        (1, {'M': 2, 'N': 3})
        """
        from tiledsl.autotune.measure.checking import Oracle, real_inputs
        from tiledsl.autotune.run import autotune

        inputs = real_inputs(self._definition.signature, self._parameters.name_tensors(tensors))
        device = choose_device(self._options.soc, self._options.device)
        return autotune(
            Oracle(self.fn, self._parameters.given_scalars(arguments or {}), inputs),
            lambda dims: self.options(soc=device.chip)._problem(tensors, dims, dtype, arguments),
            _as_dims(shape),
            device,
            self._options.schedule or Schedule(),
            self._options.costs,
            **options,
        )

    def precompile(
        self,
        shapes: str | os.PathLike[str] | Sequence[Mapping[Any, int]],
        *,
        dtype: object = None,
        arguments: Scalars = None,
        workers: int | None = None,
    ) -> Precompiled:
        """Builds variants that serve these shapes and all between them, for contiguous tensors, in `workers` processes.

        `shapes` is a list, or a file as `tune` takes it. Calls use the variants, in later processes too.

        >>> twice.precompile([{"M": 2, "N": 3}]).variants
        1
        """
        from tiledsl.ahead import Job, precompile

        chosen, scalars = self._for_arguments(arguments or {})
        dtypes = self._kept(chosen, named_dtypes(self._definition.signature, dtype))

        def problem_at(chip: Chip, dims: Dims) -> Problem:
            return chosen.options(soc=chip)._problem((), dims, dtypes, scalars)

        return precompile([Job.at(chosen._definition, chosen._options, shapes, problem_at)], workers)

    def inputs(self, make: _Method) -> _Method:
        """Marks `make(rng, **dims)`, which returns some inputs by name for `run`, `autotune` and exported tests.

        >>> @twice.inputs
        ... def make(rng, M, N):
        ...     return {"x": rng.uniform(1, 2, (M, N))}
        """
        from tiledsl.runtime.inputs import set_maker

        if not callable(make):
            raise InputError(f"{self.name}.inputs got {type(make).__name__}", "put it on `def make(rng, **dims)`")
        set_maker(self.fn, make)
        return make

    def reference(self, plain: _Method) -> _Method:
        """Marks the operator in plain torch, which an export tests against. Its docstring is the formula.

        >>> @twice.reference
        ... def plain_twice(x):
        ...     'y = 2 * x'
        ...     return 2 * x
        """
        from tiledsl.exports import set_reference

        if not callable(plain):
            raise InputError(f"{self.name}.reference got {type(plain).__name__}", "put it on a function of the inputs")
        set_reference(self.fn, plain)
        return plain

    def torch_op(self, name: str) -> Any:
        """Registers the kernel as the `torch.library` custom op `namespace::name`, and returns the op.

        >>> import torch
        >>> op = twice.torch_op("demo::twice")
        >>> op(torch.empty(2, 3, device="meta")).shape
        torch.Size([2, 3])
        """
        from tiledsl.runtime.torch_op import register

        self._refuse_group("torch_op")
        return register(name, self._definition.signature, self._options.dtypes, self)

    @functools.cached_property
    def _variants(self) -> Variants:
        from tiledsl.variants import Variants

        return Variants(self._definition, self._options)

    @functools.cached_property
    def _dry_variants(self) -> Variants:
        from tiledsl.variants import Variants

        return Variants(self._definition, self._options, dry=True)

    def _dtypes(self, dtype: object, given: Sequence[str]) -> dict[str, Any]:
        """The dtype variables that were named, and the first choice of those that no `given` tensor will fix."""
        signature = self._definition.signature
        fixed = {t.dtype.name for t in signature.tensors if t.name in given and isinstance(t.dtype, DTypeVar)}
        defaults = {name: choice for name, choice in default_dtypes(signature).items() if name not in fixed}
        return defaults | dict(self._options.dtypes) | named_dtypes(signature, dtype)

    def _problem(self, tensors: Sequence[Any], shape: Dims, dtype: object, arguments: Scalars) -> Problem:
        from tiledsl.codegen.problem import Problem

        signature = self._definition.signature
        forms = {name: form_of(name, tensor) for name, tensor in self._parameters.name_tensors(tensors).items()}
        dims = _as_dims(shape)
        if not forms and dims.keys() < set(signature.dims):
            missing = ", ".join(name for name in signature.dims if name not in dims)
            example = ",".join(f"{name}={dims.get(name, 128)}" for name in signature.dims)
            raise InputError(f"the shape lacks {missing}", f"give every dim of {self.name}, as in {example}")
        binding = bind(signature, forms, self._dtypes(dtype, list(forms)), dims)
        scalars = self._parameters.given_scalars(arguments or {})
        integers = {name: int(scalars[name]) for name in self._parameters.integers if name in scalars}
        chip = self._options.soc or target_device(None, self._options.device).chip
        parsed = self._definition.parsed(binding.dtypes, binding.dims)
        problem = Problem(parsed, chip, binding.dims, binding.strided, integers, invariance=self._options.invariance)
        return replace(problem, floats=scalars)

    def _for_tensor_frontend(self, problem: Problem) -> Module:
        """Stored winners were tuned as Ascend C, so they do not count."""
        from tiledsl.codegen.emit.pypto_tensor import build

        return build(problem, self._options.schedule or Schedule())

    def _plan(self, problem: Problem) -> Plan:
        from tiledsl.variants import plan

        return plan(problem.given({}), self._options)


def _unpickle(source: str | Callable[..., object], options: Options) -> Kernel:
    found: Kernel = pkgutil.resolve_name(source) if isinstance(source, str) else kernel(source)
    return found if found._options == options else Kernel(found._definition, options)


def _as_schedule(schedule: object) -> Schedule:
    if isinstance(schedule, Schedule):
        return schedule
    if isinstance(schedule, os.PathLike):
        return Schedule.read(schedule)
    if isinstance(schedule, str):
        return Schedule.parse(schedule)
    raise InputError(f"the schedule is {type(schedule).__name__}", "pass text such as 'tile m=8', or a Path")


def _as_dims(shape: Dims) -> dict[str, int]:
    if not isinstance(shape, Mapping | None):
        raise InputError(f"the shape is {shape!r}", "name each dim, as in {'M': 8, 'N': 4096}")
    for name, size in (shape or {}).items():
        if not isinstance(size, numbers.Integral) or not 0 <= size <= _LARGEST_DIM:
            raise InputError(f"dim {name} is {size!r}", "give a whole number of 0 or more that fits in 64 bits")
    return {str(name): operator.index(size) for name, size in (shape or {}).items()}
