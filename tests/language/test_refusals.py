"""A kernel that is not allowed is refused at its line, with the cause and a fix; its legal twin is accepted."""

import numpy as np
import pytest

from support.snippets import PARAMETERS, snippet
from tiledsl import KernelError
from tiledsl.frontend import parse


def in_tile(*lines):
    return "for m, n in td.tasks(M, N):\n" + "".join(f"    {line}\n" for line in lines)


def in_row(*lines):
    return "for m in td.tasks(M):\n" + "".join(f"    {line}\n" for line in lines)


def in_steps(*lines, start="s = td.zeros(f32, m)", bounds="", end="r[m] = s"):
    return in_row(start, f"for n in td.steps(N{bounds}):", "    v = x[m, n]", *(f"    {line}" for line in lines), end)


# The line that must be blamed ends with `#!`. Each case gives a part of the cause and a part of the fix.
TYPES = [
    (in_tile("g[m, n] = x[m, n] #!"), "g is f16, and storing f32 there would narrow it", ".to(f16)"),
    (in_tile("g[m, n] = h[m, n] * gain #!"), "would narrow", ".to(f16)"),
    (in_tile("y[m, n] = x[m, n] // 2 #!"), "// takes integers, not f32", "use /"),
    (in_tile("y[m, n] = x[m, n] & 1 #!"), "& takes masks", "brackets"),
    (in_tile("y[m, n] = n.pos < 3 & (x[m, n] > 0) #!"), "or integers alone, not i32 and bool_", "brackets"),
    (in_tile("y[m, n] = n.pos < 3 & m.pos > 0 #!"), "a condition must be a scalar", "brackets"),
    (in_tile("y[m, n] = x[m, n] >> 1 #!"), ">> takes integers, not f32", ".to(td.i32)"),
    (in_tile("y[m, n] = (x[m, n] > 0) << 1 #!"), "<< takes integers, not bool_", ".to(td.i32)"),
    (in_tile("y[m, n] = ids[m] >> gain #!"), "must be an integer, not a scalar of f32", ".to(td.i32)"),
    (in_tile("k = 1 if count else 2", "y[m, n] = n.pos << k #!"), "is a Python number", "td.full"),
    (in_tile("y[m, n] = h[m, n].view(i32) #!"), "f16 cannot be viewed as i32", "same width"),
    (in_tile("y[m, n] = (x[m, n] > 0).view(i8) #!"), "bool_ cannot be viewed as i8", ".to"),
    (in_tile("y[m, n] = td.rand(gain, n.pos) #!"), "the seed of td.rand must be an integer", "seed: i32"),
    (in_tile("y[m, n] = ids[m] << 2.0 #!"), "must be an integer, not 2.0", ".to(td.i32)"),
    (in_tile("y[m, n] = ids[m] << 32 #!"), "i32 can be shifted by 0 to 31 bits, not 32", "widen"),
    (in_tile("y[m, n] = ids[m].to(i8) >> -1 #!"), "i8 can be shifted by 0 to 7 bits, not -1", "other way"),
    (in_tile("y[m, n] = ids[m].to(i8) & 0xF0 #!"), "240 does not fit i8", "for the same bits, write -16"),
    (in_tile("y[m, n << 1] = 0 #!"), "is an integer tile, so two of its lanes", "unique=True"),
    ("for m in td.tasks(M >> 1): #!\n    r[m] = 0", "dims and constants, with + - * // %", "stop="),
    (in_tile("y[m, n] = td.where(x[m, n], 1, 0) #!"), "must be a mask", "x != 0"),
    (in_tile("y[m, n] = ids[m].to(i8) + 300 #!"), "300 does not fit i8", "widen"),
    (in_tile("y[m, n] = x[m, n] ** (gain > 0) #!"), "an exponent must be a number", "td.where"),
    (in_tile("y[m, n] = ids[m] ** 17 #!"), "an integer can be raised to at most 16", ".to(td.f32)"),
    (in_tile("y[m, n] = 2 ** count #!"), "must be a float, not 2", "2.0"),
    (in_tile("k = 1 if count else 2", "y[m, n] = gain ** k #!"), "is a Python number", "td.full"),
    (in_tile("y[m, n] = x[m, n].to(np.float32) #!"), "is not a dtype", "td.f32"),
    (in_tile("y[m, n] = x[m, n].to(T) #!"), "T is not in the kernel's signature", "one of the tensors"),
    (in_tile("y[m, n] = x[m, n] / Z #!"), "dim Z is not in the kernel's signature", "shape of a tensor"),
    (in_tile("y[m, n] = x + 1 #!"), "not the whole tensor x", "x[...]"),
    (in_tile("y[m, n] = x[m, n] + td.zeros(f32, *(td.whole(2) for _ in 'abc')) #!"), "at most four axes", "td.each"),
    (in_tile("y[m, n] = td.take(x[m, n], n, 0) #!"), "all the lanes of n in one tile", "td.whole"),
    (in_tile("k = td.whole(K)", "y[m, n] = td.take(x[m, n], k, 0) #!"), "has only m, n", "an axis that it has"),
    (in_tile("k = td.whole(K)", "y[m, n] = td.take(w[n, k], k, -1) #!"), "before the start of k", "N - 1"),
    (in_tile("k = td.whole(K)", "y[m, n] = td.take(w[n, k], k, gain) #!"), "must be an integer", ".to(td.i32)"),
    (in_tile("k = td.whole(K)", "y[m, n] = td.argmax(w[n, k], (k,)) #!"), "runs along one axis", "td.sum"),
    (in_tile("k = td.whole(K)", "y[m, n] = td.sum(w[n, k], (k, k)) #!"), "all different", "(m, n)"),
    (in_tile("y[m, n] = x[m, n] @ x[m, n] #!"), "no operator @", "td.dot"),
    (in_tile("y[m, n] = x[m, n].sum() #!"), "has no attribute sum", "td.sum(x, n)"),
    (in_tile("y[m, n] = np.exp(x[m, n]) #!"), "exp cannot take tiles", "functions of td"),
    (in_tile("y[m, n] = max(x[m, n], 0) #!"), "Python's max takes only scalars", "td.maximum"),
    (in_tile("y[m, n] = td.exp(x[m, n], 2) #!"), "td.exp: too many positional arguments", "it takes (x)"),
    (in_tile("y[m, n] = td.tan(x[m, n]) #!"), "there is no td.tan", "rsqrt, section, sigmoid"),
    (in_tile("y[td.program_id(0), n] = 0 #!"), "there is no td.program_id", "td.tasks(M)"),
    (in_tile("y[m, n] = x[m, n].to(td.float32) #!"), "there is no td.float32", "write td.f32"),
    (in_tile("y[m, n] = td.zeros((m, n), f32) #!"), "this tuple is not a dtype", "it comes first"),
    (in_tile("y[m, n] = nothing #!"), "nothing is not defined", "assign"),
    (in_tile("y[m, n] = 1 / 0 #!"), "ZeroDivisionError", "when the kernel is compiled"),
]
INDICES = [
    (in_tile("y[m, n] = x[m] #!"), "x has 2 dims, [M, N], but is indexed with 1", "one index for each"),
    (in_tile("y[m, n] = x[m, :] #!"), "cannot be a slice", "td.whole"),
    (in_tile("y[m, n] = x[m, -1] #!"), "the index -1 is before the start of x", "N - 1"),
    (in_tile("y[m, n] = x[m, N / 2] #!"), "must be an integer", "//"),
    (in_tile("flat[m + n] = x[m, n] #!"), "is an integer tile, so two of its lanes", "td.atomic_add"),
    (in_tile("y[m, n] = x[m, n][0] #!"), "a tile cannot be indexed", "where="),
    (in_tile("x[m, n] = 0 #!"), "x is an input", "InOut"),
    (in_tile("y = x[m, n] #!"), "replaces the tensor y and stores nothing", "y[...] = value"),
    (in_tile("y[ids[m], n] = 0 #!"), "is an integer tile, so two of its lanes", "unique=True"),
    (in_tile("r[m] = x[m, n] #!"), "has the axis n, which the index of r lacks", "reduce"),
    (in_tile("td.store(y, 0) #!"), "needs the place to write", "td.store(y[m, n], value)"),
    ("r[0] = 1 #!", "must be inside a td.tasks loop", "td.tasks(1)"),
]
CONTROL = [
    (in_row("for n in td.tasks(N): #!", "    y[m, n] = 0"), "task loops do not nest", "td.steps"),
    ("if count > 1:\n    for m in td.tasks(M): #!\n        r[m] = 0", "cannot be inside", "outermost"),
    ("s = 0\n" + in_row("s += 1 #!", "r[m] = s"), "tasks are independent and carry nothing", "td.steps"),
    (in_row("v = x[m, 0]", "r[m] = v") + in_row("r[m] = v #!"), "v belongs to the loop at line", "td.Scratch"),
    (in_steps("pass", end="r[m] = td.sum(v, n) #!"), "v belongs to the loop", "before the loop"),
    (in_steps("s = s + v #!"), "because it has the axis n", "s += td.sum(x, n)"),
    (in_steps("s += td.sum(v, n) #!", start="s = td.zeros(f16, m)"), "s changes from f16 to f32", "make it f32"),
    (in_row("for n in td.steps(N):", "    break #!"), "`break` cannot leave", "stop="),
    (in_row("for n in range(N): #!", "    r[m] = 0"), "range cannot take", "td.steps(td.each(N))"),
    (in_row("for n in range(0, N, 16): #!", "    r[m] = 0"), "range cannot take", "td.steps(N) for a tile"),
    (in_row("for n in td.steps(ids[0]): #!", "    r[m] = 0"), "made of dims and constants", "stop=length"),
    (in_row("for n in td.steps(td.each(N), stop=m.pos): #!", "    pass"), "needs scalar bounds", "td.each"),
    ("for m, n in td.tasks(M): #!\n    pass", "makes 1 axes, but has 2 variables", "one variable for each"),
    (in_row("if x[m, 0] > 0: #!", "    r[m] = 0"), "a condition must be a scalar", "td.where"),
    (in_row("if count > 1:", "    v = 1", "r[m] = v #!"), "assigned on only one side", "before the `if`"),
    (in_row("v = h[m, 0]", "if count:", "    v = x[m, 0]", "r[m] = v #!"), "changes from f16 to f32", ".to"),
    (in_row("while count > 0: #!", "    pass"), "must be decided by constants", "td.steps"),
    (in_row("assert N > 0 #!"), "must be decided by constants", "`if`"),
    (in_row("parts = []", "parts.append(1) #!"), "cannot change a list", "comprehension"),
    (in_row("try: #!", "    pass", "finally:", "    pass"), "cannot use this kind of Python (Try)", "assignments"),
    ("def again(v):\n    return again(v) #!\nagain(1)", "nested more than 40 deep", "recursion"),
    ("for i in range(10**9): #!\n    pass", "unroll more than 50,000", "td.each"),
    (in_row("r[m] = 0") + "return r #!", "a kernel returns nothing", "Out tensor"),
]
CUBE = [
    (in_row("k = td.whole(K)", "r[m] = td.dot(x[m, 0], w[0, k], over=k) #!"), "its first operand has m", "over="),
    (
        in_steps("with td.section('vector'):", "    s += td.dot(v, w[n, 0], over=n) #!"),
        "this is a vector section",
        'td.section("cube")',
    ),
    (
        in_steps("with td.section('cube'):", "    v = td.exp(v) #!", "    s += td.dot(v, w[n, 0], over=n)"),
        "exp is vector work",
        'td.section("vector")',
    ),
    (in_steps("s += td.dot(v.to(i32), n.pos, over=n) #!"), "takes floats or i8, not i32", ".to"),
    (
        in_steps("s = td.combiner(lambda a, b: a + b + x[m, 0])(s, td.sum(v, n)) #!"),
        "a combiner cannot touch a tensor",
        "operands",
    ),
    (in_steps("s = td.combiner(lambda a, b: (a, b))(s, td.sum(v, n)) #!"), "must return what each", "tuple"),
]
EACH_ROW = "for m, n in td.tasks(td.each(M), N):\n    "
RACES = [
    (in_tile("r[m] = 1 #!"), "every n writes the same elements of r", "index r with n"),
    (in_tile("td.store(r[m], 1, unique=True) #!"), "every n writes the same elements", "index r with n"),
    (in_tile("y[m, n] = y[m + 1, n] #!"), "a task with another m reads at line", "earlier td.tasks loop"),
    (in_tile("y[m, n] = y[n, m] #!"), "a task with another m reads", "another tensor"),
    (in_tile("y[m, n] = 0", "y[m, n + 1] = 1 #!"), "a task with another n writes at line", "unique=True"),
    (in_tile("y[m, 2 * n] = 0", "y[m, 2 * n + 2] = 1 #!"), "another n writes", "unique=True"),
    (EACH_ROW + "y[ids[m], n] = 0 #!", "a task with another m writes too", "unique=True"),
    (EACH_ROW + "y[m // 2, n] = 0 #!", "another m writes too", "unique=True"),
    (EACH_ROW + "flat[m * (N - 1) + n] = 0 #!", "another m writes too", "unique=True"),
    (EACH_ROW + "flat[m * count + n] = 0 #!", "another m writes too", "unique=True"),
    (EACH_ROW + "if m != 0:\n        y[0, n] = 1 #!", "every m writes the same", "index y with m"),
    (
        "for b, m in td.tasks(td.each(K), M):\n"
        "    for n in td.steps(N, start=m.pos + 8 * b, stop=m.pos + 8 * b + 8):\n        y[m, n] = b #!",
        "every b writes the same elements",
        "index y with b",
    ),
    (in_steps("y[m, n] = y[m, n - 1] + v #!"), "another tile of n reads at line", "td.each"),
    (in_steps("r[m] = 1 #!", end="pass"), "runs once for each tile of n", "after the loop"),
    (in_steps("for k in td.steps(td.each(K)):", "    y[m, n + k] = v #!"), "another tile of n writes too", "td.each"),
    ("first = r[0] #!\n" + in_row("r[m] = first"), "outside the task loops", "td.Scratch"),
]
LATER = "after the loop"
TILE_SIZES = [
    (in_tile("y[m, n] = td.sum(x[m, n], n) #!"), "along the task axis n", "td.steps"),
    (in_tile("y[m, n] = td.dot(x[m, n], w[n, 0], over=n) #!"), "along the task axis n", "td.whole"),
    (in_steps("s += td.sum(s, n) #!"), "its operand has only m", "td.full"),
    (in_steps("y[m, n] = v / td.sum(v, n) #!"), "covers only some tiles of n", "store in a second"),
    (in_steps("s += td.sum(v, n)", "y[m, n] = v / s #!"), "covers only some tiles of n", "store in a second"),
    (in_steps("y[m, n] = td.cumsum(v, n) #!"), "covers only some tiles", "total of the earlier tiles"),
    (in_steps("s += td.sum(v, n)", "y[m, n] = s + td.cumsum(v, n) #!"), "covers only some tiles", "td.cumsum"),
    (in_steps("if td.max(w[n, 0], n) > 0:", "    y[m, n] = v #!"), "covers only some tiles", "second"),
    (in_steps("s += 1 #!"), "s is updated once for each tile of n", "td.sum(x, n)"),
    (in_steps("s += 1 #!", start="s = 0"), "s is updated once for each tile of n", "td.each"),
    (in_steps("s = td.sum(v, n) #!"), "s keeps only what the last tile of n gave", "+="),
    (in_steps("s += td.sum(v, n) + 1 #!"), "s comes out differently", LATER),
    (in_steps("s += td.max(v, n) #!"), "s comes out differently", "td.maximum for td.max"),
    (in_steps("s = td.maximum(s, td.sum(v, n)) #!"), "comes out differently", LATER),
    (in_steps("s = 0.5 * s + td.sum(v, n) #!"), "comes out differently", LATER),
    (in_steps("s += td.sqrt(td.sum(v * v, n)) #!"), "comes out differently", LATER),
    (in_steps("s += td.sum(td.exp(v - td.max(v, n)), n) #!"), "comes out differently", LATER),
    (in_steps("s = td.combiner(lambda a, b: (a + b) / 2)(s, td.sum(v, n)) #!"), "comes out differently", LATER),
    (in_steps("if count > 100: #!", "    s += td.max(v, n)"), "comes out differently", LATER),
    (
        in_steps(
            "s = td.where(td.max(v, n) >= top, td.argmax(v, n), s) #!",
            "top = td.maximum(top, td.max(v, n))",
            start="s, top = td.zeros(f32, m), td.full(f32, td.LOWEST, m)",
        ),
        "comes out differently",
        "> for td.argmax",
    ),
    (
        "k, a, b = td.whole(K), td.whole(2), td.whole(2)\n"
        + in_steps("s += td.sum(w[n, k] + a + b, (n, k, a, b)) #!", bounds=", stop=m.pos"),
        "the bounds of n differ for each m",
        "td.dot",
    ),
]


