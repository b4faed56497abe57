"""`tiledsl doctor --selftest`: runs examples, library kernels and probes on one device, and writes one report."""

from __future__ import annotations

import json
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from tiledsl.cli import output
from tiledsl.cli.probes import probes_for
from tiledsl.errors import InputError, TiledslError
from tiledsl.files import read_text, write_atomic
from tiledsl.runtime.device import Device

REPORT_VERSION = 1
_TIME_LIMIT_S = 1800
# Each example's docstring shows how to run each of its kernels.
_COMMAND = re.compile(r"^\s*tiledsl run examples/(\S+)(.*)$", re.MULTILINE)
# These do what no example does: gathers, scatters, strided pairs, int8, bounds from data and several task loops.
_LIBRARY_RUNS = (
    "activate --shape N=2565 --arg activation=gelu",
    "add_rms_norm_quant --shape M=5,N=513",
    "append_kv --shape B=9,P=4,S=16,G=2,D=80,E=80",
    "cross_entropy --shape M=5,N=1500",
    "embedding --shape M=21,V=50,N=130",
    "gated --shape M=5,N=257",
    "grouped_linear --shape M=100,E=4,N=50,K=72",
    "layer_norm --shape M=5,N=513",
    "linear_w8a8 --shape M=70,N=90,K=80",
    "norm_backward --shape M=21,N=257",
    "paged_attention --shape B=3,G=2,R=3,P=7,S=48,W=4,D=64,E=64",
    "rope --shape M=5,H=3,D=40",
    "rope --shape M=5,H=3,D=40 --arg interleaved=True",
)

Result = dict[str, Any]


def examples_folder() -> Path:
    """A wheel carries the examples inside the package; an editable install finds them in the checkout."""
    package = Path(__file__).parents[1]
    return package / "_examples" if (package / "_examples").is_dir() else package.parent / "examples"


def example_commands() -> Iterator[tuple[str, list[str]]]:
    """The name of each run of an example or a library kernel, and its arguments for `tiledsl run`."""
    folder = examples_folder()
    for path in sorted(folder.glob("*.py")):
        for target, options in _COMMAND.findall(read_text(path)):
            yield target, [str(folder / target), *shlex.split(options)]
    for line in _LIBRARY_RUNS:
        name, *arguments = f"tiledsl.ops:{line}".split()
        yield " ".join([name, *arguments[3:]]), [name, *arguments]


def run_selftest(device: Device, only: str, environment: Result, file: Path) -> Result:
    """Rewrites the report after every check, so that it survives a card that takes the machine down."""
    checks: list[tuple[str, Callable[[], Result]]] = [
        *((name, partial(_run_example, arguments, device)) for name, arguments in example_commands()),
        *probes_for(device),
    ]
    checks = [(name, check) for name, check in checks if only in name]
    if not checks:
        raise InputError(f"no example or probe has {only!r} in its name", "leave --only out to run them all")
    results: list[Result] = []
    report: Result = {"version": REPORT_VERSION, "passed": False, "complete": False, "device": device.kind}
    report |= {"soc": device.chip.name, **environment, "checks": results}
    output.note(f"\nSelf-test on {'the emulator' if device.kind == 'emulator' else device} ({device.chip.name})")
    for name, check in checks:
        write_atomic(file, json.dumps(report | {"running": name}, indent=2) + "\n")
        results.append(result := {"name": name, **_attempt(check)})
        output.note(f"  {result['status']:<8}{name}{_reason(result)}")
    failed = sum(result["status"] == "failed" for result in results)
    report |= {"passed": not failed, "complete": True}
    write_atomic(file, json.dumps(report, indent=2) + "\n")
    output.note(f"{failed} of {len(results)} failed. The report, to attach to a bug, is {file}")
    return report


def _attempt(check: Callable[[], Result]) -> Result:
    try:
        result = check()
    except TiledslError as error:
        result = {"passed": False, "fault": str(error)}
    return {"status": "passed" if result.pop("passed", False) else "failed", **result}


def _run_example(arguments: list[str], device: Device) -> Result:
    """In a process of its own, since a fault can leave a card unusable for the process that caused it."""
    place = ["--device", str(device), "--soc", device.chip.path or device.chip.name]
    command = [sys.executable, "-P", "-m", "tiledsl.cli", "run", *arguments, *place, "--json"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_TIME_LIMIT_S)
    except subprocess.TimeoutExpired:
        return {"fault": f"did not finish in {_TIME_LIMIT_S} s"}
    try:
        # CANN may print its own log around the object.
        result: Result = json.JSONDecoder().raw_decode(done.stdout[done.stdout.index("{\n") :])[0]
    except ValueError:
        return {"fault": f"ended with status {done.returncode}", "stderr": done.stderr[-4000:]}
    return {"fault": result["error"]["cause"], **result} if "error" in result else result


def _reason(result: Result) -> str:
    problems = [result.get("fault"), *(tensor["problem"] for tensor in result.get("outputs", ()))]
    return next((f": {problem.splitlines()[0]}" for problem in problems if problem), "")
