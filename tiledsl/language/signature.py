"""A kernel's parameters, and how the arrays of a call fix its dtypes and dims."""

from __future__ import annotations

import functools
import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from tiledsl.dtypes import HOLDERS, DType, f32, i32, i64, u8
from tiledsl.errors import InputError, KernelError, Span
from tiledsl.ir.expr import Atom, Expr, const
from tiledsl.ir.interface import Argument, Role
from tiledsl.language.source import file_lines
from tiledsl.language.symbols import Cards, ConstType, DTypeVar, Extreme, Starred, TensorType, as_number, dim_expr

if TYPE_CHECKING:
    from tiledsl.ir.tile import Kernel

_SCALAR_DTYPES: dict[object, DType] = {f32: f32, i32: i32, i64: i64, float: f32, int: i32}
_CONSTANT_KINDS: dict[object, Any] = {bool: bool | np.bool_, int: numbers.Integral, float: numbers.Real, str: str}

_Sizes = tuple[Any, ...]  # integers, or torch's symbolic ones


@dataclass(frozen=True, slots=True)
class TensorParam:
    """`shape` is the compiled kernel's. Its dim `star` stands for any number of the caller's; a scalar's is `[1]`.

    One that `packs` a storage dtype has the dtype and the shape of its bytes. `pairs` is the last dim of a 4-bit one.
    """

    name: str
    role: Role
    dtype: DType | DTypeVar
    shape: tuple[Expr, ...]
    optional: bool = False
    is_scalar: bool = False
    star: int | None = None
    packs: DType | None = None
    pairs: Expr | None = None
    sliced: bool = False  # whether its first dim counts cards

    @property
    def elements(self) -> tuple[Expr, ...]:
        """The shape that the kernel's body sees."""
        return (*self.shape[:-1], self.pairs) if self.pairs else self.shape

    def counted(self, shape: Sequence[Any]) -> _Sizes:
        """The elements along each dim of what a caller passes."""
        return (*shape[:-1], 2 * shape[-1]) if self.pairs else tuple(shape)

    @property
    def is_reshaped(self) -> bool:
        return self.is_scalar or self.star is not None

    def parted(self, shape: Sequence[Any]) -> tuple[_Sizes, _Sizes, _Sizes]:
        """The caller's shape of a reshaped tensor: the dims before those that become one, those, and the rest."""
        if self.star is None:
            if shape:
                raise InputError(f"{self.name} has the shape {list(shape)}, but must have no dims", "reshape it to []")
            return (), (), ()
        end = self.star + len(shape) - len(self.shape) + 1
        if end < self.star:
            declared = ", ".join("*" * (at == self.star) + _written(size) for at, size in enumerate(self.shape))
            cause = f"{self.name} has the shape {list(shape)}, but must have rank {len(self.shape) - 1} or more"
            raise InputError(cause, f"reshape it to [{declared}]")
        return tuple(shape[: self.star]), tuple(shape[self.star : end]), tuple(shape[end:])

    def restored(self, shape: Sequence[Any], groups: Mapping[str, _Sizes]) -> _Sizes:
        """The caller's shape for the compiled kernel's, given the sizes that starred dims stand for."""
        if self.star is None:
            return () if self.is_scalar else tuple(shape)
        group = groups.get(str(self.shape[self.star]), (shape[self.star],))
        return (*shape[: self.star], *group, *shape[self.star + 1 :])

    def dtype_in(self, dtypes: Mapping[str, DType]) -> DType:
        return self.dtype if isinstance(self.dtype, DType) else dtypes[self.dtype.name]

    def shape_in(self, dims: Mapping[str, int]) -> tuple[int, ...]:
        shape = tuple(size.evaluate(dims) for size in self.shape)
        if any(size < 0 for size in shape):
            raise InputError(
                f"{self.name} would have the shape {list(shape)}", f"keep {_listed(self.shape)} at 0 or more"
            )
        if self.pairs and (count := self.pairs.evaluate(dims)) % 2:
            cause = f"the last dim of {self.name} is {count}, but two elements of {self.packs} share each byte"
            raise InputError(cause, f"pad {self.pairs} to an even size")
        return shape


