"""Software pipelines of every depth give the answer of none, whatever the loops' lengths."""

import random

import numpy as np
import pytest

import tiledsl as td
from support import pipelined
from support.differential import on_emulator, on_pypto_model
from support.lowering import A2, A5, checked_run, problem_of
from support.mutants import survivors
from support.snippets import snippet
from tiledsl import In, Out, ScheduleError, f16, f32
from tiledsl.codegen.pipeline import lower
from tiledsl.codegen.scheduling.choose import choose
from tiledsl.ir import core
from tiledsl.runtime.reference import make_reference
from tiledsl.schedule import Schedule

M, T = td.dims("M T")


def lowered(name, soc, stages, more=""):
    case = pipelined.CASES[name]
    problem = problem_of(case.kernel, case.shapes[0], soc)
    schedule, _ = choose(problem, Schedule.parse(f"{case.schedule}; stages {case.loop}={stages}; {more}"))
    return lower(problem, schedule, check=True)


def results(name, program, soc, back_end):
    """The outputs at each shape, which match the eager run's."""
    case, run, found = pipelined.CASES[name], back_end(program, soc), []
    for shape in case.shapes:
        assert all(guard.evaluate(shape) for guard in program.guards), (shape, program.guards)
        given = case.given(shape, random.Random(0))
        reference = make_reference(case.kernel.fn, problem_of(case.kernel, shape, soc), {}, given=given)
        found.append(run(reference.case))
        comparison = reference.compare(found[-1])
        assert comparison.passed, f"{shape}: {comparison}"
    return found


def lags(program):
    return {stmt.pipeline.drain for stmt in core.walk(program.body) if isinstance(stmt, core.Loop) and stmt.pipeline}


@pytest.mark.sweep(2)
@pytest.mark.parametrize(("name", "soc"), [(name, soc) for name, case in pipelined.CASES.items() for soc in case.socs])
def test_no_number_of_stages_changes_a_bit(name, soc):
    plain = results(name, lowered(name, soc, 1), soc, on_emulator)
    for stages in pipelined.CASES[name].stages:
        program = lowered(name, soc, stages)
        assert max(lags(program)) == stages - 1
        for expected, found in zip(plain, results(name, program, soc, on_emulator), strict=True):
            for tensor in expected:
                np.testing.assert_array_equal(found[tensor].view(np.uint8), expected[tensor].view(np.uint8))


@pytest.mark.parametrize("name", ["attention", "mla"])
def test_pypto_pro_pipelines_too(name):
    pytest.importorskip("torch")
    assert results(name, lowered(name, A5, 3), A5, on_pypto_model)


@pytest.mark.parametrize("name", ["attention", "mla", "paged"])
def test_the_pipeline_drains_only_after_the_last_task(name):
    for body in lowered(name, A5, 3).sections.values():
        (tasks,) = (stmt for stmt in body if isinstance(stmt, core.Loop))
        assert tasks.pipeline.drain == 2


def test_a_tile_that_feeds_two_dots_is_loaded_once():
    program = lowered("mla", A5, 3)
    moves = [stmt for stmt in core.walk(program.body) if isinstance(stmt, core.Move)]
    (load,) = (move for move in moves if isinstance(move.source, core.Window) and move.source.tensor.name == "kv")
    assert load.target.buffer.pages == 4


def test_one_buffer_does_not_stop_a_pipeline():
    assert results("mla", lowered("mla", A2, 3, "buffers 1"), A2, on_emulator)


def test_too_few_flags_for_a_pipeline_is_said():
    with pytest.raises(ScheduleError, match="flags between MTE2 and MTE1") as refusal:
        lowered("chain", A2, 3)
    assert "fewer stages" in refusal.value.fix
    assert not lags(lowered("chain", A2, 1))


@td.kernel
def six_branches(x: In[f16, M, 16], w: In[f16, T, 16, 16], y: Out[f32, M, 16]):
    d, e = td.whole(16), td.whole(16)
    for m in td.tasks(M):
        total = td.zeros(f32, m, d)
        for t in td.steps(td.each(T)):
            h = td.dot(x[m, d], w[t, d, e], over=d)
            for shift in range(6):
                total += td.dot(td.tanh(h + shift).to(f16), w[0, e, d], over=e)
        y[m, d] = total


