import itertools

import pytest

from support.bench import check, draw, seeded_on_a_chip, torch  # noqa: F401

import cann_bench  # isort: skip


def integers(*shape, below, dtype=torch.int64):
    return draw(*shape, dtype=dtype, low=0, high=below - 1)


@pytest.mark.parametrize("perm", [[5, 3, 0, 4, 2, 1], [0, 2, 1, 3, 4, 5]], ids=["turned", "rows"])
def test_transpose(perm):
    check(cann_bench.transpose, lambda x, perm: x.permute(perm), draw(2, 9, 3, 2, 2, 70), perm=perm)


def test_strided_slice():
    def reference(x, **_):
        return x.flip(0, 2, 3)[None, :, 1, ::2, 1:-3:3]

    masks = {"begin_mask": 0b1010, "end_mask": 0b1010, "shrink_axis_mask": 0b100, "new_axis_mask": 1}
    steps = {"begin": [0, 0, 1, 0, -2], "end": [0, 0, 0, 0, 2], "strides": [1, -1, 1, -2, -3]}
    check(cann_bench.strided_slice, reference, draw(2, 3, 7, 100, dtype=torch.float16), **steps, **masks)


@pytest.mark.parametrize(("dim", "shape"), [(1, (2, 90, 2, 20)), (-1, (2, 40, 3, 50))], ids=["columns", "rows"])
def test_gather(dim, shape):
    x = draw(3, 40, 3, 21)
    check(cann_bench.gather, lambda x, index, dim: x.gather(dim, index), x, integers(*shape, below=21), dim=dim)


@pytest.mark.parametrize(("rows", "reduce"), [(9, "amin"), (300, "add"), (300, "multiply")])
def test_scatter(rows, reduce):
    def reference(data, indices, updates):
        return data.scatter_reduce(0, indices, updates, {"add": "sum", "multiply": "prod"}.get(reduce, reduce))

    tensors = draw(rows, 20, dtype=torch.float16), integers(6, 20, below=9), draw(7, 21, dtype=torch.float16)
    check(lambda data, *rest: cann_bench.scatter(data, 0, *rest, reduce), reference, *tensors)


def test_maximum():
    check(cann_bench.maximum, torch.maximum, draw(2, 3, 5, 37), draw(3, 1, 37))


@pytest.mark.parametrize("dtype", [torch.int16, torch.int32, torch.int64], ids=str)
def test_gcd(dtype):
    """Neighbours among Pell's numbers take the most rounds for their size."""
    low, high, numbers = torch.iinfo(dtype).min, torch.iinfo(dtype).max, [0, 1]
    while (following := 2 * numbers[-1] + numbers[-2]) <= high:
        numbers.append(following)
    numbers = [*numbers, *map(sum, itertools.pairwise(numbers)), -1, 6, low + 1, high, high - 1, low + 2]
    x = torch.cat(
        [
            torch.tensor([n for n in numbers if n <= high], dtype=dtype),
            draw(30, dtype=dtype, low=low + 1, high=high - 1),
        ]
    )
    assert torch.equal(cann_bench.gcd(x[:, None], x), torch.gcd(x[:, None], x))


def test_unsorted_segment_sum():
    def reference(data, segment_ids, num_segments):
        return data.new_zeros(num_segments, 3, 11).index_add(0, segment_ids, data)

    data = draw(20, 3, 11, dtype=torch.int64, low=-(2**40), high=2**40)
    check(cann_bench.unsorted_segment_sum, reference, data, integers(20, below=6), num_segments=7)
