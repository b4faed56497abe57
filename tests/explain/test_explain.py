import json
import re
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest

from support import costing, probes
from support.cli import tiledsl
from support.costing import BIG_A5, time_of
from support.fake_cann import FakeCann
from support.lowering import A2, A5, problem_of
from tiledsl.codegen.explain import Explanation, explain
from tiledsl.codegen.explain.html import Section, table
from tiledsl.schedule import Schedule

KERNELS = Path(costing.__file__)


def explained(kernel, schedule="", soc=A5, levers=True, **shape):
    return explain(problem_of(kernel, shape, soc), Schedule.parse(schedule), levers=levers)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes


@pytest.mark.parametrize(
    ("kernel", "schedule", "shape", "lever"),
    [
        (costing.scale, "tile m=1 n=128", {"M": 1, "N": 2**24}, "transfer size"),
        (costing.add, "tile m=1 n=4096; fold m", {"M": 1, "N": 4_000_000}, "spread the tasks"),
        (costing.add, "tile m=1 n=64", {"M": 65536, "N": 64}, "batch rows"),
        (costing.normalise, "tile m=2 n=4096; hoist none", {"M": 4096, "N": 4096}, "hoist the mask"),
        (costing.linear, "tile m=16 n=16 k=512; split k=1", {"M": 16, "N": 16, "K": 2**18}, "split a reduction"),
        (costing.linear, "tile m=256 n=32 k=256", {"M": 4096, "N": 4096, "K": 1024}, "widen the N tile"),
        (costing.linear, "tile m=32 n=256 k=256", {"M": 4096, "N": 4096, "K": 1024}, "larger M tile"),
        (costing.scale, "tile m=1 n=4096; cores 4", {"M": 4096, "N": 4096}, "cores"),
    ],
)
def test_the_first_lever_mends_what_is_wrong_and_its_schedule_can_be_pasted(kernel, schedule, shape, lever):
    report = explained(kernel, schedule, **shape)
    best = next(each for each in report.levers if each.name != "the default schedule")
    assert (best.name, best.gain > 0.3, report.as_dict()["at_the_wall"]) == (lever, True, False)
    pasted = re.search(r'--schedule "(.*)"', str(report))[1]
    assert time_of(kernel, pasted, **shape) == report.levers[0].time_us


@pytest.mark.parametrize(
    ("kernel", "schedule", "soc", "shape", "reason"),
    [
        (costing.add, "l2 a=bypass b=bypass", A5, {"M": 32768, "N": 8192}, "every byte moves once"),
        (costing.linear, "", BIG_A5, dict.fromkeys("MNK", 8192), "the cube cores run at"),
        (costing.add, "", A5, {"M": 1, "N": 64}, "the launch takes"),
        (costing.add, "", A2, {"M": 0, "N": 64}, "this shape has no work"),
    ],
)
def test_a_kernel_at_the_wall_is_told_why(kernel, schedule, soc, shape, reason):
    report = explained(kernel, schedule, soc, **shape)
    assert report.as_dict()["at_the_wall"]
    assert f"At the wall: {reason}" in str(report)
    assert f"At the wall: {reason}" in report.html()


def test_the_steps_that_do_not_apply_are_left_out():
    vector = explained(costing.normalise, levers=False, M=512, N=512)
    assert "aiv_mte2_ratio" in str(vector)
    assert "aic_" not in str(vector)
    mixed = explained(costing.causal, soc=A2, levers=False, H=4, S=1024, D=64)
    assert re.search(r"cube to vector +GM", str(mixed))
    for show in (str, Explanation.html):
        assert "Between c" not in show(vector)
        assert "Between cores" in show(mixed) and "Between cards" not in show(mixed)


