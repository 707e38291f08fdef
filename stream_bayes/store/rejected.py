"""Rejected messages, kept in compressed batches so that a flood of them is cheap."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import msgspec

from stream_bayes.events.rejection import Rejection
from stream_bayes.store.keys import Keys
from stream_bayes.store.link import Link, pairs

_BATCH_MESSAGES = 10_000


class Origin(msgspec.Struct, frozen=True):
    """How some messages were being read when they were rejected."""

    stream: str
    revision: str
    user_paths: tuple[str, ...]


@dataclass(frozen=True)
class RejectedBatch:
    id: str
    origin: Origin
    count: int
    packed: bytes

    @cached_property
    def messages(self) -> list[Rejection]:
        return msgspec.msgpack.decode(zlib.decompress(self.packed), type=list[Rejection])


def pack(rejections: list[Rejection]) -> list[tuple[int, bytes]]:
    starts = range(0, len(rejections), _BATCH_MESSAGES)
    batches = (rejections[start : start + _BATCH_MESSAGES] for start in starts)
    return [(len(batch), zlib.compress(msgspec.msgpack.encode(batch), 1)) for batch in batches]


def oldest(link: Link, keys: Keys, through: str) -> RejectedBatch | None:
    found = link.call("XRANGE", keys.rejected, "-", through, "COUNT", 1)
    return _batch(*found[0]) if found else None


def newest_first(link: Link, keys: Keys) -> Iterator[RejectedBatch]:
    end = "+"
    while found := link.call("XREVRANGE", keys.rejected, end, "-", "COUNT", 1):
        batch = _batch(*found[0])
        yield batch
        end = f"({batch.id}"


def _batch(entry: bytes, items: list[bytes]) -> RejectedBatch:
    fields = pairs(items)
    origin = msgspec.json.decode(fields[b"origin"], type=Origin)
    return RejectedBatch(entry.decode(), origin, int(fields[b"count"]), fields[b"messages"])
