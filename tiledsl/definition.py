"""The two halves of a `Kernel`: the user's function, and the options that it is compiled with."""

from __future__ import annotations

import os
import threading
import traceback
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tiledsl.chips import Chip
from tiledsl.dtypes import DType, parse_dtype
from tiledsl.errors import CheckError, InputError, KernelError, Span
from tiledsl.language.signature import Signature, Specialisation, plain_function, signature_of
from tiledsl.language.source import file_lines
from tiledsl.runtime.binding import Parameters
from tiledsl.schedule import Schedule

if TYPE_CHECKING:
    from tiledsl.codegen.problem import Invariance
    from tiledsl.frontend.replay import Replay
    from tiledsl.ir import tile
    from tiledsl.runtime.captures import Captures
    from tiledsl.runtime.executable import Executable


@dataclass(frozen=True, slots=True)
class Options:
    """None leaves a choice to tiledsl. `dtypes` fixes dtype variables, and `timeout` counts seconds."""

    soc: Chip | None = None
    schedule: Schedule | None = None
    device: str | None = None
    costs: str | os.PathLike[str] | None = None
    dtypes: Mapping[str, DType] = field(default_factory=dict)
    timeout: float | None = None
    frozen: bool = False
    batch_invariant: tuple[str, ...] = ()
    group: Any = None

    @property
    def invariance(self) -> Invariance | None:
        from tiledsl.codegen.problem import Invariance

        return Invariance(self.batch_invariant, self.schedule or Schedule()) if self.batch_invariant else None


class Definition:
    """A kernel's function, and its tile IR for each choice of dtypes as long as what it captures stays the same."""

    def __init__(self, fn: Callable[..., object]) -> None:
        self.fn = fn
        self.signature = signature_of(fn)
        self.parameters = Parameters(self.signature)
        self.is_generic = self.signature.is_generic and not isinstance(fn, Specialisation)
        self._specialisations: dict[str, Definition] = {}
        self._lock = threading.RLock()
        self._captures: Captures | None = None
        self._replays: list[Replay] = []
        self._version = 0
        self.made: dict[Hashable, dict[str, Executable]] = {}  # under any options, for a frozen kernel to find
        self._parsed: dict[tuple[DType, ...], list[tuple[dict[str, int | None], tile.Kernel]]] = {}

    def specialised(self, fixed: Mapping[str, object]) -> Definition:
        """The definition with these constants and without these tensors."""
        key = repr(fixed)  # which, unlike ==, tells -0.0 from 0.0 and takes NaN for itself
        with self._lock:
            if key not in self._specialisations:
                self._specialisations[key] = Definition(Specialisation(self.fn, fixed))
            return self._specialisations[key]

    def version(self) -> int:
        """A number that changes when something that the function captures does."""
        if self._captures is None or self._captures.changed():
            with self._lock:
                self._parsed, self._replays, self.made = {}, [], {}
                self._version += 1
                self._watch()
        return self._version

    def _watch(self) -> None:
        from tiledsl.runtime.captures import Captures

        self._captures = Captures(plain_function(self.fn), self._replays)

    def parsed(self, dtypes: Mapping[str, DType], dims: Mapping[str, int] | None = None) -> tile.Kernel:
        """One parse serves all `dims` that agree in those which it has read, to unroll a `range`."""
        from tiledsl.frontend import parse
        from tiledsl.frontend.replay import Replay

        key = tuple(dtypes[variable.name] for variable in self.signature.dtype_vars)
        with self._lock:
            self.version()
            sizes = dims or {}
            for used, kernel in self._parsed.setdefault(key, []):
                if all(sizes.get(dim) == size for dim, size in used.items()):
                    return kernel
            replay, read = Replay(), dict[str, int | None]()
            with replay.recording():
                kernel = parse(self.fn, dtypes, lambda dim: read.setdefault(dim, sizes.get(dim)))
            self._parsed.setdefault(key, []).append((read, kernel))
            if replay.results:
                self._replays.append(replay)
                self._watch()
            return kernel

    def unrolled_dims(self) -> set[str]:
        """The dims that some parse so far has read."""
        with self._lock:
            return {dim for parses in self._parsed.values() for used, _ in parses for dim in used}

    @contextmanager
    def explaining(self, dtypes: Mapping[str, DType], dims: Mapping[str, int]) -> Iterator[None]:
        """Around an eager run: if it fails and the frontend refuses the kernel, raises that refusal instead.

        The frontend is not asked first, since code that is being debugged may do what a compiled kernel cannot.
        """
        try:
            yield
        except Exception as error:
            from bdb import BdbQuit

            if isinstance(error, AssertionError | BdbQuit | CheckError | InputError):
                raise
            refusal = self._refusal(dtypes, dims)
            lines = {Span(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)}
            if refusal and refusal.span in (*lines, getattr(error, "span", None)):
                raise refusal from None
            if refusal and not isinstance(error, KernelError):
                raise refusal from error
            raise

    def _refusal(self, dtypes: Mapping[str, DType], dims: Mapping[str, int]) -> KernelError | None:
        try:
            if file_lines(plain_function(self.fn).__code__):
                self.parsed(dtypes, dims)
        except KernelError as refusal:
            return refusal.with_traceback(None)
        return None


def named_dtypes(signature: Signature, given: object) -> dict[str, DType]:
    """Dtype variables by name, from a mapping or, for a kernel that has just one, from a bare dtype."""
    names = [variable.name for variable in signature.dtype_vars]
    if given is None:
        return {}
    if isinstance(given, Mapping):
        dtypes = {str(getattr(name, "name", name)): parse_dtype(dtype) for name, dtype in given.items()}
    elif len(names) == 1:
        dtypes = {names[0]: parse_dtype(given)}
    else:
        fix = f"say which, as in {names[0]}={given}" if names else "leave the dtype out"
        raise InputError(f"{signature.name} has {len(names)} dtype variables", fix)
    signature.solve_dtypes({}, default_dtypes(signature) | dtypes)
    return dtypes


def named_dims(signature: Signature, given: object) -> tuple[str, ...]:
    """The dims of `batch_invariant`, in the kernel's order: text such as `M` or `B,S`, a dim, or a list of either."""
    parts = () if given is False else given if isinstance(given, list | tuple) else (given,)
    names = " ".join(map(str, parts)).replace(",", " ").split()
    for name in (name for name in names if name not in signature.dims):
        cause = f"batch_invariant names {name[:40]}, which is not a dim of {signature.name}"
        raise InputError(cause, f"name the batch dim, among {', '.join(signature.dims)}")
    return tuple(dim for dim in signature.dims if dim in names)


def default_dtypes(signature: Signature) -> dict[str, DType]:
    """The first choice of each dtype variable."""
    return {variable.name: variable.choices[0] for variable in signature.dtype_vars}
