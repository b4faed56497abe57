"""What lowering, the cost model and the autotuner are asked about."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from tiledsl.analysis import dataflow as flow
from tiledsl.analysis.lane_stops import stopping_inputs
from tiledsl.errors import KernelError
from tiledsl.ir import tile
from tiledsl.ir.expr import Expr

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tiledsl.chips import Chip
    from tiledsl.schedule import Schedule

BackEnd = Literal["ascendc", "pypto"]

_LONG = 4096


@dataclass(frozen=True, slots=True)
class Invariance:
    """No bit of a row may depend on these `dims`. `given` holds the user's own choices, which help decide the bits."""

    dims: tuple[str, ...]
    given: Schedule


@dataclass(frozen=True, slots=True)
class Problem:
    """A kernel, with its dtypes chosen, on one chip at one shape.

    The shape steers choices and is where estimates are taken. The program that results serves every shape that meets
    its guards. `strided` names the tensors that are not contiguous; their outer strides become run-time arguments.
    `integers` and `floats` hold the values of scalar arguments, for estimates only.
    `tensors` holds the inputs whose values steer the kernel, where they are known, also for estimates only.
    `back_end` says who will print the program.
    """

    kernel: tile.Kernel
    chip: Chip
    shape: Mapping[str, int]
    strided: frozenset[str] = frozenset()
    integers: Mapping[str, int] = field(default_factory=dict)
    tensors: Mapping[str, NDArray[Any]] = field(default_factory=dict, compare=False)
    back_end: BackEnd = "ascendc"
    invariance: Invariance | None = None
    floats: Mapping[str, float] = field(default_factory=dict, compare=False)

    @property
    def bands(self) -> dict[str, tuple[int, int]]:
        """Under `invariance`, the range of each other dim in which results round alike. Whole dims are exact."""
        if self.invariance is None:
            return {}
        exact = self.kernel.compiled_in.union(self.invariance.dims)
        return {dim: _band(size) for dim, size in self.shape.items() if dim not in exact}

    @property
    def sums_in_order(self) -> bool:
        """Under `invariance`, whether the batch or a tile's other rows decide how many dead lanes follow a row's."""
        if self.invariance is None:
            return False
        rows = (name for name, axis in tile.axes_of(self.kernel).items() if axis.kind != "each")
        varying = {*self.invariance.dims, *rows}
        loops = (stmt for stmt in tile.walk(self.kernel.body) if isinstance(stmt, tile.Steps))
        sizes = (size for each in loops if each.axis.kind == "tiled" for size in (each.axis.extent, *each.operands))
        return any(isinstance(size, Expr) and not varying.isdisjoint(size.symbols()) for size in sizes)

    @property
    def bounding(self) -> list[tile.Definition]:
        """The statements, in order, that load and compute the scalars from which the bounds of loops follow."""
        statements, found = tile.walk(self.kernel.body), list[tile.Definition]()
        needed = set[str]().union(*(flow.symbols(stmt) for stmt in statements if isinstance(stmt, tile.Steps)))
        for stmt in reversed(statements):
            if isinstance(stmt, tile.Full | tile.Scalar | tile.Op | tile.Load) and stmt.result.name in needed:
                needed |= flow.names_in(stmt.operands)
                found += [] if stmt.result.axes else [stmt]
        return found[::-1]

    @property
    def steering(self) -> set[str]:
        """The inputs from which the kernel loads single integers, or floats that go into the bounds of loops."""
        loads = (stmt for stmt in tile.walk(self.kernel.body) if isinstance(stmt, tile.Load))
        names = {load.tensor for load in loads if load.result.dtype.kind != "float" and not load.result.axes}
        names.update(load.tensor for load in self.bounding if isinstance(load, tile.Load))
        return names.intersection(tensor.name for tensor in self.kernel.tensors if tensor.role == "in")

    @property
    def stopping(self) -> set[str]:
        """The inputs that decide when the lanes of a loop stop. Only their least and greatest elements matter."""
        return stopping_inputs(self.kernel)

    def given(self, inputs: Mapping[str, NDArray[Any]]) -> Problem:
        """The problem whose estimates follow these inputs."""
        names = sorted(self.steering | self.stopping) if inputs else ()
        return replace(self, tensors={name: inputs[name] for name in names if name in inputs})

    def printed_as(self, form: str) -> Problem:
        """The same problem for the back end that prints an output form."""
        if self.kernel.cards and form.startswith("pypto"):
            cause = f"{self.kernel.name} uses td.cards, and PyPTO cannot reach another card"
            raise KernelError(cause, "compile it to Ascend C", self.kernel.span)
        return replace(self, back_end="pypto" if form == "pypto" else "ascendc")


def _band(size: int) -> tuple[int, int]:
    """The octave of a size, or half of it where a tile that spans the whole would waste much memory."""
    top = 1 << max(size - 1, 0).bit_length()
    width = top // 4 if size > _LONG else max(top // 2, 1)
    high = -(-size // width) * width
    return high - width + 1, high
