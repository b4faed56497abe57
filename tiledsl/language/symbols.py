"""The names that a kernel's signature is written with: dims, dtype variables and tensor annotations."""

from __future__ import annotations

import dis
import operator
import sys
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tiledsl.dtypes import HOLDERS, DType, bool_, f32, i32, parse_dtype
from tiledsl.errors import KernelError
from tiledsl.ir.expr import Expr, as_expr, sym
from tiledsl.ir.interface import Role

# While a kernel is parsed or run eagerly, its dtype variables have values. In the eager run so have its dims.
BOUND_DTYPES: ContextVar[Mapping[str, DType] | None] = ContextVar("BOUND_DTYPES", default=None)
DIM_READER: ContextVar[Callable[[Expr], Any] | None] = ContextVar("DIM_READER", default=None)


def _dim_method(function: Callable[..., Any], *, reflected: bool = False, symbolic: bool = False) -> Callable[..., Any]:
    """An operator of `Dim`: on its value in the eager run, and elsewhere, if `symbolic`, on its expression."""

    def method(self: Dim, *others: object) -> Any:
        operands = [*others, self] if reflected else [self, *others]
        if (read := DIM_READER.get()) is not None:
            return function(*(read(each.expr) if isinstance(each, Dim) else each for each in operands))
        exprs = [dim_expr(each) for each in operands]
        if symbolic and None not in exprs:
            return Dim(function(*exprs))
        if function in (operator.eq, operator.ne):
            return function(*exprs)
        raise KernelError(
            f"dim {self} has no value outside a kernel's body",
            "combine dims there with integers and + - * // % only",
        )

    return method


class Dim:
    """A size that is known when the kernel is called, or an integer expression of such sizes."""

    __slots__ = ("expr",)
    __array_ufunc__ = None

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    def __repr__(self) -> str:
        read = DIM_READER.get()
        return str(self.expr if read is None else read(self.expr))

    def __hash__(self) -> int:
        return hash(self.expr)

    def __iter__(self) -> Iterator[Dim]:
        """Gives `*M` its meaning in an annotation."""
        if DIM_READER.get() is not None:
            raise TypeError("a dim cannot be unpacked or walked")
        return iter([Starred(self.expr)])

    __add__ = _dim_method(operator.add, symbolic=True)
    __sub__ = _dim_method(operator.sub, symbolic=True)
    __mul__ = _dim_method(operator.mul, symbolic=True)
    __floordiv__ = _dim_method(operator.floordiv, symbolic=True)
    __mod__ = _dim_method(operator.mod, symbolic=True)
    __neg__ = _dim_method(operator.neg, symbolic=True)
    __radd__ = _dim_method(operator.add, reflected=True, symbolic=True)
    __rsub__ = _dim_method(operator.sub, reflected=True, symbolic=True)
    __rmul__ = _dim_method(operator.mul, reflected=True, symbolic=True)
    __rfloordiv__ = _dim_method(operator.floordiv, reflected=True, symbolic=True)
    __rmod__ = _dim_method(operator.mod, reflected=True, symbolic=True)
    __truediv__ = _dim_method(operator.truediv)
    __rtruediv__ = _dim_method(operator.truediv, reflected=True)
    __pow__ = _dim_method(operator.pow)
    __rpow__ = _dim_method(operator.pow, reflected=True)
    __and__ = _dim_method(operator.and_)
    __or__ = _dim_method(operator.or_)
    __xor__ = _dim_method(operator.xor)
    __rand__ = _dim_method(operator.and_, reflected=True)
    __ror__ = _dim_method(operator.or_, reflected=True)
    __rxor__ = _dim_method(operator.xor, reflected=True)
    __lshift__ = _dim_method(operator.lshift)
    __rshift__ = _dim_method(operator.rshift)
    __invert__ = _dim_method(operator.invert)
    __pos__ = _dim_method(operator.pos)
    __abs__ = _dim_method(operator.abs)
    __lt__ = _dim_method(operator.lt)
    __le__ = _dim_method(operator.le)
    __gt__ = _dim_method(operator.gt)
    __ge__ = _dim_method(operator.ge)
    __eq__ = _dim_method(operator.eq)
    __ne__ = _dim_method(operator.ne)
    __bool__ = _dim_method(bool)
    __float__ = _dim_method(float)
    __index__ = _dim_method(operator.index)
    to = _dim_method(lambda value, dtype: value.to(dtype))