@pytest.mark.parametrize(("body", "cause", "fix"), TYPES + INDICES + CONTROL + CUBE + RACES + TILE_SIZES)
def test_a_refusal_names_the_line_the_cause_and_a_fix(body, cause, fix):
    with pytest.raises(KernelError) as caught:
        parse(snippet(body).fn, {})
    error = caught.value
    assert cause in error.cause
    assert fix in error.fix
    assert error.span.text.endswith("#!")
    assert str(error) == f"{error.span.file}:{error.span.line}: {error.cause}\n    {error.span.text}\nfix: {error.fix}"


def test_a_bad_dtype_in_a_helper_is_reported_at_the_helpers_line():
    helpers = "def pad(v):\n    return v + td.zeros((8, 8), f32) #!"
    with pytest.raises(KernelError, match="not a dtype") as caught:
        parse(snippet(in_tile("y[m, n] = pad(x[m, n])"), helpers=helpers).fn, {})
    assert caught.value.span.text.endswith("#!")


def run_eagerly(kernel):
    x = np.ones((3, 4), np.float32)
    return kernel.eager(x, x.astype(np.float16), np.ones((4, 2), np.float32), np.zeros(3, np.int32))


@pytest.mark.parametrize(
    "value",
    [
        "x[m, n].sum()",
        "x[m, n].T",
        "x.sum()",
        "x + 1",
        "x[m, n][0]",
        "x[m, :]",
        "x[m, n] @ x[m, n]",
        "x[m, n].to(np.float32)",
        "np.exp(x[m, n])",
        "math.exp(x[m, n])",
        "max(x[m, n], 0)",
        "sum(ids)",
        "td.tan(x[m, n])",
        "td.sum(x[m, n])",
        "td.exp(x[m, n], 2)",
        "nothing",
        "1 / 0",
        "2 ** count",
        "ids[m] >> gain",
        "h[m, n].view(i32)",
        "td.rand(count, x[m, n])",
        "ids[m] << 32",
        "ids[m].to(i8) & 0xF0",
        "ids[m] & (x[m, n] > 0)",
        "(lambda v: v.mean())(x[m, n])",
    ],
)
def test_the_eager_run_fails_with_the_same_refusal(value):
    kernel = snippet(in_tile(f"y[m, n] = {value}"))
    with pytest.raises(KernelError) as compiled:
        parse(kernel.fn, {})
    with pytest.raises(KernelError) as eager:
        run_eagerly(kernel)
    assert str(eager.value) == str(compiled.value)
    assert eager.value.__cause__ is None


