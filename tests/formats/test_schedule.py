import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiledsl.errors import ScheduleError
from tiledsl.schedule import Order, Reuse, Schedule

FULL = (
    "tile m=8 n=4096; inner k=64; cores 32; fold m n; hoist none; buffers 2 a=3; reuse a over n groups=14; "
    "reuse b over m; split k=1; order grouped=4; l2 x=bypass; unroll 2"
)

names = st.sampled_from(["m", "n", "K", "行", "tile", "over", "_x1"])
numbers = st.integers(1, 2**31 - 1)
sizes = st.dictionaries(names, numbers)
axes = st.none() | st.lists(names, unique=True).map(tuple)
reuses = st.lists(st.builds(Reuse, names, names, st.none() | numbers), unique_by=lambda reuse: reuse.tensor)
schedules = st.builds(
    Schedule,
    tile=sizes,
    inner=sizes,
    cores=st.none() | numbers,
    fold=axes,
    hoist=axes,
    buffers=st.none() | numbers,
    buffers_of=sizes,
    reuse=st.none() | reuses.map(tuple),
    split=sizes,
    order=st.sampled_from([None, Order(), Order("diagonal"), Order("grouped", 4)]),
    l2=st.dictionaries(names, st.sampled_from(["normal", "bypass"])),
    unroll=st.none() | numbers,
)


def test_every_statement_is_read_and_written():
    schedule = Schedule.parse(FULL)
    assert (schedule.hoist, schedule.buffers, schedule.buffers_of) == ((), 2, {"a": 3})
    assert schedule.reuse == (Reuse("a", "n", 14), Reuse("b", "m"))
    assert str(schedule) == FULL


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(schedules)
def test_round_trip(schedule):
    assert Schedule.parse(str(schedule)) == schedule
    assert hash(Schedule.parse(schedule.file_text())) == hash(schedule)


@pytest.mark.parametrize(
    "text",
    [
        "TILE n = 64, m=8;; Hoist NONE;",
        "\ufeff# tuned; by me\r\nversion 1\r\n\r\ntile m=8  # rows\r\ntile n=64\r\nhoist none",
        "tile m\uff1d8\u3000n=64\uff1bhoist none",
    ],
)
def test_as_people_type_it(text):
    assert {Schedule.parse(text)} == {Schedule(tile={"m": 8, "n": 64}, hoist=())}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tiles m=8", "did you mean `tile`"),
        ("tile m=0", "whole number from 1"),
        ("tile m=1.5", "not `1.5`"),
        ("tile m=4,096", "cannot read"),
        ("tile m=", "a value after it"),
        ("cores=8", "cores 32"),
        ("tile m=8 cores 4", "put `;` before `cores`"),
        ("tile m=8\ntile m=4", "schedule:2: `tile m` is given twice"),
        ("l2 x=bypas", "did you mean `bypass`"),
        ("order grouped", "order grouped=4"),
        ("reuse none; reuse a over n", "contradicts"),
        ("reuse a over n group=2", "did you mean `groups`"),
        ("fold m m", "twice"),
        ("version 2\nsomething new", "upgrade tiledsl"),
    ],
)
def test_errors_name_a_fix(text, message):
    with pytest.raises(ScheduleError, match=message):
        Schedule.parse(text)


def test_the_right_side_wins():
    base = Schedule.parse("tile m=8 n=64; fold m; buffers 2 a=3; reuse a over n groups=4")
    merged = base | Schedule.parse("tile n=128; fold none; buffers 1; reuse a over n")
    assert str(merged) == "tile m=8 n=128; fold none; buffers 1; reuse a over n groups=4"
    assert base | Schedule() == base == Schedule() | base


def test_file(tmp_path):
    path = tmp_path / "调度.txt"
    path.write_text(Schedule.parse(FULL).file_text(), encoding="utf-16", newline="\r\n")
    assert str(Schedule.read(path)) == FULL
