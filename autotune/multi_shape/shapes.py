"""Reads a workload: the shapes at which a kernel is called, as CSV or JSON, each with an optional weight."""

from __future__ import annotations

import difflib
import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tiledsl.errors import InputError
from tiledsl.files import MIB, Row, StrPath, Table, column_key, read_json, read_table, read_text

SHAPE_LIMIT = 256
WEIGHT_NAMES = (
    *("weight", "count", "calls", "weights", "counts", "freq", "frequency", "occurrences"),
    *("权重", "次数", "调用次数", "频次", "频率", "占比"),
)

_USUAL_WEIGHTS = WEIGHT_NAMES[:3]  # a heading that is nearly one of these is taken for a slip
_LABELS = ("name", "note", "comment", "名称", "备注")
_TOTALS = ("total", "grandtotal", "sum", "合计", "总计")

Entry = tuple[str, dict[str, Any], Any]  # where it stands, its dims, and its weight or None


@dataclass(frozen=True, slots=True)
class Weighted:
    shape: Mapping[str, int]
    weight: float = 1.0


def given_shapes(shapes: object, dims: Sequence[str], fixed: Mapping[str, int]) -> list[Weighted]:
    """What a caller passes as `shapes`, which is a list or the path of a file."""
    if isinstance(shapes, str | os.PathLike):
        return read_shapes(shapes, dims, fixed)
    return collect(listed_entries(shapes, dims, "shapes"), dims, fixed, "shapes")


def read_shapes(path: StrPath, dims: Sequence[str], fixed: Mapping[str, int]) -> list[Weighted]:
    """Dims that the file lacks come from `fixed`. A shape listed twice has the sum of its weights."""
    is_json = str(path).lower().endswith(".json") or read_text(path, MIB).lstrip()[:1] in ("[", "{")
    return collect(_json_entries(path, dims) if is_json else _csv_entries(path, dims, fixed), dims, fixed, str(path))


def listed_entries(rows: object, dims: Sequence[str], source: str) -> Iterator[Entry]:
    """From a list of mappings, such as `[{"M": 1, "N": 4096, "weight": 30}]`."""
    if not isinstance(rows, list | tuple) or not all(isinstance(row, Mapping) for row in rows):
        raise InputError(f"{source} is not a list of shapes", 'write it like [{"M": 1, "N": 4096, "weight": 30}]')
    for number, row in enumerate(rows, 1):
        where, shape, weight = f"{source}: shape {number}", {}, None
        for key, value in row.items():
            dim = _dim_named(str(key), dims)
            if dim is not None and dim not in shape:
                shape[dim] = value
            elif dim is None and weight is None and column_key(str(key)) in WEIGHT_NAMES:
                weight = math.nan if value is None else value
            elif dim is not None or column_key(str(key)) not in _LABELS:
                fix = f"give each of {', '.join([*dims, 'weight'])} at most once"
                raise InputError(f"{where} has the unknown or repeated key {str(key)[:40]!r}", fix)
        yield where, shape, weight


def collect(entries: Iterator[Entry], dims: Sequence[str], fixed: Mapping[str, int], source: str) -> list[Weighted]:
    weights: dict[tuple[int, ...], float] = {}
    for where, given, weight in entries:
        shape = {**fixed, **given}
        if missing := [dim for dim in dims if dim not in shape]:
            raise InputError(f"{where} lacks {', '.join(missing)}", "add it there, or give it for all with --shape")
        sizes = tuple(_number(shape[dim], f"{where}: {dim}", whole=True) for dim in dims)
        key = tuple(map(int, sizes))
        weights[key] = weights.get(key, 0) + (1 if weight is None else _number(weight, f"{where}: the weight"))
        if len(weights) > SHAPE_LIMIT:
            raise InputError(f"{source} has over {SHAPE_LIMIT} shapes", "keep typical ones; the table covers the rest")
    if not any(weights.values()):
        raise InputError(f"{source} has no shape with a weight above 0", "list at least one")
    return [Weighted(dict(zip(dims, sizes, strict=True)), weight) for sizes, weight in sorted(weights.items())]


def _number(value: Any, what: str, whole: bool = False) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not 0 <= number < 2**53 or (whole and not number.is_integer()):
        raise InputError(f"{what} is {str(value)[:40]!r}", f"give a {'whole ' * whole}number of 0 or more")
    return number


