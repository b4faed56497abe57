"""`tiledsl profile`: diagnose msprof output."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tiledsl.cli.output import JsonFlag, note, print_json
from tiledsl.cli.target import Target, read_target
from tiledsl.errors import InputError

if TYPE_CHECKING:
    from tiledsl.profile.records import Profile
    from tiledsl.profile.versus import Versus

_AS_PROFILED = "With --kernel: as it was profiled."


def command(
    path: Annotated[Path, typer.Argument(metavar="CSV|DIR", help="An export, or a folder that holds some.")],
    baseline: Annotated[
        Path | None, typer.Option("--baseline", "--compare", metavar="CSV|DIR", help="An earlier profile to compare.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="Only kernels with this name, or else with it in theirs.")] = None,
    top: Annotated[int, typer.Option(min=1, help="How many kernels to print, costliest first. JSON has all.")] = 10,
    kernel: Annotated[
        str | None, typer.Option(metavar="FILE.py[:KERNEL]", help="The profiled kernel, to set its estimate beside it.")
    ] = None,
    shape: Annotated[list[str] | None, typer.Option(metavar="M=8,N=4096", help=_AS_PROFILED)] = None,
    dtype: Annotated[list[str] | None, typer.Option(metavar="T=bf16", help=_AS_PROFILED)] = None,
    soc: Annotated[str | None, typer.Option(metavar="NAME|INI", help=_AS_PROFILED)] = None,
    schedule: Annotated[str | None, typer.Option(metavar="TEXT|FILE", help=_AS_PROFILED)] = None,
    arg: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help=_AS_PROFILED)] = None,
    costs: Annotated[Path | None, typer.Option(metavar="FILE", help="With --kernel: another cost table.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Diagnose msprof output: each kernel's median time, bound, balance and next experiment."""
    from tiledsl.profile import report
    from tiledsl.profile.compare import compare
    from tiledsl.profile.read import read_profile

    if kernel is None and (shape or dtype or soc or schedule or arg or costs):
        raise InputError("--shape, --dtype, --soc, --schedule, --arg and --costs describe --kernel", "give it too")
    target = read_target(kernel, shape, dtype, soc, schedule, arg, costs=costs) if kernel else None
    profile = read_profile(path).named(name)
    model = _against_the_model(profile, target) if target else None
    earlier = read_profile(baseline).named(name) if baseline else None
    comparison = compare(earlier, profile) if earlier else None
    notes = profile.notes + (earlier.notes if earlier else ())
    for remark in notes:
        note(f"note: {remark}")
    if as_json:
        result: dict[str, object] = {"kernels": list(map(report.kernel_data, profile.kernels)), "notes": notes}
        if comparison:
            result["comparison"] = report.comparison_data(comparison)
        if model:
            result["model"] = model.as_dict()
        print_json(result)
        return
    if comparison:
        print("\n".join(report.comparison_lines(comparison)))
    elif model:
        print("\n".join(report.profile_lines(profile, [model.kernel])))
    else:
        print("\n".join(report.profile_lines(profile, profile.kernels[:top])))
        if len(profile.kernels) > top:
            print(f"\nand {len(profile.kernels) - top:,} more: raise --top, or choose one with --name")
    if model:
        print("\n".join(["", *model.lines()]))


def _against_the_model(profile: Profile, target: Target) -> Versus:
    from tiledsl.codegen.cost import estimate
    from tiledsl.profile.versus import versus

    problem, (schedule, program) = target.problem(), target.plan()
    return versus(profile, problem, str(schedule), estimate(program, problem, target.costs))
