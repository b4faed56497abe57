"""Tiles of the eager run, and elementwise operations on them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tiledsl.dtypes import HOLDERS, DType, bool_, f32, i32, i64
from tiledsl.ir import ops
from tiledsl.ir.interface import MOST_AXES
from tiledsl.ir.ops import Array
from tiledsl.language import derived
from tiledsl.language.eager.state import (
    CarriedInt,
    Lanes,
    Region,
    current_run,
    python_number_refusal,
    refusal,
    user_span,
)
from tiledsl.language.symbols import Dim, Extreme, Number, as_number, concrete, default_dtype

Axes = tuple[Lanes, ...]


def _operator(op: str, *, reflected: bool = False) -> Callable[..., Any]:
    return lambda self, *others: apply(op, *others, self) if reflected else apply(op, self, *others)


class Wide(NamedTuple):
    """The lanes of an integer tile had its arithmetic been 64-bit, and whether positions or tiles from data went in."""

    data: Array
    positional: bool
    loaded: bool


@dataclass(eq=False, repr=False, slots=True)
class Tile:
    """`data` has one dimension for each of `axes`, and so has `live`, unless every lane is live.

    Integer arithmetic is also kept `wide`, for comparisons and for tiles that are indices or bounds. On scalars and the
    positions of one axis it is kept `exact` too, which differs in that a dead scalar counts as 0.
    `slope` is `c` if that is `c * position + scalar`. `lanes` is set on the variable of a loop, and `region` on a load.
    """

    data: Array
    dtype: DType
    axes: Axes = ()
    live: Array | None = None
    exact: Array | None = None
    slope: int | None = None
    from_data: bool = True
    lanes: Lanes | None = None
    region: Region | None = None
    wide: Wide | None = None

    __array_ufunc__ = None
    __hash__ = object.__hash__

    @property
    def is_pure(self) -> bool:
        """Whether it is a scalar made from dims, indices and integer arguments alone."""
        return not self.axes and not self.from_data

    @property
    def pos(self) -> Tile:
        if self.lanes is None:
            raise refusal("only an axis has .pos", "take it from the variable of a loop or of td.whole")
        return replace(self, lanes=None)

    def to(self, dtype: object) -> Tile:
        target = concrete(dtype)
        if target in HOLDERS:
            rounded: Tile = derived.rounded(apply, Tile.to, Tile.view, self, target)
            return rounded
        if self.is_pure and ops.takes_exact_scalars(target):
            result = Tile(_data_as(self, target), target)
            if target is i32 and self.dtype is i64:
                result.data = ops.convert(self.data, target)
        else:
            result = Tile(ops.convert(self.data, target), target, self.axes, self.live)
        if target in (i32, i64) and self.dtype in (i32, i64):
            result.wide = wide = wide_of(self)
            if not target.covers(self.dtype):
                result.wide = wide._replace(data=ops.convert(wide.data, target).astype(np.int64))
        if target in (i32, i64) and (exact := exact_of(self)) is not None:
            narrows = target.bits < self.dtype.bits
            result.exact = np.asarray(np.clip(exact, target.lowest, target.highest)) if narrows else exact
            result.slope, result.from_data = None if narrows else self.slope, self.from_data
        return result

    def view(self, dtype: object) -> Tile:
        target = concrete(dtype)
        if not ops.can_view(self.dtype, target):
            raise refusal(f"{self.dtype} cannot be viewed as {target}", "convert with .to")
        if target is self.dtype:
            return self.to(target)
        return Tile(self.data.view(target.numpy), target, self.axes, self.live)

    def numpy(self) -> Array:
        """The lanes as an array, masked where they are dead. It is for looking at in the eager run."""
        if self.live is None:
            return self.data
        shown = self.data.astype(np.float32) if self.dtype.kind == "float" else self.data
        return np.ma.masked_array(shown, ~self.live)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.data, dtype=dtype)

    def __repr__(self) -> str:
        if not self.axes:
            return str(self.numpy())
        spans = ", ".join(f"{lanes.name}={lanes.start}:{lanes.stop}" for lanes in self.axes)
        return spans if self.lanes is not None else f"{self.dtype}[{spans}]\n{self.numpy()}"

    def __format__(self, spec: str) -> str:
        return format(self._item(), spec) if spec and not self.axes else repr(self)

    def _item(self) -> Any:
        if self.axes:
            raise refusal("a tile is not a single number or truth value", "choose between tiles with td.where")
        exact = exact_of(self)
        return int(exact) if exact is not None else float(self.data) if self.live is None or self.live else 0.0

    def __bool__(self) -> bool:
        return bool(self._item())

    def __float__(self) -> float:
        return float(self._item())

    def __index__(self) -> int:
        return int(self._item())

    def __pos__(self) -> Tile:
        return self

    def __pow__(self, power: object) -> Tile:
        if isinstance(power, Tile | Dim):
            return _run_time_power(self, as_tile(power))
        exponent = as_number(power)
        if exponent in (0.5, -0.5):
            return apply("sqrt" if exponent == 0.5 else "rsqrt", self)
        if not isinstance(exponent, int | float):
            raise refusal("an exponent must be a number or a tile", "use a finite number")
        if not ops.is_product(exponent):
            return apply("pow", as_tile(self, f32), exponent)
        base = apply("mul", self, 1.0) if isinstance(exponent, float) else self
        if exponent == 0:
            return apply("where", apply("eq", base, base), constant(1, base.dtype), constant(1, base.dtype))
        product: Tile = functools.reduce(lambda a, b: apply("mul", a, b), [base] * abs(int(exponent)))
        return product if exponent > 0 else apply("div", 1, product)

    def __rpow__(self, base: object) -> Tile:
        return _run_time_power(as_tile(base, f32 if self.dtype.kind == "float" else None), self)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", reflected=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", reflected=True)
    __and__, __rand__ = _operator("and"), _operator("and", reflected=True)
    __or__, __ror__ = _operator("or"), _operator("or", reflected=True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", reflected=True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", reflected=True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", reflected=True)
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")
    __eq__ = _operator("eq")
    __ne__ = _operator("ne")
    __neg__, __abs__, __invert__ = _operator("neg"), _operator("abs"), _operator("not")


Operand = Tile | Number


def integer(value: int, dtype: DType = i32) -> Tile:
    """A dim, an index or an integer argument."""
    exact = np.asarray(value, np.int64)
    return Tile(exact.astype(dtype.numpy), dtype, exact=exact, from_data=False)


def axis_variable(lanes: Lanes, *, is_each: bool = False) -> Tile:
    """What a loop or `td.whole` gives the user: the positions, which also stand for the axis."""
    if is_each:
        return replace(integer(lanes.start), lanes=lanes)
    exact = lanes.positions
    return Tile(exact.astype(np.int32), i32, (lanes,), exact=exact, slope=1, from_data=False, lanes=lanes)


def constant(number: Number, dtype: DType) -> Tile:
    value = ops.round_number(number.of(dtype) if isinstance(number, Extreme) else number, dtype)
    if dtype in (i32, i64, bool_):
        made = integer(number if isinstance(number, int) and dtype is not bool_ else int(value), dtype)
        made.from_data = isinstance(number, CarriedInt)
        return made
    return Tile(np.asarray(value, dtype.numpy), dtype)


def operand(value: object) -> Operand:
    if isinstance(value, Tile):
        return value
    if isinstance(value, Dim):
        return integer(current_run().size_of(value.expr))
    if isinstance(value, complex):
        raise python_number_refusal("the root of a negative number", user_span())
    if (number := as_number(value)) is None:
        raise refusal(f"a {type(value).__name__} is not a tile or a number", "index a tensor to load a tile: x[m, n]")
    return number


def as_tile(value: object, dtype: DType | None = None) -> Tile:
    """`value` as a tile, converted to `dtype` if that is given."""
    found = operand(value)
    if dtype in HOLDERS:
        return as_tile(found, HOLDERS[dtype] if dtype.kind == "int" else f32).to(dtype)
    if not isinstance(found, Tile):
        return constant(found, dtype or default_dtype(found))
    return found if dtype in (None, found.dtype) else found.to(dtype)


def as_integer(value: object, dtype: DType | None = None) -> Tile:
    if (found := as_tile(value, dtype)).dtype.kind != "int":
        raise refusal(f"an integer is needed here, not {found.dtype}", "convert with .to(td.i32)")
    return found


def exact_of(tile: Tile) -> Array | None:
    """The 64-bit value of a tile that can serve in integer arithmetic. A dead scalar counts as 0."""
    if tile.exact is not None or tile.axes or tile.dtype.kind == "float":
        return tile.exact
    return np.asarray(wide_of(tile).data if tile.live is None or tile.live else 0, np.int64)


def wide_of(tile: Tile) -> Wide:
    if tile.wide is not None:
        return tile.wide
    if tile.exact is not None and not tile.from_data and tile.dtype is not bool_:
        return Wide(tile.exact, positional=bool(tile.axes), loaded=False)
    return Wide(tile.data.astype(np.int64), positional=False, loaded=bool(tile.axes))


def chosen_wide(condition: Array, a: Tile, b: Tile) -> Wide | None:
    """The wide lanes of a choice between two like tiles, if they are integers."""
    if a.dtype not in (i32, i64):
        return None
    first, second = wide_of(a), wide_of(b)
    data = np.where(condition, first.data, second.data)
    return Wide(data, first.positional or second.positional, first.loaded or second.loaded)


def _data_as(tile: Tile, dtype: DType) -> Array:
    if tile.is_pure and tile.exact is not None and ops.takes_exact_scalars(dtype):
        return tile.exact.astype(dtype.numpy) if dtype.kind == "int" else ops.convert(tile.exact, dtype)
    return ops.convert(tile.data, dtype)


def joined(groups: Iterable[Axes]) -> Axes:
    """The axes of a result, from those of its operands."""
    axes = tuple(sorted({lanes for group in groups for lanes in group}, key=lambda lanes: lanes.serial))
    if len(axes) > MOST_AXES:
        names = ", ".join(lanes.name for lanes in axes)
        raise refusal(f"a tile has at most four axes, but this has {names}", "walk one of them with td.each")
    return axes


def spread(array: Array, own: Axes, axes: Axes) -> Array:
    """`array`, whose dimensions are `own`, shaped to broadcast against `axes`."""
    return array if len(own) == len(axes) else array.reshape([len(lanes) if lanes in own else 1 for lanes in axes])


def filled(array: Array, axes: Axes) -> Array:
    shape = tuple(len(lanes) for lanes in axes)
    return np.asarray(array) if array.shape == shape else np.broadcast_to(array, shape)


def live_of(tile: Tile, axes: Axes) -> Array:
    return np.asarray(True) if tile.live is None else spread(tile.live, tile.axes, axes)


def broadcast(tile: Tile, axes: Axes) -> Tile:
    axes = joined((tile.axes, axes))
    if axes == tile.axes:
        return tile
    live = None if tile.live is None else filled(live_of(tile, axes), axes)
    result = Tile(filled(spread(tile.data, tile.axes, axes), axes), tile.dtype, axes, live)
    if tile.dtype in (i32, i64):
        wide = wide_of(tile)
        result.wide = wide._replace(data=filled(spread(wide.data, tile.axes, axes), axes))
    return result


def meeting_dtype(operands: Sequence[Operand]) -> DType:
    tiles = [each.dtype for each in operands if isinstance(each, Tile)]
    numbers = [default_dtype(each) for each in operands if not isinstance(each, Tile | Extreme)]
    return ops.common_dtype(tiles, numbers)


def apply(op: str, *values: object) -> Tile:
    """An elementwise operation, broadcast by axis."""
    operands = [operand(value) for value in values]
    conditions = 1 if op == "where" else 0
    op = ops.overloaded(op, [meeting_dtype([each]) for each in operands if not isinstance(each, Extreme)])
    common = meeting_dtype(operands[conditions:])
    dtype = ops.operand_dtype(op, common)
    if dtype is None:
        raise refusal(f"{op} does not take {common}", "convert its operands with .to")
    on_bits = ops.OPS[op].rule == "bits"
    if on_bits:
        _check_bits(op, dtype, operands)
    wanted = [bool_] * conditions + [dtype] * (len(operands) - conditions)
    tiles = [each if isinstance(each, Tile) else constant(each, to) for each, to in zip(operands, wanted, strict=True)]
    axes = joined(tile.axes for tile in tiles)
    arrays = [spread(_data_as(tile, to), tile.axes, axes) for tile, to in zip(tiles, wanted, strict=True)]
    result = Tile(filled(ops.evaluate(op, dtype, *arrays), axes), ops.result_dtype(op, dtype), axes)
    if any(tile.live is not None for tile in tiles):
        lives = [live_of(tile, axes) for tile in tiles]
        if op == "where":
            lives = [lives[0], np.where(arrays[0], lives[1], lives[2])]
        result.live = filled(functools.reduce(np.logical_and, lives), axes)
    if dtype in (i32, i64) and not on_bits:
        _keep_wide(result, op, arrays[:conditions], tiles[conditions:])
    if len(axes) < 2 and dtype.kind != "float" and not on_bits and result.dtype in (i32, i64, bool_):
        _keep_exact(result, op, tiles, operands)
    return result


def _check_bits(op: str, dtype: DType, operands: Sequence[Operand]) -> None:
    width = dtype.bits
    if op in ops.SHIFTS and isinstance(operands[1], int) and not 0 <= operands[1] < width:
        raise refusal(f"a constant shift of {dtype} must be from 0 to {width - 1}", "widen the operand first")
    for each in operands:
        if isinstance(each, int) and not dtype.lowest <= each <= dtype.highest:
            raise refusal(f"{each} does not fit {dtype}", "widen the other operand first, with .to")


def _keep_wide(result: Tile, op: str, conditions: Sequence[Array], tiles: Sequence[Tile]) -> None:
    """A comparison is made on wide lanes, except for those of tiles from data where no position takes part."""
    wides = [wide_of(tile) for tile in tiles]
    positional, compares = any(wide.positional for wide in wides), result.dtype is bool_
    arrays = [
        spread(tile.data if compares and wide.loaded and not positional else wide.data, tile.axes, result.axes)
        for tile, wide in zip(tiles, wides, strict=True)
    ]
    data = filled(np.asarray(ops.OPS[op].numpy(*conditions, *arrays)), result.axes)
    if compares:
        result.data = data
    else:
        result.wide = Wide(data, positional, any(wide.loaded for wide in wides))


def _keep_exact(result: Tile, op: str, tiles: Sequence[Tile], operands: Sequence[Operand]) -> None:
    exacts = [exact for tile in tiles if (exact := exact_of(tile)) is not None]
    if len(exacts) < len(tiles):
        return
    result.exact = filled(np.asarray(ops.OPS[op].numpy(*exacts), np.int64), result.axes)
    result.from_data = any(
        each.from_data if isinstance(each, Tile) else isinstance(each, CarriedInt) for each in operands
    )
    if result.is_pure:
        result.data = result.exact.astype(result.dtype.numpy)
    slopes = [tile.slope if tile.axes else 0 for tile in tiles]
    match op, slopes, operands:
        case _ if len(result.axes) > 1:
            pass
        case "add" | "sub", [int(a), int(b)], _:
            result.slope = a + b if op == "add" else a - b
        case "neg", [int(a)], _:
            result.slope = -a
        case ("mul", [int(a), 0], [_, int(factor)]) | ("mul", [0, int(a)], [int(factor), _]):
            result.slope = None if isinstance(factor, CarriedInt) else a * factor
        case _:
            pass


def _run_time_power(base: Tile, exponent: Tile) -> Tile:
    if exponent.dtype.kind == "float":
        return apply("pow", as_tile(base, f32), exponent)
    if base.dtype.kind != "float" or exponent.dtype.kind != "int":
        raise refusal("a run-time exponent must be a float, or an integer with a float base", "convert with .to")
    base = as_tile(base, f32)
    size = apply("where", exponent == 0, 1.0, apply("exp", exponent * apply("log", abs(base))))
    return apply("where", (base < 0) & (exponent % 2 == 1), -size, size)


def lanes_of(axis: object) -> Lanes:
    if not isinstance(axis, Tile) or axis.lanes is None:
        raise refusal("this needs an axis", "pass the variable of a loop or of td.whole")
    return axis.lanes


def full(dtype: object, value: object, axes: Sequence[object]) -> Tile:
    tiled = tuple(lanes for axis in axes if (lanes := lanes_of(axis)) in as_tile(axis).axes)
    return broadcast(as_tile(value, concrete(dtype)), tiled)


def alike(left: Any, right: Any) -> tuple[Any, Any]:
    """The operands of a combiner, with each pair of entries brought to one dtype and one set of axes."""
    if isinstance(left, tuple | list) and isinstance(right, tuple | list):
        pairs = [alike(a, b) for a, b in zip(left, right, strict=True)]
        return tuple(a for a, _ in pairs), tuple(b for _, b in pairs)
    dtype = meeting_dtype([operand(left), operand(right)])
    a, b = as_tile(left, dtype), as_tile(right, dtype)
    return broadcast(a, b.axes), broadcast(b, a.axes)


def wrapped(value: Any) -> Any:
    """What a combiner takes or gives: its integers have their dtype's width, and count as from data."""
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))([wrapped(entry) for entry in value])
    return Tile(value.data, value.dtype, value.axes, value.live) if isinstance(value, Tile) else value
