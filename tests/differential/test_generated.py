"""Generated kernels give the eager run's answer on the emulator and on the PyPTO model.

The usual run is short and always the same. For a long one on fresh seeds:

    scripts/test tests/differential --kernels 300
"""

import pytest
from hypothesis import HealthCheck, Phase, given, note, reject, settings
from hypothesis import strategies as st

from support.differential import assert_same, check_back_end, define, eager_outputs, on_emulator, on_pypto_model
from support.generated import generate
from support.lowering import A2, A5
from tiledsl import KernelError
from tiledsl.frontend import parse

# The generator does not avoid what the chips cannot do. These are the refusals that the manual lists.
LIMITS = ("so it cannot steer a dot", "each read this scalar")


@pytest.fixture
def for_many_kernels(request):
    """Calls `check(generated, rng)` on as many kernels as were asked for, and shrinks the first that fails."""

    def run(check, usual, fp8=True):
        asked = request.config.getoption("--kernels")

        @settings(
            max_examples=asked or usual,
            derandomize=not asked,
            database=None,
            deadline=None,
            phases=[Phase.generate, Phase.shrink],
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        )
        @given(st.integers(2, 8), st.randoms(use_true_random=False), st.randoms(use_true_random=True))
        def check_one(effort, choices, rng):
            generated = generate(choices, effort, fp8)
            note(generated.source)
            try:
                check(generated, rng)
            except KernelError as error:
                if any(limit in error.cause for limit in LIMITS):
                    reject()
                raise

        check_one()

    return run


def test_the_frontend_accepts_them_and_tile_sizes_do_not_matter(for_many_kernels):
    def check(generated, rng):
        kernel, shape = define(generated.source), generated.shape(rng)
        parse(kernel.fn, {})
        arrays = generated.arrays(shape, 2)
        assert_same(generated, eager_outputs(kernel, arrays, shape, 23), eager_outputs(kernel, arrays, shape), shape)

    for_many_kernels(check, usual=40)


@pytest.mark.parametrize("soc", [A5, A2])
def test_the_emulator_agrees(for_many_kernels, soc):
    for_many_kernels(lambda generated, rng: check_back_end(generated, rng, soc, on_emulator), usual=7, fp8=soc == A5)


def test_the_pypto_model_agrees(for_many_kernels):
    pytest.importorskip("torch")
    for_many_kernels(lambda generated, rng: check_back_end(generated, rng, A5, on_pypto_model), usual=10)
