import math
import random
from dataclasses import replace

import pytest

import tiledsl as td
from support import costing, probes
from support.costing import BIG_A5, add, causal, costs_with, estimate_of, linear, normalise, scale, time_of
from support.lowering import A2, A5, problem_of, program_of
from support.schedules import random_schedule
from tiledsl.chips import find_chip
from tiledsl.codegen.cost import estimate, load_costs, roofline, trace
from tiledsl.codegen.cost.workload import workload
from tiledsl.dtypes import f16, f32
from tiledsl.errors import InputError
from tiledsl.ops.recurrent import gated_delta_rule


def test_one_buffer_adds_the_stages_and_two_overlap_them():
    """With nothing else costing time, a tile takes 400 cycles to load, 300 to compute and 100 to store."""
    free = ("launch", "scalar_statement", "scalar_issue", "flag_latency", "l2_latency", "dram_latency", "store_latency")
    free += ("arithmetic", "load_store", "arithmetic_latency", "load_store_latency", "mask_update", "miss_run_overhead")
    free += ("scalar_instruction", "scalar_division", "run_overhead")
    rates = {"ub_load_rate": 8192 / 400, "ub_miss_rate": 8192 / 400, "ub_store_rate": 8192 / 100}
    costs = costs_with(**dict.fromkeys(free, 0.0), **rates, function_call=300)

    def cycles(buffers):
        return 1650 * time_of(scale, f"tile m=1 n=4096; cores 1; buffers {buffers}", costs=costs, M=1000, N=4096)

    assert cycles(1) == pytest.approx(1000 * (400 + 300) + 100)  # the store has a buffer of its own
    assert cycles(2) == pytest.approx(1000 * 400 + 300 + 100)


@pytest.mark.parametrize("soc", [A5, A2])
@pytest.mark.parametrize("kernel", [add, normalise, linear, causal])
def test_shortened_loops_give_the_time_of_whole_ones(kernel, soc, monkeypatch):
    rng = random.Random(kernel.name + soc)
    for _ in range(4):
        problem = problem_of(kernel, {dim: rng.randint(300, 700) for dim in "MNKS"} | {"H": 2, "D": 64}, soc)
        _, program = random_schedule(problem, rng)
        shortened = estimate(program, problem).time_us
        with monkeypatch.context() as patch:
            patch.setattr(trace, "_TAIL", 10**9)
            patch.setattr(trace, "_alike", lambda one, other: False)
            assert shortened == pytest.approx(estimate(program, problem).time_us, rel=0.12), program.schedule


def test_both_cores_leave_out_the_same_trips_of_a_pipeline(monkeypatch):
    """Otherwise tokens are left over, and a later task loop that shares the flags never waits."""
    shape = {"B": 1, "S": 2048, "H": 1, "D": 32, "E": 32}
    program = program_of(gated_delta_rule, shape, "tile h=1 e=32; cores 1; buffers 2; stages n=3; pack none")
    shortened = estimate(program, problem := problem_of(gated_delta_rule, shape)).time_us
    monkeypatch.setattr(trace, "_TAIL", 10**9)
    assert shortened == pytest.approx(estimate(program, problem).time_us, rel=0.02)


@pytest.mark.parametrize("kernel", [add, linear, causal])
def test_the_trace_does_not_grow_with_the_shape(kernel):
    def events(size):
        shape = {**dict.fromkeys("MNKS", size), "H": 64, "D": 128}
        schedule = {add: "tile m=1 n=4096", linear: "tile m=128 n=128 k=128", causal: "tile i=128 j=128"}[kernel]
        load = workload(program_of(kernel, shape, schedule), problem_of(kernel, shape))
        return sum(map(len, load.trace.events.values()))

    assert events(2**22) <= 1.2 * events(2**15)


