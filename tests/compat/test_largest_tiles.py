"""A schedule that release 0.1.0 lowered still lowers, even if it left no room to spare.

That release found each schedule in `v1/largest_tiles.txt` by bisecting one tile, so never write the file again.
"""

from pathlib import Path

import pytest

from support.lowering import A2, A5, checked_run, problem_of
from support.released import kernels_in
from support.snippets import snippet
from tiledsl.codegen.scheduling.choose import choose
from tiledsl.codegen.scheduling.knobs import Knobs, without_optional
from tiledsl.errors import ScheduleError
from tiledsl.schedule import Schedule

CASES = [line.split(" ", 4) for line in (Path(__file__).parent / "v1" / "largest_tiles.txt").read_text().splitlines()]
FULL = "tile m=1 n=15360; cores 48; fold m; buffers 2"


def softmax():
    return kernels_in("examples/softmax.py")["softmax"]


@pytest.mark.sweep(3)
@pytest.mark.parametrize(("file", "name", "soc", "dims", "text"), CASES)
def test_the_largest_tiles_still_fit(file, name, soc, dims, text):
    shape = {dim: int(size) for dim, size in (each.split("=") for each in dims.split(","))}
    problem, stored = problem_of(kernels_in(file)[name], shape, soc), Schedule.parse(text)
    for form in ("ascendc", "pypto") if soc == A5 else ("ascendc",):
        assert without_optional(choose(problem.printed_as(form), stored)[0]) == stored


def test_the_footprint_is_small_only_where_nothing_else_fits():
    problem = problem_of(softmax(), {"M": 64, "N": 151936}, A2)
    small, usual = (choose(problem, Schedule.parse(text))[0] for text in (FULL, FULL.replace("15360", "8192")))
    assert (small.footprint, usual.footprint) == ("small", None)
    assert choose(problem, Schedule.parse(str(small)))[0] == small
    assert Knobs(problem).changes_bits(small, without_optional(small))
    with pytest.raises(ScheduleError, match="bytes of UB"):
        choose(problem, Schedule.parse(f"{FULL}; footprint usual"))


@pytest.mark.parametrize("schedule", [FULL, "tile m=11 n=200; footprint small"])
def test_a_small_footprint_gives_the_right_result(schedule):
    checked_run(softmax(), {"M": 13, "N": 15500}, schedule, A2)


def test_masks_that_are_dead_take_no_room_from_a_long_formula():
    kernel = snippet(
        """
        for m in td.tasks(td.each(M)):
            total = 0.0
            for n in td.steps(N, stop=ids[m]):
                total += td.sum(td.tanh(x[ids[0], n + ids[m]].to(f32) / 8) + 2, n)
            y[m] = total
        """,
        "x: In[f16, M, N], ids: In[i32, M], y: Out[f32, M]",
    )
    schedule = Schedule.parse("tile n=9216; cores 48; fold m; buffers 2")
    assert choose(problem_of(kernel, {"M": 40, "N": 3000}, A2), schedule)[0].tile == schedule.tile
