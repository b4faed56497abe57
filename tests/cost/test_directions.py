"""Each lever that practitioners report moves the estimate their way, and so does its trap."""

import pytest

from support import costing
from support.costing import BIG_A5, add, causal, estimate_of, linear, normalise, scale, time_of
from support.lowering import A2, A5

BOTH = pytest.mark.parametrize("soc", [A5, A2])


@BOTH
def test_tails_in_the_launch_beat_padding_and_stripping(soc):
    ragged = time_of(linear, "", soc, M=1000, N=1000, K=1024)
    copies = 2 * time_of(scale, "", soc, M=1000, N=1024)
    assert ragged < 0.8 * (time_of(linear, "", soc, M=1024, N=1024, K=1024) + copies)


@BOTH
def test_longer_transfers_are_faster_until_there_are_too_few(soc):
    short, long = (time_of(scale, f"tile m=1 n={n}", soc, M=1024, N=16384) for n in (256, 4096))
    assert long < 0.6 * short
    few, enough = (time_of(scale, f"tile m=1 n={n}; cores 1", soc, M=1, N=20480) for n in (20480, 5120))
    assert enough < few


@BOTH
def test_folding_the_inner_axis_fills_the_cores(soc):
    unfolded, folded = (
        estimate_of(add, f"tile m=1 n=4096; fold {axes}", soc, M=1, N=4_000_000) for axes in ("m", "m n")
    )
    assert unfolded.counters.cores_used == 1
    assert folded.time_us < 0.2 * unfolded.time_us


@BOTH
def test_batching_short_rows_helps_until_cores_go_idle(soc):
    assert time_of(add, "tile m=64 n=64", soc, M=65536, N=64) < 0.25 * time_of(add, "tile m=1 n=64", soc, M=65536, N=64)
    assert time_of(add, "tile m=8 n=1024", soc, M=64, N=1024) < time_of(
        add, "tile m=8 n=1024; cores 1", soc, M=64, N=1024
    )


@BOTH
def test_a_wider_n_tile_streams_weights_faster_until_cores_go_idle(soc):
    def streaming(n, width):
        return time_of(costing.matmul, f"tile m=16 n={n} k=128; split k=1", soc, M=16, N=width, K=4096)

    assert streaming(128, 43008) < 0.97 * streaming(64, 43008)
    assert streaming(512, 1024) > 1.3 * streaming(128, 1024)


def test_full_reuse_starves_the_cores_and_groups_cure_it():
    def outcome(reuse):
        return estimate_of(linear, f"tile m=64 n=128 k=512; buffers 2; {reuse}", BIG_A5, M=256, N=8192, K=512)

    plain, full, grouped = outcome("reuse none"), outcome("reuse a over n groups=1"), outcome("reuse a over n groups=8")
    assert full.counters.cores_used == 4
    assert full.time_us > 2 * plain.time_us
    assert grouped.time_us < plain.time_us
    assert grouped.counters.read["a"] == plain.counters.read["a"] / 8


def test_a_larger_m_tile_gains_less_than_its_bytes_suggest():
    small, large = (estimate_of(linear, f"tile m={m} n=256 k=256", M=1792, N=4096, K=2048) for m in (64, 128))
    saved_bytes = 1 - large.counters.gm_read_bytes / small.counters.gm_read_bytes
    assert 0 < 1 - large.time_us / small.time_us < saved_bytes
    assert large.dram_read_bytes == small.dram_read_bytes


def test_hoisting_the_mask_gains_least_where_dram_binds_and_loses_on_narrow_rows():
    def speedup(kernel, tile, **shape):
        return time_of(kernel, f"{tile}; hoist none", **shape) / time_of(kernel, f"{tile}; hoist n", **shape)

    assert 1 <= speedup(add, "tile m=1 n=8192", M=8192, N=8192) < 1.2
    assert speedup(normalise, "tile m=2 n=4096", M=1024, N=4096) > 2
    assert speedup(scale, "tile m=256 n=16", M=65536, N=16) <= 1


@BOTH
def test_a_row_kept_on_chip_is_read_once(soc):
    twice, once = (estimate_of(normalise, f"tile m=1 n={n}", soc, M=4096, N=8192) for n in (2048, 8192))
    assert twice.counters.read["x"] == 2 * once.counters.read["x"]
    assert once.time_us < twice.time_us


def test_l2_serves_a_shared_operand_and_bypassing_it_loses():
    trusting, bypassing = (
        estimate_of(linear, f"tile m=128 n=256 k=256; l2 b={policy}", M=4096, N=4096, K=4096)
        for policy in ("normal", "bypass")
    )
    assert trusting.dram_read_bytes < 0.1 * trusting.counters.gm_read_bytes
    assert bypassing.time_us > 1.5 * trusting.time_us


@pytest.mark.parametrize("soc", [BIG_A5, A2])
def test_streamed_inputs_that_bypass_l2_leave_it_to_the_output(soc):
    normal, bypassing = (
        time_of(add, f"tile m=1 n=8192; {l2}", soc, M=8192, N=8192) for l2 in ("", "l2 a=bypass b=bypass")
    )
    assert bypassing < 0.85 * normal


@BOTH
def test_a_grouped_order_helps_only_large_matmuls(soc):
    def gain(size):
        linear_order, grouped = (
            time_of(linear, f"tile m=128 n=256 k=256; order {order}", soc, M=size, N=size, K=size)
            for order in ("linear", "grouped=8")
        )
        return linear_order / grouped

    assert gain(16384) > 1.2
    assert gain(2048) == pytest.approx(1, abs=0.01)


@BOTH
def test_splitting_helps_until_the_merge_dominates(soc):
    whole, some, many = (
        time_of(linear, f"tile m=128 n=128 k=256; split k={parts}", soc, M=128, N=128, K=65536)
        for parts in (1, 16, 256)
    )
    assert some < 0.4 * whole
    assert many > 1.5 * some


def test_half_the_cores_double_a_vector_bound_kernel():
    """That is what declaring a cube section does to a vector kernel."""
    every, half = (time_of(normalise, f"tile m=2 n=4096; hoist none; cores {n}", M=8192, N=4096) for n in (56, 28))
    assert half / every == pytest.approx(2, rel=0.1)


def test_deeper_buffering_pays_only_while_pipes_are_idle():
    def gain(kernel, tile, **shape):
        return time_of(kernel, f"{tile}; buffers 1", **shape) / time_of(kernel, f"{tile}; buffers 2", **shape)

    assert gain(add, "tile m=2 n=8192", M=8192, N=8192) < 1.15
    assert gain(causal, "tile i=128 j=128", H=28, S=2048, D=128) > 1.4


def test_the_large_matmul_matches_the_vendors_measurements():
    """Measured on 32 cube cores: 2,558 us when tuned, and 4,333 us with one buffer and an L1 k of 64."""
    cubed = dict.fromkeys("MNK", 8192)
    tuned = time_of(linear, "", BIG_A5, **cubed)
    assert tuned == pytest.approx(2558, rel=0.05)
    assert time_of(linear, "tile m=256 n=256 k=64; buffers 1", BIG_A5, **cubed) > 1.4 * tuned
