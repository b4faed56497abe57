"""Where a kernel runs: the emulator or a card. Both are ACL libraries, reached through the one shim."""

from __future__ import annotations

import atexit
import os
import re
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tiledsl.chips import Chip, find_chip
from tiledsl.errors import InputError, TiledslError, ToolchainError
from tiledsl.runtime.cann import require_cann
from tiledsl.runtime.faults import NoDeviceError, require_shim

if TYPE_CHECKING:
    from tiledsl import _acl

Soc = str | os.PathLike[str] | Chip | None


class Library:
    """An initialised ACL library. Each thread has a stream of its own on each device."""

    def __init__(self, path: Path) -> None:
        require_shim()
        from tiledsl import _acl

        self.runtime = _acl.Runtime(os.fsencode(path))
        self._used: set[int] = set()
        self._local = threading.local()
        self._process = os.getpid()
        atexit.register(self._close)

    def device(self, index: int) -> _acl.Device:
        from tiledsl import _acl

        self._used.add(index)
        return _acl.Device(self.runtime, index)

    def stream(self, index: int) -> _acl.Stream:
        streams: dict[int, _acl.Stream] = vars(self._local).setdefault("streams", {})
        if index not in streams:
            from tiledsl import _acl

            streams[index] = _acl.Stream(self.device(index))
        return streams[index]

    def drop_stream(self, index: int) -> None:
        """Gives up this thread's stream after a failure, so that the next call starts clean."""
        if stream := vars(self._local).get("streams", {}).pop(index, None):
            stream.close()

    def _close(self) -> None:
        """Leaves ACL to torch_npu if that is loaded, and to the parent in a forked process."""
        ours = "torch_npu" not in sys.modules and os.getpid() == self._process
        if ours:
            vars(self._local).clear()
        self.runtime.close(sorted(self._used), ours)


_libraries: dict[Path, Library] = {}
_libraries_lock = threading.Lock()


def _library(path: Path) -> Library:
    with _libraries_lock:
        if path not in _libraries:
            _libraries[path] = Library(path)
        return _libraries[path]


def card_library() -> Library:
    cann = require_cann()
    if cann.library is None:
        raise ToolchainError(f"the CANN in {cann.root} has no libacl_rt.so or libascendcl.so", "install CANN again")
    return _library(cann.library)


@dataclass(frozen=True, slots=True)
class Device:
    """The emulator as one chip, or one card. It is plain data, so it may be sent to another process."""

    kind: Literal["emulator", "npu"]
    chip: Chip
    index: int = 0

    def __str__(self) -> str:
        return f"npu:{self.index}" if self.kind == "npu" else "emulator"

    def library(self) -> Library:
        if self.kind == "npu":
            return card_library()
        require_shim()
        from tiledsl.runtime import emulator

        return _library(emulator.library_path())


def require_cards() -> tuple[Device, ...]:
    """Every card that this process may use. If there is none, the error says why."""
    runtime = card_library().runtime
    count = runtime.device_count()
    if not count:
        raise NoDeviceError("CANN is installed, but it sees no card", "check the card with `npu-smi info`")
    name = runtime.soc_name()
    if not name:
        raise NoDeviceError("CANN sees a card, but cannot name it", "check that the driver suits this version of CANN")
    chip = find_chip(name)
    return tuple(Device("npu", chip, index) for index in range(count))


def cards() -> tuple[Device, ...]:
    """Every card that this process may use; none if CANN, the driver or a supported card is missing."""
    try:
        return require_cards()
    except TiledslError:
        return ()


def parse_device(wanted: str | None) -> tuple[str, int]:
    """The kind (`auto`, `emulator` or `npu`) and the index. None stands for `TILEDSL_DEVICE`, else `auto`."""
    text = str(wanted or os.environ.get("TILEDSL_DEVICE") or "auto")
    found = re.fullmatch(r"(auto|emulator)|npu(?::(\d{1,6}))?", text.strip().lower())
    if found is None:
        origin = "" if wanted else " in TILEDSL_DEVICE"
        raise InputError(f"unknown device {text!r}{origin}", "use auto, emulator, npu or npu:N")
    return found[1] or "npu", int(found[2] or 0)


def choose_device(soc: Soc = None, wanted: str | None = None) -> Device:
    """The device to use. `auto` takes the first card if it is of the chip asked for, and otherwise the emulator."""
    kind, index = parse_device(wanted)
    chip = None if soc is None else find_chip(soc)
    found = () if kind == "emulator" else require_cards() if kind == "npu" else cards()
    if index < len(found) and (chip is None or chip.name == found[index].chip.name):
        return Device("npu", chip or found[index].chip, index)
    if kind != "npu":
        return Device("emulator", chip or find_chip(None))
    if chip is None or index >= len(found):
        raise NoDeviceError(f"there is no npu:{index}", f"use a number below {len(found)}")
    raise InputError(
        f"the chip asked for is {chip.name}, but npu:{index} is {found[index].chip.name}",
        "leave `soc` out, or run on the emulator",
    )
