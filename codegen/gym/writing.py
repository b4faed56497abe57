"""Writes a set of files: all of them or none, and never over the user's changes.

Each file ends with a digest of the rest, so an export knows its own untouched work without keeping a list anywhere.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from tiledsl.errors import InputError
from tiledsl.files import read_text

VERSION = 1
LARGEST_FILE = 16 << 20
_STAMP = re.compile(r"(?s)(.*\n)\n(?:#|<!--) tiledsl export v(\d{1,9}) ([0-9a-f]{16})(?: -->)?\n*")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def stamped(path: Path, text: str) -> str:
    """JSON has no comments, so it goes unstamped."""
    stamp = f"tiledsl export v{VERSION} {_digest(text)}"
    return text + {".md": f"\n<!-- {stamp} -->\n", ".json": ""}.get(path.suffix, f"\n# {stamp}\n")


def _is_ours(path: Path) -> bool:
    """Whether a file is as an export left it. Another encoding or line ending does not count as a change."""
    try:
        found = _STAMP.fullmatch(read_text(path, LARGEST_FILE).replace("\r\n", "\n"))
    except InputError:
        return False
    if found and int(found[2]) > VERSION:
        raise InputError(f"{path} was exported by a newer tiledsl", "upgrade tiledsl, or pass --force to replace it")
    return bool(found and found[3] == _digest(found[1]))


def write_all(files: Mapping[Path, str], force: bool) -> None:
    for path in files:
        if path.is_dir():
            raise InputError(f"{path} is a folder, and the export has a file of that name", "move it away")
    changed = [str(path) for path in files if not force and os.path.lexists(path) and not _is_ours(path)]
    if changed:
        raise InputError(
            f"nothing was written, since this would overwrite your changes to {', '.join(changed)}",
            "move them away, export under another --name, or pass --force to replace them",
        )
    try:
        _replace({path: stamped(path, text) for path, text in files.items()})
    except OSError as error:
        cause = f"nothing was written: {error.filename or next(iter(files))}: {error.strerror}"
        raise InputError(cause, "choose a folder that you may write to") from None


def _replace(files: Mapping[Path, str]) -> None:
    """Writes drafts, then renames them. Every step leaves a way back, which is taken on any error or interrupt."""
    tag = f".tiledsl-{os.urandom(4).hex()}"
    backups = []
    with ExitStack() as undo:
        for path, text in files.items():
            for folder in reversed([folder for folder in path.parents if not folder.is_dir()]):
                folder.mkdir()
                undo.callback(_remove_folder, folder)
            draft = path.with_name(f"{tag}-new-{path.name}")
            undo.callback(draft.unlink, missing_ok=True)
            draft.write_text(text, encoding="utf-8", newline="")
        for path in files:
            if os.path.lexists(path):
                backups.append(path.replace(path.with_name(f"{tag}-old-{path.name}")))
                undo.callback(backups[-1].replace, path)
            else:
                undo.callback(path.unlink, missing_ok=True)
            path.with_name(f"{tag}-new-{path.name}").replace(path)
        undo.pop_all()
    for backup in backups:
        backup.unlink()


def _remove_folder(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
