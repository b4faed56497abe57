"""The integers that a kernel loads one at a time: read from the given tensors, or else chosen to make most work."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from tiledsl.analysis import dataflow as flow
from tiledsl.analysis.lane_stops import last_stops
from tiledsl.analysis.valid_inputs import integer_uses
from tiledsl.ir import tile
from tiledsl.ir.expr import ONE, ZERO, Expr

from ..problem import Problem
from .arrays import Numbers, evaluate
from .computed import computed_bounds
from .offsets import Offsets, even_offsets, scalar_loads

FAR = 2**24  # beyond any extent that is likely, and safe to multiply
_LARGEST = 2**40  # that a given integer is taken to be, so that sums of them stay within 64 bits
_MOST_BOUNDS = 4  # scalars whose values are tried in every combination


@dataclass(frozen=True, slots=True, eq=False)
class Lookup:
    """Defines `name` as one element of a given tensor where `when` holds, else as 0."""

    name: str
    array: Numbers
    index: tuple[Expr, ...]
    when: Expr = ONE

    def symbols(self) -> set[str]:
        return flow.names_in((*self.index, self.when))

    def evaluate(self, values: Mapping[str, Numbers]) -> Numbers:
        """An index outside the tensor, as in a trip that is not taken, gives the nearest element."""
        places = zip(self.index, self.array.shape, strict=True)
        found = self.array[tuple(np.clip(evaluate(at, values), 0, size - 1) for at, size in places)]
        found = np.clip(np.asarray(found, np.int64), -_LARGEST, _LARGEST) * (evaluate(self.when, values) != 0)
        return found if np.ndim(found) else int(found)


class Scope(dict[str, Numbers]):
    """Values that are computed when first asked for. One that comes from unknown data raises `KeyError`."""

    def __init__(self, values: Mapping[str, Numbers], definitions: Mapping[str, Expr | Lookup]) -> None:
        super().__init__(values)
        self.definitions = definitions

    def __missing__(self, name: str) -> Numbers:
        found = self.definitions[name]
        value = self[name] = found.evaluate(self) if isinstance(found, Lookup) else evaluate(found, self)
        return value


@dataclass(frozen=True, slots=True)
class Data:
    """What the model takes loaded integers to be. `given` and `offsets` go by tensor, and the others by scalar."""

    given: Mapping[str, Numbers]
    offsets: Mapping[str, Offsets]
    bounds: Mapping[str, int]
    stops: Mapping[str, int] = field(default_factory=dict)  # the scalars that the given tensors' extremes limit
    computed: Mapping[str, Lookup] = field(default_factory=dict)


def data_of(problem: Problem, values: Mapping[str, int]) -> Data:
    """`values` has the dims and the integer arguments. A tensor that was given for another shape is not used."""
    kernel, loads = problem.kernel, scalar_loads(problem.kernel)
    given = {
        tensor.name: array
        for tensor in kernel.tensors
        if (array := problem.tensors.get(tensor.name)) is not None
        and tensor.name in problem.steering
        and array.size
        and array.shape == tuple(extent.evaluate(values) for extent in tensor.shape)
    }
    offsets = {name: even for name, even in even_offsets(kernel).items() if name not in given}
    tables = computed_bounds(problem, given, values) if given else {}
    computed = {name: Lookup(name, *table) for name, table in tables.items()}
    known = {*values, *tile.axes_of(kernel), *computed}
    for name, (tensor, index) in loads.items():
        if (tensor in given or tensor in offsets) and flow.names_in(index) <= known:
            known.add(name)
    arrays = ((name, problem.tensors.get(name)) for name in (problem.stopping if problem.tensors else ()))
    extremes = {name: (int(each.min()), int(each.max())) for name, each in arrays if each is not None and each.size}
    stops = last_stops(kernel, extremes) if extremes else {}
    return Data(given, offsets, _longest(kernel, values, known), stops, computed)


def _longest(kernel: tile.Kernel, values: Mapping[str, int], known: set[str]) -> dict[str, int]:
    """One value for each other scalar in the bounds of loops, such that those loops together are longest.

    One value keeps the bounds that share a scalar in step, as those of a sliding window or of the parts of a split.
    A scalar that also decides an `if` gets none.
    """
    statements = tile.walk(kernel.body)
    loops = [
        (_scalar(loop.start, ZERO), _scalar(loop.stop, loop.axis.extent), loop.axis.extent.evaluate(values))
        for loop in statements
        if isinstance(loop, tile.Steps)
    ]
    names = {name for start, stop, _ in loops for name in start.symbols() | stop.symbols()} - known
    if not 0 < len(names) <= _MOST_BOUNDS:
        return {}
    uses = integer_uses(kernel, values)
    limits = {name: uses[tensor].limit for name, (tensor, _) in scalar_loads(kernel).items()}

    def length(chosen: dict[str, int]) -> int:
        at = defaultdict(int, {**values, **chosen})
        return sum(max(min(stop.evaluate(at), most) - max(start.evaluate(at), 0), 0) for start, stop, most in loops)

    options = [[(name, value) for value in (FAR, 0, limits.get(name) or 0)] for name in sorted(names)]
    best = max(map(dict, itertools.product(*options)), key=length)
    conditions = flow.names_in(stmt.condition for stmt in statements if isinstance(stmt, tile.If))
    deciding = flow.reachable(flow.dependencies(kernel.body)[0], conditions) if conditions else set()
    return {name: value for name, value in best.items() if name not in deciding}


def _scalar(bound: tile.Place | None, otherwise: Expr) -> Expr:
    return bound if isinstance(bound, Expr) else otherwise