@dataclass(frozen=True, slots=True)
class Constant:
    """A parameter that is known when the kernel is compiled."""

    name: str
    type: type
    default: object = None

    def checked(self, value: Any) -> object:
        if not isinstance(value, _CONSTANT_KINDS[self.type]) or (isinstance(value, bool) and self.type is not bool):
            wanted = "True or False" if self.type is bool else f"a Python {self.type.__name__}"
            raise InputError(f"{self.name} is {self.type.__name__}, but got {value!r:.60}", f"pass {wanted}")
        return str.__str__(value) if self.type is str else self.type(value)


@dataclass(frozen=True, slots=True, eq=False)
class Specialisation:
    """A kernel's function with some parameters `fixed`: each constant, and as None the optional tensors left out."""

    fn: Callable[..., object]
    fixed: Mapping[str, object]

    def __call__(self, /, **parameters: object) -> object:
        __tracebackhide__ = True
        return self.fn(**parameters, **self.fixed)


def plain_function(fn: Callable[..., object]) -> Callable[..., object]:
    return fn.fn if isinstance(fn, Specialisation) else fn


@dataclass(frozen=True, slots=True)
class Signature:
    """`constants` are those still to be chosen, and `fixed` is what a specialisation has put in place of parameters."""

    name: str
    tensors: tuple[TensorParam, ...]
    arguments: tuple[Argument, ...]
    dims: tuple[str, ...]
    dtype_vars: tuple[DTypeVar, ...]
    span: Span
    constants: tuple[Constant, ...] = ()
    fixed: Mapping[str, object] = field(default_factory=dict, hash=False)

    @property
    def is_generic(self) -> bool:
        return bool(self.constants) or any(tensor.optional or tensor.is_reshaped for tensor in self.tensors)

    @property
    def cards(self) -> str | None:
        """The dim that counts cards, if the kernel runs on several."""
        return next((tensor.shape[0].name for tensor in self.tensors if tensor.sliced), None)

    def of_one_card(self) -> Signature:
        """The signature whose sliced tensors are their slices."""
        tensors = tuple(
            replace(each, shape=each.shape[1:], star=each.star and each.star - 1, sliced=False) if each.sliced else each
            for each in self.tensors
        )
        return replace(self, tensors=tensors)

    def dtypes_of(self, kernel: Kernel) -> dict[str, DType]:
        """The dtype variables that a kernel was parsed with."""
        chosen = {tensor.name: tensor.dtype for tensor in kernel.tensors}
        return {each.dtype.name: chosen[each.name] for each in self.tensors if isinstance(each.dtype, DTypeVar)}

    def solve_dtypes(self, given: Mapping[str, DType], known: Mapping[str, DType] | None = None) -> dict[str, DType]:
        """Each dtype variable, from the dtypes `given` for tensors and the variables already `known`."""
        solved = dict(known or {})
        _refuse_unknown_names(self.name, "dtype variable", solved, [variable.name for variable in self.dtype_vars])
        origin: dict[str, str] = {}
        for tensor in self.tensors:
            if tensor.name not in given:
                continue
            found, wanted, reason = given[tensor.name], tensor.dtype, ""
            if isinstance(wanted, DTypeVar):
                if found not in wanted.choices:
                    choices = " or ".join(map(str, wanted.choices))
                    raise InputError(f"{tensor.name} is {found}, but {self.name} takes {choices}", "convert it first")
                if wanted.name not in solved:
                    solved[wanted.name], origin[wanted.name] = found, f", as {tensor.name} is"
                reason = f" ({wanted} is {solved[wanted.name]}{origin.get(wanted.name, '')})"
                wanted = solved[wanted.name]
            if found is not wanted:
                raise InputError(f"{tensor.name} is {found}, but must be {wanted}{reason}", f"convert it to {wanted}")
        return {variable.name: self._chosen(variable, solved) for variable in self.dtype_vars}

    def _chosen(self, variable: DTypeVar, solved: Mapping[str, DType]) -> DType:
        choices = " or ".join(map(str, variable.choices))
        if variable.name not in solved:
            if len(variable.choices) == 1:
                return variable.choices[0]
            users = [tensor.name for tensor in self.tensors if tensor.dtype == variable]
            raise InputError(f"nothing fixes the dtype {variable} of {self.name}", f"pass {users[0]} as {choices}")
        if solved[variable.name] not in variable.choices:
            raise InputError(f"{variable} cannot be {solved[variable.name]} in {self.name}", f"use {choices}")
        return solved[variable.name]

    def solve_dims(self, shapes: Mapping[str, Sequence[int]], known: Mapping[str, int] | None = None) -> dict[str, int]:
        """Each dim, from the `shapes` given for tensors and the dims already `known`."""
        solved = dict(known or {})
        _refuse_unknown_names(self.name, "dim", solved, self.dims)
        equations = self._equations(shapes)
        origin: dict[str, str] = {}
        while found := _solve_one(equations, solved):
            name, value, source = found
            solved[name], origin[name] = value, source
        for tensor, position, size, actual in equations:
            if size.symbols() <= solved.keys() and size.evaluate(solved) != actual:
                reasons = [
                    f"{name} = {solved[name]}" + (f" from {origin[name]}" if name in origin else "")
                    for name in sorted(size.symbols())
                ]
                raise InputError(
                    f"{_found(tensor, position, actual)}, but must be {_written(size)}"
                    + (f", with {', '.join(reasons)}" if reasons else ""),
                    f"give {tensor.name} the shape {_listed(tensor.shape)}",
                )
        for name in self.dims:
            if name not in solved:
                raise InputError(f"nothing fixes the dim {name} of {self.name}", self._how_to_fix(name, shapes))
        return {name: solved[name] for name in self.dims}

    def _equations(self, shapes: Mapping[str, Sequence[int]]) -> list[_Equation]:
        equations: list[_Equation] = []
        for tensor in self.tensors:
            if (shape := shapes.get(tensor.name)) is None:
                continue
            if len(shape) != len(tensor.shape):
                raise InputError(
                    f"{tensor.name} has the shape {list(shape)}, of rank {len(shape)}, but must have rank "
                    f"{len(tensor.shape)}",
                    f"reshape it to {_listed(tensor.shape)}",
                )
            counts = tensor.counted(shape)
            equations += [(tensor, at, size, int(counts[at])) for at, size in enumerate(tensor.elements)]
        return sorted(equations, key=lambda equation: equation[2].name is None)

    def _how_to_fix(self, dim: str, shapes: Mapping[str, Sequence[int]]) -> str:
        for tensor in self.tensors:
            if (
                tensor.role != "scratch"
                and tensor.name not in shapes
                and any(s.coefficient(dim) for s in tensor.elements)
            ):
                return f"pass {tensor.name}, or give {dim} in the shape; a call takes it as {dim}=..."
        return f"use {dim} by itself as a dim of one tensor"


