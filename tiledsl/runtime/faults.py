"""ACL's error codes as exceptions, each with the runtime's own message and the likely cause.

Codes are from `acl_base_rt.h` and `rt_error_codes.h` of the CANN runtime 9.1.0.
"""

from __future__ import annotations

import importlib

from tiledsl.errors import CheckError, TiledslError, ToolchainError


class AclError(TiledslError):
    """An ACL call that failed, on a card or on the emulator. `code` is ACL's and `report` is the runtime's own text."""

    code = 0
    report = ""


class NoDeviceError(AclError):
    """A card that is absent, or cannot be used."""


class DeviceMemoryError(AclError):
    """The device has too little free memory."""


class KernelFaultError(AclError, CheckError):
    """A core stopped the kernel; on the emulator, one of its checks did."""


class KernelTimeoutError(AclError, CheckError):
    """A kernel that did not finish."""


_REPORT = "report it, with the output of `tiledsl doctor --selftest`"
_CHECK_CARD = "check the card with `npu-smi info`, and that ASCEND_RT_VISIBLE_DEVICES admits it"
_ON_EMULATOR = f"run it on the emulator, which names the line (TILEDSL_DEVICE=emulator); if it passes there, {_REPORT}"

_MEANINGS: dict[tuple[int, ...], tuple[type[AclError], str, str]] = {
    (100000, 107000): (AclError, "the runtime refused a parameter", _REPORT),
    (107001,): (NoDeviceError, "there is no card of that number", _CHECK_CARD),
    (107002, 107003): (AclError, "this thread's context is missing or wrong", "let no other library reset the card"),
    (207000,): (AclError, "this device or this version of CANN does not support it", "see `tiledsl doctor`"),
    (207001,): (DeviceMemoryError, "the device is out of memory", "use smaller tensors, or free memory on the device"),
    (507014, 507034): (KernelTimeoutError, "a core timed out, likely on a flag that is never set", _ON_EMULATOR),
    (507015, 507035): (
        KernelFaultError,
        "a core raised an exception, likely for an address that is out of range or misaligned",
        _ON_EMULATOR,
    ),
    (507016, 507036): (KernelFaultError, "a core trapped, likely on a failed assertion", _ON_EMULATOR),
    (507046,): (
        KernelTimeoutError,
        "the kernel did not finish in time, likely because it waits for a flag that is never set",
        f"if it only needs longer, raise `timeout`; otherwise {_ON_EMULATOR}",
    ),
    (507033,): (NoDeviceError, "the card could not be set up, likely because it is busy or faulty", _CHECK_CARD),
    (507899,): (NoDeviceError, "the driver failed, likely because there is no card or no driver", _CHECK_CARD),
}
_UNKNOWN = AclError, "tiledsl does not know this code", "look it up under aclError in the CANN manual"


def call_failed(call: str, code: int, report: str) -> AclError:
    """The exception for a failed call. The shim raises what this returns."""
    kind, meaning, fix = next((found for codes, found in _MEANINGS.items() if code in codes), _UNKNOWN)
    report = report.strip()
    if report.startswith("emulator:"):  # it knows the cause, so nothing need be guessed
        error = kind(report, fix if kind is DeviceMemoryError else None)
    else:
        error = kind(f"{call} failed with ACL error {code}: {meaning}\n{report}".rstrip(), fix)
    error.code, error.report = code, report
    return error


def load_failed(reason: str) -> ToolchainError:
    """The exception for a library or a symbol that cannot be loaded. The shim raises what this returns."""
    return ToolchainError(reason, "source the set_env.sh of an up-to-date CANN, then see `tiledsl doctor`")


def require_shim() -> None:
    """Explains an install that lacks `tiledsl._acl`, as one made without a C++ compiler does."""
    try:
        importlib.import_module("tiledsl._acl")
    except ImportError as error:
        raise ToolchainError(
            "kernels cannot run, because tiledsl's C++ parts were not built when it was installed",
            "install a C++ compiler (g++ or clang++), then install tiledsl again with pip's --no-cache-dir; "
            "the eager run, `compile`, `explain` and `export` need none",
        ) from error
