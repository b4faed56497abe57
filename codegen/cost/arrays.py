"""Evaluates expressions over NumPy arrays of indices, so that many trips of a loop cost about as much as one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tiledsl.ir.expr import OPERATIONS, Expr

Numbers = Any  # a Python number, or an array that broadcasts against the others


def _dividing(function: np.ufunc) -> Callable[[Numbers, Numbers], Numbers]:
    def divide(a: Numbers, b: Numbers) -> Numbers:
        if isinstance(b, int):
            return function(a, b) if b else 0
        return np.where(b != 0, function(a, np.where(b != 0, b, 1)), 0)

    return divide


def _testing(function: np.ufunc) -> Callable[[Numbers, Numbers], Numbers]:
    return lambda a, b: function(a, b).astype(np.int64)


_ON_ARRAYS: dict[str, Callable[..., Numbers]] = {
    "mul": np.multiply,
    "floordiv": _dividing(np.floor_divide),
    "quot": _dividing(np.floor_divide),
    "mod": _dividing(np.remainder),
    "rem": _dividing(np.remainder),
    "min": np.minimum,
    "max": np.maximum,
    "lt": _testing(np.less),
    "le": _testing(np.less_equal),
    "eq": _testing(np.equal),
    "ne": _testing(np.not_equal),
    "and": _testing(np.logical_and),
    "or": _testing(np.logical_or),
    "select": np.where,
}


def evaluate(expr: Expr, values: Mapping[str, Numbers]) -> Numbers:
    """As `Expr.evaluate`, where some values are arrays. The result is an int if no array plays a part."""
    total: Numbers = expr.const
    for atom, factor in expr.terms:
        if isinstance(atom, str):
            term = values[atom]
        else:
            args = [evaluate(arg, values) for arg in atom.args]
            plain = all(isinstance(arg, int) for arg in args)
            term = (OPERATIONS if plain else _ON_ARRAYS)[atom.op](*args)
        if factor != 1:
            term = term * factor
        total = term if isinstance(total, int) and not total else total + term
    return total


def collapse(numbers: Numbers) -> Numbers:
    """One int in place of an array whose elements are all equal."""
    if isinstance(numbers, int):
        return numbers
    first = numbers.flat[0]
    return int(first) if numbers.flat[-1] == first and (numbers == first).all() else numbers
