"""`tiledsl profile`: diagnose msprof output."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from tiledsl.cli.output import JsonFlag, note, print_json


def command(
    path: Annotated[Path, typer.Argument(metavar="CSV|DIR", help="An export, or a folder that holds some.")],
    baseline: Annotated[
        Path | None, typer.Option("--baseline", "--compare", metavar="CSV|DIR", help="An earlier profile to compare.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="Only kernels with this name, or else with it in theirs.")] = None,
    top: Annotated[int, typer.Option(min=1, help="How many kernels to print, costliest first. JSON has all.")] = 10,
    as_json: JsonFlag = False,
) -> None:
    """Diagnose msprof output: each kernel's median time, bound, balance and next experiment."""
    from tiledsl.profile import report
    from tiledsl.profile.compare import compare
    from tiledsl.profile.read import read_profile

    profile = read_profile(path).named(name)
    earlier = read_profile(baseline).named(name) if baseline else None
    comparison = compare(earlier, profile) if earlier else None
    notes = profile.notes + (earlier.notes if earlier else ())
    for remark in notes:
        note(f"note: {remark}")
    if as_json:
        result: dict[str, object] = {"kernels": list(map(report.kernel_data, profile.kernels)), "notes": notes}
        if comparison:
            result["comparison"] = report.comparison_data(comparison)
        print_json(result)
    elif comparison:
        print("\n".join(report.comparison_lines(comparison)))
    else:
        print("\n".join(report.profile_lines(profile, profile.kernels[:top])))
        if len(profile.kernels) > top:
            print(f"\nand {len(profile.kernels) - top:,} more: raise --top, or choose one with --name")
