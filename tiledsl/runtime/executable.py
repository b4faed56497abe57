"""A lowered program, built for a device and launched there.

An `Executable` serves every shape that meets its program's guards. A `Launch` is what can be worked out once for one
shape, and `Staged` is a launch whose host arrays have been copied to the device.
"""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from tiledsl.chips.hardware import ALIGNMENT
from tiledsl.codegen.emit import ascendc
from tiledsl.dtypes import f32, i32, i64
from tiledsl.errors import CheckError, InputError, Span, TiledslError, ToolchainError
from tiledsl.ir import core
from tiledsl.ir.expr import round_up
from tiledsl.ir.interface import stride_name
from tiledsl.runtime import build, emulator
from tiledsl.runtime.case import Case, require_form
from tiledsl.runtime.device import Device, Library
from tiledsl.runtime.faults import AclError, require_shim
from tiledsl.runtime.layout import Array, Shape, dense_strides, extent

if TYPE_CHECKING:
    from tiledsl import _acl

CARD_TIMEOUT_S = 120.0  # the emulator finds deadlocks itself, so by default it has no limit
POISON = 0xFF  # NaN in every float type, and -1 in the integers

_SLOTS = {f32: "f4x", i32: "i4x", i64: "q"}  # the shim takes every parameter in 8 bytes
_LONGEST_WAIT_MS = 2**31 - 1


def admits(program: core.Program, symbols: Mapping[str, int]) -> bool:
    """Whether a program is right for these dims, strides and integer arguments."""
    return all(guard.evaluate(symbols) for guard in program.guards)


class Executable:
    """A program on a device. It is built when first launched. `source` replaces the emitted text."""

    def __init__(self, program: core.Program, device: Device, source: str | None = None) -> None:
        self.program, self.device = program, device
        self.library: Path | None = None  # where it is known to be built
        self.source = ascendc.emit(program) if source is None else source
        scalars = "".join(_SLOTS[argument.dtype] for argument in program.arguments)
        self.slots = struct.Struct(f"={len(program.tensors)}Q{scalars}{len(program.dims)}q")

    @cached_property
    def loaded(self) -> Loaded:
        require_shim()
        from tiledsl import _acl

        library = self.device.library()
        handle = library.device(self.device.index)
        launcher = _acl.Launcher(handle, os.fsencode(self.library or self.build()), ascendc.entry_point(self.program))
        return Loaded(library, handle, launcher, _acl.Buffer)

    def is_built(self) -> bool:
        """Whether it can be launched without compiling."""
        if self.library is None:
            with suppress(ToolchainError):
                self.library = self.build(may_compile=False)
        return self.library is not None

    def build(self, may_compile: bool = True) -> Path:
        """Compiles the source, unless the cache has the result. It needs no card."""
        program = self.program
        try:
            if self.device.kind == "emulator":
                return build.build_for_emulator(self.source, program.arch, may_compile)
            chip, defines = self.device.chip.name, ascendc.defines(program)
            return build.build_for_card(self.source, program.arch, chip, defines, may_compile)
        except build.CompileError as error:
            error.fix = error.fix or "see the source with `tiledsl compile`; report it, with `tiledsl doctor`'s output"
            self.locate(error)
            raise

    def locate(self, error: TiledslError) -> None:
        """Points an error that names a line of the source at the user's line behind it."""
        found = (getattr(stmt, "span", None) for stmt in core.walk(self.program.body))
        error.span = build.blame(error.cause, self.source, [span for span in found if isinstance(span, Span)])

    def at(self, case: Case, timeout: float | None = None) -> Launch:
        """The launch for a case, whose tensors will be contiguous on the device."""
        symbols = {name: value for name, value in case.scalars.items() if isinstance(value, int)} | dict(case.dims)
        for name, array in case.arrays.items():
            symbols |= {stride_name(name, dim): stride for dim, stride in enumerate(dense_strides(array.shape))}
        launch = Launch(self, symbols, timeout)
        for place in launch.places:
            if place.tensor.role != "scratch":
                require_form(place.tensor.name, case.arrays[place.tensor.name], place.tensor.dtype, place.whole)
        return launch

    def stage(self, case: Case, timeout: float | None = None) -> Staged:
        """Copies a case to the device, to be run or timed there. Use it in a `with`."""
        return self.at(case, timeout).stage(case.arrays, case.scalars)

    def run(self, case: Case, timeout: float | None = None) -> Run:
        """Runs a case once. Its arrays stay as they are."""
        launch = self.at(case, timeout)
        outputs = {place.tensor.name: case.arrays[place.tensor.name].copy() for place in launch.written}
        return launch.trace({**case.arrays, **outputs}, case.scalars)


@dataclass(frozen=True, slots=True)
class Loaded:
    library: Library
    handle: _acl.Device
    launcher: _acl.Launcher
    new_buffer: type[_acl.Buffer]


