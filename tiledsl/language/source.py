"""The source text of a function, from its file or its notebook cell."""

from __future__ import annotations

import functools
import linecache
from types import CodeType


def file_lines(code: CodeType) -> list[str]:
    """The lines of the file that holds `code`, as they were when first asked for; empty if there is no such file.

    A kernel asks when it is defined, so that later edits to its file do not change what is compiled.
    """
    return _lines_for(code, id(code), code.co_filename)


@functools.lru_cache(maxsize=4096)
def _lines_for(code: CodeType, identity: int, file: str) -> list[str]:
    linecache.checkcache(file)
    return linecache.getlines(file)
