"""`tiledsl emulate`: runs a hand-written Ascend C program under the emulator's checks."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from tiledsl.cli.output import JsonFlag, note, print_json
from tiledsl.errors import InputError

_LONGEST_S = 7 * 24 * 3600


def command(
    file: Annotated[Path, typer.Argument(metavar="FILE.asc", help="A program with its own main function.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- ARGUMENTS]", help="Passed to the program.")
    ] = None,
    soc: Annotated[str | None, typer.Option(metavar="NAME|INI", help="The chip to emulate.")] = None,
    defines: Annotated[list[str] | None, typer.Option("-D", metavar="NAME[=VALUE]", help="Define a macro.")] = None,
    include_dirs: Annotated[list[Path] | None, typer.Option("-I", metavar="DIR", help="Look here for headers.")] = None,
    auto_sync: Annotated[
        bool, typer.Option(help="Assume the barriers that bisheng adds unless given --cce-auto-sync=off.")
    ] = True,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="Stop the program after this long.")] = 600.0,
    as_json: JsonFlag = False,
) -> None:
    """Run a hand-written Ascend C program, and report its races, overflows and deadlocks."""
    from tiledsl.chips import find_chip
    from tiledsl.runtime.program import Options, emulate

    if not 0 < timeout <= _LONGEST_S:
        raise InputError(f"--timeout is {timeout:g}", f"give a number of seconds above 0, up to {_LONGEST_S}")
    chip = find_chip(soc)
    note(f"emulating {chip.name} (NpuArch {chip.arch}), automatic synchronisation {'on' if auto_sync else 'off'}")
    options = Options(defines or (), include_dirs or (), arguments or (), auto_sync, timeout)
    result = emulate(file, chip, options, print)
    counters = result.counters

    for fault in result.faults:
        note(fault)
    if as_json:
        print_json(
            {
                "passed": result.problem is None,
                "problem": result.problem,
                "soc": chip.name,
                "exit_status": result.status,
                "faults": result.faults,
                "counters": counters.as_dict() if counters else None,
            }
        )
    if result.problem or counters is None:
        note(f"failed: {result.problem}")
        raise typer.Exit(1)
    note(
        f"no faults; launches {counters.launches}, cores {counters.cores_used}, GM bytes read "
        f"{counters.gm_read_bytes:,} and written {counters.gm_write_bytes:,}, MACs {counters.macs:,}"
    )
