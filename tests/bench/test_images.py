import itertools
import math

import pytest

from support.bench import check, draw, seeded_on_a_chip, torch  # noqa: F401

import cann_bench  # isort: skip

functional = torch.nn.functional


def test_conv_2d():
    def reference(x, filter, bias, strides, pads, dilations):
        return functional.conv2d(functional.pad(x, pads[2:] + pads[:2]), filter, bias, strides, 0, dilations)

    tensors = [draw(*shape, dtype=torch.float16) for shape in ((2, 5, 11, 14), (19, 5, 3, 2), (19,))]
    check(cann_bench.conv_2d, reference, *tensors, strides=[1, 2], pads=[2, 0, 1, 3], dilations=[2, 3])


def test_conv_3d_backprop_filter():
    def reference(x, grad, strides, pads, dilations, groups, filter_size):
        return torch.nn.grad.conv3d_weight(x, filter_size, grad, strides, pads[::2], dilations, groups)

    x, grad = draw(2, 6, 4, 7, 9, dtype=torch.float16), draw(2, 10, 5, 3, 6, dtype=torch.float16)
    window = {"strides": [1, 2, 2], "pads": [1, 1, 1, 1, 2, 2], "dilations": [1, 2, 1], "groups": 2}
    check(cann_bench.conv_3d_backprop_filter, reference, x, grad, filter_size=[10, 3, 2, 3, 3], **window)


def test_depthwise_conv_2d():
    def reference(x, weight, bias, kernelSize, **window):
        return functional.conv2d(x, weight[:, None], bias, **window)

    window = {"kernelSize": [3, 2], "stride": [1, 2], "padding": [2, 1], "dilation": [2, 3], "groups": 3}
    check(cann_bench.depthwise_conv_2d, reference, draw(2, 3, 9, 13), draw(3, 3, 2), draw(3), **window)


def test_dilation_2d():
    def reference(x, filter, strides, rates):
        x = functional.pad(x, (0, 0, 1, 2, 1, 1), value=-math.inf)
        sums = [x[:, i : i + 7 : 2, 3 * j : 3 * j + 9] + filter[i, j] for i in range(3) for j in range(2)]
        return torch.stack(sums).amax(0)

    x, filter = draw(2, 7, 9, 5, dtype=torch.float16), draw(3, 2, 5, dtype=torch.float16)
    check(cann_bench.dilation_2d, reference, x, filter, strides=[1, 2, 1, 1], rates=[1, 1, 3, 1])


@pytest.mark.parametrize("size", [[3, 6, 5], [1, 1, 1]])
def test_adaptive_avg_pool_3d(size):
    check(cann_bench.adaptive_avg_pool_3d, functional.adaptive_avg_pool3d, draw(2, 3, 7, 4, 23), output_size=size)


@pytest.mark.parametrize("how", [{"output_size": [5, 30], "align_corners": True}, {"scale_factor": [1.7, 0.6]}])
def test_resize_bilinear(how):
    def reference(x, output_size=None, **rest):
        return functional.interpolate(x, output_size, mode="bilinear", **rest)

    check(cann_bench.resize_bilinear, reference, draw(2, 2, 9, 13), **how)


@pytest.mark.parametrize(
    ("size", "mode", "padding"),
    [(4, "bilinear", "zeros"), (20, "nearest", "reflection"), (44, "bilinear", "border")],
)
def test_grid_sampler_3d(size, mode, padding):
    def reference(x, grid, interpolation_mode, padding_mode):
        return functional.grid_sample(x, grid, interpolation_mode, padding_mode, align_corners=False)

    x, grid = draw(2, 3, size, size + 1, size + 2), draw(2, 3, 4, 7, 3, low=-1.5, high=1.5)
    check(cann_bench.grid_sampler_3d, reference, x, grid, interpolation_mode=mode, padding_mode=padding)


def test_roi_align():
    def reference(x, boxes, outputHeight, outputWidth, spatial_scale):
        def one(image, *edges):
            left, top, right, bottom = (edge * spatial_scale for edge in edges)
            places = []
            for start, stop, count, size in ((top, bottom, outputHeight, 9), (left, right, outputWidth, 12)):
                samples = count * math.ceil((stop - start) / count)
                places.append((start + (torch.arange(samples) + 0.5) * (stop - start) / samples) * 2 / (size - 1) - 1)
            grid = torch.stack(torch.meshgrid(*places, indexing="ij")[::-1], -1).double()
            samples = functional.grid_sample(x[None, int(image)], grid[None], "bilinear", "border", align_corners=True)
            return functional.adaptive_avg_pool2d(samples, (outputHeight, outputWidth))

        return torch.cat(list(itertools.starmap(one, boxes.tolist())))

    boxes = torch.tensor([[1, 0.5, 1, 23.5, 17], [0, 4, 3, 9.5, 8], [1, -7, 12, 3, 22], [0, 26, -5, 31, 2]])
    check(cann_bench.roi_align, reference, draw(2, 3, 9, 12), boxes, outputHeight=2, outputWidth=3, spatial_scale=0.5)