@dataclass(frozen=True, slots=True)
class Run:
    """What a run left in the tensors that it writes. The emulator also counts its work, and each tensor's bytes."""

    outputs: dict[str, Array]
    counters: emulator.Counters | None
    bytes_read: dict[str, int]
    bytes_written: dict[str, int]


@dataclass(frozen=True, slots=True)
class DeviceLayout:
    """How one tensor lies on the device. `size` counts bytes, gaps included. Of a sliced one, it is one slice."""

    tensor: core.Tensor
    whole: Shape
    shape: Shape
    strides: Shape
    size: int
    dense: bool

    @classmethod
    def of(cls, tensor: core.Tensor, symbols: Mapping[str, int]) -> Self:
        whole = tuple(size.evaluate(symbols) for size in tensor.shape)
        shape = whole[tensor.sliced :]
        strides = tuple(stride.evaluate(symbols) for stride in tensor.strides[tensor.sliced :])
        size = extent(shape, strides) * tensor.dtype.size
        return cls(tensor, whole, shape, strides, size, not size or strides == dense_strides(shape))

    def upload(self, buffer: _acl.Buffer, array: Array) -> None:
        if self.dense:
            buffer.upload(np.ascontiguousarray(array))
            return
        image = np.full(self.size, POISON, np.uint8)
        self._elements(image)[...] = array.view(self._bits)
        buffer.upload(image)

    def download(self, buffer: _acl.Buffer, array: Array) -> None:
        """Writes the elements of `array`, and never the gaps between them: those belong to someone else."""
        if self.dense and array.flags.c_contiguous:
            buffer.download(array)
            return
        image = np.empty(self.size, np.uint8)
        buffer.download(image)
        elements = self._elements(image)
        array.view(self._bits)[...] = elements
        elements[...] = np.iinfo(self._bits).max
        if image.min(initial=POISON) != POISON:
            raise CheckError(f"the kernel wrote between the rows of {self.tensor.name}", "report it as a fault")

    @property
    def _bits(self) -> np.dtype[np.unsignedinteger]:
        return np.dtype(f"u{self.tensor.dtype.size}")

    def _elements(self, image: Array) -> Array:
        strides = [stride * self.tensor.dtype.size for stride in self.strides]
        return np.ndarray(self.shape, self._bits, image.data, strides=strides)


class Launch:
    """An executable at one shape. `symbols` holds the dims, the strides and the integer arguments."""

    def __init__(self, executable: Executable, symbols: Mapping[str, int], timeout: float | None = None) -> None:
        program = executable.program
        if not admits(program, symbols):
            broken = ", ".join(str(guard) for guard in program.guards if not guard.evaluate(symbols))
            raise InputError(f"this variant of {program.name} needs {broken}", "lower it again for this shape")
        self.executable = executable
        self.blocks = program.blocks.evaluate(symbols)
        symbols = {**symbols, core.CORES: self.blocks}
        self.places = tuple(DeviceLayout.of(tensor, symbols) for tensor in program.tensors)
        self.written = tuple(place for place in self.places if place.tensor.role in ("out", "inout"))
        self._arguments = tuple(argument.name for argument in program.arguments)
        self._dims = tuple(symbols[name] for name in program.dims if name != core.CARD)
        self.shared: dict[str, int] = {}  # where each shared tensor starts in the workspace
        self.workspace_bytes = 0
        for place in sorted(self.places, key=lambda place: place.tensor.name != core.WORKSPACE):
            if place.tensor.shared:
                self.shared[place.tensor.name] = self.workspace_bytes
                self.workspace_bytes += round_up(max(place.size, 1), ALIGNMENT[core.Space.GM])
        if timeout is None and executable.device.kind == "npu":
            timeout = CARD_TIMEOUT_S
        self.timeout_ms = -1 if timeout is None else math.ceil(min(timeout * 1000, _LONGEST_WAIT_MS))

    def pack(self, addresses: Sequence[int], scalars: Mapping[str, float], card: int | None = None) -> bytes:
        """The parameters as the shim takes them. There is one address for each of `places`."""
        dims = self._dims if card is None else (*self._dims, card)
        return self.executable.slots.pack(*addresses, *[scalars[name] for name in self._arguments], *dims)

    def stage(self, arrays: Mapping[str, Array], scalars: Mapping[str, float]) -> Staged:
        if not self.executable.program.cards:
            return Staged(self, arrays, scalars)
        from tiledsl.runtime.cards import StagedOnCards

        return StagedOnCards(self, arrays, scalars)

    def run(self, arrays: Mapping[str, Array], scalars: Mapping[str, float]) -> None:
        """Runs on host arrays, in place. If the kernel fails, they are left as they were."""
        if self.blocks:
            with self.stage(arrays, scalars) as staged:
                staged.run()
                staged.fetch_into(arrays)

    def trace(self, arrays: Mapping[str, Array], scalars: Mapping[str, float]) -> Run:
        """Like `run`, and gathers what the emulator counted."""
        outputs = {place.tensor.name: arrays[place.tensor.name] for place in self.written}
        device = self.executable.device
        traffic = dict.fromkeys((place.tensor.name for place in self.places), (0, 0))
        if self.blocks:
            with self.stage(arrays, scalars) as staged:
                staged.run()
                staged.fetch_into(arrays)
                if device.kind == "emulator":
                    traffic |= staged.traffic()
        if device.kind == "npu":
            return Run(outputs, None, {}, {})
        if not self.blocks:
            emulator.configure(device.chip)
        read, written = ({name: pair[side] for name, pair in traffic.items()} for side in (0, 1))
        return Run(outputs, emulator.counters(), read, written)


