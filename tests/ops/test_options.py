"""`ops.set_options` reaches the kernels, from NumPy and from torch."""

import numpy as np
import pytest

import tiledsl as td
from tiledsl import ops


@pytest.fixture(autouse=True)
def _restored():
    yield
    ops.set_options(frozen=False, batch_invariant=False)


def test_a_frozen_operator_runs_only_what_was_precompiled(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setenv("TILEDSL_HOME", str(tmp_path))
    x = torch.ones(3, 24, dtype=torch.bfloat16)
    ops.set_options(frozen=True)
    with pytest.raises(td.InputError, match="layer_norm is frozen"):
        ops.layer_norm(x, x[0])
    with td.recording(run=False) as calls:
        ops.layer_norm(x, x[0])
    calls.precompile()
    assert not ops.layer_norm(x, x[0]).any()


def test_an_invariant_operator_gives_a_sequence_the_same_bits_in_any_batch():
    rng = np.random.default_rng(0)
    query, cache = (rng.standard_normal(shape, np.float32) for shape in [(32, 4, 16), (64, 16, 1, 16)])
    table, lengths = np.tile(np.arange(64, dtype=np.int32), (32, 1)), np.full(32, 1000, np.int32)

    def is_invariant():
        alone, together = (ops.paged_attention(query[:b], cache, cache, table[:b], lengths[:b]) for b in (1, 32))
        return np.array_equal(alone[0], together[0])

    assert not is_invariant()
    ops.set_options(batch_invariant=True)
    assert is_invariant()


def test_an_option_is_true_or_false():
    with pytest.raises(td.InputError, match="batch_invariant is 'M'"):
        ops.set_options(batch_invariant="M")
