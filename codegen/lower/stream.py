"""The statements of a phase while they are being placed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tiledsl.codegen.lower import dataflow as flow
from tiledsl.codegen.lower.context import Context
from tiledsl.codegen.lower.cube import Cube
from tiledsl.codegen.lower.fusion import Fusion
from tiledsl.codegen.lower.homes import Home, dense_home
from tiledsl.codegen.lower.layout import Layout
from tiledsl.codegen.lower.partition import cube_loads
from tiledsl.codegen.lower.sharing import Share, halved_axis
from tiledsl.ir import core, tile
from tiledsl.ir.tile import Value


@dataclass
class Level:
    """One body. `awaited` has the operands on their way to the cube, each with what completes its journey."""

    depth: int
    body: list[core.Stmt] = field(default_factory=list)
    awaited: dict[str, core.Body] = field(default_factory=dict)
    runs: dict[object, Home] = field(default_factory=dict)  # loaded for interleaved accesses to share
    carried: set[str] = field(default_factory=set)


class Stream:
    """Loads and dots are issued where they stand. Vector work, and what sends its results on, waits for `flush`."""

    def __init__(self, phase: tile.Body, context: Context) -> None:
        self.context = context
        self.layout = Layout(phase, context)
        self.sources = flow.definitions(phase)
        self.written = flow.written(phase)
        statements = list(tile.walk(phase))
        factors = factors_in(phase)
        self.direct = cube_loads(phase, context)
        self.prepared = factors - self.direct  # operands that the vector cores send to the cube
        self.uses = Counter(value.name for stmt in statements for value in self.read_from_ub(stmt))
        axis = halved_axis(phase, self.direct, self.layout, context) if factors else None
        self.share = Share(context, bool(factors), axis)
        self.cube = Cube(context, self.layout, self.share)
        self.fusion = Fusion(context, self.layout, self.share, self.uses.copy(), self.sources)
        self.level = Level(0)
        self._after: list[core.Stmt] = []

    def read_from_ub(self, stmt: tile.Stmt) -> tuple[Value, ...]:
        if isinstance(stmt, tile.Load):
            return tuple(value for value in flow.operands(stmt) if not self.index_load(value))
        return () if isinstance(stmt, tile.Dot) else flow.operands(stmt)

    def index_load(self, value: Value) -> tile.Load | None:
        """The load behind an integer tile, if the scalar unit can read its lanes from GM."""
        load = self.sources.get(value.name)
        if isinstance(load, tile.Load) and load.tensor not in self.written and not flow.operands(load):
            return load
        return None

    def now(self, *statements: core.Stmt) -> None:
        self.level.body += statements

    def afterwards(self, *statements: core.Stmt) -> None:
        """Issues statements after the vector work that is pending."""
        self._after += statements

    def flush(self) -> None:
        self.now(*self.fusion.flush(), *self._after)
        self._after = []

    @contextmanager
    def nested(self) -> Iterator[list[core.Stmt]]:
        """Gathers the statements of an inner body."""
        self.flush()
        outer, self.level = self.level, Level(self.level.depth + 1)
        yield self.level.body
        self.flush()
        self.level = outer

    def new_home(self, value: Value, copies: int = 1, pages: int = 1) -> Home:
        axes = self.layout.order(value.axes)
        return dense_home(value.name, value.dtype, axes, self.share.tiles, self.context, copies, pages)

    def copies(self, name: str) -> int:
        """How many buffers a tile that passes between pipes gets here."""
        schedule = self.context.schedule
        return schedule.buffers_of.get(name, schedule.buffers or 1) if self.level.depth else 1


def factors_in(body: tile.Body) -> set[str]:
    """The operands of dots."""
    return {value.name for dot in tile.walk(body) if isinstance(dot, tile.Dot) for value in (dot.a, dot.b)}