_Equation = tuple[TensorParam, int, Expr, int]
_SIGNS = {"mul": "*", "floordiv": "//", "mod": "%"}


def _written(size: Expr) -> str:
    """A size with the operators of an annotation."""

    def term(atom: Atom) -> str:
        if isinstance(atom, str) or atom.op not in _SIGNS:
            return str(atom)
        left, right = (str(each) if each.name or not each.terms else f"({_written(each)})" for each in atom.args)
        return f"{left} {_SIGNS[atom.op]} {right}" if size.call else f"({left} {_SIGNS[atom.op]} {right})"

    return size.render(term)


def _listed(shape: Sequence[Expr]) -> str:
    return f"[{', '.join(map(_written, shape))}]"


def _found(tensor: TensorParam, position: int, actual: int) -> str:
    if tensor.pairs and position == len(tensor.shape) - 1:
        return f"dim {position} of {tensor.name} is {actual // 2} bytes, so an even {actual} elements of {tensor.packs}"
    return f"dim {position} of {tensor.name} is {actual}"


def _solve_one(equations: list[_Equation], solved: Mapping[str, int]) -> tuple[str, int, str] | None:
    """A dim that some size, being linear in it and otherwise known, fixes: its name, its value and the tensor."""
    for tensor, position, size, actual in equations:
        if size.name is not None and size.name in solved:
            continue
        rest = size.substitute(solved)
        match rest.terms:
            case ((str(name), factor),):
                value, remainder = divmod(actual - rest.const, factor)
                if remainder or value < 0:
                    raise InputError(
                        f"{_found(tensor, position, actual)}, which is not {_written(size)} for any whole {name}",
                        f"give {tensor.name} the shape {_listed(tensor.shape)}",
                    )
                return name, value, tensor.name
            case _:
                pass
    return None


