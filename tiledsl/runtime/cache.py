"""The cache of built kernels.

An entry is a folder named by the hash of everything that went into it. It is built under another name and then renamed,
so one that exists is whole, whatever other processes do and wherever a build is killed.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from tiledsl.errors import ToolchainError

_LAYOUT = "v1"


def cache_dir() -> Path:
    """The folder for files that can be made again. It may not exist yet."""
    if home := os.environ.get("TILEDSL_HOME"):
        return Path(home).expanduser().absolute() / "cache"
    import platformdirs

    return platformdirs.user_cache_path("tiledsl")


def digest(parts: Iterable[str]) -> str:
    """A hash of the parts that also depends on where each one ends."""
    state = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogateescape")
        state.update(len(data).to_bytes(8, "little") + data)
    return state.hexdigest()[:32]


def cached_file(key: Iterable[str], name: str, build: Callable[[Path], None]) -> Path:
    """The file `name` of the entry for `key`. If there is none, `build(path)` makes it, and may leave others beside it.

    Processes and threads that ask for one entry at once wait for a single build.
    """
    entry = cache_dir() / _LAYOUT / digest((name, *key))
    try:
        if not _is_whole(entry / name):
            _fill(entry, name, build)
    except OSError as error:
        raise ToolchainError(
            f"cannot write to the build cache in {cache_dir()}: {error.strerror or error}",
            "free some space there, or set TILEDSL_HOME to a folder that you can write to",
        ) from error
    return entry / name


def _is_whole(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _fill(entry: Path, name: str, build: Callable[[Path], None]) -> None:
    from filelock import FileLock

    entry.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(entry.with_suffix(".lock")):
        if _is_whole(entry / name):
            return
        for leftover in entry.parent.glob(f"{entry.name}.draft-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        # A fresh name each time, since the compiler of a killed process may still be writing to the last one.
        draft = Path(tempfile.mkdtemp(prefix=f"{entry.name}.draft-", dir=entry.parent))
        try:
            build(draft / name)
            with (draft / name).open("rb") as built:
                os.fsync(built.fileno())
            shutil.rmtree(entry, ignore_errors=True)
            draft.rename(entry)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
