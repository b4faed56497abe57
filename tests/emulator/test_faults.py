"""Every fault of the machine. Each kernel is faulty when `arg` is 0, and its own sound twin when `arg` is 1."""

import platform
import re
from dataclasses import dataclass

import pytest

from support.emulator import Bench

bench = Bench(
    preamble="""
    #define X gm<float>(a)
    #define Y gm<float>(b)
    #define TILE ub<float>(0, 1024)
    #define IDX GetBlockIdx()
    #define FLUSH(t) DataCacheCleanAndInvalid<float, CacheLine::SINGLE_CACHE_LINE>(t)
    """
)
VECTORS, MIXED = "__mix__(0, 1)", "__mix__(1, 2)"
ON_L1 = "LocalTensor<float> l1(TPosition::A1, 0, 64);"


@dataclass
class Case:
    fault: str
    says: str
    body: str
    kind: str = "__vector__"
    blocks: int = 1

    def __post_init__(self):
        self.kernel = bench.kernel(self.body, self.kind)


CASES = {
    "read after write": Case(
        "race",
        "SetFlag and WaitFlag",
        """
        DataCopy(TILE, X, 64);
        if (arg) HAND_OFF(MTE2_MTE3)
        DataCopy(Y, TILE, 64);
        """,
    ),
    "write after read": Case(
        "race",
        "pipe MTE3",
        "DataCopy(Y, TILE, 64); if (arg) HAND_OFF(MTE3_MTE2) DataCopy(TILE[56], X, 64);",
    ),
    "flag set too early": Case(
        "race",
        "pipe MTE2",
        """
        if (!arg) SetFlag<HardEvent::MTE2_MTE3>(0);
        DataCopy(TILE, X, 64);
        if (arg) SetFlag<HardEvent::MTE2_MTE3>(0);
        WaitFlag<HardEvent::MTE2_MTE3>(0);
        DataCopy(Y, TILE, 64);
        """,
    ),
    "order passes through a third pipe": Case(
        "race",
        "pipe MTE3",
        "DataCopy(TILE, X, 64); HAND_OFF(MTE2_V) if (arg) HAND_OFF(V_MTE3) DataCopy(Y, TILE, 64);",
    ),
    "two writes on one pipe": Case(
        "race",
        "PipeBarrier",
        "DataCopy(TILE, X, 64); if (arg) PipeBarrier<PIPE_MTE2>(); DataCopy(TILE, X, 8);",
    ),
    "a set does not hold up its own pipe": Case(
        "race",
        "PipeBarrier",
        "DataCopy(TILE, X, 64); HAND_OFF(MTE2_V) if (arg) HAND_OFF(V_MTE2) DataCopy(TILE, X, 64);",
    ),
    "barrier on all pipes": Case(
        "race", "UB", "DataCopy(TILE, X, 64); if (arg) PipeBarrier<PIPE_ALL>(); DataCopy(Y, TILE, 64);"
    ),
    "interleaved rows": Case(
        "race",
        "4 rows 96 apart",
        "DataCopy(TILE, X, {4, 1, 0, 2}); DataCopy(TILE[arg ? 8 : 48], X, {4, 2, 0, 1});",
    ),
    "rows of different pitches": Case(
        "race", "UB", "DataCopy(TILE, X, {5, 1, 0, 1}); DataCopy(TILE[8], X, DataCopyParams(3, 1, 0, arg ? 3 : 4));"
    ),
    "scalar read of UB": Case("race", "GetValue", "DataCopy(TILE, X, 64); if (arg) HAND_OFF(MTE2_S) TILE.GetValue(5);"),
    "scalar write of UB": Case(
        "race", "SetValue", "TILE.SetValue(3, 1.0f); if (arg) HAND_OFF(S_MTE3) DataCopy(Y, TILE, 8);"
    ),
    "mutex": Case(
        "race",
        "UB",
        """
        Mutex::Lock<PIPE_MTE2>(0); DataCopy(TILE, X, 64); Mutex::Unlock<PIPE_MTE2>(0);
        Mutex::Lock<PIPE_MTE3>(1 - arg); DataCopy(Y, TILE, 64); Mutex::Unlock<PIPE_MTE3>(1 - arg);
        """,
    ),
    "GM read back by its writer": Case(
        "race", "GM", "DataCopy(Y, TILE, 8); if (arg) HAND_OFF(MTE3_MTE2) DataCopy(TILE[8], Y, 8);"
    ),
    "two cores write one byte": Case(
        "race",
        "vector core 1",
        "DataCopyPad(gm<int8_t>(b)[IDX * (2 + arg)], ub<int8_t>(0, 32), DataCopyExtParams(1, 3, 0, 0, 0));",
        blocks=2,
    ),
    "a row covers one of many scattered elements": Case(
        "race",
        "bytes 4100..4104",
        """
        const int places[] = {7, 1025, 1023, 1056};
        if (IDX == 0) for (int at : places) DataCopyPad(Y[at], TILE, DataCopyExtParams(1, 4, 0, 0, 0));
        if (IDX == 1) DataCopy(TILE, Y[arg ? 1026 : 1024], 8);
        """,
        blocks=2,
    ),
    "blocks beyond the cores": Case(
        "race", "vector core 99", "DataCopy(Y[IDX % (99 + arg) * 8], TILE, 8);", blocks=100
    ),
    "atomic writes": Case("race", "GM", "if (arg) SetAtomicAdd<float>(); DataCopy(Y, TILE, 8);", blocks=2),
    "SyncAll": Case(
        "race",
        "cross-core flag or SyncAll",
        "DataCopy(Y[IDX * 8], TILE, 8); if (arg) SyncAll(); DataCopy(TILE[64], Y[(IDX ^ 1) * 8], 8);",
        VECTORS,
        blocks=4,
    ),
    "SyncAll of both kinds": Case(
        "race",
        "cube core",
        ON_L1 + "DataCopy(Y[IDX * 8], TILE, 8); if (arg) SyncAll<false>(); else SyncAll(); DataCopy(l1, Y, 64);",
        MIXED,
        blocks=4,
    ),
    "mode 0 set on the wrong pipe": Case(
        "race",
        "GM",
        """
        DataCopy(Y[IDX * 8], TILE, 8);
        if (arg) CrossCoreSetFlag<0, PIPE_MTE3>(1); else CrossCoreSetFlag<0, PIPE_V>(1);
        CrossCoreWaitFlag(1);
        DataCopy(TILE[64], Y[(IDX ^ 1) * 8], 8);
        """,
        VECTORS,
        blocks=2,
    ),
    "mode 1 joins one pair only": Case(
        "race",
        "GM",
        """
        if ASCEND_IS_AIC return;
        DataCopy(Y[IDX * 8], TILE, 8);
        CrossCoreSetFlag<1, PIPE_MTE3>(2);
        CrossCoreWaitFlag<1>(2);
        DataCopy(TILE[64], Y[(IDX ^ (2 - arg)) * 8], 8);
        """,
        MIXED,
        blocks=2,
    ),
    "mode 2 wait on the wrong pipe": Case(
        "race",
        "cube core 0",
        ON_L1
        + """
        if ASCEND_IS_AIV { DataCopy(Y[IDX * 8], TILE, 8); CrossCoreSetFlag<2, PIPE_MTE3>(3); return; }
        if (arg) CrossCoreWaitFlag<2, PIPE_MTE2>(3); else CrossCoreWaitFlag<2, PIPE_MTE1>(3);
        DataCopy(l1, Y, 16);
        """,
        MIXED,
    ),
    "mode 4 covers one vector core": Case(
        "race",
        "L1",
        ON_L1
        + """
        if ASCEND_IS_AIV { DataCopy(l1[IDX * 8], TILE, 8); CrossCoreSetFlag<4, PIPE_MTE3>(0); return; }
        CrossCoreWaitFlag<4, PIPE_MTE2>(16);
        DataCopy(l1[arg * 8], X, 8);
        CrossCoreWaitFlag<4, PIPE_MTE2>(0);
        """,
        MIXED,
    ),
    "scalar store not written back": Case(
        "race",
        "DataCacheCleanAndInvalid",
        "Y.SetValue(0, 1); if (arg) FLUSH(Y); HAND_OFF(S_MTE2) DataCopy(TILE, Y, 8);",
    ),
    "scalar stores share a cache line": Case("race", "cache line", "Y.SetValue(IDX * (arg ? 16 : 1), 1);", blocks=2),
    "stale scalar load": Case(
        "race",
        "stale",
        "Y.GetValue(0); HAND_OFF(S_MTE3) DataCopy(Y, TILE, 8); HAND_OFF(MTE3_S) if (arg) FLUSH(Y); Y.GetValue(1);",
    ),
    "wait with no set": Case(
        "deadlock", "V_MTE2 1", "SetFlag<HardEvent::V_MTE2>(arg); WaitFlag<HardEvent::V_MTE2>(1);"
    ),
    "set twice": Case(
        "flag",
        "set again",
        """
        SetFlag<HardEvent::V_MTE2>(0); SetFlag<HardEvent::V_MTE2>(arg);
        WaitFlag<HardEvent::V_MTE2>(0); WaitFlag<HardEvent::V_MTE2>(arg);
        """,
    ),
    "set with no wait": Case(
        "flag", "never waited", "SetFlag<HardEvent::V_MTE2>(0); if (arg) WaitFlag<HardEvent::V_MTE2>(0);"
    ),
    "mutex left locked": Case("flag", "never unlocked", "Mutex::Lock<PIPE_V>(3); if (arg) Mutex::Unlock<PIPE_V>(3);"),
    "mutex not held": Case("flag", "without holding", "if (arg) Mutex::Lock<PIPE_V>(3); Mutex::Unlock<PIPE_V>(3);"),
    "mutex locked twice": Case(
        "deadlock",
        "still locked",
        "Mutex::Lock<PIPE_V>(0); Mutex::Lock<PIPE_V>(arg); Mutex::Unlock<PIPE_V>(0); Mutex::Unlock<PIPE_V>(arg);",
    ),
    "idle vector core skips its set": Case(
        "deadlock",
        "cube core 0 waits for cross-core flag 5",
        "if ASCEND_IS_AIC CrossCoreWaitFlag<2>(5); else if (IDX == 0 || arg) CrossCoreSetFlag<2, PIPE_V>(5);",
        MIXED,
    ),
    "a core misses the barrier": Case("deadlock", "and 3 more", "if (IDX || arg) SyncAll();", VECTORS, blocks=10),
    "cross-core counter overflows": Case(
        "flag",
        "holds 15",
        """
        for (int i = 0; i < 16 - arg; ++i) {
            if ASCEND_IS_AIC CrossCoreSetFlag<2, PIPE_FIX>(0); else CrossCoreWaitFlag<2>(0);
        }
        """,
        MIXED,
    ),
    "cross-core flag left set": Case(
        "flag",
        "never waited for by vector core 1",
        "if ASCEND_IS_AIC CrossCoreSetFlag<2, PIPE_FIX>(0); else if (IDX == 0 || arg) CrossCoreWaitFlag<2>(0);",
        MIXED,
    ),
    "cross-core flag in a plain kernel": Case("unsupported", "__mix__", "if (!arg) SyncAll();"),
    "polling": Case("unsupported", "polls GM", "while (X.GetValue(0) == arg) FLUSH(X);"),
    "polling two words by DataCopy": Case(
        "unsupported",
        "polls GM",
        """
        do {
            HAND_OFF(S_MTE2) DataCopy(TILE, X, 8); DataCopy(TILE[8], Y, 8); HAND_OFF(MTE2_S)
        } while (TILE.GetValue(0) + TILE.GetValue(8) == arg);
        """,
    ),
    "cube call in a vector kernel": Case("unsupported", "cube core", ON_L1 + "if (!arg) DataCopy(l1, X, 8);"),
    "path that the chip lacks": Case(
        "unsupported", "from L1 to GM", ON_L1 + "if (!arg) DataCopy(Y, l1, 8);", "__cube__"
    ),
    "tensor past the end of UB": Case("bounds", "UB has 253952", "ub<float>(253952 - 256, 65 - arg);"),
    "copy past the end of its tensor": Case("bounds", "tensor ends at 4096", "DataCopy(TILE[8], X, 1024 - 8 * arg);"),
    "tensor with no memory": Case(
        "bounds", "any memory", "LocalTensor<float> t; if (arg) t = TILE; DataCopy(t, X, 8);"
    ),
    "read past an allocation": Case(
        "bounds",
        "65533..65537 of a GM allocation of 65536",
        "DataCopyPad(ub<int8_t>(0, 32), gm<int8_t>(a)[65533 - arg], DataCopyExtParams(1, 4, 0, 0, 0), {});",
    ),
    "write before an allocation": Case("bounds", "-4..28", "DataCopy(Y[arg - 1], TILE, 8);"),
    "index that lands in another allocation": Case(
        "bounds", "GM allocation", "gm<uint8_t>(a).GetValue(arg ? 0 : b - a);"
    ),
    "pointer that is in no allocation": Case("bounds", "no allocation", "gm<float>(arg ? a : c).GetValue(0);"),
    "misaligned tensor": Case("alignment", "multiple of 32", "ub<float>(16 + 16 * arg, 8);"),
    "misaligned copy": Case("alignment", "not 28", "DataCopy(TILE[7 + arg], X, 8);"),
    "too many rows": Case(
        "field",
        "blockCount of DataCopyPad is 4096",
        "DataCopyPad(ub<float>(0, 32768), X, DataCopyExtParams(4096 - arg, 4, 0, 0, 0), {});",
    ),
    "part of an element": Case(
        "field", "whole number", "DataCopyPad(Y, TILE, DataCopyExtParams(1, 7 + arg, 0, 0, 0));"
    ),
    "padding past a block": Case(
        "field",
        "rightPadding",
        "DataCopyPad(TILE, X, DataCopyExtParams(1, 4, 0, 0, 0), DataCopyPadExtParams<float>(true, 0, 9 - arg, 0));",
    ),
    "event id": Case("field", "0..7", "SetFlag<HardEvent::V_S>(8 - arg); WaitFlag<HardEvent::V_S>(7);"),
    "cross-core id": Case("field", "0..15", "CrossCoreSetFlag<0, PIPE_V>(16 - arg); CrossCoreWaitFlag(15);", VECTORS),
    "assertion": Case("trap", "arg == 1 is false", 'ascendc_assert(arg == 1, "why");'),
    "trap": Case("trap", "Trap", "if (!arg) Trap();"),
}
reloading = bench.kernel(
    """
    for (int i = 0; i < 110000; ++i) {
        DataCopy(TILE, X, 8); HAND_OFF(MTE2_S)
        if (arg || i == 0) TILE.GetValue(0);
        if (arg && i % 50000 == 0) DataCopy(Y[i / 50000 * 8], TILE[8], 8);
        HAND_OFF(S_MTE2)
    }
    """
)
DIVISIONS = {
    "by zero": bench.kernel("TILE.SetValue(0, 7 / arg);"),
    "overflow": bench.kernel("TILE.SetValue(0, INT64_MIN % (2 * arg - 1));"),
    "while others wait": bench.kernel("if (IDX == 1) TILE.SetValue(0, 7 / arg); SyncAll();", VECTORS),
    "in a vector function": bench.kernel(
        "asc_vf_call<divide>(arg);",
        before="__simd_vf__ void divide(int n) { Reg::RegTensor<int> r; Duplicate(r, 7 / n); }",
    ),
}
whole_l1 = Bench("Ascend910B1").kernel(
    "DataCopy(LocalTensor<float>(TPosition::A1, 512 * 1024 - 32 + 32 * arg, 8), gm<float>(a), 8);", "__cube__"
)
endless = bench.kernel("for (;;) HAND_OFF(V_S)")
empty_mixed = bench.kernel("", MIXED)