@pytest.mark.parametrize("soc", [A5, A2])
def test_the_memory_map_has_only_the_users_names_and_lines(soc):
    report = explained(costing.causal, soc=soc, levers=False, H=4, S=1024, D=64)
    held = {each["holds"] for each in report.as_dict()["memory"]}
    lines = {name for name in held if re.fullmatch(r"line \d+", name)}
    assert lines and {"q", "k", "v", "o", "acc"} <= held
    assert held - lines <= {*costing.causal.fn.__code__.co_varnames, "working space"}
    made_up = {placement.buffer.label for placement in report.program.placements.values()} - held
    assert "q_k" in made_up
    assert not [label for label in made_up if "_" in label and label in str(report) + report.html()]


def test_a_tuned_schedule_is_not_sent_to_the_tuner():
    report = explained(costing.scale, "tile m=1 n=128", levers=False, M=4096, N=4096)
    assert "tiledsl autotune" in report.html()
    assert "tiledsl autotune" not in replace(report, tuned=True).html()


def test_bytes_are_set_against_the_minimum():
    text = str(explained(costing.normalise, "tile m=1 n=1024", levers=False, M=1024, N=4096))
    assert re.search(r"x +read +16 MiB +8 MiB +2\.00x", text)


@pytest.mark.parametrize("soc", [A5, A2])
def test_odd_kernels_can_be_explained(soc):
    for kernel in list(probes.PROBES.values())[:: 2 if soc == A5 else -3]:
        report = explain(problem_of(kernel, probes.SHAPE, soc), Schedule())
        assert json.loads(json.dumps(report.as_dict(), allow_nan=False))["time_us"] == report.time_us
        assert not re.search(r"\bnan\b", report.html())


def test_the_page_stands_alone_and_stays_small_on_a_large_kernel():
    html = explained(costing.causal, soc=A2, levers=False, H=512, S=131072, D=128).html()
    page = Page(html)
    assert page.tags.count("svg") == 3
    assert "script" not in page.tags
    assert [value for name, value in page.attributes if name in ("src", "href")] == ["data:,"]
    assert len(html) < 500_000


def test_text_stays_text_on_the_page():
    report = explain(problem_of(costing.add, {"M": 8, "N": 64}), Schedule(), levers=False, cann="<script>a</script>")
    page = Page(report.html([Section("<script>b</script>", table(["<i>"], [["<script>c</script>"]]))]))
    assert {"script", "i"}.isdisjoint(page.tags)


def test_the_command(tmp_path):
    target = (f"{KERNELS}:normalise", "--shape", "M=2048,N=4096", "--soc", A2)
    facts = tiledsl("explain", *target, "--json", "--html", tmp_path / "report.html").json
    assert (facts["kind"], facts["soc"], facts["evidence"]["verified"]) == ("estimated", A2, False)
    assert facts["time_us"] == time_of(costing.normalise, facts["schedule"], A2, M=2048, N=4096)
    assert facts["roofline_us"] == pytest.approx(1e6 * (4 * 2048 + 2) * 4096 / 1.4208e12)
    assert facts["bound"] in ("mte2", "vector")
    assert "<svg" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Unverified" in tiledsl("explain", *target, "--no-levers").out


def test_the_evidence_names_the_card_and_the_install(tmp_path, monkeypatch):
    FakeCann(tmp_path / "cann", monkeypatch, A5)
    evidence = costing.add.explain(shape={"M": 8, "N": 64}, levers=False).as_dict()["evidence"]
    assert (evidence["card"], evidence["cann"], evidence["verified"]) == ("npu:0", f"9.1.0 in {tmp_path}/cann", False)


def test_the_report_never_replaces_a_file_of_another_kind(tmp_path):
    source = tmp_path / "kernel.py"
    source.write_text("precious")
    outcome = tiledsl("explain", f"{KERNELS}:add", "--shape", "M=8,N=8", "-o", source)
    assert (outcome.status, source.read_text()) == (2, "precious")


def test_without_levers_it_claims_no_wall():
    report = explained(costing.add, "l2 a=bypass b=bypass", levers=False, M=32768, N=8192)
    assert re.match("No levers were tried.*every byte moves once", report.as_dict()["verdict"])
    assert report.as_dict()["at_the_wall"] is False
    assert "At the wall" not in str(report) + report.html()
