"""The estimate of the traffic between cards, and `explain`'s step on it."""

import importlib.util
import statistics
from pathlib import Path

import pytest

from support import card_kernels as kernels
from support.lowering import A2, A5, checked_run
from tiledsl.codegen.cost.links import FITS
from tiledsl.ops.collectives import all_gather_matmul

LARGE = {"C": 8, "M": 2048, "K": 4096, "N": 2048}


def explained(kernel, shape, soc, schedule=None):
    return kernel.options(soc=soc, schedule=schedule).explain(shape=shape, levers=False)


@pytest.mark.parametrize("family", ["A2", "A3"])
def test_the_shipped_figures_are_the_fit_of_the_published_gathers(family):
    spec = importlib.util.spec_from_file_location("links", Path(__file__).parents[2] / "benchmarks/accuracy/links.py")
    spec.loader.exec_module(links := importlib.util.module_from_spec(spec))
    gathers = [each for each in links.read_gathers() if each.family == family]
    assert links.fit(gathers) == pytest.approx(FITS[family][:2], rel=0.005)
    assert statistics.median(links.errors_by_size(gathers)) < 0.2


def test_chunks_hide_the_traffic_that_one_part_leaves_open():
    chunked, whole = (
        explained(all_gather_matmul, LARGE, A2, each).as_dict()["cards"] for each in (None, "chunk m=2048")
    )
    assert chunked["link_bytes"] == whole["link_bytes"] == 8 * 7 * 2048 * 4096 * 2
    assert chunked["ratio"] == chunked["compute_us"] / chunked["comm_us"]
    assert chunked["overlap"] > 0.8
    assert whole["overlap"] == pytest.approx(0, abs=0.05)


def test_one_peer_gives_one_link_of_a_mesh_and_all_of_a_switch():
    shape = {"C": 8, "M": 2**24}
    mesh, switch = (
        explained(kernels.ring, shape, soc, "tile m=8192").as_dict()["cards"]["comm_us"]
        for soc in (A2, "Ascend910_9392")
    )
    assert mesh == pytest.approx(7 * switch, rel=0.1)


def test_the_model_counts_the_bytes_that_the_emulator_moves():
    shape, schedule = {"C": 3, "M": 37, "N": 50, "K": 48}, "chunk m=16; tile m=16 m_2=5"
    report = explained(kernels.matmul_scatter, shape, A5, schedule)
    assert (
        report.as_dict()["cards"]["link_bytes"]
        == checked_run(kernels.matmul_scatter, shape, schedule).counters.link_bytes
    )
    assert "This estimate is rough" in str(report)


def test_one_card_has_no_traffic():
    report = explained(all_gather_matmul, LARGE | {"C": 1}, A2)
    assert report.as_dict()["cards"]["comm_us"] == 0
    assert "Between cards" not in str(report)