@pytest.mark.parametrize("soc", [A5, A2])
def test_every_probe_has_a_sound_estimate(soc):
    rng = random.Random(soc)
    for kernel in probes.PROBES.values():
        problem = problem_of(kernel, probes.SHAPE, soc)
        found = estimate(random_schedule(problem, rng)[1], problem)
        assert 0 < found.core_us < found.time_us < math.inf, kernel.name
        assert max(found.pipes.values()) <= 1.05 * found.core_us, kernel.name
        assert 0 < found.balance <= 1
        assert found.time_us >= roofline(problem).ini.cube_us


def test_the_start_of_late_cores_hides_behind_dram_but_not_behind_their_own_work():
    def delay(**values):
        slow, quick = (costs_with(vector_core_start=start, **values) for start in (0.2, 0.0))
        times = [time_of(scale, "tile m=1 n=4096; cores 51", costs=costs, M=5100, N=4096) for costs in (slow, quick)]
        return times[0] - times[1]

    assert delay(dram_bandwidth=200.0) == pytest.approx(0, abs=1)
    assert delay(function_call=5000.0) == pytest.approx(50 * 0.2, abs=1)


def test_the_slowest_core_counts():
    even, uneven = (
        estimate_of(linear, "tile m=256 n=256; split k=1", BIG_A5, M=256 * rows, N=256, K=8192) for rows in (4, 33)
    )
    assert (even.balance, round(uneven.balance, 2)) == (1, round(33 / 64, 2))
    assert uneven.core_us > 1.8 * even.core_us


def test_cube_and_vector_cores_overlap_only_with_two_buffers():
    depths = ("buffers 1", "buffers 2; stages j=3")
    one, two = (estimate_of(causal, f"tile i=128 j=128; {depth}", H=28, S=2048, D=128) for depth in depths)
    assert one.ratios["aic_mac"] + one.ratios["aiv_vec"] <= 1
    assert two.ratios["aic_mac"] + two.ratios["aiv_vec"] > 1.2


def test_hand_offs_show_in_a_serial_loop_and_hide_behind_trips_in_flight():
    def added_us(schedule):
        slow, quick = (costs_with(cross_core_latency=cycles) for cycles in (165, 0))
        times = [time_of(causal, f"tile i=128 j=128; {schedule}", costs=c, H=28, S=4096, D=128) for c in (slow, quick)]
        return times[0] - times[1]

    trips = 32 * 33 / 2
    assert added_us("buffers 1") > 2 * 0.1 * trips > 4 * added_us("buffers 2; stages j=3")