def _refuse_unknown_names(kernel: str, kind: str, given: Mapping[str, object], names: Sequence[str]) -> None:
    for name in given:
        if name not in names:
            fix = f"use {', '.join(names)}" if names else "leave it out"
            raise InputError(f"{kernel} has no {kind} {name}", fix)


@functools.lru_cache(maxsize=1024)
def signature_of(fn: Callable[..., object]) -> Signature:
    """Reads a kernel function's annotations."""
    if isinstance(fn, Specialisation):
        generic = signature_of(fn.fn)
        kept = tuple(replace(tensor, optional=False) for tensor in generic.tensors if tensor.name not in fn.fixed)
        variables = _dtype_vars(kept, generic.span)
        return Signature(generic.name, kept, generic.arguments, _dims(kept), variables, generic.span, (), fn.fixed)
    if not isinstance(fn, FunctionType):
        raise KernelError(f"a kernel must be a Python function, not {type(fn).__name__}", "put @td.kernel on a def")
    span = _definition_line(fn)
    tensors: list[TensorParam] = []
    arguments: list[Argument] = []
    constants: list[Constant] = []
    for parameter in inspect.signature(fn, follow_wrapped=False).parameters.values():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise KernelError(f"a kernel cannot take {parameter}", "list each parameter by name, with no /", span)
        annotation = _annotation(fn, parameter, span)
        if isinstance(annotation, TensorType):
            tensors.append(_tensor(parameter, annotation, span))
        elif annotation is bool or annotation is str or isinstance(annotation, ConstType):
            constants.append(_constant(parameter, annotation, span))
        else:
            arguments.append(_argument(parameter, annotation, span))
    dims = _dims(tensors)
    for clash in inspect.signature(fn, follow_wrapped=False).parameters.keys() & dims:
        raise KernelError(f"{clash} names both a dim and a parameter", "rename the parameter", span)
    variables = _dtype_vars(tensors, span)
    _check_cards(tensors, span)
    return Signature(fn.__name__, tuple(tensors), tuple(arguments), dims, variables, span, tuple(constants))


def _check_cards(tensors: Sequence[TensorParam], span: Span) -> None:
    names = sorted({str(tensor.shape[0]) for tensor in tensors if tensor.sliced})
    if len(names) > 1:
        raise KernelError(f"both {names[0]} and {names[1]} count cards", "make one dim with td.cards", span)
    for tensor in tensors if names else ():
        if not tensor.sliced and (tensor.role != "in" or tensor.shape[0].name in names):
            cause = f"{tensor.name} does not say on which card it lies"
            raise KernelError(cause, f"make td.cards({names[0]!r}) its first dim: each card has a slice", span)


def _dims(tensors: Sequence[TensorParam]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for tensor in tensors for size in tensor.shape for name in sorted(size.symbols())))


def _definition_line(fn: FunctionType) -> Span:
    """The line of the `def`, which decorators may precede."""
    first = fn.__code__.co_firstlineno
    lines = file_lines(fn.__code__)
    starts = (at for at in range(first, len(lines) + 1) if lines[at - 1].lstrip().startswith("def "))
    return Span(fn.__code__.co_filename, next(starts, first))


def _annotation(fn: FunctionType, parameter: inspect.Parameter, span: Span) -> object:
    """The annotation, evaluated here if `from __future__ import annotations` left it as text."""
    if not isinstance(parameter.annotation, str):
        return parameter.annotation
    visible: dict[str, object] = {}
    frame = inspect.currentframe()
    while frame and not any(constant is fn.__code__ for constant in frame.f_code.co_consts):
        frame = frame.f_back
    if frame:
        visible.update(frame.f_locals)
    else:
        visible.update(inspect.getclosurevars(fn).nonlocals)
    try:
        return eval(parameter.annotation, fn.__globals__, visible)
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        cause = f"the annotation of {parameter.name} cannot be evaluated: {error}"
        raise KernelError(cause, "define its dims and dtypes before the kernel", span) from None