@pytest.mark.parametrize("name", CASES)
def test_the_fault_is_reported_and_its_twin_then_runs(name):
    case = CASES[name]
    outcome = case.kernel.attempt(blocks=case.blocks, arg=0)
    assert outcome.fault == case.fault, outcome.report
    assert case.says in outcome.report
    assert "bench.asc:" in outcome.report
    case.kernel(blocks=case.blocks, arg=1)


def test_a_race_names_both_pipes_and_both_lines():
    report = CASES["read after write"].kernel.attempt().report
    found = re.findall(r"(\w+) by DataCopy on pipe (\w+) of vector core 0 at bench.asc:(\d+)", report)
    assert [(kind, pipe, bench.line(int(line))) for kind, pipe, line in found] == [
        ("write", "MTE2", "DataCopy(TILE, X, 64);"),
        ("read", "MTE3", "DataCopy(Y, TILE, 64);"),
    ]


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("read after write", 507035),
        ("mode 4 covers one vector core", 507015),
        ("wait with no set", 507034),
        ("idle vector core skips its set", 507014),
        ("trap", 507036),
    ],
)
def test_faults_have_the_codes_of_the_real_runtime(name, code):
    assert CASES[name].kernel.attempt().code == code


@pytest.mark.parametrize(
    ("name", "fault"),
    [("scalar read of UB", None), ("scalar write of UB", None), ("read after write", "race"), ("mutex", "race")],
)
def test_automatic_synchronisation_covers_only_the_scalar_pipe(name, fault):
    assert CASES[name].kernel.attempt(auto_sync=True).fault == fault


