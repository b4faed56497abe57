import json
import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import optuna
import pytest

from support import tuning
from support.cli import tiledsl
from support.examples import EXAMPLES
from support.lowering import problem_of, program_of
from support.snippets import snippet
from support.tracing import trace
from support.tuning import Timer, add, only_tiles, row_sums
from tiledsl.autotune.measure.checking import small_shape
from tiledsl.autotune.search.local_search import LocalSearch
from tiledsl.autotune.search.narrowing import parse_space
from tiledsl.autotune.store import winners
from tiledsl.autotune.tuning import make_space
from tiledsl.codegen.cost import load_costs, roofline
from tiledsl.codegen.scheduling.choose import choose
from tiledsl.codegen.scheduling.knobs import choices_of, schedule_of
from tiledsl.errors import InputError
from tiledsl.runtime.executable import admits
from tiledsl.schedule import Order, Schedule

TILES = "tile n=64|256|1024|4096|65536; cores 56"


def test_the_command_from_end_to_end(tmp_path, tiledsl_home):
    command = "autotune", f"{tuning.__file__}:row_sums", "--shape", "M=70,N=1000", "--trials", "6", "--json"
    first = tiledsl(*command, "-o", str(tmp_path))
    assert first.status == 0, first.err
    result = first.json
    assert (result["trials"], result["best"]["kind"], set(result["checked_shape"])) == (6, "estimated", {"M", "N"})
    assert result["best"]["time_us"] <= result["default"]["time_us"]

    folder = tmp_path / "row_sums"
    assert str(Schedule.read(folder / "round-01" / "schedule.txt")) == result["best"]["schedule"]
    assert result["default"]["schedule"] in (folder / "baseline" / "row_sums.asc").read_text()
    assert json.loads((folder / "scope.json").read_text())["shape"] == {"M": 70, "N": 1000}
    assert "times: estimated" in (folder / "environment.txt").read_text()
    report = (folder / "report.html").read_text()
    assert "The search" in report and "tiledsl autotune" not in report and "No levers" not in report
    assert "What did not work" in (folder / "comparison.md").read_text()
    assert (folder / "round-01" / "trials.csv").read_text().count(",ok,") == 6

    again = tiledsl(*command, "-o", str(tmp_path)).json
    assert (again["trials"], again["best"]) == (6, result["best"]) and not (folder / "round-02").exists()
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{tiledsl_home}/studies.db")
    assert len(study.trials) == 6 and "tile m" in study.best_params
    assert "stored winner" in tiledsl("compile", *command[1:4]).err
    assert result["default"]["schedule"] in tiledsl("compile", *command[1:4], "--schedule", "").out
    assert trace(row_sums, np.ones((70, 1000), np.float16)).program.schedule == result["best"]["schedule"]


def test_every_candidate_has_a_status_and_only_distinct_legal_ones_cost_a_trial():
    result = only_tiles(add).tune(shape={"N": 1024}, space="tile n=512|131072; cores 2|56", trials=20)
    assert result.statuses == {"ok": 1, "duplicate": 1, "illegal": 2}
    assert all(each.cause for each in result.rejections) and "no untried schedule" in result.stopped


def test_a_seed_fixes_the_search():
    def history(seed):
        space, default = make_space(problem, Schedule(), "", costs)
        local = LocalSearch(space, default, costs, seed)
        local.explore(12)
        return list(local.candidates)

    problem = problem_of(add, {"N": 100_000})
    costs = load_costs(problem.chip)
    assert history(1) == history(1) != history(2)


def test_a_wrong_model_does_not_trap_the_search():
    """The card likes exactly what the model likes least, and ever more so."""
    space = "tile n=64|128|192|256|384|512|768|1024|2048|4096; cores 32|40|48|56"
    card = Timer(lambda each: 10 + math.log2(each.schedule.tile["n"]) * 3 + each.schedule.cores / 8)
    result = only_tiles(add).tune(shape={"N": 4_000_000}, space=space, measurer=card, trials=20)
    assert (result.best.schedule.tile["n"], result.best.schedule.cores) == (64, 32)
    assert [change.split(":")[0] for change, _ in sorted(result.verdict.steps)] == ["cores", "tile n"]


def test_it_stops_at_the_roof_unless_told_how_many_trials():
    shape = {"N": 100_000_000}
    roof_us = roofline(problem_of(add, shape)).attainable.time_us
    options = {
        "shape": shape,
        "space": "tile n=2048|3072|4096|6144; cores 48|52|56",
        "measurer": Timer(lambda _: 1.02 * roof_us),
    }
    result = only_tiles(add).tune(**options)
    assert "attainable roof" in result.stopped and result.trials == 8
    result = only_tiles(add).tune(**options, trials=10)
    assert result.trials == 10 and "8 trials come from earlier runs" in result.stopped


def test_a_record_never_overwrites_peoples_own_files(tmp_path):
    notes = tmp_path / "add" / "comparison.md"
    add.tune(shape={"N": 1024}, trials=1, output=tmp_path)
    notes.write_text("mine")
    with pytest.raises(InputError, match=r"would overwrite .*comparison\.md"):
        add.tune(shape={"N": 2048}, trials=1, output=tmp_path)
    assert notes.read_text() == "mine"


