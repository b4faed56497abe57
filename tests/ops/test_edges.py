"""The public functions on extreme values, and on arguments that they cannot take."""

import math

import numpy as np
import pytest

import tiledsl as td

torch = pytest.importorskip("torch")

from tiledsl import ops  # noqa: E402

ONES, BYTES = torch.ones(2, 8), torch.ones(2, 8, dtype=torch.int8)
LEARNT, HEADS = torch.ones(2, requires_grad=True), torch.ones(1, 2, 4, 8)


def test_the_gradient_of_cross_entropy_is_right_for_large_logits_and_nan_for_no_class():
    logits = torch.tensor([[torch.finfo().min] * 4, [1e6, 1e6 + 1, 1e6, -math.inf], [0] * 4, [0] * 4]).requires_grad_()
    ops.cross_entropy(logits, torch.tensor([0, 1, 4, -100]), reduction="sum").backward()
    torch.testing.assert_close(logits.grad[:2], logits[:2].softmax(-1) - torch.eye(2, 4))
    assert logits.grad[2].isnan().all() and not logits.grad[3].any()


def test_an_index_past_the_keys_picks_nothing():
    rows = np.float16([2, 4, 8]).reshape(3, 1, 1)
    assert ops.sparse_attention(0 * rows[:1], rows, rows, np.int32([[[2, 0, 3]]])).item() == 5


@pytest.mark.parametrize("top_k", [None, 3])
def test_infinite_logits_share_the_draws(top_k):
    logits = np.tile(np.float32([9, np.inf, 9, np.inf, 0]), (40, 1))
    assert set(ops.sample(logits, seed=1, top_k=top_k)) == {1, 3}


def test_a_result_may_be_changed_in_place_under_autograd():
    x = torch.zeros(2, 3, requires_grad=True)
    ops.silu(x).mul_(4).sum().backward()
    assert (x.grad == 2).all()


@pytest.mark.parametrize("out_dtype", [td.f16, np.float16, torch.float16])
def test_a_dtype_may_be_any_librarys(out_dtype):
    tensors = BYTES, BYTES, torch.ones(2), torch.ones(2)
    assert ops.linear_w8a8(*tensors, out_dtype=out_dtype).dtype == torch.float16
    assert ops.linear_w8a8(*(each.numpy() for each in tensors), out_dtype=out_dtype).dtype == np.float16


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ops.linear_w8a8(BYTES, BYTES, LEARNT, LEARNT, out_dtype=td.f16), "linear_w8a8 has no gradient"),
        (lambda: ops.adamw(LEARNT, *torch.ones(3, 2), step=1), "use torch.no_grad"),
        (lambda: ops.adamw(LEARNT, LEARNT.grad, *torch.ones(2, 2), step=1), "grad is None"),
        (lambda: ops.linear(ONES, ONES.to("meta")), "weight is on meta, but x is on cpu"),
        (lambda: ops.linear(ONES, ONES.numpy()), "weight is a NumPy array among torch tensors"),
        (lambda: ops.rms_norm(ONES, (8,)), "weight must be a tensor, not tuple"),
        (lambda: ops.rms_norm(ONES, eps=None), "eps is f32, but got None"),
        (lambda: ops.moe_gate(ONES, k=2.0), "is 2.0"),
        (lambda: ops.sample([0.0, 1.0], seed=0), "logits must be a tensor, not list"),
        (lambda: ops.gated_delta_rule(*torch.ones(5, 3, dtype=torch.float16)), "gate is f16"),
        (lambda: ops.scaled_dot_product_attention(HEADS[0], HEADS, HEADS), r"reshape it to \[B, G \* R, S, D\]"),
    ],
)
def test_bad_arguments_are_refused(call, words):
    with pytest.raises(td.InputError, match=words):
        call()
