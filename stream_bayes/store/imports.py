"""How much of each file has been sent. These records never expire."""

import msgspec
from redis import Redis

from stream_bayes.store.keys import Keys
from stream_bayes.store.link import Link, pairs

BACKLOG_BYTES = 64 << 20


class Import(msgspec.Struct, frozen=True):
    """One file's contents, read in one way."""

    fingerprint: str
    """Of the events that it yields."""
    pairs: list[int]
    """Hashes of some of its (campaign, event) pairs."""
    events: list[str]
    variant: str | None
    """The one that all its events were given, if any."""
    at: float
    sent: int = 0
    """How many of the file's messages have been dealt with."""
    finished: bool = False


class Imports:
    def __init__(self, redis: Redis, keys: Keys) -> None:
        self._redis, self._keys = redis, keys

    def of(self, content: str) -> list[Import]:
        with Link(self._redis) as link:
            stored = pairs(link.call("HGETALL", self._keys.imported(content)))
        return [msgspec.json.decode(record, type=Import) for record in stored.values()]

    def has_room(self, entry_bytes: int) -> bool:
        # The worker trims this stream as it counts, so its length is the backlog.
        with Link(self._redis) as link:
            return bool(link.call("XLEN", self._keys.imports) * entry_bytes < BACKLOG_BYTES)

    def advance(self, content: str, record: Import, sent: int, payload: bytes) -> Import:
        """Add an entry, unless another run has got further. Returns the record as it now is."""
        return self._replace(content, record, msgspec.structs.replace(record, sent=sent), payload)

    def finish(self, content: str, record: Import) -> None:
        self._replace(content, record, msgspec.structs.replace(record, finished=True), b"")

    def _replace(self, content: str, old: Import, new: Import, payload: bytes) -> Import:
        keys = [self._keys.imported(content), self._keys.imports]
        with Link(self._redis) as link:
            stored = link.run(
                "import", keys, [old.fingerprint, old.sent, msgspec.json.encode(new), payload]
            )
        return msgspec.json.decode(stored, type=Import)
