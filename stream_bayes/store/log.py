"""The log: one record of new evidence for each commit, kept until a checkpoint holds it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from stream_bayes.errors import StateError
from stream_bayes.evidence import tallies
from stream_bayes.evidence.seen import KINDS, MARK, Marks
from stream_bayes.store.lease import Lease
from stream_bayes.store.progress import State, entry_order
from stream_bayes.store.reader import Reader


@dataclass(frozen=True)
class Record:
    position: int
    at: int
    """The worker's time, in seconds, from which its marks age."""
    tallies: pl.DataFrame | None
    marks: dict[str, Marks]
    amounts: pl.DataFrame | None
    size: int = 0
    """Bytes in Redis."""

    def encode(self) -> list[bytes]:
        fields = [b"at", b"%d" % self.at]
        for name, frame in ((b"tallies", self.tallies), (b"amounts", self.amounts)):
            fields += [] if frame is None else [name, tallies.to_bytes(frame)]
        for kind, marks in self.marks.items():
            fields += [kind.encode(), marks.tobytes()]
        return fields

    @classmethod
    def decode(cls, position: int, fields: dict[str, bytes]) -> Self:
        frame, amounts = (
            tallies.from_bytes(fields[name]) if name in fields else None
            for name in ("tallies", "amounts")
        )
        marks = {kind: np.frombuffer(fields[kind], MARK) for kind in KINDS if kind in fields}
        return cls(
            position, int(fields["at"]), frame, marks, amounts, sum(map(len, fields.values()))
        )


def read_positions(lease: Lease, stream: str) -> Iterator[tuple[int, dict[str, bytes]]]:
    """Every entry of one of our own streams, whose ids are positions in the log."""
    with lease.link.sibling() as link:
        reader = Reader(link, {stream: "0-0"})
        while entries := reader.read().get(stream):
            for entry, items in entries.rows(np.arange(len(entries))):
                lease.keep()
                names = map(bytes.decode, items[::2])
                yield entry_order(entry.decode())[0], dict(zip(names, items[1::2], strict=True))


def read_log(lease: Lease, state: State) -> list[Record]:
    records = [Record.decode(*found) for found in read_positions(lease, lease.keys.log)]
    expected = range(state.trimmed + 1, state.progress.log + 1)
    if [record.position for record in records] != list(expected):
        raise damaged(lease, lease.keys.log)
    return records


def damaged(lease: Lease, key: str) -> StateError:
    # If another worker has taken over, what was read is merely out of date.
    lease.renew()
    return StateError(
        f"{key} does not hold what {lease.keys.state} says it should, so the counts cannot be"
        " trusted. It was deleted, evicted or changed; restore Redis from a backup."
    )
