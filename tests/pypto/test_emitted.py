"""What the back end prints computes what the eager run does, on the model."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest

from support import pypto_kernels as kernels
from support.examples import EXAMPLES
from support.lowering import A2, problem_of, program_of
from support.probes import PROBES, SHAPE
from support.pypto import emitted
from support.pypto_model import load, run_source
from support.schedules import random_schedule
from tiledsl.codegen.emit.pypto import emit
from tiledsl.codegen.emit.pypto.text import Lines
from tiledsl.codegen.emit.torch import TorchPrinter
from tiledsl.codegen.emit.torch_helpers import HELPERS
from tiledsl.codegen.names import Names
from tiledsl.codegen.scheduling.choose import choose
from tiledsl.dtypes import DTYPES, bf16, f8e4m3, f16, f32, i8, i32, i64, u8
from tiledsl.errors import InputError, KernelError
from tiledsl.ir import core, ops, registers
from tiledsl.ir import tensor as ir
from tiledsl.schedule import Schedule

torch = pytest.importorskip("torch")
SMALL = {"M": 5, "N": 70, "K": 40, "B": 7}


@pytest.mark.sweep(4)
@pytest.mark.parametrize("name", PROBES)
def test_probes_under_random_schedules(name):
    problem = problem_of(PROBES[name], SHAPE)
    for seed in range(2):
        schedule, _ = random_schedule(problem, random.Random(f"{name} {seed}"))
        emitted(PROBES[name], SHAPE, schedule).check()


@pytest.mark.sweep(4)
@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_every_conversion_through_loads_gathers_and_scatters(source):
    for target in DTYPES:
        result = emitted(kernels.converted, SMALL, "tile m=3 n=64; cores 2", S=source, T=target)
        for name, output in result.run().items():
            assert output.tobytes() == result.reference.expected[name].tobytes(), f"{name}: {source} to {target}"


@pytest.mark.parametrize("dtype", [f16, bf16, f32], ids=str)
def test_float_operations(dtype):
    emitted(kernels.float_operations, SMALL, F=dtype).check()


@pytest.mark.parametrize("dtype", [i8, u8, i32, i64], ids=str)
def test_integer_operations(dtype):
    emitted(kernels.integer_operations, SMALL, Z=dtype).check()


def test_every_register_operation_has_a_spelling_that_the_model_knows():
    from support.pypto_model.registers import vf
    from tiledsl.codegen.emit.pypto.vector import spelling

    assert [op for op in registers.OPERATIONS if not hasattr(vf, spelling(op))] == ["unpack", "pack"]  # not made for it


def test_every_operation_has_a_torch_form():
    scope = {"torch": torch}
    exec("\n".join(HELPERS.values()), scope)
    printer = TorchPrinter(ir.Program({}, {}, (), frozenset()), Names(), Lines())
    for op in ops.OPS.values():
        if op.rule == "convert":
            continue
        dtype = {"integer": i32, "bits": i32, "logic": DTYPES[-1]}.get(op.rule, f32)
        arrays = [np.array(values).astype(dtype.numpy) for values in ([3, 7, 1], [2, -3, 0], [5, 5, 5])][: op.arity]
        arrays[0][-1] = 2**25 if op.name in ("sin", "cos") else 1
        arrays[0] = arrays[0] > 2 if op.rule == "select" else arrays[0]
        arrays = [abs(array) for array in arrays] if op.name in ops.SHIFTS else arrays
        terms = tuple(ir.Variable(dtype, ("n",), name, 0) for name in "abc"[: op.arity])
        printer.variables = {term: term.name for term in terms}
        text = printer.term(ir.Apply(ops.result_dtype(op.name, dtype), ("n",), op.name, terms))
        with np.errstate(all="ignore"):
            expected = ops.evaluate(op.name, dtype, *arrays)
        actual = eval(text, scope | dict(zip("abc", map(torch.from_numpy, arrays), strict=False)))
        np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-6, err_msg=op.name)


@pytest.mark.parametrize("dtype", [f16, bf16, f32, f8e4m3], ids=str)
def test_matmul_with_tails_and_an_accumulator_in_strips(dtype):
    schedule = "tile m=64 n=96 k=64; inner m=32 k=32 n=64; cores 2"
    assert "n_sub" in emitted(kernels.product, SHAPE, schedule, C=dtype).check().source


def test_a_tensor_that_is_read_plain_and_transposed_has_two_views():
    assert "a_t = pl.make_tensor(" in emitted(kernels.gram, SHAPE).check().source


@pytest.mark.parametrize(
    "schedule", ["cores 1", "tile m=16 n=64 k=32; inner n=32; cores 2; buffers 3", "tile m=32; inner m=16"]
)
def test_an_operand_that_an_index_from_data_misses_is_zero(schedule):
    which = np.array([1, -1, 0], np.int32)
    assert "pl.expands(" in emitted(kernels.chosen_weights, SHAPE, schedule, given={"which": which}).check().source


def test_a_scalar_that_the_kernel_wrote_is_read_past_the_cache():
    assert "pl.system.dcci(" in emitted(kernels.indices_first, SMALL).check().source


def test_a_split_reduction_allocates_its_workspace():
    source = emitted(kernels.product, SHAPE, "tile k=16; split k=3; cores 4").check().source
    assert "pl.system.sync_all(" in source


def test_one_file_serves_every_shape_inside_its_guards():
    program = program_of(kernels.scaled, {"M": 64, "N": 256}, "tile m=4 n=64; cores 3")
    source = emit(program)
    for rows, cols in itertools.product((1, 13), (1, 64, 200)):
        x = np.random.default_rng(0).standard_normal((rows, cols), np.float32)
        np.testing.assert_array_equal(run_source(source, program, {"x": x}, {"factor": 3})["y"], x * 3)


def test_an_empty_tensor_launches_nothing():
    module = load(emit(program_of(kernels.scaled, {"M": 64, "N": 256}, "tile m=4 n=64")))
    assert module.scaled_wrapper(torch.empty(0, 256)).shape == (0, 256)
    assert module.scaled_kernel.launches == []


def test_outer_strides_need_no_copy():
    problem = replace(problem_of(kernels.scaled, SMALL), strided=frozenset({"x", "y"}))
    module = load(emit(choose(problem, Schedule.parse("tile m=2 n=64"))[1]))
    x, wide = torch.randn(5, 200)[:, 30:100], torch.zeros(5, 90)
    module.scaled_wrapper(x, wide[:, 10:80])
    assert torch.equal(wide, torch.nn.functional.pad(x * 2, (10, 10)))


SHARED = torch.zeros(4, 64)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ((torch.zeros(4, 64).half(),), "x must be torch.float32"),
        ((torch.zeros(64),), "x must have rank 2"),
        ((torch.zeros(4, 64), torch.zeros(4, 63)), r"y must be torch.float32 \(4, 64\)"),
        ((torch.zeros(64, 4).T,), "x must be contiguous"),
        ((torch.zeros(4, 64), torch.zeros(4, 64, device="meta")), "on cpu, but is"),
        ((SHARED, SHARED), "must not share memory"),
    ],
)
def test_the_wrapper_refuses_before_it_launches(tensors, message):
    module = load(emit(program_of(kernels.scaled, {"M": 4, "N": 64})))
    with pytest.raises(ValueError, match=message):
        module.scaled_wrapper(*tensors)
    assert module.scaled_kernel.launches == []


def test_the_wrapper_refuses_a_shape_outside_the_guards():
    module = load(emit(program_of(EXAMPLES["softmax"].kernel, SHAPE, "tile n=192")))
    with pytest.raises(ValueError, match=r"needs .*N <= 192, but got N = 193"):
        module.softmax_wrapper(torch.zeros(2, 193).half())


def test_another_architecture_is_refused():
    with pytest.raises(InputError, match=r"(?s)only A5.*--soc Ascend950"):
        emit(program_of(kernels.scaled, SMALL, soc=A2))


def test_too_many_cross_core_events_are_refused():
    program = program_of(kernels.gram, SHAPE)
    crossing = next(channel for channel in program.channels if channel.crosses)
    extra = tuple(replace(crossing, name=f"extra_{index}", once=False, buffers=()) for index in range(8))
    with pytest.raises(KernelError, match=r"(?s)PyPTO-Pro cannot use \d+ cross-core events.*fix: divide"):
        emit(replace(program, channels=program.channels + extra))


def test_a_load_into_the_middle_of_l1_is_refused():
    def lowered(stmt):
        into_l1 = isinstance(stmt, core.Move) and stmt.target.space is core.Space.L1
        return [replace(stmt, target=replace(stmt.target, row=stmt.target.row + 16)) if into_l1 else stmt]

    program = program_of(kernels.product, SHAPE)
    with pytest.raises(KernelError, match="cannot load into the middle of a tile in L1"):
        emit(replace(program, body=core.expand(program.body, lowered)))
