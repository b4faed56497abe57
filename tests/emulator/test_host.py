"""The emulator's ACL: streams, memory and their misuse."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.emulator import TO_DEVICE, TO_HOST, Bench, acl, host, malloc, memcpy, recent_error
from tiledsl.chips import find_chip
from tiledsl.errors import InputError
from tiledsl.runtime import emulator

bench = Bench()
store = bench.kernel("if (arg < 0) Trap(); gm<int64_t>(a).SetValue(0, arg);")


@pytest.fixture
def cell():
    emulator.configure(bench.chip)
    pointer = malloc(8)
    yield pointer
    assert acl().aclrtFree(pointer) == 0


def read(cell):
    value = np.zeros(1, np.int64)
    assert memcpy(host(value), cell, 8, TO_HOST) == 0
    return value[0]


def test_a_copy_does_not_wait_for_the_stream(cell):
    store.launch([cell], arg=5)
    assert memcpy(host(np.zeros(8, np.uint8)), cell, 8, TO_HOST) == 100000
    assert "aclrtSynchronizeStream" in recent_error()
    assert acl().aclrtSynchronizeStream(None) == 0
    assert read(cell) == 5


def test_a_fault_is_reported_once_and_drops_the_work_behind_it(cell):
    store.launch([cell], arg=-1)
    store.launch([cell], arg=5)
    assert acl().aclrtSynchronizeStream(None) == 507036
    assert recent_error().startswith("emulator: trap")
    assert (recent_error(), acl().aclrtSynchronizeStream(None)) == ("", 0)
    assert read(cell) == -1  # still poison


def test_a_copy_must_stay_in_its_allocation(cell):
    assert memcpy(cell, host(np.zeros(9, np.uint8)), 9, TO_DEVICE) == 100000
    assert "not inside one device allocation" in recent_error()
    with pytest.raises(InputError, match="no allocation"):
        emulator.allocation_traffic(cell.value + 4096)


def test_memory_past_the_limit_is_refused(cell):
    assert acl().aclrtMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(emulator.MEMORY_LIMIT), 0) == 207001
    assert str(emulator.MEMORY_LIMIT) in recent_error()


def test_devices_and_chips_belong_to_threads(cell):
    def elsewhere():
        code = acl().aclrtMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(8), 0)
        emulator.configure(find_chip("Ascend910B1"))
        return code, acl().aclrtGetSocName()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(elsewhere).result() == (107002, b"Ascend910B1")
    assert acl().aclrtGetSocName() == bench.chip.name.encode()


def test_emulation_gives_no_kernel_time():
    assert acl().aclrtEventElapsedTime(ctypes.byref(ctypes.c_float()), None, None) == 207000
