"""Compiles cases with whichever tiledsl is on the path. It uses only the public API, so that it runs on any commit."""

import functools
import json
import linecache
import sys
import traceback
import warnings
from pathlib import Path

import tiledsl as td

FORMS = ("ascendc", "pypto")


@functools.cache
def kernels_in(file, source):
    """The names that a source defines. Its file has no folder, so that emitted comments are alike everywhere."""
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    namespace = {}
    exec(compile(source, file, "exec"), namespace)
    return namespace


def configured(case, schedule):
    kernel = kernels_in(case["file"], case["source"])[case["kernel"]]
    return kernel.options(soc=case["soc"], schedule=schedule, dtype=case["dtype"], device="emulator")


def given(case):
    return {key: case[key] for key in ("shape", "arguments") if key in case}


def attempt(step):
    """What `step` gives, or else how it failed."""
    try:
        return step()
    except td.TiledslError as error:
        return {"refused": str(error)}
    except Exception:
        return {"crashed": traceback.format_exc(limit=-4)}


def record(case):
    """The case's estimate and its text in each form. Each of the three may be a failure instead."""

    def estimate():
        explained = configured(case, case["schedule"]).explain(**given(case), levers=False)
        return {"time_us": explained.time_us, "schedule": str(explained.schedule)}

    def emit(form):
        return {"text": configured(case, found["estimate"]["schedule"]).emit(to=form, **given(case))}

    found = {"estimate": attempt(estimate)}
    if "schedule" in found["estimate"]:
        found |= {form: attempt(functools.partial(emit, form)) for form in FORMS}
    return found


def serve(work):
    """Maps a JSON list on standard input to one on standard output."""
    assert Path(td.__file__).is_relative_to(Path.cwd()), f"{td.__file__} is not the tiledsl of this side"
    warnings.simplefilter("ignore")
    json.dump([work(item) for item in json.load(sys.stdin)], sys.stdout)


if __name__ == "__main__":
    serve(record)
