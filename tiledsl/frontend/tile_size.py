"""Refuses `td.steps` loops whose answer would depend on the size of their tiles.

A reduction along the loop's axis covers one tile, and means something only once the loop has folded it into what it
carries. The plain mistakes show in the dataflow. Whether an update such as the online softmax folds its parts rightly
is a matter of algebra, so those loops are run on a few numbers, in one tile and in several, and must agree.
"""

from __future__ import annotations

from tiledsl.errors import KernelError, Span
from tiledsl.frontend.trial import first_difference
from tiledsl.ir import tile, tile_flow

_FOLDS = {"sum": "add", "max": "maximum", "min": "minimum"}


def check_tile_size_is_free(kernel: tile.Kernel) -> None:
    for tasks in kernel.body:
        for stmt in tile.walk(tasks.body):
            if isinstance(stmt, tile.Steps) and stmt.axis.kind == "tiled" and stmt.axis.extent.value not in (0, 1):
                _LoopCheck(tasks, stmt).run()


class _LoopCheck:
    def __init__(self, tasks: tile.Tasks, loop: tile.Steps) -> None:
        self.tasks, self.loop, self.name = tasks, loop, loop.axis.knob
        self.stmts = list(tile.walk(loop.body))
        self.definitions = {value.name: stmt for stmt in self.stmts for value in tile_flow.results(stmt)}
        self.partials = {name: stmt for name, stmt in self.definitions.items() if _axis_of(stmt) == loop.axis.name}
        self.per_tile = self.partials.keys() | {carry.inner.name for carry in loop.carries}

    def run(self) -> None:
        if not self.per_tile:
            return
        self.graph, stored = tile_flow.dependencies(self.loop.body)
        stores_per_tile = not self.per_tile.isdisjoint(tile_flow.reachable(self.graph, stored))
        if not stores_per_tile and all(map(self._is_plain_fold, self.loop.carries)):
            return
        for carry in self.loop.carries:
            self._check_carry(carry)
        for stmt in self.stmts:
            self._check_use(stmt)
        match first_difference(self.tasks, self.loop):
            case tile.Carry() as carry:
                raise self._refusal(
                    f"{_variable(carry)} comes out differently when {self.name} is cut into other tiles",
                    "fold each tile's result in with the same operation that reduced it (+ for td.sum, td.maximum "
                    "for td.max, > for td.argmax), and do the rest after the loop",
                    self._span_of(carry),
                )
            case tile.Store() as store:
                raise self._partial_store(store)

    def _per_tile_sources(self, *places: tile.Place) -> set[str]:
        return tile_flow.reachable(self.graph, tile_flow.names_in(places)) & self.per_tile

    def _is_plain_fold(self, carry: tile.Carry) -> bool:
        """Whether it is `total += td.sum(...)` or the like, with nothing else in it that is per tile."""
        update = self.definitions.get(carry.next.name)
        if not isinstance(update, tile.Op) or len(update.args) != 2 or carry.inner not in update.args:
            return False
        part = self.partials.get(update.args[update.args[0] == carry.inner].name)
        fold = "add" if isinstance(part, tile.Dot) else _FOLDS.get(part.op) if isinstance(part, tile.Reduce) else None
        return part is not None and fold == update.op and not self._per_tile_sources(*tile_flow.inputs(part))

    def _check_carry(self, carry: tile.Carry) -> None:
        sources = self._per_tile_sources(carry.next)
        if carry.next == carry.inner:
            return
        if sources.isdisjoint(self.partials):
            raise self._refusal(
                f"{_variable(carry)} is updated once for each tile of {self.name}, whatever the tile holds",
                f"reduce along {self.name}, as in td.sum(x, {self.name}), or loop with td.steps(td.each(...))",
                self._span_of(carry),
            )
        if carry.inner.name not in sources:
            raise self._refusal(
                f"{_variable(carry)} keeps only what the last tile of {self.name} gave",
                "fold in its earlier value, with +=, td.maximum, td.minimum or a combiner",
                self._span_of(carry),
            )

    def _check_use(self, stmt: tile.Stmt) -> None:
        sources = self._per_tile_sources(*tile_flow.inputs(stmt)) if isinstance(stmt, tile.Steps | tile.Store) else ()
        if sources and isinstance(stmt, tile.Steps):
            cause = f"the bounds of this loop come from one tile of {self.name}"
            raise self._refusal(cause, f"finish the loop over {self.name} first", stmt.span)
        is_running = any(getattr(self.partials.get(name), "op", None) == "cumsum" for name in sources)
        if sources and isinstance(stmt, tile.Store) and not is_running:
            raise self._partial_store(stmt)

    def _partial_store(self, store: tile.Store) -> KernelError:
        return self._refusal(
            f"what is stored in {store.tensor} uses a result that covers only some tiles of {self.name}",
            f"finish the reduction in one loop and store in a second, or make {self.name} with td.whole; "
            "a running td.cumsum needs the total of the earlier tiles added",
            store.span,
        )

    def _span_of(self, carry: tile.Carry) -> Span:
        return self.definitions.get(carry.next.name, self.loop).span

    @staticmethod
    def _refusal(cause: str, fix: str, span: Span) -> KernelError:
        return KernelError(f"{cause}, so the answer would depend on the tile size", fix, span)


def _axis_of(stmt: tile.Stmt) -> str | None:
    return stmt.axis if isinstance(stmt, tile.Reduce) else stmt.over if isinstance(stmt, tile.Dot) else None


def _variable(carry: tile.Carry) -> str:
    """The user's name for a carried value: its own, without the suffix that made it unique."""
    stem, _, suffix = carry.result.name.rpartition("_")
    return stem if stem and suffix.isdigit() else carry.result.name