def _dim_named(name: str, dims: Sequence[str]) -> str | None:
    """The dim of exactly this name, else the only one that differs from it just in case or punctuation."""
    alike = [dim for dim in dims if column_key(dim) == column_key(name)]
    return name.strip() if name.strip() in dims else alike[0] if len(alike) == 1 else None


def _json_entries(path: StrPath, dims: Sequence[str]) -> Iterator[Entry]:
    data = read_json(path, MIB)
    if isinstance(data, dict) and [column_key(key) for key in data] == ["shapes"]:
        (data,) = data.values()
    return listed_entries(data, dims, str(path))


def _csv_entries(path: StrPath, dims: Sequence[str], fixed: Mapping[str, int]) -> Iterator[Entry]:
    """Other columns are ignored, and so is a spreadsheet's row of totals. A warning names each, labels apart."""
    with read_table(path, [*dims, *WEIGHT_NAMES], MIB) as table:
        columns = [(dim, at) for at, name in enumerate(table.header) if (dim := _dim_named(name, dims))]
        if len(dict(columns)) < len(columns):
            raise InputError(f"{path} has two columns for one dim", "keep one of them")
        if not columns:
            raise InputError(f"{path} has no column for any dim", f"name its columns {', '.join(dims)}")
        weight_at = table.find(*(name for name in WEIGHT_NAMES if not _dim_named(name, dims)))
        lacking = [dim for dim in dims if dim not in dict(columns)] + list(_USUAL_WEIGHTS) * (weight_at is None)
        for name in (name for name in table.header if not _dim_named(name, dims)):
            if near := difflib.get_close_matches(column_key(name), list(map(column_key, lacking)), 1, 0.7):
                fix = f"call it {near[0]} if that is what it holds, or else something less like it"
                raise InputError(f"{path} has the column {name[:40]!r}, which would be ignored", fix)
        used = [at for _, at in columns] + ([] if weight_at is None else [weight_at])
        rows = list(_without_totals(table, [at for _, at in columns], used))
        unused = (at for at in range(len(table.header)) if at not in used and any(row[at].strip() for _, row in rows))
        headings = [table.header[at][:40] or f"number {at + 1}" for at in unused]
        if ignored := [name for name in headings if column_key(name) not in _LABELS]:
            hint = "; every shape has the same weight unless a column is called weight" * (weight_at is None)
            warnings.warn(f"{path}: these columns are ignored: {', '.join(ignored)}{hint}", stacklevel=2)
        for line, cells in rows:
            filled = [(dim, cells[at]) for dim, at in columns if cells[at].strip() or dim not in fixed]
            shape = {dim: table.integer(cell, line, dim) for dim, cell in filled}
            cell = "" if weight_at is None else cells[weight_at].strip()
            if weight_at is not None and not cell:
                raise InputError(f"{path}:{line}: the weight is empty", "give every shape a weight, or none")
            yield f"{path}:{line}", shape, table.number(cell.removesuffix("%"), line, "weight") if cell else None


def _without_totals(table: Table, dims: list[int], used: list[int]) -> Iterator[Row]:
    """A row called `sum` may be a shape of that name. It is one of totals if it lacks a dim or adds up a column."""

    def number(cell: str) -> float:
        try:
            return table.number(cell.strip().removesuffix("%"), 0, "")
        except InputError:
            return math.nan

    sums, count = dict.fromkeys(used, 0.0), 0
    for line, cells in table.rows:
        values = {at: number(cells[at]) for at in used}
        if label := next((cell.strip() for cell in cells if column_key(cell) in _TOTALS), None):
            adds_up = [math.isclose(values[at], sums[at], rel_tol=1e-3) for at in used]
            # One column proves nothing under a single row, whose sum is that row again.
            if any(math.isnan(values[at]) for at in dims) or (any if count > 1 else all)(adds_up):
                warnings.warn(f"{table.path}:{line}: the row {label!r} is skipped, as one of totals", stacklevel=2)
                continue
            text = f"{table.path}:{line}: the row {label!r} is taken as a shape, since it does not add up those above"
            warnings.warn(text, stacklevel=2)
        sums, count = {at: sums[at] + values[at] for at in used}, count + 1
        yield line, cells
