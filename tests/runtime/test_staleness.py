"""A change to anything that a kernel is built from must never run an old binary."""

import subprocess
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import tiledsl as td
from support.sample_kernels import N, axpy
from tiledsl import In, Out, f32
from tiledsl.runtime import build
from tiledsl.runtime.captures import Captures

ONES = np.ones(8, np.float32)
GAIN = 2.0


def activate(x):
    return x + 1


@td.kernel
def scaled(x: In[f32, N], y: Out[f32, N]):
    for n in td.tasks(N):
        y[n] = activate(x[n]) * GAIN


def test_a_changed_constant_or_function_is_compiled_again(monkeypatch):
    def other(x):
        return x + 4

    assert scaled(ONES)[0] == 4
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    assert scaled(ONES)[0] == 6
    monkeypatch.setitem(globals(), "activate", other)
    assert scaled(ONES)[0] == 15


class Settings:
    base = 1.0

    @property
    def scale(self):
        return self.base * 2

    def apply(self, x):
        return x * self.base


def captured_changes():
    module, table, terms, array = ModuleType("mine"), {"a": [1.0]}, [1.0], np.ones(2)
    module.inner = SimpleNamespace(eps=0.0)
    plain, derived, bound = SimpleNamespace(eps=1), Settings(), Settings()
    cell = 1.0

    def rebind():
        nonlocal cell
        cell = 2.0

    def helper(x, by=1.0):
        return x * by * terms[0]

    def read(settings):
        return settings.eps

    @td.combiner
    def merge(left, right):
        return left + right * table["a"][0]

    yield lambda: cell, rebind
    yield lambda: module.inner.eps, lambda: setattr(module.inner, "eps", -0.0)
    yield lambda: read(plain), lambda: setattr(plain, "eps", 1.0)
    yield lambda: derived.scale, lambda: setattr(derived, "base", 2.0)
    yield lambda: bound.apply(1), lambda: setattr(bound, "base", 2.0)
    yield lambda: helper(1), lambda: terms.insert(0, 2.0)
    yield lambda: helper(1), lambda: setattr(helper, "__defaults__", (2.0,))
    yield lambda: merge(1, 2), lambda: table["a"].__setitem__(0, 2.0)
    yield lambda: array[0], lambda: array.fill(2)


@pytest.mark.parametrize(("fn", "change"), list(captured_changes()))
def test_every_way_to_capture_a_value_is_watched(fn, change):
    captures = Captures(fn)
    assert not captures.changed()
    change()
    assert captures.changed()


def test_each_setting_of_a_card_build_is_in_its_key(cann):
    cann.set_bisheng("echo built > kernel.so")
    settings = {"source": "// a", "arch": 3510, "soc": "Ascend950PR_9579", "defines": ()}
    changes = [{}, {}, {"source": "// b"}, {"arch": 2201}, {"soc": "Ascend950PR_9589"}, {"defines": ("-DX",)}]
    for change in changes:
        build.build_for_card(**settings | change)
    assert len(cann.builds) == 5
    cann.set_bisheng("echo built > kernel.so", version="2.0")
    build.build_for_card(**settings)
    assert len(cann.builds) == 6


def test_an_unchanged_kernel_hits_the_cache_from_a_new_process(cann, pytestconfig):
    x = np.ones((5, 70), np.float32)
    axpy.options()(x, x)
    assert len(cann.builds) == 1
    script = (
        "from support.sample_kernels import axpy; from tiledsl.runtime.executable import Executable\n"
        "from tiledsl.runtime.device import Device; from tiledsl.chips import find_chip\n"
        "kernel = axpy.options(device='emulator')\n"
        "program = kernel._plan(kernel._problem((), {'M': 5, 'N': 70}, None, None)).program\n"
        "assert Executable(program, Device('npu', find_chip())).build().is_file()"
    )
    subprocess.run([sys.executable, "-c", script], cwd=pytestconfig.rootpath / "tests", check=True)
    assert len(cann.builds) == 1
