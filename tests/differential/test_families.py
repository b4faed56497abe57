"""Generated kernels of particular kinds: those that must match plain NumPy, and those that must be refused.

The usual run is short and always the same. For 50 fresh kernels in each test:

    scripts/test tests/differential/test_families.py --kernels 50
"""

import random

import pytest

from support.branching import generate_branching
from support.differential import check_back_end, define, on_emulator, on_pypto_model
from support.faulty import FAULTS
from support.low_bits import generate_fp4, generate_integers, generate_nibbles, generate_scaled
from support.lowering import A2, A5
from support.revisiting import generate_revisiting, generate_sharing
from support.scattering import generate_scattering
from support.tables import generate_images, generate_lookup, generate_ragged
from support.taking import generate_many_axes, generate_taking
from tiledsl import KernelError
from tiledsl.frontend import parse


@pytest.fixture
def for_many_seeds(request):
    """Calls `check(generated, rng)` on kernels of a family. A failure shows the kernel and its seed."""

    def run(family, check, usual):
        asked = request.config.getoption("--kernels")
        first = random.SystemRandom().getrandbits(32) if asked else 0
        for seed in range(first, first + (asked or usual)):
            rng = random.Random(seed)
            generated = family(rng)
            try:
                check(generated, rng)
            except (Exception, pytest.fail.Exception) as error:
                error.add_note(f"{family.__name__}, seed {seed}:\n{generated.source}")
                raise

    return run


@pytest.mark.sweep(2)
@pytest.mark.parametrize("soc", [A5, A2])
@pytest.mark.parametrize("family", [generate_revisiting, generate_sharing, generate_branching, generate_scattering])
def test_both_runs_agree_with_numpy(for_many_seeds, family, soc):
    for_many_seeds(family, lambda generated, rng: check_back_end(generated, rng, soc, on_emulator), usual=3)


@pytest.mark.sweep(2)
@pytest.mark.parametrize(("soc", "back_end"), [(A5, on_emulator), (A2, on_emulator), (A5, on_pypto_model)])
@pytest.mark.parametrize(
    "family", [generate_lookup, generate_images, generate_ragged, generate_taking, generate_many_axes]
)
def test_tables_takes_and_rearranged_axes_agree_with_the_eager_run(for_many_seeds, family, soc, back_end):
    if back_end is on_pypto_model:
        pytest.importorskip("torch")
    for_many_seeds(family, lambda generated, rng: check_back_end(generated, rng, soc, back_end), usual=3)


@pytest.mark.parametrize("family", FAULTS)
@pytest.mark.filterwarnings("error:the form of this loop")
def test_a_faulty_kernel_is_refused(for_many_seeds, family):
    """The trial of an unproved loop may miss the difference. It then warns, and that is never silence."""

    def check(faulty, _):
        with pytest.raises((KernelError, RuntimeWarning), match=faulty.causes):
            parse(define(faulty.source).fn, {})

    for_many_seeds(family, check, usual=15)


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    ("family", "soc", "back_end"),
    [
        *((family, soc, on_emulator) for family in (generate_integers, generate_nibbles) for soc in (A5, A2)),
        *((family, A5, on_emulator) for family in (generate_fp4, generate_scaled)),
        *((family, A5, on_pypto_model) for family in (generate_integers, generate_fp4, generate_scaled)),
    ],
)
def test_low_bit_kernels_agree_with_the_eager_run(for_many_seeds, family, soc, back_end):
    if back_end is on_pypto_model:
        pytest.importorskip("torch")
    for_many_seeds(family, lambda generated, rng: check_back_end(generated, rng, soc, back_end, shapes=2), usual=2)
