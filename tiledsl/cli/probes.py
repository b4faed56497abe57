"""Small kernels that ask a device what its documents leave open. The emulator holds our reading of them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tiledsl.cli import probe_kernels
from tiledsl.dtypes import DType, bf16, f8e4m3, f8e5m2, f16, f32, i8, i32
from tiledsl.kernel import Kernel
from tiledsl.runtime.device import Device

Result = dict[str, Any]

_GUARD = 7.0
_RAGGED_SHAPES = ((1, 1), (3, 5), (19, 37), (33, 16), (16, 130))


def probes_for(device: Device) -> list[tuple[str, Callable[[], Result]]]:
    kernels = probe_kernels.cast, probe_kernels.product
    cast, product = (kernel.options(soc=device.chip, device=str(device)) for kernel in kernels)
    targets = [dtype for dtype in (f16, bf16, i8, i32, f8e4m3, f8e5m2) if dtype in device.chip.features.dtypes]
    return [
        *((f"probe: cast f32 to {dtype}", partial(_saturation, cast, dtype)) for dtype in targets),
        *((f"probe: ragged Fixpipe to {dtype}", partial(_ragged_fixpipe, product, dtype)) for dtype in (f32, f16)),
    ]


def _saturation(cast: Kernel, dtype: DType) -> Result:
    """Do values at and past the ends of the range, ties, and the smallest values convert as the language says?"""
    edges = [0.0, 0.5, 1.5, 2.5, 1 + 2.0**-11, 1 + 2.0**-8, 2.0**-9, 2.0**-16, 2.0**-24, 1e-40]
    edges += [dtype.highest, dtype.highest * 1.001, 3.4e38, np.inf]
    values = np.array([*edges, *(-edge for edge in edges), np.nan], np.float32)
    cast = cast.options(dtype=dtype)
    actual, expected = (list(map(repr, run(values).astype(np.float64).tolist())) for run in (cast, cast.eager))
    rows = [
        {"input": repr(value), "actual": got, "expected": wanted}
        for value, got, wanted in zip(values.tolist(), actual, expected, strict=True)
    ]
    odd = [row for row in rows if row["actual"] != row["expected"]]
    fault = {"fault": "{input} gave {actual}, not {expected}".format(**odd[0])} if odd else {}
    return {"passed": not odd, **fault, "values": rows}


def _ragged_fixpipe(product: Kernel, dtype: DType) -> Result:
    """Does a result whose sizes fill no fractal reach memory whole, with nothing written beside it?

    The output is a corner of a larger array, and the runtime reports a write between its rows.
    """
    rng = np.random.default_rng(0)
    for rows, columns in _RAGGED_SHAPES:
        a, b = (rng.integers(-3, 4, (size, 24)).astype(np.float16) for size in (rows, columns))
        frame = np.full((rows + 1, columns + 19), _GUARD, dtype.numpy)
        product(a, b, frame[:rows, :columns])
        if not np.array_equal(frame[:rows, :columns], a.astype(np.float32) @ b.astype(np.float32).T):
            return {"passed": False, "fault": f"the {rows} by {columns} result is wrong"}
    return {"passed": True, "shapes": _RAGGED_SHAPES}
