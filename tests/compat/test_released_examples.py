"""The examples of release 0.1.0 that `tiledsl.ops` has replaced still run, by the command in their docstrings."""

import re

import pytest

from support.cli import tiledsl
from support.released import KEPT


@pytest.mark.sweep(4)
@pytest.mark.parametrize("path", sorted(KEPT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_a_released_example_still_runs(path, monkeypatch):
    monkeypatch.chdir(KEPT)
    outcome = tiledsl(*re.search(r"tiledsl (run .*)", path.read_text())[1].split(), "--json")
    assert (outcome.status, outcome.json["passed"]) == (0, True), outcome.err