def test_the_path_from_ub_to_l1_pays_for_each_burst():
    def mte3_us(burst):
        costs = costs_with(local_burst=burst)
        return estimate_of(causal, "tile i=128 j=128", costs=costs, H=28, S=4096, D=128).pipes["aiv_mte3"]

    bursts = 32 * 33 / 2 * (128 // 16)  # one for each column of fractals
    assert 1650 * (mte3_us(200) - mte3_us(100)) == pytest.approx(100 * bursts, rel=0.1)


@pytest.mark.parametrize("soc", [BIG_A5, A2])
def test_short_runs_cost_more_even_in_l2(soc):
    costs = costs_with(soc, transfer_row=0, run_overhead=128, l2_latency=0, store_latency=0).warm()
    short, long = (
        estimate_of(scale, f"tile {tile}; cores 1", soc, costs, M=1024, N=1024) for tile in ("m=128 n=64", "m=8 n=1024")
    )
    assert all(short.pipes[pipe] > 1.3 * long.pipes[pipe] for pipe in ("aiv_mte2", "aiv_mte3"))


def test_fixpipe_is_slow_on_unaligned_rows():
    def time_us(schedule, columns):
        return time_of(costing.matmul, schedule, BIG_A5, M=2048, N=columns, K=256)

    assert time_us("drain c=direct", 2038) > 1.3 * max(time_us("", 2048), time_us("", 2038))


def test_the_cube_pays_for_whole_fractals():
    one, sixteen, seventeen = (
        estimate_of(linear, "tile m=32 n=256 k=256", M=rows, N=256, K=4096).pipes["aic_mac"] for rows in (1, 16, 17)
    )
    assert one == sixteen < 0.75 * seventeen


def test_gathers_that_share_a_bank_group_cost_more():
    @td.kernel
    def far_apart(x: td.In[f32, 4096, 4096], y: td.Out[f32, 4096, 64]):
        row, k = td.whole(4096), td.whole(64)
        for n in td.tasks(4096):
            y[n, k] = td.take(x[n, row], row, 64 * k)

    def vector_time(kernel, factor, tile=64):
        costs = costs_with(gather_conflict=factor)
        return estimate_of(kernel, f"tile n={tile}", costs=costs, M=1024, N=1024).pipes["aiv_vec"]

    assert vector_time(far_apart, 15, tile=4) > 3 * vector_time(far_apart, 1, tile=4)
    assert vector_time(probes.transposed, 15) == vector_time(probes.transposed, 1)  # its rows are padded


def test_bounds_from_data_are_taken_at_full_length_and_it_says_so():
    found = estimate_of(costing.ragged_sum, "tile n=1024", M=100, N=5000)
    assert found.counters.read["x"] == 100 * 5000 * 4
    assert any("full length" in note for note in found.notes)


def test_gathered_rows_count_and_the_rest_of_the_table_does_not():
    shape = {"M": 512, "N": 4096, "K": 150_000}
    assert estimate_of(costing.lookup, **shape).counters.read["table"] == 512 * 4096 * 2
    assert roofline(problem_of(costing.lookup, shape)).read["table"] == 512 * 4096 * 2


def test_an_empty_shape_takes_no_time():
    found = estimate_of(add, M=0, N=64)
    assert (found.time_us, found.bound, found.kind) == (0, "none", "estimated")


def test_an_impossible_shape_is_refused():
    with pytest.raises(InputError, match="no card can hold"):
        estimate_of(add, M=2**40, N=2**40)


def test_a_tiny_kernel_is_bound_by_its_launch():
    assert estimate_of(add, "", A2, M=48, N=64).bound == "launch"


def test_every_estimate_has_a_band_and_says_if_its_chip_is_uncalibrated():
    known, borrowed = (estimate_of(add, "", soc, M=4096, N=4096) for soc in (A2, "Ascend910B3"))
    for found in (known, borrowed):
        assert found.band_us[0] < found.time_us < found.band_us[1]
    assert (known.calibrated, known.notes, borrowed.calibrated) == (True, (), False)
    assert "no calibration" in borrowed.notes[0]


def test_roofline_of_a_stream_and_of_a_product():
    chip = find_chip(A5)
    stream = roofline(problem_of(add, {"M": 4096, "N": 4096}))
    assert (stream.bytes, stream.bound) == (6 * 4096**2, "memory")
    assert stream.time_us == pytest.approx(1e6 * stream.bytes / chip.ini_bytes_per_s)
    assert stream.attainable.time_us > stream.time_us
    product = roofline(problem_of(linear, dict.fromkeys("MNK", 4096)))
    assert (product.macs, product.bound) == (4096**3, "cube")
    assert product.time_us == pytest.approx(2e6 * 4096**3 / chip.cube_flops(f16))
    assert roofline(problem_of(normalise, {"M": 8, "N": 512}, T=f32)).read == {"x": 8 * 512 * 4, "w": 512 * 4}


def test_roofline_counts_only_what_a_causal_mask_keeps():
    problem = problem_of(causal, {"H": 3, "S": 1000, "D": 64})
    assert roofline(problem).macs == pytest.approx(3 * 2 * 64 * 1000 * 1001 / 2)
    assert roofline(replace(problem, shape={"H": 3, "S": 0, "D": 64})).time_us == 0


def test_neighbouring_indices_share_a_line_of_the_scalar_cache():
    def scalar_us(rows):
        return estimate_of(costing.lookup, f"tile m={rows} n=64; cores 1; fold m n", M=4096, N=64, K=99).pipes[
            "aiv_scalar"
        ]

    latency_us = load_costs(find_chip(A5)).constants.l2_latency / 1650
    assert 4096 * latency_us / 16 < scalar_us(256) < 4096 * latency_us / 4
