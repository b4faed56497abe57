"""Finds a chip by name or path. An installed platform file wins over the shipped table."""

from __future__ import annotations

import functools
import importlib.util
import os
from pathlib import Path

from tiledsl.chips.chip import Chip
from tiledsl.chips.table import SHIPPED_NAMES, shipped_chip
from tiledsl.errors import InputError

DEFAULT_CHIP = "Ascend950PR_9579"

_CANN_VARIABLES = ("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME")
_CANN_DEFAULTS = ("/usr/local/Ascend/cann", "/usr/local/Ascend/ascend-toolkit/latest")


def find_chip(soc: str | os.PathLike[str] | Chip | None = None) -> Chip:
    """The chip for a name such as `Ascend910B1` or `910b1`, or for the path of a platform file.

    None gives `DEFAULT_CHIP`: asking a card for its name is the runtime's business.
    """
    if isinstance(soc, Chip):
        return soc
    if not isinstance(soc, str | os.PathLike | None):
        raise InputError(f"soc is {soc!r}, not a chip's name or a path", f"pass a name such as {DEFAULT_CHIP!r}")
    text = DEFAULT_CHIP if soc is None else os.fspath(soc).strip()
    if isinstance(soc, os.PathLike) or text.lower().endswith(".ini") or os.sep in text:
        return _read(Path(text).expanduser())
    roots = tuple(root for variable in _CANN_VARIABLES if (root := os.environ.get(variable)))
    return _by_name(text, roots or _CANN_DEFAULTS)


def _read(path: Path) -> Chip:
    from tiledsl.chips.ini import read_ini

    return read_ini(path.absolute())


def _key(name: str) -> str:
    return name.lower().removeprefix("ascend").strip(" _-")


@functools.lru_cache(maxsize=64)
def _by_name(name: str, cann_roots: tuple[str, ...]) -> Chip:
    installed = _in_cann(_key(name), cann_roots) or _in_pypto(_key(name))
    if installed is not None:
        return _read(installed)
    for shipped in SHIPPED_NAMES:
        if _key(shipped) == _key(name):
            return shipped_chip(shipped)
    similar = [shipped for shipped in SHIPPED_NAMES if _key(shipped).startswith(_key(name)[:4])]
    raise InputError(
        f"unknown chip {name!r}: tiledsl supports the Ascend 950, 910B and 910_93, and needs the exact SKU",
        f"give the path of its platform .ini file, or one of {', '.join(similar or SHIPPED_NAMES)}",
    )


def _in_cann(key: str, roots: tuple[str, ...]) -> Path | None:
    for root in roots:
        for pattern in ("*-linux/data/platform_config/*.ini", "data/platform_config/*.ini"):
            for path in sorted(Path(root).glob(pattern)):
                if _key(path.stem) == key:
                    return path
    return None


def _in_pypto(key: str) -> Path | None:
    """Looks in the PyPTO package without importing it."""
    try:
        spec = importlib.util.find_spec("pypto")
    except (ImportError, ValueError):
        return None
    for folder in (spec and spec.submodule_search_locations) or ():
        for path in sorted(Path(folder).glob("lib/configs/*.ini")):
            if _describes(path, key):
                return path
    return None


def _describes(path: Path, key: str) -> bool:
    from tiledsl.chips.ini import soc_name

    try:
        name = soc_name(path)
    except InputError:  # the folder also holds files that describe no chip
        return False
    return name is not None and _key(name) == key
