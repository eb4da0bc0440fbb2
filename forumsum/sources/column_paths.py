"""Dotted paths in column flags, such as `queries.0.answer` or `author.name`."""

import contextlib
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import msgspec

from forumsum.sources.columns import find_column, flagged_columns
from forumsum.sources.options import ReadOptions
from forumsum.sources.rows import Row

_MISSING = object()


def expand_rows(rows: Iterator[Row], options: ReadOptions) -> Iterator[Row]:
    """The same rows, with a column for each path that a flag names."""
    paths = [name for name in flagged_columns(options).values() if "." in name or "[" in name]
    return ((place, expand_paths(row, paths)) for place, row in rows) if paths else rows


def expand_paths(row: Any, paths: Collection[str]) -> Any:
    """A copy of `row` with each path that it has as a key. A column with that very name takes precedence."""
    if not isinstance(row, Mapping):
        return row
    values = {path: _resolve_path(row, re.findall(r"[^.\[\]*]+", path)) for path in paths if path not in row}
    return {**row, **{path: value for path, value in values.items() if value is not _MISSING}}


def _resolve_path(value: Any, steps: list[str]) -> Any:
    """A number indexes a list, and a name applies to each of its items."""
    if not steps:
        return value
    if isinstance(value, str) and value.startswith(("{", "[")):  # JSON in a CSV cell.
        with contextlib.suppress(ValueError, RecursionError):
            value = msgspec.json.decode(value)
    if isinstance(value, Mapping):
        key = find_column(value, steps[0])
        return _MISSING if key is None else _resolve_path(value[key], steps[1:])
    if not isinstance(value, list | tuple):
        return _MISSING
    if re.fullmatch(r"-?\d{1,9}", steps[0]):
        index = int(steps[0])
        return _resolve_path(value[index], steps[1:]) if -len(value) <= index < len(value) else _MISSING
    resolved = (_resolve_path(item, steps) for item in value)
    return [item for item in resolved if item is not _MISSING] or _MISSING