class Starred(Dim):
    """`*M`: any number of a tensor's dims, taken as one."""

    __slots__ = ()


def dim_expr(size: object) -> Expr | None:
    """The expression of a dim or an integer; None for anything else."""
    if isinstance(size, Dim):
        return size.expr
    return as_expr(int(size)) if isinstance(size, int | np.integer) and not isinstance(size, bool) else None


def dims(names: str) -> Any:
    """Makes a dim for each name in `"M N K"`: a tuple of them, or the dim itself if there is one name.

    >>> B, S = td.dims("B S")
    >>> @td.kernel
    ... def repeat(x: In[f32, B, S], y: Out[f32, B, 2 * S]):
    ...     for b, s in td.tasks(B, 2 * S):
    ...         y[b, s] = x[b, s.pos // 2]
    >>> repeat.eager(np.float32([[1, 2]])).tolist()
    [[1.0, 1.0, 2.0, 2.0]]
    """
    words = names.replace(",", " ").split() if isinstance(names, str) else []
    if not words or not all(word.isidentifier() for word in words):
        raise KernelError(f"{names!r} is not a list of names for dims", 'write td.dims("M N")')
    made = tuple(Dim(sym(word)) for word in words)
    return made if len(made) > 1 else _OnlyDim(made[0].expr)


class _OnlyDim(Dim):
    """Lets `(N,) = td.dims("N")` work as well as `N = td.dims("N")`. Only its bytecode tells that from `*N`."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Dim]:
        caller = sys._getframe(1)
        is_starred = dis.opname[caller.f_code.co_code[caller.f_lasti]] == "LIST_EXTEND"
        return super().__iter__() if is_starred else iter([Dim(self.expr)])


class Cards(Dim):
    """The dim that counts cards. A loop over it takes one card at a time."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Dim]:
        raise KernelError(f"{self} counts cards, so it cannot be starred or unpacked", f"write {self} by itself")


def cards(name: str) -> Dim:
    """Makes the dim that counts cards. A tensor whose first dim it is has one slice on each card.

    >>> C = td.cards("C")
    >>> @td.kernel
    ... def from_next(x: In[f32, C, N], y: Out[f32, C, N], shared: td.Scratch[f32, C, N]):
    ...     for c, n in td.tasks(C, N):
    ...         shared[c, n] = x[c, n]
    ...     for c, n in td.tasks(C, N):
    ...         y[c, n] = shared[(c + 1) % C, n]
    >>> from_next.eager(x).tolist()
    [[4.0, 6.0, 5.0], [3.0, 1.0, 2.0]]
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise KernelError(f"{name!r} is not a name for the number of cards", 'write td.cards("C")')
    return Cards(sym(name))


@dataclass(frozen=True, slots=True, eq=False)
class DTypeVar:
    """A dtype that the call chooses. In a kernel's body it equals the one chosen."""

    name: str
    choices: tuple[DType, ...]

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        if BOUND_DTYPES.get() is not None and isinstance(other, DType | DTypeVar):
            return concrete(self) is concrete(other)
        return isinstance(other, DTypeVar) and (self.name, self.choices) == (other.name, other.choices)

    def __hash__(self) -> int:
        return hash(self.name)