def test_an_earlier_refusal_does_not_hide_what_stopped_the_eager_run():
    with pytest.raises(KernelError, match="would narrow") as caught:
        run_eagerly(snippet(in_tile("g[m, n] = x[m, n]", "y[m, n] = x[m, n].sum()")))
    assert isinstance(caught.value.__cause__, AttributeError)


@pytest.mark.parametrize(
    ("line", "error"), [("assert x[m, n].numpy().min() > 1", AssertionError), ("print(int('one'))", ValueError)]
)
def test_the_errors_of_debugging_code_stay_as_they_are(line, error):
    with pytest.raises(error):
        run_eagerly(snippet(in_tile(line, "y[m, n] = 0")))


LEGAL = [
    in_tile("y[m, n] = y[m, n] * 2"),
    in_tile("y[m, 2 * n] = 0", "y[m, 2 * n + 1] = y[m, 2 * n]"),
    in_tile("y[m, n] = 0", "y[m, n + N] = 1"),
    in_tile("y[M - 1 - m, n] = 0"),
    "for m, n in td.tasks(M, N // 2):\n    y[m, n], y[m, n + N // 2] = y[m, n + N // 2], y[m, n]",
    EACH_ROW + "flat[m * N + n] = 0",
    EACH_ROW + "flat[m * 2 * N + n] = 0\n    flat[(2 * m + 1) * N + n] = 1",
    EACH_ROW + "y[m, n + ids[m]] = 0",
    EACH_ROW + "td.store(y[ids[m], n], y[ids[m], n] + 1, unique=True)",
    EACH_ROW + "if m == 0:\n        y[0, n] = 1",
    "for m, k, n in td.tasks(td.each(M), td.each(K), N):\n    flat[(m * K + k) * N + n] = 0",
    "for i in td.tasks(td.each(M * N)):\n    y[i // N, i % N] = 0",
    "for b in td.tasks(td.each(M)):\n    for n in td.steps(N, start=b * 8, stop=b * 8 + 8):\n        flat[n] = 1",
    "for _ in td.tasks(1):\n    r[0] = 1",
    in_row("for n in td.steps(td.each(N), start=1):", "    y[m, n] = y[m, n - 1] + x[m, n]"),
    in_row("for n in td.steps(N):", "    y[m, n] = 1", "for n in td.steps(N):", "    y[m, n] += y[m, n + N]"),
    in_steps("s -= td.sum(v, n) / N * gain"),
    in_steps("s += td.sum(v, n) + td.sum(v * v, n)"),
    in_steps("s = td.sqrt(s * s + td.sum(v * v, n))"),
    in_steps("y[m, n] = s + td.cumsum(v, n)", "s += td.sum(v, n)"),
    in_steps("s = td.where(td.max(v, n) > s, td.max(v, n), s)"),
    in_steps("if td.max(w[n, 0], n) > 0:", "    s = 1", start="s = 0"),
    in_steps(
        "new = td.maximum(top, td.max(v, n))",
        "s = s * td.exp(top - new) + td.sum(td.exp(v - new), n)",
        "top = new",
        start="s, top = 0.0, -math.inf",
    ),
    in_steps(
        "s = td.where(td.max(v, n) > top, td.argmax(v, n), s)",
        "top = td.maximum(top, td.max(v, n))",
        start="s, top = -1, td.LOWEST",
    ),
    in_steps(
        "size = td.sum(td.full(f32, 1, m, n), n)",
        "own = td.sum(v, n) / size",
        "s += td.sum((v - own) ** 2, n) + (own - mean) ** 2 * seen * size / (seen + size)",
        "mean += (own - mean) * size / (seen + size)",
        "seen += size",
        start="s, mean, seen = 0.0, 0.0, 0.0",
    ),
]


@pytest.mark.filterwarnings("ignore:the form of this loop")
@pytest.mark.parametrize("body", LEGAL)
def test_what_no_schedule_can_change_is_accepted(body):
    assert parse(snippet(body, PARAMETERS.replace("y: Out", "y: InOut")).fn, {}).body


def test_a_kernel_that_stores_nothing_is_refused():
    with pytest.raises(KernelError, match="snippet stores nothing"):
        parse(snippet(in_tile("v = x[m, n]")).fn, {})


@pytest.mark.parametrize(("number", "becomes"), [("1e-12", "0.0"), ("-1e9", "-inf")])
def test_a_constant_that_a_narrow_tile_cannot_hold_gives_a_warning(number, becomes):
    with pytest.warns(RuntimeWarning, match=f"becomes {becomes} in f16"):
        parse(snippet(in_tile(f"g[m, n] = h[m, n] + {number}")).fn, {})
