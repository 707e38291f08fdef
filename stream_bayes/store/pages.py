"""One XRANGE reply, and what the reader must know of it before it is unpacked."""

import re
from dataclasses import dataclass
from typing import Any, Protocol

import hiredis
from redis import ResponseError

from stream_bayes.events.entries import BULKY_BYTES, Entries
from stream_bayes.store.unpacking import batch_rows, unpack

FEWEST_TO_UNPACK = 400
"""Below this, hiredis is done before NumPy has begun."""
_SIZE_SAMPLES = 128
_TAIL_BYTES = 4096
_COUNT = re.compile(rb"\*(\d+)\r\n")
_LAST_ID = re.compile(rb".*\n\*2\r\n\$\d+\r\n(\d{1,19}-\d{1,19})\r\n\*", re.DOTALL)
_LAST_NUMBER = re.compile(rb"\n:(\d+)\r\n\Z")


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
        found = unpack(self.reply, self.count) if self.count >= FEWEST_TO_UNPACK else None
        return Entries.of(_parsed(self.reply)[0]) if found is None else found


def read_page(replies: memoryview) -> Page:
    """From the bytes of an XRANGE reply and of any number that follows it."""
    tail = bytes(replies[-_TAIL_BYTES:])
    count, last, number = _COUNT.match(replies), _LAST_ID.match(tail), _LAST_NUMBER.search(tail)
    if count and len(replies) > BULKY_BYTES * int(count[1]) > 0:
        rows, rest = batch_rows(replies)
        return ParsedPage(rows, *_parsed(rest))
    if not (count and last and number):
        return ParsedPage(*_parsed(replies))
    reply = replies[: len(replies) - len(number[0]) + 1]
    return RawPage(reply, int(count[1]), len(reply), last[1].decode(), int(number[1]))


def _parsed(replies: memoryview) -> list[Any]:
    parser = hiredis.Reader()
    parser.feed(replies)  # type: ignore[arg-type]
    found = []
    while (reply := parser.gets()) is not False:
        if isinstance(reply, hiredis.ReplyError):
            raise ResponseError(str(reply))
        if not isinstance(reply, hiredis.PushNotification):
            found.append(reply)
    return found
