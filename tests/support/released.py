"""The examples of release 0.1.0. Those that `tiledsl.ops` has since replaced are kept, unchanged, in tests/compat."""

import functools
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]
KEPT = ROOT / "tests/compat/v1"


@functools.cache
def kernels_in(file):
    """What a file of that release defines, given its path there."""
    return runpy.run_path(str(KEPT / file if (KEPT / file).exists() else ROOT / file))