class Staged:
    """A launch with its tensors on the device, until the `with` ends. It belongs to the thread that made it.

    For one `card` of several, the arrays are its slices, and `workspace` is the address of its mapped memory.
    """

    def __init__(
        self,
        launch: Launch,
        arrays: Mapping[str, Array],
        scalars: Mapping[str, float],
        card: int | None = None,
        workspace: int = 0,
    ) -> None:
        self._launch, self._arrays = launch, arrays
        self._device = launch.executable.device
        self._loaded = loaded = launch.executable.loaded
        self._sweep: _acl.Buffer | None = None
        self.buffers: dict[str, _acl.Buffer] = {}
        try:
            addresses = {name: workspace + offset for name, offset in launch.shared.items()}
            for place in (place for place in launch.places if not place.tensor.shared):
                name = place.tensor.name
                self.buffers[name] = buffer = loaded.new_buffer(loaded.handle, place.size)
                addresses[name] = buffer.handle
                if place.tensor.role != "scratch":
                    place.upload(buffer, arrays[name])
            self._slots = launch.pack([addresses[place.tensor.name] for place in launch.places], scalars, card)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for buffer in self.buffers.values():
            buffer.close()
        if self._sweep is not None:
            self._sweep.close()

    def restore(self) -> None:
        """Puts the tensors that the kernel writes back as they were staged."""
        for place in self._launch.written:
            place.upload(self.buffers[place.tensor.name], self._arrays[place.tensor.name])

    def run(self, launches: int = 1) -> None:
        """Launches, and waits for the end."""
        self._run_between(None, None, launches)

    def time(self, launches: int = 1) -> float:
        """The microseconds that one launch takes, measured by one pair of events around all of them. Cards only."""
        from tiledsl import _acl

        if self._device.kind != "npu":
            raise InputError("the emulator cannot time a kernel", "use a card, or the estimate of `tiledsl explain`")
        start, stop = _acl.Event(self._loaded.handle), _acl.Event(self._loaded.handle)
        try:
            self._run_between(start, stop, launches)
            return 1000 * stop.milliseconds_since(start) / launches
        finally:
            start.close()
            stop.close()

    def flush_l2(self) -> None:
        """Writes other memory of twice L2's size, so that the next launch finds its tensors evicted."""
        if self._sweep is None:
            self._sweep = self._loaded.new_buffer(self._loaded.handle, 2 * self._device.chip.l2_bytes)
        self._sweep.fill(0)

    def fetch(self) -> dict[str, Array]:
        """Copies of the tensors that the kernel writes."""
        arrays = {place.tensor.name: np.empty(place.whole, place.tensor.dtype.numpy) for place in self._launch.written}
        self.fetch_into(arrays)
        return arrays

    def fetch_into(self, arrays: Mapping[str, Array]) -> None:
        for place in self._launch.written:
            place.download(self.buffers[place.tensor.name], arrays[place.tensor.name])

    def traffic(self) -> dict[str, tuple[int, int]]:
        """The bytes that the emulator has read from each tensor, and written to it."""
        return {name: emulator.allocation_traffic(held.handle) for name, held in self.buffers.items()}

    def _enqueue(self, stream: int, launches: int, start: _acl.Event | None, stop: _acl.Event | None) -> None:
        self._loaded.launcher.launch(stream, self._launch.blocks, self._slots, launches, start, stop)

    def _run_between(self, start: _acl.Event | None, stop: _acl.Event | None, launches: int) -> None:
        library, launch = self._loaded.library, self._launch
        if self._device.kind == "emulator":
            emulator.configure(self._device.chip)
        stream = library.stream(self._device.index)
        try:
            try:
                self._enqueue(stream.handle, launches if launch.blocks else 0, start, stop)
            finally:  # whatever was queued must end before the buffers go
                stream.synchronize(launch.timeout_ms)
        except AclError as error:
            library.drop_stream(self._device.index)
            launch.executable.locate(error)
            raise
