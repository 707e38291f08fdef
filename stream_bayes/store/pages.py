"""One XRANGE reply, read either by hiredis or, for many small entries, as arrays of offsets.

hiredis makes seven Python objects of a plain entry, which takes longer than all else that the
worker does with it. While no value holds a line break, the reply is simply lines, and NumPy finds
them all at once. Every declared length is checked, and any other reply goes to hiredis.
"""

import re
from dataclasses import dataclass
from typing import Any, Protocol

import hiredis
import numpy as np
import pyarrow as pa
from redis import ResponseError

from stream_bayes.events.arrays import as_series
from stream_bayes.events.entries import Entries

_SIZE_SAMPLES = 128
_TAIL_BYTES = 4096
_COUNT = re.compile(rb"\*(\d+)\r\n")
_LAST_ID = re.compile(rb".*\n\*2\r\n\$\d+\r\n(\d{1,20}-\d{1,20})\r\n\*", re.DOTALL)
_LAST_NUMBER = re.compile(rb"\n:(\d+)\r\n\Z")
# The header of a string of each length, as the number that its eight bytes make.
# Longer strings take the last, which matches none.
_HEADER_TEXTS = [*(b"$%d\r\n" % length for length in range(4096)), b"none"]
_HEADERS = np.array(_HEADER_TEXTS, "S8").view("<u8")
_HEADER_MASKS = np.array([b"\xff" * len(text) for text in _HEADER_TEXTS], "S8").view("<u8")


class Page(Protocol):
    count: int
    size: int
    """Roughly, in bytes."""
    last_id: str
    """Known before the entries are, and for a `RawPage` only a guess."""
    largest_ahead: int

    def entries(self) -> Entries: ...


class ParsedPage:
    def __init__(self, rows: list[Any], largest_ahead: int = 0) -> None:
        self._rows, self.count, self.largest_ahead = rows, len(rows), largest_ahead
        self.last_id: str = rows[-1][0].decode() if rows else ""
        sample = rows[:: max(len(rows) // _SIZE_SAMPLES, 1)]
        sampled = sum(sum(map(len, fields)) + 8 * len(fields) for _, fields in sample)
        self.size = sampled * len(rows) // max(len(sample), 1)

    def entries(self) -> Entries:
        return Entries.of(self._rows)


@dataclass
class RawPage:
    reply: memoryview
    count: int
    size: int
    last_id: str
    largest_ahead: int

    def entries(self) -> Entries:
        found = entries_in_lines(self.reply, self.count)
        return Entries.of(_parsed(self.reply)[0]) if found is None else found


def read_page(replies: memoryview) -> Page:
    """From the bytes of an XRANGE reply and of the number that follows it."""
    tail = bytes(replies[-_TAIL_BYTES:])
    count, last, number = _COUNT.match(replies), _LAST_ID.match(tail), _LAST_NUMBER.search(tail)
    if not (count and last and number):
        return ParsedPage(*_parsed(replies))
    reply = replies[: len(replies) - len(number[0]) + 1]
    return RawPage(reply, int(count[1]), len(reply), last[1].decode(), int(number[1]))


def entries_in_lines(reply: memoryview, count: int) -> Entries | None:
    """None unless the reply is exactly: one line, then two arrays' headers and strings an entry."""
    # The padding lets the last header be read as eight bytes, like the others.
    data = np.frombuffer(b"".join([reply, bytes(8)]), np.uint8)
    starts = np.flatnonzero(data == ord("\n"))
    starts += 1
    marks = data.take(starts[:-1])
    dollar = marks == ord("$")
    # A value may begin with a dollar too. If that hides the next header, the counts disagree.
    dollar[1:] &= ~dollar[:-1]
    headers = np.flatnonzero(dollar[:-1])
    # Only an entry's id and its first field come after the header of an array.
    after_array = np.flatnonzero(np.diff(headers, prepend=-2) != 2)
    if len(after_array) != 2 * count or len(marks) != 2 * (len(headers) + count):
        return None
    bounds = np.empty((len(headers), 2), np.int64)
    bounds[:, 0], bounds[:, 1] = starts[1:].take(headers), starts[2:].take(headers) - 2
    lengths = bounds[:, 1] - bounds[:, 0]
    words = np.ndarray(len(reply), "<u8", data, strides=(1,))[starts.take(headers)]
    words &= _HEADER_MASKS.take(lengths, mode="clip")
    if (words != _HEADERS.take(lengths, mode="clip")).any() or lengths.min() < 0:
        return None
    if (marks.take(headers.take(after_array) - 1) != ord("*")).any():
        return None
    # Every second span is a string, and the others are the protocol between them.
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(data)]
    spans = pa.Array.from_buffers(pa.large_binary(), bounds.size - 1, buffers)
    ids = after_array[::2]
    items = np.delete(np.arange(0, bounds.size, 2), ids)
    widths = np.diff(ids, append=len(headers)) - 1
    return Entries(as_series(spans, 2 * ids), as_series(spans, items), widths)


def _parsed(replies: memoryview) -> list[Any]:
    parser = hiredis.Reader()
    parser.feed(bytes(replies))
    found = []
    while (reply := parser.gets()) is not False:
        if isinstance(reply, hiredis.ReplyError):
            raise ResponseError(str(reply))
        if not isinstance(reply, hiredis.PushNotification):
            found.append(reply)
    return found
