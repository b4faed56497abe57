import math

import pytest

import tiledsl as td
from support.bench import check, draw, seeded_on_a_chip, torch  # noqa: F401

import cann_bench  # isort: skip
from cann_bench.level3._presence import lowest  # isort: skip


@pytest.mark.parametrize(("dtype", "dim", "largest"), [(torch.int64, -1, False), (torch.float16, 1, True)], ids=str)
def test_top_k(dtype, dim, largest):
    def reference(x, k, dim, largest):
        return [each.narrow(dim, 0, k) for each in x.sort(dim=dim, descending=largest, stable=True)]

    check(cann_bench.top_k, reference, draw(2, 40, 37, dtype=dtype, low=-50, high=50), k=11, dim=dim, largest=largest)


def test_moe_gating_top_k_softmax():
    def reference(x, finished, k):
        y, experts = x.softmax(-1).topk(k)
        return y, experts.masked_fill(finished[..., None], 24), torch.arange(k * 21).view(k, 3, 7).permute(1, 2, 0)

    check(cann_bench.moe_gating_top_k_softmax, reference, draw(3, 7, 24), draw(3, 7) > 0, k=4)


@pytest.mark.parametrize(("dtype", "dim"), [(torch.int64, 2), (torch.bfloat16, 1)], ids=str)
def test_arg_max(dtype, dim):
    x = draw(3, 70, 90, dtype=dtype, low=-(2**40), high=2**40)
    x[0, 30:, 50:] = math.nan if dtype.is_floating_point else 2**41
    x[1] = -math.inf if dtype.is_floating_point else -(2**63)
    check(cann_bench.arg_max, torch.argmax, x, dim=dim, keepdim=dim == 1)


@pytest.mark.parametrize("dim", [1, -1])
def test_cummin(dim):
    x = draw(3, 70, 90, low=-20, high=20).round()
    x[0, 30:40, 50:60], x[1, :5, :5] = math.nan, math.inf
    check(cann_bench.cummin, torch.cummin, x, dim=dim)


def test_mhc_sinkhorn():
    def reference(comb, iter_step, eps):
        x = comb.softmax(-1) + eps
        for dim in [-2, *[-1, -2] * (iter_step - 1)]:
            x = x / (x.sum(dim, keepdim=True) + eps)
        return x

    check(cann_bench.mhc_sinkhorn, reference, draw(70, 3, 3), iter_step=3, eps=1e-3)


def test_nms():
    def reference(boxes, scores, iou_threshold):
        low, high, kept = boxes[:, :2], boxes[:, 2:], []
        areas = (high - low).prod(-1)
        for i in scores.argsort(descending=True, stable=True).tolist():
            shared = (high[kept].minimum(high[i]) - low[kept].maximum(low[i])).clamp(min=0).prod(-1)
            kept += [i] * bool((shared / (areas[kept] + areas[i] - shared + 1e-6) <= iou_threshold).all())
        return torch.tensor(kept)

    boxes = draw(150, 2, 2).sort(1).values.view(150, 4)
    check(cann_bench.nms, reference, boxes, draw(150, low=0, high=40).round(), iou_threshold=0.3)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.float32], ids=str)
def test_unique(dtype):
    x = draw(5, 1111, dtype=dtype, low=-100, high=127)
    x[0, :3] = torch.tensor([-0.0, 0.0, math.inf if dtype.is_floating_point else 127])
    check(cann_bench.unique, torch.unique, x, return_inverse=True)


def test_unique_of_integers_that_a_table_just_spans(monkeypatch):
    monkeypatch.setenv("TILEDSL_SOC", "Ascend910B2")  # which has the least room for the table
    low = -(2**40)
    x = low + torch.randint(2**18, (9000,)) // 1000 * 1000
    x[0], x[-1] = low, low + 2**18 - 1
    check(cann_bench.unique, torch.unique, x, return_inverse=True)
    for beyond in (low + 2**18, 2**63 - 1):
        x[-1] = beyond
        assert lowest(x) is None


def test_an_output_that_data_sizes_is_priced_without_a_run():
    with td.recording(run=False) as calls:
        cann_bench.nms(torch.empty(150, 4), torch.empty(150), 0.5)
        cann_bench.unique(torch.empty(5, 1111, dtype=torch.int8))
    assert calls.time_us > 0


def test_arg_max_of_a_scalar():
    check(cann_bench.arg_max, torch.argmax, draw(), dim=0, keepdim=True)
