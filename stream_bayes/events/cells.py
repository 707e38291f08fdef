"""The values found at each path of some messages, whatever form the messages had."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes.events.paths import Conflict

_SHOWN_CHARACTERS = 60
_as_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


def shown(value: object) -> str:
    """A value as a reason quotes it: short, and on one line."""
    if isinstance(value, bytes):
        value = value[: 4 * _SHOWN_CHARACTERS].decode(errors="backslashreplace")
    text = _as_json(value)
    return text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 1] + "…"


def as_text(column: pl.Series) -> pl.Series:
    """Any column as text. A whole number is its digits, even if a float held it."""
    if column.dtype == pl.String:
        return column
    text = column.cast(pl.String)
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text


def lowered(names: pl.Series) -> pl.Series:
    """Few of them differ, and those are mostly in lower case already."""
    different = names.unique()
    return names if different.equals(different.str.to_lowercase()) else names.str.to_lowercase()


@dataclass
class Cells:
    """Text in `values` is trimmed, and null if empty. Other Arrow types stay as they are."""

    height: int
    values: dict[str, pl.Series] = field(default_factory=dict)
    faults: dict[str, dict[int, tuple[str, str]]] = field(default_factory=dict)
    """By path and row, a value that no event field can take: as shown, and what is wrong."""
    unreadable: dict[int, str] = field(default_factory=dict)
    """By row, why there is no message to take values from."""
    blank: list[int] = field(default_factory=list)
    """Rows that are empty lines, and so no messages."""

    def add_objects(self, found: Iterable[tuple[str, list[Any]]]) -> None:
        for path, values in found:
            self.add(path, self.texts(path, values))

    def texts(self, path: str, values: list[Any], first_row: int = 0) -> pl.Series:
        """Values of any kind as a column for `add`, with their faults noted."""
        kinds = set(map(type, values)) - {type(None)}
        if not kinds <= {int, str}:
            values = [self._text(path, row, each) for row, each in enumerate(values, first_row)]
        elif int in kinds:
            values = [None if each is None else str(each) for each in values]
        return pl.Series(values, dtype=pl.String)

    def add(self, path: str, column: pl.Series) -> None:
        if column.dtype == pl.Binary:
            try:
                column = column.cast(pl.String)
            except pl.exceptions.ComputeError:
                return self.add_objects([(path, column.to_list())])
        if column.null_count() == len(column):
            return None
        if column.dtype == pl.String:
            column = column.str.strip_chars()
            if (empty := column == "").any():
                column = column.set(empty.fill_null(False), None)
        if path in self.values:
            column = self._merged(path, as_text(self.values[path]), as_text(column))
        self.values[path] = column
        return None

    def has(self, path: str, row: int) -> bool:
        return path in self.values and self.values[path][row] is not None

    def rows(self, numbers: Iterable[int]) -> NDArray[np.bool_]:
        mask = np.zeros(self.height, dtype=bool)
        mask[list(numbers)] = True
        return mask

    def _merged(self, path: str, one: pl.Series, other: pl.Series) -> pl.Series:
        for row in (one != other).fill_null(False).arg_true():
            self._text(path, row, Conflict(one[row], other[row]))
        return one.fill_null(other)

    def _text(self, path: str, row: int, value: object) -> str | None:
        if value is None or isinstance(value, str):
            return value
        if isinstance(value, bool):
            return "true" if value else "false"
        if isinstance(value, bytes):
            try:
                return value.decode()
            except UnicodeDecodeError:
                fault = shown(value), "it must be UTF-8"
        elif isinstance(value, Conflict):
            fault = f"both {shown(value.one)} and {shown(value.other)}", "it must be given once"
        elif isinstance(value, dict | list):
            if value:
                self.faults.setdefault(path, {})[row] = shown(value), "it must be text or a number"
            # A filter may still search it.
            return _as_json(value) if value else None
        else:
            return str(value).removesuffix(".0")
        self.faults.setdefault(path, {})[row] = fault
        return fault[0]
