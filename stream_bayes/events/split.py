"""Sorting entries by the form of their messages: flat, JSON or Arrow."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from stream_bayes.events.arrow_messages import ArrowRows
from stream_bayes.events.arrow_stream import FILE_MARK, STREAM_MARK, open_table
from stream_bayes.events.entries import Entries, Value
from stream_bayes.events.json_messages import JsonLines, are_lines, as_lines
from stream_bayes.events.limits import (
    MAX_ENTRY_BYTES,
    MAX_ENTRY_MESSAGES,
    MAX_EXPANDED_BYTES,
    TooMuch,
    Unreadable,
)
from stream_bayes.events.messages import Messages, Table
from stream_bayes.events.source import Source

_MOST_MESSAGES = 2 * MAX_ENTRY_MESSAGES
_NOT_BLANK = re.compile(rb"\S")


@dataclass
class Split:
    groups: list[Messages] = field(default_factory=list)
    unreadable: dict[int, str] = field(default_factory=dict)
    """By entry, why its payload cannot be taken apart. Each counts as one message."""


_in_advance: WeakKeyDictionary[Entries, Split] = WeakKeyDictionary()


def split_in_advance(entries: Entries, source: Source) -> None:
    """Do now, on a thread with time to spare, what `split` will be asked for."""
    # Whatever fails here will fail again there, where it is dealt with.
    with suppress(Exception):
        _in_advance[entries] = split(entries, source)


def split(entries: Entries, source: Source) -> Split:
    if result := _in_advance.pop(entries, None):
        return result
    result = Split()
    flat, sorter = np.ones(len(entries), dtype=bool), _Sorter(source)
    if found := entries.field(source.payload):
        payloads, *others = found
        for other in others:
            flat[other.owners] = False
            reason = f"{source.payload} must be given once"
            result.unreadable |= dict.fromkeys(other.owners.tolist(), reason)
        payloads = payloads.filter(flat[payloads.owners])
        if not (entries.is_bulky or source.items) and (lone := are_lines(payloads.values)).any():
            (owners, lines), payloads = payloads.filter(lone), payloads.filter(~lone)
            flat[owners] = False
            result.groups.append(JsonLines([("", lines)], owners, np.ones_like(owners)))
        for index, payload in payloads.items():
            if _NOT_BLANK.search(payload):
                flat[index] = False
                try:
                    sorter.take(index, payload)
                except Unreadable as error:
                    result.unreadable[index] = f"{source.payload} {error}"
    if flat.any():
        result.groups.insert(0, Table.of_flat(entries, np.flatnonzero(flat), source.paths))
    result.groups += sorter.groups()
    if len(entries) > 1 and sum(map(len, result.groups)) > _MOST_MESSAGES:
        raise TooMuch
    return result


class _Sorter:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._lines: dict[int, bytes] = {}
        self._tables: dict[bytes, dict[int, pa.Table]] = {}
        self._expanded = 0

    def take(self, index: int, payload: Value) -> None:
        if len(payload) > MAX_ENTRY_BYTES:
            raise Unreadable(f"is {len(payload):,} bytes; the limit is {MAX_ENTRY_BYTES >> 20} MB")
        if payload[: len(STREAM_MARK)] == STREAM_MARK:
            self._take_arrow(index, payload)
        elif payload[: len(FILE_MARK)] == FILE_MARK:
            raise Unreadable("is an Arrow file; it must be in the Arrow IPC stream format")
        else:
            lines = as_lines(bytes(payload), self._source.items)
            if len(lines) > MAX_ENTRY_MESSAGES and lines.count(b"\n") > MAX_ENTRY_MESSAGES:
                raise Unreadable(f"holds more than the limit of {MAX_ENTRY_MESSAGES:,} messages")
            self._lines[index] = lines

    def _take_arrow(self, index: int, payload: Value) -> None:
        if self._expanded > MAX_EXPANDED_BYTES:
            raise TooMuch
        table, size = open_table(payload, self._source.paths)
        self._expanded += size + table.num_rows
        if table.num_rows:
            self._tables.setdefault(table.schema.serialize().to_pybytes(), {})[index] = table

    def groups(self) -> list[Messages]:
        groups: list[Messages] = [
            ArrowRows.of(list(tables.values()), np.array(list(tables)), self._source.paths)
            for tables in self._tables.values()
        ]
        if self._lines:
            groups.append(JsonLines.of(list(self._lines.values()), np.array(list(self._lines))))
        return groups
