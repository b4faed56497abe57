"""Numbers as `i32` keys, which fall in the order that the numbers are wanted in."""

from __future__ import annotations

from tiledsl.dtypes import DType, f32, i32
from tiledsl.ir.statement import Value

from ...passes.builder import Builder

_NAN = 0x7FC00000


def key_of(values: Value, largest: bool, build: Builder) -> Value:
    """Only that of an `i32` may be the least. That of a float ends in as many zeros as the float does as an `f32`."""
    if values.dtype.kind != "float":
        key = build.cast(values, i32)
        return key if largest else build.op("bitnot", key, name="key")
    wide = build.cast(values, f32)
    bits = build.define(build.value("bits", i32, wide.axes), "view", wide)
    key = build.op("where", build.op("eq", wide, wide), _mirrored(bits, build), build.full(i32, _NAN), name="key")
    return key if largest else build.op("neg", key, name="key")


def number_of(key: Value, dtype: DType, largest: bool, build: Builder) -> Value:
    """The inverse of `key_of` for numbers of a dtype, as an `f32` or an `i32`."""
    if dtype.kind != "float":
        return key if largest else build.op("bitnot", key, name="best")
    bits = _mirrored(key if largest else build.op("neg", key, name="best"), build)
    return build.define(build.value("best", f32, key.axes), "view", bits)


def _mirrored(bits: Value, build: Builder) -> Value:
    """From a sign and a magnitude to two's complement, or back. -0 becomes 0."""
    is_negative = build.op("lt", bits, build.full(i32, 0))
    return build.op("where", is_negative, build.op("sub", build.full(i32, i32.lowest), bits), bits, name="key")
