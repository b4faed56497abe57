import json
from dataclasses import replace

import pytest

from support.lowering import A2, problem_of
from support.tuning import Timer, add, add_in_place, row_sums
from tiledsl.autotune import winners
from tiledsl.codegen.choose import choose
from tiledsl.errors import InputError, Span
from tiledsl.schedule import Schedule

SCHEDULE = Schedule.parse("tile n=256")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEDSL_WINNERS", str(tmp_path / "team.json"))
    problem = problem_of(add, {"N": 1000})
    winners.store([winners.winner_of(problem, SCHEDULE, "estimated", 2.0)])
    return problem


def test_the_key(stored, monkeypatch):
    other_body = replace(problem_of(add_in_place, {"N": 1000}).kernel, name="add")
    assert winners.lookup(replace(stored, kernel=replace(stored.kernel, span=Span("moved.py", 99)))) == SCHEDULE
    assert winners.lookup(replace(stored, kernel=other_body)) is None
    assert winners.lookup(replace(stored, shape={"N": 1001})) is None
    assert winners.lookup(problem_of(add, {"N": 1000}, A2)) is None
    monkeypatch.setattr(winners, "_release", lambda: "99.0")
    assert winners.lookup(stored) is None


def test_storing_again_replaces_and_tells_kernels(stored):
    before = winners.generation()
    winners.store([winners.winner_of(stored, Schedule.parse("tile n=64"), "estimated", 1.0)])
    assert [row["schedule"] for row in json.loads(winners.path().read_text())["winners"]] == ["tile n=64"]
    assert winners.generation() != before


def test_a_file_saved_on_windows(stored):
    winners.path().write_text(winners.path().read_text(), encoding="utf-16", newline="\r\n")
    assert winners.lookup(stored) == SCHEDULE


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "upgrade"),
        ("  ]", "<<<<<<<", "not valid JSON"),
        ("1000", '"x"', "invalid shape"),
    ],
)
def test_a_file_that_cannot_be_read_is_neither_used_nor_overwritten(stored, old, new, message):
    text = winners.path().read_text().replace(old, new)
    winners.path().write_text(text)
    with pytest.warns(UserWarning, match=message):
        assert winners.lookup(stored) is None
    with pytest.raises(InputError, match=message):
        add.tune(shape={"N": 1000})
    assert winners.path().read_text() == text


def test_a_complete_schedule_gains_no_split_on_its_way_back():
    problem = problem_of(row_sums, {"M": 1, "N": 200_000})
    assert choose(problem, Schedule.parse("tile m=1 n=2048"))[0].split
    unsplit = replace(choose(problem, Schedule.parse("tile m=1 n=2048"))[0], split={})
    assert choose(problem, unsplit)[0] == unsplit


@pytest.mark.parametrize("fresh", [False, True])
def test_an_estimated_winner_slower_than_the_default_is_not_stored(fresh):
    result = add.options(schedule="cores 2").tune(shape={"N": 3_000_000}, trials=1, fresh=fresh)
    assert "no: the unconstrained default takes" in str(result) and winners.lookup(result.problem) is None


def test_a_narrow_search_does_not_displace_a_faster_winner():
    options = {"shape": {"N": 300_000}, "trials": 1, "measurer": Timer(lambda each: 1e6 / each.schedule.tile["n"])}
    fast = add.tune(**options)
    assert "an earlier winner" in add.tune(**options, space="tile n=64").not_stored
    assert winners.lookup(fast.problem) == fast.best.schedule
    add.tune(**options, space="tile n=64", fresh=True)
    assert winners.lookup(fast.problem).tile == {"n": 64}
