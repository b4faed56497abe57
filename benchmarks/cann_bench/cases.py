"""The benchmark's cases, as arguments of our functions."""

import csv
import inspect
import json
import math
from dataclasses import dataclass
from pathlib import Path

import torch

CHIPS = {"950pr": "Ascend950PR_9589", "910b2": "Ascend910B2"}  # the 950's bounds assume 32 cube cores
_MOST_DRAWN = 2**20  # elements of an integer tensor; a larger one repeats them


@dataclass(frozen=True)
class Case:
    operator: str
    number: int
    shapes: list
    dtypes: list
    attributes: dict
    ranges: list
    times: dict  # for each chip, the vendor's measured time and the benchmark's bound, in microseconds

    def is_capped(self, chip):
        """Whether the vendor's time is the benchmark's cap, or its stand-in for a missing measurement."""
        baseline, bound = self.times[chip]
        return math.isclose(baseline, max(10 * bound, 10), rel_tol=2e-3)

    def arguments(self, function):
        """The arguments by name. Only boxes, and integers wider than a byte, have values, drawn as in the harness."""
        count = len(self.shapes)
        dtypes = self.dtypes + self.dtypes[-1:] * count
        ranges = self.ranges if any(isinstance(each, list) for each in self.ranges or ()) else [self.ranges] * count
        tensors = [_tensor(*each) for each in zip(self.shapes, dtypes, ranges + [None] * count, strict=False)]
        if self.operator == "moe_re_routing":  # its harness shares the rows evenly, as the counts must add up to them
            tensors[1].fill_(len(tensors[0]) // tensors[1].numel())[-1, -1] += len(tensors[0]) % tensors[1].numel()
        if self.operator == "roi_align":
            _draw_boxes(tensors[1], self.shapes[0], self.attributes["spatial_scale"])
        names = inspect.signature(function).parameters
        given = {name: value for name, value in self.attributes.items() if name in names and value is not None}
        return dict(zip((name for name in names if name not in given), tensors, strict=False)) | given


def _draw_boxes(boxes, shape, scale):
    """Each starts in the first half of its image, and spans a tenth to a half of it."""
    draws = torch.rand(boxes.shape, generator=torch.Generator().manual_seed(0))
    extent = (torch.tensor([shape[3], shape[2]]) - 1) / scale
    corner, size = draws[:, 1:3] / 2 * extent, (0.1 + 0.4 * draws[:, 3:]) * extent
    boxes.copy_(torch.cat([(draws[:, :1] * shape[0]).floor(), corner, corner + size], 1))


def _tensor(shape, dtype, limits):
    if shape is None:
        return None
    if shape and isinstance(shape[0], list):
        nested = limits and isinstance(limits[0], list)
        return [_tensor(each, dtype, limits[at] if nested else limits) for at, each in enumerate(shape)]
    tensor = torch.empty(shape, dtype=getattr(torch, dtype))
    if dtype in ("int16", "int32", "int64") and limits and tensor.numel():
        low, high = (int(each) for each in limits)
        count, generator = min(tensor.numel(), _MOST_DRAWN), torch.Generator().manual_seed(0)
        drawn = torch.randint(low, min(high + 1, 2**63 - 1), (count,), generator=generator)
        for part in tensor.view(-1).split(count):
            part.copy_(drawn[: len(part)])
    return tensor


def read_cases():
    with (Path(__file__).parent / "data" / "cases.csv").open(newline="") as file:
        return [
            Case(
                row["operator"],
                int(row["case"]),
                json.loads(row["shapes"]),
                row["dtypes"].split(),
                json.loads(row["attributes"]) or {},
                json.loads(row["ranges"]),
                {chip: (float(row[f"{chip}_us"]), float(row[f"{chip}_bound_us"])) for chip in CHIPS},
            )
            for row in csv.DictReader(file)
        ]
