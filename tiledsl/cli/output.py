"""How commands print: results on standard output, remarks and errors on standard error."""

from __future__ import annotations

import codecs
import io
import json
import math
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from tiledsl.errors import Span, TiledslError

if TYPE_CHECKING:
    from rich.console import Console

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]

# Under `--json`: the real standard output, until the one object has been printed on it.
_json_stream: ContextVar[TextIO | None] = ContextVar("json_stream", default=None)


@contextmanager
def json_mode(enabled: bool) -> Iterator[None]:
    """Keeps standard output for `print_json`: all else that is printed, by a kernel too, goes to standard error."""
    token = _json_stream.set(sys.stdout if enabled else None)
    try:
        with redirect_stdout(sys.stderr if enabled else sys.stdout):
            yield
    finally:
        _json_stream.reset(token)


def accept_any_text() -> None:
    """Makes both streams escape what their encoding lacks. ASCII means no locale, so there they write UTF-8."""
    codecs.register_error("tiledsl", _escape)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            is_ascii = codecs.lookup(stream.encoding).name == "ascii"
            stream.reconfigure(encoding="utf-8" if is_ascii else stream.encoding, errors="tiledsl")


def _escape(error: UnicodeError) -> tuple[str | bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    try:
        return codecs.lookup_error("surrogateescape")(error)  # a file's name gets its own bytes back
    except UnicodeError:
        return codecs.backslashreplace_errors(error)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Prints each warning once, as a note. A `UserWarning` is about the user's input, not the line that gave it."""
    seen = set()

    def show(message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: object) -> None:
        text = str(message) if category is UserWarning else f"{filename}:{lineno}: {message}"
        if text not in seen:
            seen.add(text)
            note(f"note: {text}")

    with warnings.catch_warnings():
        warnings.showwarning = show  # type: ignore[assignment]
        yield


def console(*, stderr: bool = False) -> Console:
    """A Rich console that takes strings literally, so that user text is never read as markup."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    return Console(file=stream, markup=False, highlight=False, emoji=False, width=None if stream.isatty() else 160)


def note(text: str) -> None:
    """A remark that is no part of the result."""
    print(text, file=sys.stderr)


def print_json(result: Mapping[str, object]) -> None:
    """Prints the command's one object. NaN and infinity, which JSON lacks, become null."""
    print(json.dumps(_plain(result), indent=2), file=_json_stream.get() or sys.stdout, flush=True)
    _json_stream.set(None)


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int | str):
        return value
    return _plain(value.item()) if hasattr(value, "item") else str(value)


def fail(error: TiledslError) -> int:
    """Reports an error without a traceback, and gives the exit status for it."""
    note(f"error: {error}")
    print_error(type(error).__name__, error.cause, error.fix, error.span)
    return error.exit_status


def print_error(kind: str, cause: str, fix: str | None = None, span: Span | None = None) -> None:
    """Under `--json`, prints an error as the command's one object, unless that has been printed."""
    if _json_stream.get() is not None:
        place = {"file": span.file, "line": span.line} if span else {}
        print_json({"error": {"type": kind, "cause": cause, "fix": fix, **place}})
