"""Every kernel of `tiledsl.ops` against its plain reference in float64, on both architectures."""

import numpy as np
import pytest

from support.ops import CASES, KERNELS, expected_and_found

pytest.importorskip("torch")


@pytest.mark.sweep(2)
@pytest.mark.parametrize("soc", ["Ascend950PR_9579", "Ascend910B2"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_kernel_matches_its_reference(case, soc):
    for name, wanted, found, limit in expected_and_found(case, soc):
        finite = np.abs(wanted[np.isfinite(wanted)])
        np.testing.assert_allclose(found, wanted, rtol=limit, atol=limit * finite.mean(), err_msg=name)


def test_every_kernel_has_a_case():
    assert {case.name for case in CASES} == KERNELS.keys()


def test_the_delta_rule_stays_finite_and_right_when_keys_repeat():
    import torch

    from tiledsl import ops
    from tiledsl.ops import references

    torch.manual_seed(0)
    q, v = torch.randn(1, 150, 2, 32).half(), torch.randn(1, 150, 2, 24).half()
    k, gate, beta = torch.full_like(q, 32**-0.5), torch.zeros(1, 150, 2), torch.full((1, 150, 2), 0.95)
    tensors = q, k, v, gate, beta, torch.randn(1, 2, 32, 24)
    wanted = references.gated_delta_rule(*(each.double() for each in tensors))
    for found, one in zip(ops.gated_delta_rule(*tensors, scale=1.0), wanted, strict=True):
        torch.testing.assert_close(found.double(), one, rtol=0.01, atol=0.02)


@pytest.mark.parametrize("soc", ["Ascend950PR_9579", "Ascend910B2"])
def test_the_delta_rule_fits_with_heads_of_a_real_model(soc):
    shape = {"B": 8, "S": 1000, "H": 32, "D": 128, "E": 128}
    found = KERNELS["gated_delta_rule"].options(soc=soc).explain(shape=shape, dtype="bf16", levers=False)
    assert found.schedule.tile["e"] == 128


def test_gelu_keeps_its_digits_where_one_plus_erf_would_cancel():
    import torch

    from tiledsl import ops

    x = torch.cat([torch.linspace(-12, 12, 20000), torch.tensor([-3e38, 3e38])])
    share = torch.special.ndtr(x.double())
    error = (ops.gelu(x) / x.double() - share).abs()
    assert error.max() < 2e-7
    assert (error / share)[x > -5].max() < 3e-4
    assert ops.gelu(torch.tensor([torch.inf])) == torch.inf
