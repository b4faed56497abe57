"""What an `Out` or `Scratch` tensor held before the call must not reach a result."""

import pytest

from support.lowering import checked_run
from support.snippets import snippet
from tiledsl import KernelError
from tiledsl.frontend import parse

PARAMETERS = "x: In[f32, M, N], y: {role}[f32, M, N], r: {role}[f32, M], s: td.Scratch[f32, M]"
SHAPE = {"M": 3, "N": 5}
TILES = "for m, n in td.tasks(M, N):\n "
ROWS = "for m in td.tasks(td.each(M)):\n "
STEPS = "for n in td.steps(td.each(N)):\n  "


def kernel_of(body, role="Out"):
    return snippet(body, PARAMETERS.format(role=role))


@pytest.mark.parametrize(
    "body",
    [
        TILES + "y[m, n] += x[m, n] #!",
        TILES + "y[m, n] = x[m, n] + r[m] #!\nfor m in td.tasks(M):\n r[m] = 1",
        ROWS + STEPS + "r[m] += x[m, n] #!",
        ROWS + "if m > 0:\n  r[m] = 1\n else:\n  r[m] *= 2 #!",
    ],
)
def test_a_load_that_no_store_can_precede_is_refused(body):
    with pytest.raises(KernelError, match="is read before anything is stored to it") as caught:
        parse(kernel_of(body).fn, {})
    assert caught.value.span.text.endswith("#!") and "use InOut" in caught.value.fix
    assert parse(kernel_of(body, "InOut").fn, {})


def test_scratch_starts_as_garbage_too():
    with pytest.raises(KernelError, match=r"s is read before .* Scratch"):
        parse(kernel_of(ROWS + "r[m] = s[m]").fn, {})


@pytest.mark.parametrize(
    "body",
    [
        TILES + "td.store(y[m, n], x[m, n], mask=x[m, n] > 0)",
        ROWS + "r[m] = 0\n " + STEPS + "r[m] += x[m, n]",
        ROWS + STEPS + "r[m] = td.where(n > 0, r[m], 0) + x[m, n]",
        ROWS + STEPS + "if n > 0:\n   y[m, n] = y[m, n - 1] + 1\n  else:\n   y[m, n] = 0",
        TILES
        + "td.store(y[m, n], x[m, n], mask=x[m, n] > 0)\n"
        + TILES
        + "td.store(y[m, n], y[m, n] * 2, mask=x[m, n] > 1)",
    ],
)
def test_reading_back_what_was_stored_is_allowed(body):
    checked_run(kernel_of(body), SHAPE)


@pytest.mark.parametrize("update", ["+= 1", "*= x[m, n]", "= td.maximum(y[m, n], 2)"])
def test_the_check_refuses_a_result_that_depends_on_old_contents(update):
    kernel = kernel_of(f"{TILES}td.store(y[m, n], 0, mask=n.pos > 0)\n{TILES}y[m, n] {update} #!")
    with pytest.raises(KernelError, match="3 elements of y depend on what y held before the call") as caught:
        checked_run(kernel, SHAPE)
    assert caught.value.span.text.endswith("#!")
