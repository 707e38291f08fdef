"""Moving the log into checkpoints."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from typing import Any

import polars as pl

from stream_bayes.engine.helper import Helper
from stream_bayes.engine.loading import Loaded
from stream_bayes.evidence import shards, tallies
from stream_bayes.evidence.records import Record, Tail, in_steps
from stream_bayes.evidence.seen import KINDS
from stream_bayes.store import checkpoints
from stream_bayes.store.lease import Lease, read_state

SMALLEST_LOG_BYTES = 8 << 20
_STEP_BYTES = 1 << 20
_BYTES_PER_NEW_TALLY = 32

_Steps = Generator[Future[Any] | None]


class Checkpointer:
    """A checkpoint is taken in steps between batches, and is sound if stopped after any."""

    def __init__(
        self, lease: Lease, helper: Helper, loaded: Loaded, clock: Callable[[], float]
    ) -> None:
        self._lease, self._helper, self._clock = lease, helper, clock
        self._sizes, self._segments = loaded.shard_sizes, loaded.segments
        self._records = loaded.records
        self._log_bytes = sum(record.size for record in self._records)
        self._amended = any(record.amendment for record in self._records)
        self._steps: Iterator[Future[Any] | None] | None = None
        self._awaited: Future[Any] | None = None

    def append(self, record: Record) -> None:
        self._records.append(record)
        self._log_bytes += record.size

    @property
    def busy(self) -> bool:
        # The log grows with the shards, so that rewriting them costs a fixed share of the work.
        due = self._log_bytes >= max(SMALLEST_LOG_BYTES, sum(self._sizes.values()) // 4)
        return self._steps is not None or due or self._amended

    def step(self, *, wait: bool = False) -> None:
        if self._steps is None:
            if not self.busy:
                return
            self._steps = self._checkpoint(self._records)
            self._records, self._log_bytes, self._amended = [], 0, False
        if wait and self._awaited:
            self._helper.result(self._awaited)
        if self._awaited is None or self._awaited.done():
            try:
                self._awaited = next(self._steps)
            except StopIteration:
                self._steps = self._awaited = None

    def expire(self, cutoffs: dict[str, int]) -> None:
        for kind, cutoff in cutoffs.items():
            segments = self._segments[kind]
            while segments and segments[0][1] < cutoff:
                checkpoints.expire_segments(self._lease, kind, segments.pop(0)[0])

    def _checkpoint(self, records: list[Record]) -> _Steps:
        lease, position = self._lease, records[-1].position
        # It says how far an earlier checkpoint got before it was stopped.
        state = read_state(lease.link, lease.keys)
        yield (gathering := self._helper.checkpointing.submit(Tail, records))
        tail = gathering.result()
        if tail.removes_users:
            yield from self._purge(tail)
        for kind in KINDS:
            for segment in tail.segments(kind, state.sealed.get(kind, 0), _STEP_BYTES):
                checkpoints.write_segment(lease, segment)
                self._segments[kind].append((segment.position, segment.at))
                yield None
        yield from self._rewrite_shards(tail, state.shards, position)
        checkpoints.trim_log(lease, state.trimmed, position)

    def _purge(self, tail: Tail) -> _Steps:
        for entry, segment in checkpoints.read_segments(
            self._lease.link, self._lease.keys, "users"
        ):
            kept = tail.kept("users", segment.marks, segment.position)
            if len(kept) < len(segment.marks):
                checkpoints.replace_segment(self._lease, entry, segment, kept)
            yield None

    def _rewrite_shards(self, tail: Tail, held: dict[int, int], position: int) -> _Steps:
        now, background = self._clock(), self._helper.checkpointing
        yield (splitting := background.submit(lambda: shards.by_shard(tail.frames(held), now)))
        new = splitting.result()
        sizes = {
            number: self._sizes.get(number, 0) for number in (*new, *tail.amended_shards(held))
        }
        for number, part in new.items():
            sizes[number] += part.height * _BYTES_PER_NEW_TALLY
        for group in in_steps(sizes.items(), _STEP_BYTES):
            old = [number for number in group if number in held]
            stored = zip(
                map(held.__getitem__, old), checkpoints.read_shards(self._lease, old), strict=True
            )
            parts = [new[number] for number in group if number in new]
            yield (merging := background.submit(_merge, list(stored), parts, tail, now))
            merged = dict.fromkeys(group, b"") | merging.result()
            checkpoints.write_shards(self._lease, position, merged)
            self._sizes |= {number: len(blob) for number, blob in merged.items()}


def _merge(
    stored: list[tuple[int, bytes]], new: list[pl.DataFrame], tail: Tail, now: float
) -> dict[int, bytes]:
    old = [tail.amended(frame, at) for at, blob in stored for frame in shards.decoded(blob)]
    return {n: tallies.to_bytes(frame) for n, frame in shards.by_shard([*old, *new], now).items()}
