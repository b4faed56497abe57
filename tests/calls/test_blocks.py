"""Legalised calls give what their block means, bit for bit, and touch nothing that the block does not give up."""

import random
from dataclasses import replace

import numpy as np
import pytest

from support.call_model import run_block, run_calls
from tiledsl.chips import find_chip
from tiledsl.codegen.targets.a2.legalise import legalise
from tiledsl.dtypes import bf16, bool_, f16, f32, i8, i32, i64
from tiledsl.errors import Span
from tiledsl.ir import core
from tiledsl.ir.calls import Call
from tiledsl.ir.core import Buffer, Space
from tiledsl.ir.core.verify import verify
from tiledsl.ir.expr import ONE, ZERO, const, sym
from tiledsl.ir.vector import Access, Apply, Block, Fold, Iota, Read, Splat, Vector, Write

SPAN = Span("kernel.py", 1)
CHIP = find_chip("Ascend910B1")
CAPACITIES = [(1, 1), (1, 40), (1, 700), (9, 1), (3, 64), (5, 200), (16, 128), (40, 100), (300, 8), (600, 70)]
CAPACITIES += [(16, 512), (8, 512), (9, 250), (40, 470), (12, 1024), (20, 650)]  # whole-tile masks, and chains of folds
CAPACITIES += [(2, 2100), (34, 2050), (2, 17000), (2100, 2)]  # pitches over 8,160 bytes, and more than 255 repeats


def legalised(block, symbols=("R", "C")):
    section = core.Section("vector", (Vector((block,), 1),))
    program = core.Program("test", CHIP.arch, (), (), tuple(symbols), (), ONE, "", (section,))
    program = legalise(program, CHIP)
    verify(program, CHIP)
    return program.sections["vector"]


