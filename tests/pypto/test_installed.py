"""The check against an installed `pypto_pro`. The tests of the real one skip where there is none."""

import re

import pytest

from support import pypto_kernels as kernels
from support.lowering import program_of
from tiledsl.codegen.emit.pypto import emit, installed
from tiledsl.errors import CheckError

SHAPE = {"M": 37, "N": 150, "K": 70, "B": 3}
real = pytest.mark.skipif(not installed.is_installed(), reason="pypto_pro is not installed")


def install(folder, monkeypatch, **modules):
    for name, text in modules.items():
        (folder / name).mkdir()
        (folder / name / "__init__.py").write_text(text)
    monkeypatch.syspath_prepend(folder)


def test_an_installation_that_cannot_be_imported_is_noted(tmp_path, monkeypatch):
    install(tmp_path, monkeypatch, pypto_pro="raise ImportError('no libtile_fwk')")
    done = kernels.scaled.export(shape={"M": 4, "N": 64}, gym=tmp_path / "gym")
    assert not done.parsed and "cannot be imported: no libtile_fwk" in done.notes[0]


def test_a_kernel_that_the_installation_refuses_is_not_written(tmp_path, monkeypatch):
    modules = "import sys, types\nsys.modules[{!r}] = types.SimpleNamespace(codegen=None, ir=None)"
    install(tmp_path, monkeypatch, pypto=modules.format("pypto.pypto_impl"), pypto_pro="", torch="")
    (tmp_path / "pypto_pro" / "language.py").write_text("")
    with pytest.raises(CheckError, match=r"(?s)refuses the kernel.*cannot import name 'Vf'"):
        kernels.scaled.export(shape={"M": 4, "N": 64}, gym=tmp_path / "gym")
    assert not (tmp_path / "gym").exists()


@real
@pytest.mark.parametrize("name", ["tiny", "extremes", "signed_indices", "gram", "chosen_weights", "indices_first"])
def test_the_real_frontend_keeps_every_constant(name):
    source = emit(program_of(getattr(kernels, name), SHAPE))
    cpp = installed.generate_cpp(source)
    written = re.findall(r"\d+\.\d+(?:e[-+]\d+)?(?=, |\))", source[source.index("@pl.") : source.index("def _check")])
    printed = {float(text) for text in re.findall(r"(\d+\.\d+)f\b", cpp)}
    assert set(map(float, written)) <= printed and "inff" not in cpp


@real
def test_the_real_frontend_refuses_what_it_should():
    with pytest.raises(CheckError, match="mutex_ids must be"):
        installed.generate_cpp(emit(program_of(kernels.scaled, SHAPE)).replace("[0, 1])", "[32, 1])"))