six_layers = snippet(
    """
    d, e = td.whole(16), td.whole(16)
    for m in td.tasks(M):
        total = td.zeros(f32, m, d)
        for t in td.steps(td.each(K)):
            h = td.dot(x[m, d], w[t, d, e], over=d)
            for _ in range(6):
                h = td.dot(td.take(td.tanh(h).to(f16), e, d), w[0, d, e], over=d)
            total += td.take(h, e, d)
        y[m, d] = total
    """,
    "x: In[f16, M, 16], w: In[f16, K, 16, 16], y: Out[f32, M, 16]",
)


@pytest.mark.parametrize("soc", [A5, A2])
def test_hand_offs_between_cores_share_flags_as_a_last_resort(soc):
    shape, schedule = {"M": 16, "T": 9}, "split t=1; stages t=2"
    assert lags(choose(problem_of(six_branches, shape, soc), Schedule.parse(schedule))[1])
    checked_run(six_branches, shape, schedule, soc)


@pytest.mark.parametrize("soc", [A5, A2])
def test_too_few_flags_between_cores_names_stages_that_fit(soc):
    problem = problem_of(six_layers, {"M": 16, "K": 9}, soc)
    with pytest.raises(ScheduleError, match="flags between the cube and the vector cores") as refusal:
        choose(problem, Schedule.parse("split t=1; stages t=5"))
    assert "'stages t=4' fits" in refusal.value.fix
    assert lags(choose(problem, Schedule.parse("split t=1; stages t=4"))[1])
    assert not lags(choose(problem, Schedule.parse("split t=1; stages t=1"))[1])


@pytest.mark.sweep(4)
@pytest.mark.parametrize("soc", [A5, A2])
@pytest.mark.parametrize("stages", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ["attention", "mla"])
def test_removing_a_hand_off_is_a_race(name, stages, soc):
    """Only the way back of a ring can be implied, by another hand-off of the same round trip."""
    case, program = pipelined.CASES[name], lowered(name, soc, stages)
    shape = case.shapes[0] | {"B": 5, "L": 200}
    problem = problem_of(case.kernel, shape, soc)
    reference = make_reference(case.kernel.fn, problem, {}, given=case.given(shape, random.Random(1)))

    def check(outputs):
        assert reference.compare(outputs).passed

    assert not list(survivors(program, soc, reference.case, check, only=lambda kind: kind.endswith("full")))


def test_a_recurrence_through_both_dots_is_left_alone():
    problem = problem_of(pipelined.recurrent, {"T": 9, "M": 16, "D": 32}, A5)
    assert not lags(choose(problem, Schedule.parse("stages t=3"))[1])


@pytest.mark.parametrize("soc", [A5, A2])
def test_a_reused_operand_of_a_late_stage_loads_each_of_its_tiles(soc):
    body = """
    d, e = td.whole(K), td.whole(N)
    for m in td.tasks(M):
        acc = td.zeros(f32, m, e)
        for j in td.steps(Z):
            acc += td.dot(td.maximum(td.dot(q[m, d], k[j, d], over=d), 0).to(f16), v[j, e], over=j)
        o[m, e] = acc
    """
    kernel = snippet(body, "q: In[f16, M, K], k: In[f16, Z, K], v: In[f16, Z, N], o: Out[f32, M, N]")
    rng = np.random.default_rng(0)
    q, k, v = (rng.integers(-2, 3, shape) for shape in ((100, 20), (70, 20), (70, 24)))
    schedule = "tile m=16 j=32; cores 1; stages j=2; reuse v over m groups=3"
    found = kernel.options(soc=soc, device="emulator", schedule=schedule)(*(x.astype(np.float16) for x in (q, k, v)))
    np.testing.assert_array_equal(found, np.maximum(q @ k.T, 0) @ v)