def buffer(name, dtype, rows, cols, pages=1):
    return Buffer(name, name, Space.UB, dtype, rows, -(-cols // 64) * 64, pages=pages)


class RandomBlock:
    """Values stay small whole numbers, or halves, so that a sum is exact in any order."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.capacity = rng.choice(CAPACITIES)
        rows, cols = (rng.choice([most, rng.randint(1, most)]) for most in self.capacity)
        self.symbols = {"R": rows, "C": cols, "page": rng.randrange(2)}
        self.nodes, self.dtypes, self.free = [], {}, []
        for _ in range(rng.randint(1, 3)):
            self.read()
        for _ in range(rng.randint(0, 8)):
            rng.choice([self.read, self.leaf, self.cast, self.where, self.arithmetic, self.arithmetic])()
        along = rng.choice(["rows", "cols"])
        for name in rng.sample(list(self.dtypes)[-3:], rng.randint(1, min(3, len(self.dtypes)))):
            self.fold(name, along) if rng.random() < 0.3 else self.write(name)
        sizes = (rng.choice([sym(name), sym(name), const(self.symbols[name])]) for name in "RC")
        block = Block(*sizes, self.capacity, tuple(self.nodes), False, SPAN)
        spent = (each.name for each in block.reads if each not in block.writes and rng.random() < 0.5)
        self.block = replace(block, spent=tuple(spent))

    def add(self, kind, dtype, *fields):
        name = f"v{len(self.nodes)}"
        self.nodes.append(kind(name, *fields))
        self.dtypes[name] = dtype
        return name

    def apply(self, op, dtype, *args):
        return self.add(Apply, dtype, dtype, op, args)

    def pick(self, dtype):
        name = self.rng.choice(list(self.dtypes)[-4:])
        return name if self.dtypes[name] is dtype else self.apply("cast", dtype, name)

    def symbol(self, value):
        name = f"s{len(self.symbols)}"
        self.symbols[name] = value
        return self.rng.choice([sym(name), const(value)])

    def access(self, dtype, kinds):
        (rows, cols), name = self.capacity, f"b{len(self.nodes)}"
        match self.rng.choice([kind for kind in kinds if kind != "transposed" or cols < 1000]):
            case "plain":
                tile = buffer(name, dtype, rows, cols + self.rng.choice([0, 0, 64]), pages=2)
                return Access(tile, tile.cols, 1, page=self.rng.choice([ZERO, sym("page")]))
            case "row":
                return Access(buffer(name, dtype, 1, cols), 0, 1)
            case "column":
                return Access(buffer(name, dtype, 1, rows), 1, 0)
            case "singles":
                return Access(Buffer(name, name, Space.UB, dtype, rows, 32 // dtype.size), 32 // dtype.size, 0)
            case "grid of singles":
                block = 32 // dtype.size
                strides = self.rng.choice([(cols * block, block), (block, rows * block)])
                return Access(Buffer(name, name, Space.UB, dtype, rows * cols, block), *strides)
            case "element":
                return Access(buffer(name, dtype, 1, 64), 0, 0, self.symbol(self.rng.choice([0, 3, 32])))
            case "transposed":
                tile = buffer(name, dtype, cols, rows)
                return Access(tile, 1, tile.cols)
            case "strided":
                step, shift = self.rng.choice(
                    [(2, 1), (2, 0), (4, 3), (3, 0), (1, 32), (1, 5), (-1, cols - 1), (-2, 2 * cols)]
                )
                tile = buffer(name, dtype, rows, abs(step) * cols + 32 * (shift >= step))
                return Access(tile, tile.cols, step, self.symbol(shift))
            case "window":
                first = self.rng.choice([0, self.rng.randint(0, cols)])
                window = self.symbol(first), self.symbol(self.rng.randint(first, cols + 1))
                tile = buffer(name, dtype, rows, cols)
                return Access(tile, tile.cols, 1, -window[0], window=window)

    def read(self):
        dtype = self.rng.choice([f32, f32, f32, f16, bf16, i32, i8, i64, bool_])
        kinds = ["plain"] * 6 + ["row", "column", "singles", "element", "transposed", "strided"]
        access = self.access(dtype, kinds)
        self.add(Read, dtype, access)
        if access.row_stride and access.col_stride:
            self.free.append(access)

    def leaf(self):
        if self.rng.random() < 0.5:
            self.add(Iota, i32, self.rng.choice(["rows", "cols"]), self.symbol(self.rng.randint(-9, 9)))
            self.apply("minimum", i32, list(self.dtypes)[-1], self.add(Splat, i32, i32, 9))
        else:
            dtype = self.rng.choice([f32, f16, i32])
            self.add(Splat, dtype, dtype, self.rng.choice([2, -3, self.symbol(4)]))

    def cast(self):
        self.pick(self.rng.choice([f32, f16, bf16, i32, i8, bool_]))

    def arithmetic(self):
        dtype = self.rng.choice([f32, f32, f16, i32])
        op = self.rng.choice(
            ["add", "sub", "maximum", "minimum", "neg", "abs", *["bitand", "bitxor"] * 2 * (dtype is i32)]
        )
        self.apply(op, dtype, *(self.pick(dtype) for _ in range(1 if op in ("neg", "abs") else 2)))

    def mask(self):
        if self.rng.random() < 0.3:
            return self.apply(self.rng.choice(["and", "or"]), bool_, self.mask(), self.apply("not", bool_, self.mask()))
        dtype = self.rng.choice([f32, f16, i32, None, None])
        sides = (self.pick(dtype) if dtype else self.position() for _ in range(2))
        return self.apply(self.rng.choice(["lt", "le", "gt", "ge", "eq", "ne"]), bool_, *sides)

    def position(self):
        start = self.symbol(2**29 + self.rng.randint(-9, 70))
        along = self.rng.choice(["rows", "rows", "cols", "cols", None])
        name = self.add(Iota, i32, along, start) if along else self.add(Splat, i32, i32, start)
        shift = self.add(Splat, i32, i32, self.symbol(self.rng.choice([0, 3, -40, 2**28])))
        name = self.apply(self.rng.choice(["add", "sub"]), i32, name, shift)
        self.dtypes = dict(list(self.dtypes.items())[:-3])  # too large to be added exactly
        return name

    def where(self):
        dtype = self.rng.choice([f32, f32, f16, bf16, i32])
        sides = self.pick(dtype), self.pick(dtype)
        self.apply("where", dtype, self.mask(), *sides)

    def write(self, name):
        dtype = self.dtypes[name]
        again = [access for access in self.free if access.buffer.dtype is dtype]
        if again and self.rng.random() < 0.6:
            self.free.remove(again[0])
            self.nodes.append(Write(again[0], name))
            return
        if self.rng.random() < 0.15:
            step, (rows, cols) = self.rng.choice([2, 2, 3, 4]), self.capacity
            tile = buffer(f"b{len(self.nodes)}", dtype, rows, cols * step)
            values = name, *(self.pick(dtype) for _ in range(step - 1))
            self.nodes += [Write(Access(tile, tile.cols, step, const(at)), value) for at, value in enumerate(values)]
            return
        kinds = ["plain"] * 4 + ["transposed", "strided", "window"]
        kinds += ["grid of singles"] * (self.capacity[0] * self.capacity[1] < 3000)
        kinds += ["row"] * (self.capacity[0] == 1) + ["column", "singles", "singles"] * (self.capacity[1] == 1)
        self.nodes.append(Write(self.access(dtype, kinds), name))

    def fold(self, name, along):
        dtype = self.rng.choice([f32, f32, i32])
        value = self.apply("cast", dtype, name)
        results = buffer(f"b{len(self.nodes)}", dtype, 1, self.capacity[along == "rows"] + 8)
        access = Access(results, int(along == "cols"), int(along == "rows"), const(self.rng.choice([0, 0, 0, 3])))
        self.nodes.append(Fold(access, self.rng.choice(["sum", "max", "min"]), value, along))


def check(block, symbols, fill):
    buffers = {*block.reads, *block.writes}
    expected = {each.name: fill(each).view(np.uint8) for each in sorted(buffers, key=lambda each: each.name)}
    actual = {name: data.copy() for name, data in expected.items()}
    with np.errstate(all="ignore"):
        run_block(block, expected, symbols)
        run_calls(legalised(block, symbols), actual, symbols)
    for each in buffers:
        got, wanted = (memory[each.name].view(each.dtype.numpy) for memory in (actual, expected))
        kept = ~given_up(block, each, symbols)
        assert each.name in block.spent or np.array_equal(got[kept], wanted[kept]), each.name


def given_up(block, each, symbols):
    """The elements of a buffer that the block may leave anything in."""
    free = np.zeros((each.pages, each.rows, each.cols), bool)
    rows, cols = block.rows.evaluate(symbols), block.cols.evaluate(symbols)
    writes = [node for node in block.nodes if isinstance(node, Write | Fold) and node.access.buffer == each]
    for node in writes:
        access, page = node.access, free[node.access.page.evaluate(symbols)]
        if isinstance(node, Fold):
            page[0, access.offset.const :][rows : block.capacity[0]] = node.along == "cols"
        elif (access.row_stride, access.col_stride, access.window) == (each.cols, len(writes), None):
            page[:rows, cols * len(writes) :] = each.cols <= len(writes) * -(-block.capacity[1] // 64) * 64
    return free.ravel()


@pytest.mark.sweep(4)
@pytest.mark.parametrize("seed", range(240))
def test_random_block(seed):
    case, rng = RandomBlock(seed), np.random.default_rng(seed)
    check(case.block, case.symbols, lambda b: rng.integers(-4, 5, b.slot_bytes // b.dtype.size).astype(b.dtype.numpy))


@pytest.mark.parametrize("op", ["sum", "max", "min"])
@pytest.mark.parametrize("cols", [50, 300])
def test_integer_folds_keep_all_32_bits(op, cols):
    x, y = buffer("x", i32, 7, cols), buffer("y", i32, 1, 7)
    nodes = Read("x", Access(x, x.cols, 1)), Fold(Access(y, 1, 0), op, "x", "cols")
    rng = np.random.default_rng(0)
    for low, high in ((-(2**31), 2**31), (2**30, 2**30 + 99999)):
        block = Block(const(7), const(cols), (7, cols), nodes, False, SPAN)
        check(block, {}, lambda b, low=low, high=high: rng.integers(low, high, b.rows * b.cols, np.int32))


def test_a_read_never_follows_its_window_out_of_the_buffer():
    x, y = buffer("x", f32, 4, 64), buffer("y", f32, 4, 128)
    window = sym("first"), sym("first") + 64
    nodes = Read("x", Access(x, 64, 1, -sym("first"), window=window)), Write(Access(y, 128, 1, window=window), "x")
    for first in (-70, -5, 0, 30, 100, 500):
        check(Block(const(4), const(128), (4, 128), nodes, False, SPAN), {"first": first}, ramp)


def ramp(each):
    return np.arange(each.rows * each.cols, dtype=each.dtype.numpy) * len(each.name) + ord(each.name[0])


def test_two_buffers_can_be_swapped():
    a, b = (Access(buffer(name, f32, 2, 64), 64, 1) for name in "ab")
    nodes = Read("a", a), Read("b", b), Write(a, "b"), Write(b, "a")
    check(Block(const(2), const(64), (2, 64), nodes, False, SPAN), {}, ramp)


def chain(dtype, length):
    x, y = (Access(buffer(name, dtype, 8, 512), 512, 1) for name in "xy")
    nodes = [Read("x", x), Apply("v0", f32, "cast", ("x",))]
    nodes += [Apply(f"v{i + 1}", f32, "sqrt", (f"v{i}",)) for i in range(length)]
    nodes += [Apply("y", dtype, "cast", (f"v{length}",)), Write(y, "y")]
    return legalised(Block(sym("R"), sym("C"), (8, 512), tuple(nodes), False, SPAN))


def temporaries(body):
    return {each for stmt in core.walk(body) if isinstance(stmt, Call) for each in stmt.writes if "tmp" in each.name}


def test_a_chain_runs_in_place_in_one_temporary():
    body = chain(f16, 2000)
    assert len(body) == 2002
    assert [each.slot_bytes for each in temporaries(body)] == [8 * 512 * 4]


def test_a_chain_in_the_output_dtype_needs_no_temporary_and_no_copy():
    body = chain(f32, 5)
    assert [call.name for call in body] == ["Sqrt"] * 5
    assert not temporaries(body)


def test_a_value_is_computed_at_the_rank_at_which_it_varies():
    x, y = (Access(buffer(name, f32, 32, 128), 128, 1) for name in "xy")
    nodes = [Read("x", x), Read("s", Access(buffer("s", f32, 1, 32), 1, 0)), Apply("root", f32, "sqrt", ("s",))]
    nodes += [Apply("y", f32, "div", ("x", "root")), Write(y, "y")]
    body = legalised(Block(const(32), const(128), (32, 128), tuple(nodes), False, SPAN))
    assert [(call.name, call.issued({})) for call in body] == [("Sqrt", (1, 1)), ("Brcb", (1, 4)), ("Div", (2, 32))]
