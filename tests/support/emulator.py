"""Runs small Ascend C kernels on the emulator, through ACL alone.

A test module adds all its kernels to one `Bench` when it is imported, so that they cost one build between them.
"""

import ctypes
import tempfile
import textwrap
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import ml_dtypes
import numpy as np

from tiledsl.chips import find_chip
from tiledsl.runtime import emulator
from tiledsl.runtime.build import host_compiler, run_compiler

TO_DEVICE, TO_HOST = 1, 2
C_TYPES = {
    np.float32: "float",
    np.float16: "half",
    ml_dtypes.bfloat16: "bfloat16_t",
    ml_dtypes.float8_e4m3fn: "fp8_e4m3fn_t",
    ml_dtypes.float8_e5m2: "fp8_e5m2_t",
    **{t: f"{t.__name__}_t" for t in (np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64)},
}

PREAMBLE = """
using namespace AscendC;
template <typename T> GlobalTensor<T> gm(GM_ADDR address) {
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer(reinterpret_cast<T*>(address));
    return tensor;
}
template <typename T> LocalTensor<T> ub(uint32_t address, uint32_t count) {
    return {TPosition::VECCALC, address, count};
}
#define HAND_OFF(event) { SetFlag<HardEvent::event>(0); WaitFlag<HardEvent::event>(0); }
"""

KERNEL = """
__global__ {kind} void {name}(GM_ADDR a, GM_ADDR b, GM_ADDR c, GM_ADDR d, int64_t arg) {{
{body}
}}
extern "C" void {name}_launch(void* stream, uint32_t blocks, uint8_t** p, int64_t arg) {{
    {name}<<<blocks, 0, stream>>>(p[0], p[1], p[2], p[3], arg);
}}
"""


@cache
def acl():
    library = ctypes.CDLL(str(emulator.library_path()))
    library.aclGetRecentErrMsg.restype = library.aclrtGetSocName.restype = ctypes.c_char_p
    return library


def malloc(size):
    pointer = ctypes.c_void_p()
    assert acl().aclrtSetDevice(0) == 0
    assert acl().aclrtMalloc(ctypes.byref(pointer), ctypes.c_size_t(size), 0) == 0
    return pointer


def memcpy(dst, src, size, kind):
    return acl().aclrtMemcpy(dst, ctypes.c_size_t(size), src, ctypes.c_size_t(size), kind)


def host(array):
    assert array.flags.c_contiguous
    return ctypes.c_void_p(array.ctypes.data)


def recent_error():
    return (acl().aclGetRecentErrMsg() or b"").decode()


@dataclass
class Outcome:
    code: int
    report: str
    counters: emulator.Counters
    traffic: list[tuple[int, int]]

    @property
    def fault(self):
        """The kind of fault, such as "race", or None."""
        return self.report.split(": ")[1] if self.code else None


class Bench:
    def __init__(self, soc="Ascend950PR_9579", preamble=""):
        self.chip = find_chip(soc)
        self.parts = [PREAMBLE, textwrap.dedent(preamble)]

    def kernel(self, body, kind="__vector__", before=""):
        """A kernel of the pointers `a`, `b`, `c`, `d` and the integer `arg`. `before` goes above it."""
        name = f"kernel_{len(self.parts)}"
        self.parts.append(textwrap.dedent(before) + KERNEL.format(kind=kind, name=name, body=textwrap.dedent(body)))
        return Kernel(self, name)

    def line(self, number):
        """The text of a line that a report names."""
        return "".join(self.parts).splitlines()[number - 1].strip()

    @cached_property
    def library(self):
        with tempfile.TemporaryDirectory() as folder:
            source, built = Path(folder, "bench.cpp"), Path(folder, "bench.so")
            source.write_text(emulator.prepare("".join(self.parts), "bench.asc"))
            compiler, *flags = host_compiler()
            run_compiler([*emulator.compile_command(compiler, source, built, self.chip.arch), *flags])
            return ctypes.CDLL(str(built))


@dataclass
class Kernel:
    bench: Bench
    name: str

    def launch(self, pointers, blocks=1, arg=0):
        launcher = getattr(self.bench.library, f"{self.name}_launch")
        launcher(None, blocks, (ctypes.c_void_p * 4)(*pointers), ctypes.c_int64(arg))

    def attempt(self, *arrays, blocks=1, arg=0, auto_sync=False, timeout_ms=60_000):
        """Runs with the arrays in GM and copies them back. With none, `a` and `b` are 64 KiB of zeros."""
        arrays = arrays or [np.zeros(1 << 16, np.uint8) for _ in range(2)]
        emulator.configure(self.bench.chip, auto_sync=auto_sync)
        pointers = [malloc(array.nbytes) for array in arrays]
        for pointer, array in zip(pointers, arrays, strict=True):
            assert memcpy(pointer, host(array), array.nbytes, TO_DEVICE) == 0
        self.launch(pointers, blocks, arg)
        code = acl().aclrtSynchronizeStreamWithTimeout(None, timeout_ms)
        traffic = [emulator.allocation_traffic(pointer.value) for pointer in pointers]
        outcome = Outcome(code, recent_error() if code else "", emulator.counters(), traffic)
        for pointer, array in zip(pointers, arrays, strict=True):
            assert memcpy(host(array), pointer, array.nbytes, TO_HOST) == 0
            assert acl().aclrtFree(pointer) == 0
        return outcome

    def __call__(self, *arrays, **options):
        """As `attempt`, for a kernel that must not fault."""
        outcome = self.attempt(*arrays, **options)
        assert outcome.code == 0, outcome.report
        return outcome