@pytest.mark.parametrize("stores", [0, 1], ids=["not looked at", "between stores"])
def test_many_reloads_that_are_no_poll(stores):
    assert reloading(arg=stores).counters.gm_read_bytes == 110_000 * 32


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 traps on an integer division")
@pytest.mark.parametrize("name", DIVISIONS)
def test_a_division_that_traps_is_a_fault_and_the_process_lives(name):
    for _ in range(2):
        outcome = DIVISIONS[name].attempt(blocks=2, arg=0)
        assert (outcome.fault, outcome.code) == ("trap", 507036)
        assert re.search(r"divided by 0.*\n  on vector core \d at bench.asc:\d+", outcome.report)
    DIVISIONS[name](blocks=2, arg=1)


def test_a_kernel_has_all_of_l1_and_no_more():
    assert [whole_l1.attempt(arg=beyond).fault for beyond in (0, 1)] == [None, "bounds"]


def test_a_kernel_that_never_ends_times_out():
    assert endless.attempt(timeout_ms=10).code == 507046


@pytest.mark.parametrize(("blocks", "fault"), [(0, "launch"), (28, None), (29, "launch")])
def test_a_mixed_kernel_has_at_most_a_block_for_each_cube_core(blocks, fault):
    assert empty_mixed.attempt(blocks=blocks).fault == fault
