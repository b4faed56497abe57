"""Makes the cases as plain data, from a commit's examples, its test kernels and its kernel generator."""

import inspect
import itertools
import random
import re
from pathlib import Path

from replay.record import attempt, configured, given, kernels_in, serve
from support import probes
from support.examples import EXAMPLES
from support.generated import generate

CHIPS = {"950": "Ascend950PR_9579", "910B": "Ascend910B1"}
MODEL_SIZES = {"B": 4, "D": 128, "E": 8, "G": 2, "H": 32, "P": 256, "R": 4, "W": 8, "V": 32000}  # others are 1024
_SCHEDULE_DRAWS = 10


def written_kernels():
    """The examples at a ragged shape and at a model's, and the kernels that take lowering's other paths."""
    for name, example in EXAMPLES.items():
        kernel = {"file": example.path.name, "source": example.path.read_text(), "kernel": example.kernel.name}
        if fixed := getattr(example, "fixed", None):  # older commits have none
            kernel["arguments"] = fixed
        ragged = example.shapes[0]
        sizes = MODEL_SIZES | ({"S": 128, "E": 128} if "P" in ragged else {"N": 2**20} if len(ragged) == 1 else {})
        large = {dim: sizes.get(dim, 1024) for dim in ragged}
        yield f"example/{name}/ragged", kernel | {"shape": ragged, "dtype": {"T": example.dtypes[-1].name}}
        yield f"example/{name}/large", kernel | {"shape": large, "dtype": {"T": example.dtypes[0].name}}
    source = Path(probes.__file__).read_text()
    for name, kernel in probes.PROBES.items():
        header = inspect.getsource(kernel.fn).partition("):\n")[0].partition("(")[2]
        shape = {dim: size for dim, size in probes.SHAPE.items() if dim in re.findall(r"\w+", header)}
        yield f"probe/{name}", {"file": "probes.py", "source": source, "kernel": name, "shape": shape, "dtype": None}


def generated_kernel(number):
    rng = random.Random(number)
    made = generate(rng, effort=2 + number % 5, fp8=number % 4 == 3)
    shape = {dim: size or 40 for dim, size in made.shape(rng).items()}
    kernel = {"file": f"generated{number}.py", "source": made.source, "kernel": "generated"}
    return f"generated/{number}", kernel | {"shape": shape, "dtype": None}


def random_schedule(case, rng):
    """Text for a schedule that this commit accepts, if a few draws find one. A refused statement is left out."""

    def outcome(schedule):
        return attempt(lambda: {"text": configured(case, schedule).emit(to="core-ir", **given(case))})

    default = attempt(lambda: str(configured(case, "").explain(**given(case), levers=False).schedule))
    if not isinstance(default, str):
        return None
    tiles = dict(re.findall(r"(\w+)=(\d+)", "".join(re.findall(r"^tile [^;]*", default))))
    tensors = list(inspect.signature(kernels_in(case["file"], case["source"])[case["kernel"]].fn).parameters)
    statements = _draw(tiles, tensors, rng)
    for _ in range(_SCHEDULE_DRAWS):
        found = outcome("; ".join(statements.values()))
        if "text" in found:
            return "; ".join(statements.values())
        cause = found.get("refused", "").partition("\n")[0]
        del statements[next((word for word in reversed(statements) if word in cause), None) or [*statements][-1]]
        if not statements:
            break
    return None


def _draw(tiles, tensors, rng):
    """Statements by keyword, those least likely to be legal last."""

    def resized(size):
        granule = 16 if size % 16 == 0 else 1
        return max(int(size * rng.choice([0.25, 0.5, 0.75, 1, 1, 2])) // granule, 1) * granule

    axes = list(tiles) or ["none"]
    options = [
        (1.0, f"cores {rng.choice([1, 2, 3, 5, 8, 20])}"),
        (1.0, f"buffers {rng.randint(1, 3)}"),
        (bool(tiles), "tile " + " ".join(f"{axis}={resized(int(size))}" for axis, size in tiles.items())),
        (0.2, "hoist none"),
        (0.2, f"fold {axes[0]}"),
        (0.2, f"l2 {tensors[0]}=bypass"),
        (0.4, f"unroll {rng.choice([2, 4])}"),
        (0.4, f"order {rng.choice(['linear', 'grouped=2', 'diagonal'])}"),
        (0.3, f"inner {rng.choice(axes)}={rng.choice([32, 64])}"),
        (0.3, f"reuse {rng.choice(tensors[:2])} over {rng.choice(axes[:2])}"),
        (0.5, f"split {rng.choice(axes[-2:])}={rng.randint(2, 5)}"),
    ]
    return {text.split()[0]: text for chance, text in options if rng.random() < chance}


def cases_of(job):
    """One part of the corpus: every `parts`-th kernel, on each chip, under its default schedule and a random one."""
    numbers = range(job["seed"], job["seed"] + job["kernels"])
    kernels = [*written_kernels(), *map(generated_kernel, numbers)][job["part"] :: job["parts"]]
    cases = {}
    for (name, kernel), (chip, soc) in itertools.product(kernels, CHIPS.items()):
        case = cases[f"{name}/{chip}/default"] = kernel | {"soc": soc, "schedule": ""}
        if schedule := random_schedule(case, random.Random(f"{job['seed']} {name} {chip}")):
            cases[f"{name}/{chip}/random"] = case | {"schedule": schedule}
    return cases


if __name__ == "__main__":
    serve(cases_of)
