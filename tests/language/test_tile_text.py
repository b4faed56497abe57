"""The tile IR's text reads back exactly, and damaged text or IR is refused with a message."""

import contextlib
import random
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.differential import define
from support.equality import same
from support.examples import EXAMPLES
from support.generated import generate
from support.snippets import snippet
from tiledsl import InputError, KernelError, TiledslError, f16
from tiledsl.errors import Span
from tiledsl.frontend import parse
from tiledsl.ir.tile.parse import parse_kernel
from tiledsl.ir.tile.text import format_kernel


def example_ir(name):
    return parse(EXAMPLES[name].kernel.fn, EXAMPLES[name].variables(f16))


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_reads_back(name):
    assert same(parse_kernel(format_kernel(example_ir(name))), example_ir(name))


@pytest.mark.parametrize("seed", range(25))
def test_a_generated_kernel_reads_back(seed):
    kernel = parse(define(generate(random.Random(seed)).source).fn, {})
    assert parse_kernel(format_kernel(kernel)) == kernel


def test_keywords_odd_files_and_infinities_read_back():
    body = """
        for tasks in td.tasks(M):
            let = x[tasks, 0] + math.inf
            where, inf, 数 = let > 1, let * 1e-30, -let
            td.store(r[tasks], td.minimum(inf, 数), mask=where, unique=True)
    """
    kernel = replace(parse(snippet(body).fn, {}), span=Span('C:\\路径 "a"\n\udcff.py', 3))
    assert parse_kernel("\ufeff" + format_kernel(kernel).replace("\n", "\r\n")) == kernel


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        ("tile-ir 1", "tile-ir 2", InputError, "version 2, newer than 1"),
        ("tasks m", "tasks", InputError, "cannot be read at line 8"),
        ("mul(v, v)", "mul(v, nothing)", InputError, "uses nothing at line"),
        ("tiled(M)", "tiled(" + "min(1, " * 200, InputError, "nests more than 100"),
        ("mul(v, v)", "mul(v, x_1)", KernelError, "disagree in dtype"),
        ("mul(v, v)", "hypot(v, v)", KernelError, "there is no hypot"),
        ("load x[m, n]", "load x[m, m + n]", KernelError, "not affine in one axis"),
        ("load x[m, n]", "load x[m, eps]", KernelError, "eps is not an integer scalar"),
        ("over n", "over m", KernelError, "cannot be reduced along m"),
        ("store y", "store x", KernelError, "x is an input"),
        ("let inv: f32[m]", "let inv: f32[]", KernelError, "must have the axes of its operands"),
    ],
)
def test_damage_is_named(old, new, error, message):
    text = format_kernel(example_ir("rmsnorm"))
    with pytest.raises(error, match=message):
        parse_kernel(text.replace(old, new, 1))


@settings(derandomize=True, max_examples=150, database=None, deadline=None)
@given(st.randoms(use_true_random=False))
def test_shuffled_words_never_crash_the_reader(rng):
    words = re.findall(r"\w+|\W", format_kernel(example_ir("cross_entropy")))
    at = rng.randrange(len(words))
    words[at] = rng.choice([word for word in words if word.isalnum() == words[at].isalnum()])
    with contextlib.suppress(TiledslError):
        kernel = parse_kernel("".join(words))
        assert same(parse_kernel(format_kernel(kernel)), kernel)