def test_a_time_budget():
    result = only_tiles(add).tune(shape={"N": 300_000}, space=TILES, seconds=1e-3)
    assert (result.stopped, result.trials) == ("the time is up", 1)


def test_a_neighbours_winner_is_tried_second():
    odd = Schedule.parse("tile n=256; cores 56")
    winners.store([winners.winner_of(problem_of(add, {"N": 200_000}), odd, "measured", 1.0)])
    result = only_tiles(add).tune(shape={"N": 300_000}, space=TILES, trials=2)
    assert result.history[1].schedule.startswith("tile n=256;")


def test_the_roofline_prunes_without_lowering(tmp_path):
    fast = {"dram_bandwidth": 8000, "l2_bandwidth": 16000}  # so that one core is far behind, whatever is fitted
    costs = tmp_path / "costs.json"
    costs.write_text(json.dumps({"format": "tiledsl-costs", "version": 1, "arch": 3510, "constants": fast}))
    result = (
        only_tiles(add).options(costs=costs).tune(shape={"N": 50_000_000}, space="tile n=4096; cores 1|56", trials=5)
    )
    assert result.statuses == {"ok": 1, "pruned": 1}


def test_the_checked_shape_keeps_tails_and_wraps_buffers():
    shape, schedule = {"M": 100_003, "N": 70_001}, Schedule.parse("tile m=4 n=256; cores 8; buffers 3")
    program = program_of(row_sums, shape, str(schedule))
    small = small_shape(problem_of(row_sums, shape), schedule, program)
    assert (small["M"] % 4, small["N"] % 256) == (3, 70_001 % 256) and admits(program, small)
    assert 3 * 8 * 4 < small["M"] < 200 and 3 * 256 < small["N"] < 2000


def test_the_space_holds_every_statement():
    text = "tile m=8; inner k=64; cores 4; fold m; hoist none; buffers 2 a=3; reuse a over n groups=2; split k=2"
    assert schedule_of(choices_of(Schedule.parse(text))) == Schedule.parse(text)
    assert parse_space("TILE m=4 | 8 n=64; buffers 1|2 a=3|1; fold m n|none; order linear|grouped=2|4") == {
        "tile m": [4, 8],
        "tile n": [64],
        "buffers": [1, 2],
        "buffers a": [3, 1],
        "fold": [("m", "n"), ()],
        "order": [Order(), Order("grouped", 2), Order("grouped", 4)],
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 0}, "trials is 0"),
        ({"trails": 5}, "did you mean `trials`"),
        ({"space": "tile q=1|2"}, "names q"),
        ({"space": "tile n=1000000|2000000"}, "no schedule in the space is legal"),
        ({"space": "tile n=64,128"}, r"part them with `\|`"),
        ({"space": "buffers 1|3"}, "in both"),
        ({"shape": {"N": 0}}, "no work"),
        ({"cold": True}, "none is in use"),
        ({"measurer": len}, "not a measurer"),
        ({"storage": __file__}, "not a database"),
        ({"output": f"{__file__}/x"}, "cannot write the record"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        only_tiles(add).tune(**{"shape": {"N": 1024}} | options)


def test_calling_a_kernel_imports_no_optuna():
    code = "import sys, tiledsl.variants; sys.exit('optuna' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_checked_shape_cuts_a_vocabulary_and_keeps_loops_that_data_bounds():
    def small(name, **shape):
        problem = problem_of(EXAMPLES[name].kernel, shape)
        return small_shape(problem, *choose(problem, Schedule()))

    assert 1000 < small("embedding", M=2048, V=151_936, N=4096)["V"] < 10_000
    assert 3 <= small("paged_attention", B=16, G=8, R=4, P=512, S=128, W=32, D=128, E=128)["W"] < 10


def test_the_checked_shape_keeps_a_window_that_an_argument_places():
    body = """
        for m in td.tasks(M):
            total = td.zeros(f32, m)
            for page in td.steps(td.each(K)):
                for n in td.steps(N, start=at - page * N, stop=at + 100 - page * N):
                    total += td.sum(x[page, m, n], n)
            y[m] = total
    """
    kernel = snippet(body, "x: In[f32, K, M, N], y: Out[f32, M], at: i32")
    problem = replace(problem_of(kernel, {"M": 8, "N": 64, "K": 40}), integers={"at": 1000})
    small = small_shape(problem, *choose(problem, Schedule()))
    assert small["K"] < 40 and small["K"] * small["N"] > 1000


def test_a_long_step_goes_down_as_well_as_up():
    problem = problem_of(row_sums, {"M": 4, "N": 200_000})
    space, _ = make_space(problem, Schedule(), "", load_costs(problem.chip))
    start = space.nearest(Schedule.parse("tile m=1 n=2048"))
    assert {256, 16384} <= {space.schedule(point).tile["n"] for point in space.neighbours(start)}
