"""The operators that work along rows or element by element, beyond the first level."""

import pytest

from support.bench import check, draw, seeded_on_a_chip, torch  # noqa: F401

import cann_bench  # isort: skip

functional = torch.nn.functional


def check_quantised(q, scale, wanted):
    torch.testing.assert_close(scale.double(), wanted.abs().amax(-1) / 127, rtol=2e-3, atol=0)
    assert (q - wanted / scale[..., None]).abs().max() < 0.7


def normed(x, eps=1e-6):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps)


def test_apply_adam_w():
    def reference(var, grad, m, v, lr, beta1, beta2, weight_decay, step):
        m, v = m.lerp(grad, 1 - beta1) / (1 - beta1**step), v.lerp(grad**2, 1 - beta2) / (1 - beta2**step)
        return var - lr * (m / (v.sqrt() + 1e-8) + weight_decay * var)

    tensors = draw(3, 70), draw(3, 70), draw(3, 70), draw(3, 70, low=0)
    check(cann_bench.apply_adam_w, reference, *tensors, lr=0.1, beta1=0.8, beta2=0.9, weight_decay=0.5, step=3)


@pytest.mark.parametrize(("layout", "mode"), [(0, "half"), (1, "interleaved")])
def test_apply_rotary_pos_emb(layout, mode):
    def reference(query, key, cos, sin, layout, rotaryMode):
        turn = torch.complex(cos, sin) if layout else torch.complex(cos, sin)[:, None]
        if rotaryMode == "half":
            return [torch.view_as_real(torch.complex(*x.chunk(2, -1)) * turn).mT.flatten(-2) for x in (query, key)]
        return [torch.view_as_real(torch.complex(x[..., ::2], x[..., 1::2]) * turn).flatten(-2) for x in (query, key)]

    tensors = draw(2, 5, 5, 16), draw(2, 5, 5, 16), draw(5, 8), draw(5, 8)
    check(cann_bench.apply_rotary_pos_emb, reference, *tensors, layout=layout, rotaryMode=mode)


@pytest.mark.parametrize(("rest", "reduction"), [((), "mean"), ((3, 4), "none")])
def test_cross_entropy_loss(rest, reduction):
    target = draw(9, *rest, dtype=torch.int64, low=0, high=4)
    attributes = {"reduction": reduction, "ignore_index": 2}
    check(cann_bench.cross_entropy_loss, functional.cross_entropy, draw(9, 37, *rest), target, **attributes)


def test_cross_entropy_loss_with_soft_labels():
    check(cann_bench.cross_entropy_loss, functional.cross_entropy, draw(9, 37, 3), draw(9, 37, 3, low=0))


def test_group_norm():
    def reference(x, gamma, beta, num_groups):
        return functional.group_norm(x, num_groups, gamma, beta)

    check(cann_bench.group_norm, reference, draw(2, 6, 5, 7, low=100, high=104), draw(6), draw(6), num_groups=2)


def test_rms_norm():
    check(
        cann_bench.rms_norm,
        lambda x, gamma: functional.rms_norm(x, gamma.shape, gamma, 1e-6),
        draw(3, 4, 9),
        draw(4, 9),
    )


@pytest.mark.parametrize("dim", [1, -1])
def test_softmax(dim):
    check(cann_bench.softmax, functional.softmax, draw(3, 40, 9), dim=dim)


def test_dynamic_quant():
    x = draw(2, 3, 70, dtype=torch.float16)
    check_quantised(*cann_bench.dynamic_quant(x), x.double())


def test_add_rms_norm_dynamic_quant():
    x1, x2, gamma = (draw(*shape, dtype=torch.float16) for shape in ((5, 70), (5, 70), (70,)))
    q, total, scale = cann_bench.add_rms_norm_dynamic_quant(x1, x2, gamma)
    assert torch.equal(total, x1 + x2)
    check_quantised(q, scale, normed(x1.double() + x2) * gamma)


def test_dequant_swiglu_quant():
    x, by_column, by_row, smooth = draw(5, 80, dtype=torch.int32, low=-9, high=9), draw(1, 80), draw(5), draw(1, 40)
    left, right = (x.double() * by_column * by_row[:, None]).chunk(2, -1)
    check_quantised(
        *cann_bench.dequant_swiglu_quant(x, by_column, by_row, smooth), functional.silu(right) * left * smooth
    )


def test_moe_finalize_routing():
    def reference(x, rows, skip1, skip2, bias, scales, experts):
        rows = rows.view(3, -1).T
        return skip1 + ((x[rows] + bias[experts]) * (scales * (rows >= 0))[..., None]).sum(1)

    rows, experts = draw(21, dtype=torch.int32, low=-1, high=5), draw(7, 3, dtype=torch.int32, low=0, high=3)
    check(
        cann_bench.moe_finalize_routing,
        reference,
        draw(6, 40),
        rows,
        draw(7, 40),
        None,
        draw(4, 40),
        draw(7, 3),
        experts,
    )


def test_moe_re_routing():
    def reference(tokens, counts, scales):
        order = torch.arange(4).repeat(3).repeat_interleave(counts.flatten()).argsort(stable=True)
        return tokens[order], scales[order], order, counts.sum(0)

    counts = draw(3, 4, dtype=torch.int32, low=0, high=5)
    total = int(counts.sum())
    check(cann_bench.moe_re_routing, reference, draw(total, 40, dtype=torch.float16), counts, draw(total))


def test_engram_gate_fusion():
    def reference(keys, hidden, value, w1, w2, w3, taps, past, hc_mult, hidden_size, kernel_size, dilation):
        raw = (normed(keys, 1e-5) * w1 * normed(hidden, 1e-5) * w2).sum(-1, keepdim=True) / hidden_size**0.5
        gated = torch.sigmoid(raw.abs().sqrt() * raw.sign()) * value[:, :, None]
        line = torch.cat([past, (normed(gated, 1e-5) * w3).flatten(2).mT], -1)
        mixed = functional.conv1d(line, taps, dilation=dilation, groups=len(taps))
        return gated + functional.silu(mixed).mT.reshape(gated.shape), line[..., -past.shape[-1] :]

    tensors = draw(2, 3, 2, 24), draw(2, 3, 2, 24), draw(2, 3, 24), *draw(3, 2, 24), draw(48, 1, 3), draw(2, 48, 4)
    check(cann_bench.engram_gate_fusion, reference, *tensors, hc_mult=2, hidden_size=24, kernel_size=3, dilation=2)
