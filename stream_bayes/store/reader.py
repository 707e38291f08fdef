"""Reading streams by cursor, in calls that never hold Redis for long."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stream_bayes.events.entries import Entries
from stream_bayes.store.link import Argument, Link

_CALL_BYTES, _CALL_ENTRIES = 4 << 20, 10_000
_BATCH_BYTES, _BATCH_ENTRIES = 32 << 20, 100_000
_FIRST_COUNT, _UNCHECKED_COUNT = 8, 32
_SIZE_SAMPLES = 128


class Reader:
    """Runs ahead of the commits, so it is thrown away whenever the cursors are reloaded."""

    def __init__(self, link: Link, cursors: dict[str, str]) -> None:
        self._link = link
        self._cursors = {stream.encode(): entry.encode() for stream, entry in cursors.items()}
        self._count = _FIRST_COUNT
        self.behind = False
        """Whether the last read left entries waiting. If so, the next call is on its way."""

    def read(self, wait: float = 0) -> dict[str, Entries]:
        """A batch of entries for each stream that has any, after waiting up to `wait` seconds."""
        runs: dict[bytes, list[Entries]] = {}
        size = count = 0
        if not self.behind:
            self._ask(wait)
        with _no_garbage_collection():
            while size < _BATCH_BYTES and count < _BATCH_ENTRIES:
                reply = dict(self._link.receive(wait) or ())
                size += self._advance(reply)
                if self.behind:
                    self._ask(0)
                for stream, rows in reply.items():
                    runs.setdefault(stream, []).append(Entries.of(rows))
                    count += len(rows)
                    rows.clear()
                if not self.behind:
                    break
        return {stream.decode(): Entries.joined(each) for stream, each in runs.items()}

    def _advance(self, reply: dict[bytes, list[Any]]) -> int:
        """Move past a reply and choose the size of the next. Returns about how large it was."""
        most = max(map(len, reply.values()), default=0)
        self.behind = most >= self._count
        entry_bytes = {stream: _entry_size(rows) for stream, rows in reply.items() if rows}
        for stream in entry_bytes:
            self._cursors[stream] = reply[stream][-1][0]
        wanted = max(4 * most if self.behind else 2 * most, _FIRST_COUNT)
        room = _CALL_BYTES // (sum(entry_bytes.values()) or 1)
        self._count = max(min(wanted, room, _CALL_ENTRIES // max(len(reply), 1)), 1)
        return sum(each * len(reply[stream]) for stream, each in entry_bytes.items())

    def _ask(self, wait: float) -> None:
        streams, cursors = list(self._cursors), list(self._cursors.values())
        if self._count > _UNCHECKED_COUNT:
            # A count that suits plain entries would fetch gigabytes if batches came next.
            largest = self._link.run("peek", [stream.decode() for stream in streams], cursors)
            self._count = max(min(self._count, 2 * _CALL_BYTES // max(largest, 1)), 1)
        block: list[Argument] = ["BLOCK", max(round(wait * 1000), 1)] if wait > 0 else []
        self._link.send("XREAD", "COUNT", self._count, *block, "STREAMS", *streams, *cursors)


def _entry_size(rows: list[Any]) -> int:
    sample = rows[:: max(len(rows) // _SIZE_SAMPLES, 1)]
    return sum(sum(map(len, fields)) + 8 * len(fields) for _, fields in sample) // len(sample)


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """A reply is two lists an entry. Searching them for cycles takes longer than reading them."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