def dtype_var(name: str, *choices: object) -> DTypeVar:
    """A dtype that may be any of `choices`. The first is the default on the command line.

    >>> T = td.dtype_var("T", td.f16, td.f32)
    >>> @td.kernel
    ... def halve(x: In[T, N], y: Out[T, N]):
    ...     for n in td.tasks(N):
    ...         y[n] = (x[n].to(f32) / 2).to(T)
    >>> halve.eager(np.ones(2, np.float16))
    array([0.5, 0.5], dtype=float16)
    """
    if not isinstance(name, str) or not name.isidentifier() or not choices:
        raise KernelError("a dtype variable needs a name and its choices", 'write td.dtype_var("T", td.f16, td.bf16)')
    dtypes = tuple(dict.fromkeys(parse_dtype(choice) for choice in choices))
    for dtype in (each for each in dtypes if each in HOLDERS):
        cause = f"{name} cannot be {dtype}, which is passed as bytes, so that a call could not choose it"
        raise KernelError(cause, f"write a kernel with td.{dtype} in its signature; kernels may share a function")
    return DTypeVar(name, dtypes)


def concrete(dtype: object) -> DType:
    """The dtype that `dtype` stands for in the kernel being parsed or run."""
    if isinstance(dtype, DType):
        return dtype
    if not isinstance(dtype, DTypeVar):
        shown = repr(dtype) if isinstance(dtype, str | type | np.dtype) else f"this {type(dtype).__name__}"
        raise KernelError(f"{shown} is not a dtype", "use one such as td.f32; it comes first: td.zeros(td.f32, m)")
    found = (BOUND_DTYPES.get() or {}).get(dtype.name)
    if found is None:
        raise KernelError(f"dtype variable {dtype} is not in the kernel's signature", "use it for one of the tensors")
    return found


@dataclass(frozen=True, slots=True)
class TensorType:
    """`In`, `Out`, `InOut` or `Scratch`, and what was written in its brackets."""

    role: Role
    items: tuple[object, ...] = ()
    optional: bool = False

    def __or__(self, other: None) -> TensorType:
        return replace(self, optional=True) if other is None else NotImplemented

    __ror__ = __or__

    def __getitem__(self, items: object) -> TensorType:
        match items:
            case tuple((dtype, tuple(()))):  # `In[f32, ()]`, the spelling of `In[f32]` that pyright allows
                return TensorType(self.role, (dtype,))
            case _:
                return TensorType(self.role, items if isinstance(items, tuple) else (items,))


In: Any = TensorType("in")
Out: Any = TensorType("out")
InOut: Any = TensorType("inout")
Scratch: Any = TensorType("scratch")


@dataclass(frozen=True, slots=True)
class ConstType:
    """`Const[int]`: a parameter that is known when the kernel is compiled."""

    type: object = None

    def __getitem__(self, item: object) -> ConstType:
        return ConstType(item)


Const: Any = ConstType()


@dataclass(frozen=True, slots=True)
class Extreme:
    """The lowest finite value of the dtype it meets or, negated, the highest."""

    is_lowest: bool

    def __neg__(self) -> Extreme:
        return Extreme(not self.is_lowest)

    def __repr__(self) -> str:
        return "td.LOWEST" if self.is_lowest else "-td.LOWEST"

    def of(self, dtype: DType) -> float:
        if dtype is bool_:
            return int(not self.is_lowest)
        return dtype.lowest if self.is_lowest else dtype.highest


LOWEST = Extreme(is_lowest=True)

Number = bool | int | float | Extreme


def as_number(value: object) -> Number | None:
    """`value` if it is a Python number or `LOWEST`, the Python number for a NumPy one, and otherwise None."""
    if isinstance(value, np.generic):
        value = value.item()
    return value if isinstance(value, bool | int | float | Extreme) else None


def default_dtype(number: Number) -> DType:
    """The dtype of a number that meets no tile."""
    return bool_ if isinstance(number, bool) else i32 if isinstance(number, int) else f32


@dataclass(frozen=True, slots=True)
class Each:
    """What `td.each` gives: a size to be walked one index at a time."""

    size: object