def _tensor(parameter: inspect.Parameter, annotation: TensorType, span: Span) -> TensorParam:
    name, example = parameter.name, "write it as In[td.f16, M, N]"
    if not annotation.items or not isinstance(dtype := annotation.items[0], DType | DTypeVar):
        raise KernelError(f"the annotation of {name} must start with a dtype", example, span)
    if annotation.optional and annotation.role == "scratch":
        raise KernelError(f"{name} is never passed, so it cannot be optional", "remove `| None`", span)
    shape = []
    for item in annotation.items[1:]:
        if (size := dim_expr(item)) is None or (size.value or 0) < 0:
            raise KernelError(f"{item!r} cannot be a dim of {name}", "use td.dims, or an integer of 0 or more", span)
        shape.append(size)
    if parameter.default not in (parameter.empty, None):
        raise KernelError(f"tensor {name} has a default", "remove it; outputs may be left out of a call anyway", span)
    stars = [at for at, item in enumerate(annotation.items[1:]) if isinstance(item, Starred)]
    if len(stars) > 1 or any(shape[at].name is None for at in stars):
        raise KernelError(f"{name} may star one dim, and no expression", "write it as In[td.f16, *M, N]", span)
    star = stars[0] if stars else None
    sizes, sliced = tuple(shape) or (const(1),), bool(shape) and isinstance(annotation.items[1], Cards)
    tensor = TensorParam(name, annotation.role, dtype, sizes, annotation.optional, not shape, star, sliced=sliced)
    return _as_bytes(tensor, dtype, span) if isinstance(dtype, DType) and dtype in HOLDERS else tensor


def _as_bytes(tensor: TensorParam, dtype: DType, span: Span) -> TensorParam:
    *outer, last = tensor.shape
    if dtype.bits == 8:
        return replace(tensor, dtype=u8, packs=dtype)
    if (last.value or 0) % 2 or tensor.star == len(outer):
        cause = f"two elements of {dtype} share each byte, so {tensor.name} needs a last dim that is even"
        raise KernelError(cause, f"give it one with no star, as in In[td.{dtype}, N, K]", span)
    return replace(tensor, dtype=u8, shape=(*outer, last // 2), packs=dtype, pairs=last)


def _constant(parameter: inspect.Parameter, annotation: object, span: Span) -> Constant:
    kind = annotation.type if isinstance(annotation, ConstType) else annotation
    if not isinstance(kind, type) or kind not in _CONSTANT_KINDS:
        cause = f"the constant {parameter.name} must be an int, float, bool or str"
        raise KernelError(cause, "write it as td.Const[int]", span)
    constant = Constant(parameter.name, kind)
    if parameter.default is parameter.empty:
        return constant
    try:
        return replace(constant, default=constant.checked(parameter.default))
    except InputError as error:
        raise KernelError(error.cause, "change its default or its type", span) from None


def _argument(parameter: inspect.Parameter, annotation: object, span: Span) -> Argument:
    name = parameter.name
    dtype = _SCALAR_DTYPES.get(annotation) if isinstance(annotation, DType | type) else None
    if dtype is None:
        problem = "has no annotation" if annotation is parameter.empty else f"cannot be of type {annotation!r}"
        fix = "annotate a tensor with In, Out, InOut or Scratch, and a scalar with f32, i32 or i64"
        fix += "; bool, str and td.Const[int] are known when compiling"
        raise KernelError(f"parameter {name} {problem}", fix, span)
    if parameter.default is parameter.empty:
        return Argument(name, dtype)
    default = as_number(parameter.default)
    if isinstance(default, Extreme):
        default = default.of(dtype)
    fits = dtype is f32 or (isinstance(default, int) and dtype.lowest <= default <= dtype.highest)
    if default is None or not fits:
        raise KernelError(f"the default {parameter.default!r} of {name} is not an {dtype}", "change either", span)
    return Argument(name, dtype, float(default) if dtype is f32 else int(default))


def _dtype_vars(tensors: Sequence[TensorParam], span: Span) -> tuple[DTypeVar, ...]:
    variables: dict[str, DTypeVar] = {}
    for tensor in tensors:
        variable = tensor.dtype
        if isinstance(variable, DTypeVar) and variables.setdefault(variable.name, variable).choices != variable.choices:
            raise KernelError(f"two dtype variables are named {variable}", "give each its own name", span)
    return tuple(variables.values())
