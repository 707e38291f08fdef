"""Rejected messages, kept in compressed batches so that a flood of them is cheap."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Self

import msgspec
from msgspec.structs import replace

from stream_bayes.events.rejection import Rejection, stray_reason
from stream_bayes.store.keys import Keys
from stream_bayes.store.link import Link, pairs

_BATCH_MESSAGES = 10_000


class Origin(msgspec.Struct, frozen=True):
    """How some messages were being read when they were rejected."""

    stream: str
    revision: str
    user_paths: tuple[str, ...]
    home: int | None = None
    """The partition that they belong to, if that was all that was wrong with them."""


@dataclass(frozen=True)
class RejectedBatch:
    id: str
    origin: Origin
    count: int
    packed: bytes

    @cached_property
    def messages(self) -> list[Rejection]:
        return msgspec.msgpack.decode(zlib.decompress(self.packed), type=list[Rejection])

    @property
    def fingerprint(self) -> str:
        # Two streams may give the same id to equal messages.
        return sha256(self.origin.stream.encode() + self.packed).hexdigest()[:32]

    @classmethod
    def of(cls, origin: Origin, messages: list[Rejection]) -> Self:
        return cls("", origin, len(messages), zlib.compress(msgspec.msgpack.encode(messages), 1))

    def encode(self) -> dict[str, bytes]:
        origin = msgspec.json.encode(self.origin)
        return {"origin": origin, "count": b"%d" % self.count, "messages": self.packed}

    @classmethod
    def decode(cls, id: str, fields: Mapping[str, bytes]) -> Self:
        origin = msgspec.json.decode(fields["origin"], type=Origin)
        return cls(id, origin, int(fields["count"]), fields["messages"])


def pack(rejections: list[Rejection], origin: Origin, partitions: int) -> list[RejectedBatch]:
    """Strays are in batches of their own, so that a replay can send each on whole."""
    homes = {stray_reason(number): number for number in range(partitions)}
    by_home: dict[int | None, list[Rejection]] = {}
    for each in rejections:
        by_home.setdefault(homes.get(each.reason), []).append(each)
    return [
        RejectedBatch.of(replace(origin, home=home), own[start : start + _BATCH_MESSAGES])
        for home, own in by_home.items()
        for start in range(0, len(own), _BATCH_MESSAGES)
    ]


def oldest(link: Link, keys: Keys, through: str, start: str = "-") -> RejectedBatch | None:
    found = link.call("XRANGE", keys.rejected, start, through, "COUNT", 1)
    return _batch(*found[0]) if found else None


def newest_first(link: Link, keys: Keys) -> Iterator[RejectedBatch]:
    end = "+"
    while found := link.call("XREVRANGE", keys.rejected, end, "-", "COUNT", 1):
        batch = _batch(*found[0])
        yield batch
        end = f"({batch.id}"


def _batch(entry: bytes, items: list[bytes]) -> RejectedBatch:
    fields = {name.decode(): value for name, value in pairs(items).items()}
    return RejectedBatch.decode(entry.decode(), fields)
