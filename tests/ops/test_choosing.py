"""The operators that choose experts and tokens, through their public functions."""

import numpy as np
import pytest

import tiledsl as td
from tiledsl import ops

LOGITS = np.log(np.float32([0.05, 0.4, 0.1, 0.25, 0.2]))


@pytest.mark.parametrize(
    ("choice", "odds"),
    [
        ({}, [5, 40, 10, 25, 20]),
        ({"temperature": 0.5, "top_p": 0.9}, [0, 40**2, 0, 25**2, 20**2]),
        ({"top_k": 3, "top_p": 0.7}, [0, 40, 0, 25, 0]),
    ],
)
def test_tokens_are_drawn_as_often_as_they_should_be(choice, odds):
    draws, shares = 4000, np.divide(odds, sum(odds))
    counts = np.bincount(ops.sample(np.tile(LOGITS, (draws, 1)), seed=1, **choice), minlength=5)
    assert (abs(counts - draws * shares) <= 4 * np.sqrt(draws * shares * (1 - shares))).all()


def test_no_temperature_gives_the_first_of_the_likeliest():
    assert ops.sample(np.float16([[1, 3, 3], [-np.inf, -np.inf, -9]]), seed=0, temperature=0).tolist() == [1, 2]


def test_a_layer_of_experts_on_torch_tensors():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    x, logits, experts = torch.randn(2, 7, 16), torch.randn(2, 7, 6), torch.randn(6, 24, 16)
    weights, ids = ops.moe_gate(logits, k=2, groups=3, top_groups=2)
    slots, offsets = ops.moe_route(ids, experts=6)
    y = ops.moe_unpermute(ops.grouped_linear(ops.moe_permute(x, slots), experts, offsets), slots, weights)
    best, chosen = logits.topk(2)  # which are always in the two best groups
    torch.testing.assert_close(y, torch.einsum("btk,btknd,btd->btn", best.softmax(-1), experts[chosen], x))


@pytest.mark.parametrize(
    ("soc", "groups", "size", "leaders"),
    [("Ascend950PR_9579", 8, 32, 2), ("Ascend910B2", 32, 4, 2), ("Ascend950PR_9579", 2, 512, 1)],
)
def test_groups_are_chosen_exactly_among_ties_and_nan(monkeypatch, soc, groups, size, leaders):
    monkeypatch.setenv("TILEDSL_SOC", soc)
    rng, kept = np.random.default_rng(0), groups // 2
    logits = rng.choice(np.float32([-1, 0.3, 2]), (9, groups * size), p=[1 - 2 / size, 1 / size, 1 / size])
    logits[0, -1] = np.nan
    bias = np.zeros(groups * size, np.float32) if leaders == 2 else None
    _, ids = ops.moe_gate(logits, k=4, bias=bias, scoring="sigmoid", groups=groups, top_groups=kept)
    merit = np.nan_to_num(1 / (1 + np.exp(-logits.astype(np.float64))), nan=9).reshape(9, groups, size)
    order = np.argsort(-np.sort(merit)[..., -leaders:].sum(-1), kind="stable")
    np.put_along_axis(merit, order[:, kept:, None], -np.inf, 1)
    np.testing.assert_array_equal(ids, np.argsort(-merit.reshape(9, -1), kind="stable")[:, :4])


def test_no_ids_still_have_offsets():
    assert ops.moe_route(np.zeros((0, 2), np.int32), experts=3)[1].tolist() == [0, 0, 0, 0]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ops.moe_gate(LOGITS, k=6), "k is 6, and there are 5 experts"),
        (lambda: ops.moe_gate(LOGITS, k=1, groups=2), "5 experts cannot form 2 equal groups"),
        (lambda: ops.moe_gate(LOGITS, k=1, scoring="tanh"), "scoring is 'tanh'"),
        (lambda: ops.sample(LOGITS, seed=0, top_p=0), "top_p is 0"),
        (lambda: ops.sample(LOGITS, seed=0, top_k=0), "top_k is 0"),
        (lambda: ops.sample(LOGITS[:0], seed=0), "rows of logits are empty"),
    ],
)
def test_a_choice_that_cannot_be_made_is_refused(call, words):
    with pytest.raises(td.InputError, match=words):
        call()
