"""Kernels from a few lines of source, for tests of the language."""

import textwrap

from support.differential import define

PRELUDE = """\
import collections, functools, math, operator
import numpy as np
import tiledsl as td
from tiledsl import In, InOut, Out, bf16, f16, f32, i8, i32, i64
T = td.dtype_var("T", f16, bf16)
M, N, K, Z = td.dims("M N K Z")
"""
PARAMETERS = (
    "x: In[f32, M, N], h: In[f16, M, N], w: In[f32, N, K], ids: In[i32, M], "
    "y: Out[f32, M, N], r: Out[f32, M], g: Out[f16, M, N], flat: Out[f32, 2 * M * N], gain: f32 = 2.0, count: i32 = 3"
)


def snippet(body, parameters=PARAMETERS, helpers=""):
    lines = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return define(f"{PRELUDE}{textwrap.dedent(helpers)}\n@td.kernel\ndef snippet({parameters}):\n{lines}\n", "snippet")
