"""Casts from every value of the narrow dtypes, and how many instructions each takes."""

import functools

import numpy as np
import pytest

from support import blocks
from tiledsl.chips import FEATURES
from tiledsl.dtypes import DTYPES, bf16, bool_, f16, f32, i8, i32, i64, u8
from tiledsl.ir import core, ops, registers
from tiledsl.ir.calls import Call
from tiledsl.ir.vector import Apply, Read, Vector, Write

SHAPE = 16, 256
HELD = {arch: [each for each in DTYPES if each in FEATURES[arch].dtypes] for arch in blocks.SOCS}


def casting(source, targets, arch, shape=SHAPE):
    x = Read("x", blocks.dense(blocks.buffer("x", source, *shape)))
    bodies = (
        (x, Apply("y", target, "cast", ("x",)), Write(blocks.dense(blocks.buffer(f"to_{target}", target, *shape)), "y"))
        for target in targets
    )
    return blocks.program_of([Vector((blocks.block(nodes, shape),), 1) for nodes in bodies], arch=arch)


@functools.cache
def inputs(dtype):
    """Every value of a narrow dtype. For f32, those at and beside each tie between two bytes."""
    if dtype is f32:
        ties = (np.arange(-300, 300) + 0.5).astype(np.float32)
        beside = [np.nextafter(ties, np.float32(side)) for side in (-1e9, 1e9)]
        values = np.concatenate([ties, *beside, np.float32([np.nan, np.inf, -np.inf, 1e-30, 65520, -1e30])])
    else:
        values = np.arange(2 if dtype is bool_ else 2**dtype.bits).astype(f"u{dtype.size}").view(dtype.numpy)
    return np.resize(values, (-(-values.size // np.prod(SHAPE)), *SHAPE))


def check(source, targets, run):
    for x in inputs(source):
        found = run(x)
        for target in targets:
            with np.errstate(all="ignore"):
                got, expected = (each.astype(np.float64) for each in (found[f"to_{target}"], ops.convert(x, target)))
            np.testing.assert_array_equal(got, expected, err_msg=f"{source} to {target}")
            np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


def sources(arch):
    return [dtype for dtype in HELD[arch] if dtype.bits <= 16 or dtype is f32]


@pytest.mark.sweep(2)
@pytest.mark.parametrize(("arch", "source"), [(arch, dtype) for arch in HELD for dtype in sources(arch)], ids=str)
def test_every_value_to_every_dtype(arch, source):
    targets = [each for each in HELD[arch] if each is not i64 or arch == 3510]  # its temporaries would not fit
    built = blocks.executable(casting(source, targets, arch))
    check(source, targets, lambda x: blocks.run(built, {"x": x})[0])


def instructions(program):
    found = 0
    for stmt in core.walk(program.body):
        if isinstance(stmt, registers.Function):
            found += sum(
                isinstance(each, registers.Compute) for nest in stmt.nests for each in registers.walk(nest.body)
            )
        found += isinstance(stmt, Call)
    return found


@pytest.mark.parametrize(
    ("source", "target", "on_950", "on_910b"),
    [
        *((byte, f16, 1, 1) for byte in (i8, u8, bool_)),
        *((byte, f32, 2, 2) for byte in (i8, u8, bool_)),
        *((byte, bf16, 2, 3) for byte in (i8, u8, bool_)),
        *((f16, byte, 1, 1) for byte in (i8, u8)),
        *((f32, byte, 3, 2) for byte in (i8, u8)),
        *((i32, byte, 2, 3) for byte in (i8, u8)),
        (i8, i32, 1, 2),
        (u8, i32, 2, 2),
        (i8, u8, 2, 2),
        (f16, bf16, 1, 2),
        (f16, i32, 1, 1),
        (bf16, f16, 2, 2),
    ],
    ids=str,
)
def test_a_cast_takes_the_shortest_way(source, target, on_950, on_910b):
    programs = (casting(source, [target], arch, shape=(1, 64)) for arch in (3510, 2201))
    assert [instructions(program) for program in programs] == [on_950, on_910b]
