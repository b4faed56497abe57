"""Quantised and grouped matmuls, attention, and recurrent layers."""

import pytest

from support.bench import check, draw, seeded_on_a_chip, torch  # noqa: F401

import cann_bench  # isort: skip

functional = torch.nn.functional
EXPERTS = torch.tensor([0] * 5 + [2] * 16)  # of each row, for the group list [5, 5, 21]


def half(*shape):
    return draw(*shape, dtype=torch.float16, low=-1, high=1)


def int8(*shape):
    return draw(*shape, dtype=torch.int8, low=-128, high=127)


@pytest.mark.parametrize("batch", [(), (2, 1)])
def test_quant_matmul(batch):
    def reference(x1, x2, scale, offset, by_row, bias):
        return ((x1.double() @ x2.double() + bias) * scale + offset) * by_row[:, None]

    bias = draw(*batch, 40, dtype=torch.int32, low=-9999, high=9999)
    check(cann_bench.quant_matmul, reference, int8(2, 9, 70), int8(2, 70, 40), draw(1) / 1000, draw(40), draw(9), bias)


def test_weight_quant_batch_matmul():
    def reference(x, weight, scale, offset, bias):
        return x @ ((weight + offset) * scale) + bias

    check(
        cann_bench.weight_quant_batch_matmul, reference, half(3, 70), int8(70, 40), half(1, 40), 50 * half(40), half(40)
    )


def test_grouped_matmul():
    def reference(x, weight, bias, group_list):
        return (torch.einsum("mk,mkn->mn", x, weight[EXPERTS]) + bias[EXPERTS]).tensor_split(group_list[:-1])

    check(cann_bench.grouped_matmul, reference, half(21, 70), half(3, 70, 40), half(3, 40), group_list=[5, 5, 21])


def test_grouped_matmul_swiglu_quant():
    x, weight, by_column, by_row = int8(21, 70), int8(3, 70, 80), draw(3, 80) / 100, draw(21) / 100
    product = torch.einsum("mk,mkn->mn", x.double(), weight[EXPERTS].double()) * by_column[EXPERTS] * by_row[:, None]
    wanted = functional.silu(product[:, :40]) * product[:, 40:]
    q, scale = cann_bench.grouped_matmul_swiglu_quant(x, weight, by_column, by_row, [5, 5, 21])
    assert (q - wanted / scale[:, None]).abs().max() < 0.51
    assert (q.abs().amax(-1) == 127).all()


def attend(q, k, v, mask=None, is_causal=False):
    if is_causal:
        mask = torch.ones(q.shape[1], k.shape[1], dtype=torch.bool).tril(k.shape[1] - q.shape[1])
    by_head = (each.transpose(1, 2) for each in (q, k, v))
    return functional.scaled_dot_product_attention(*by_head, mask, enable_gqa=True).transpose(1, 2)


def test_mha():
    check(cann_bench.mha, attend, half(2, 5, 2, 32), half(2, 40, 2, 32), half(2, 40, 2, 32))


def test_gqa():
    check(cann_bench.gqa, attend, half(2, 5, 6, 32), half(2, 40, 2, 32), half(2, 40, 2, 32), is_causal=True)


def test_mla():
    def reference(q, q_rope, k, k_rope, v, inputLayout, is_causal):
        tensors = torch.cat([q, q_rope], -1), torch.cat([k, k_rope], -1), v
        return attend(*(each.transpose(1, 2) for each in tensors), is_causal=is_causal).transpose(1, 2)

    tensors = half(2, 4, 3, 32), half(2, 4, 3, 16), half(2, 1, 40, 32), half(2, 1, 40, 16), half(2, 1, 40, 32)
    check(cann_bench.mla, reference, *tensors, inputLayout="BNSD", is_causal=True)


def test_sparse_flash_attention():
    def reference(q, k, v, picks, scaleValue, is_causal):
        mask = torch.zeros(1, 3, 2, 24, dtype=torch.bool).scatter(-1, picks.long(), True)
        return attend(q, k, v, mask.transpose(1, 2).repeat_interleave(2, 1).tril(21))

    tensors = half(1, 3, 4, 64), half(1, 24, 2, 64), half(1, 24, 2, 32), draw(1, 3, 2, 24).argsort()[..., :17].int()
    check(cann_bench.sparse_flash_attention, reference, *tensors, scaleValue=0.125, is_causal=True)


def test_mla_prolog():
    def reference(x, w_dq, w_uq, w_uk, w_dkv, gamma_q, gamma_kv, sin, cos, n_heads):
        def turned(v, sin, cos):
            return v * cos + torch.cat([-v[..., 8:], v[..., :8]], -1) * sin

        q = (functional.rms_norm(x @ w_dq, (48,), gamma_q, 1e-5) @ w_uq).unflatten(-1, (n_heads, -1))
        kv, key = (x @ w_dkv).split([32, 16], -1)
        queries = (
            torch.einsum("bshd,hdc->bshc", q[..., :24], w_uk),
            turned(q[..., 24:], sin[:, :, None], cos[:, :, None]),
        )
        return *queries, functional.rms_norm(kv, (32,), gamma_kv, 1e-5), turned(key, sin, cos)

    weights = half(530, 48), half(48, 80), half(2, 24, 32), half(530, 48), half(48), half(32)
    tensors = half(2, 3, 530), *weights, half(2, 3, 16), half(2, 3, 16)
    check(cann_bench.mla_prolog, reference, *(each.bfloat16() for each in tensors), n_heads=2)


@pytest.mark.parametrize(("name", "options"), [("gru", {"bidirectional": True}), ("lstm", {"proj_size": 8})])
def test_recurrent_layers(name, options):
    layer = getattr(torch.nn, name.upper())(20, 24, 2, batch_first=True, **options).requires_grad_(False)
    kinds = {key[: key.index("_l")] for key, _ in layer.named_parameters()}
    weights = {kind: [value for key, value in layer.named_parameters() if key.startswith(kind)] for kind in kinds}
    sizes = {"inputSize": 20, "hiddenSize": 24, "numLayers": 2, "batchFirst": True}
    options = {key.replace("proj_size", "projSize"): value for key, value in options.items()}

    def ours(x):
        return getattr(cann_bench, name)(x, **weights, **sizes, **options)

    check(ours, lambda x: layer(x.float()), draw(3, 5, 20))
