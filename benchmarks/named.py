"""Finds the kernel that a benchmark names: an example, or else one of `tiledsl.ops`."""

from pathlib import Path

from tiledsl.cli.loading import load_kernel

EXAMPLES = Path(__file__).parents[1] / "examples"


def target_named(name):
    """As the command line takes it."""
    file = EXAMPLES / f"{name}.py"
    return f"{file if file.exists() else 'tiledsl.ops'}:{name}"


def kernel_named(name, **fixed):
    """`fixed` has constants and, as None, the tensors to leave out."""
    return load_kernel(target_named(name))[1]._for_arguments(fixed)[0]
