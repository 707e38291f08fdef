"""Loading the stored evidence, and moving the log into checkpoints."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from itertools import groupby
from typing import Any, TypeVar

import numpy as np
import polars as pl

from stream_bayes.engine.helper import Helper
from stream_bayes.evidence import shards, tallies
from stream_bayes.evidence.hashing import Hashes
from stream_bayes.evidence.seen import KINDS, Seen
from stream_bayes.evidence.totals import Totals
from stream_bayes.store import checkpoints
from stream_bayes.store.checkpoints import Segment
from stream_bayes.store.lease import Lease
from stream_bayes.store.log import Record, damaged, read_log
from stream_bayes.store.progress import State

T = TypeVar("T")

SMALLEST_LOG_BYTES = 8 << 20
_STEP_BYTES = 1 << 20
_BYTES_PER_NEW_TALLY = 32
# A segment ages from its newest hash, so it spans little time.
_SEGMENT_SECONDS = 600


class Checkpointer:
    """A checkpoint is taken in steps between batches, and is sound if stopped after any."""

    def __init__(
        self, lease: Lease, helper: Helper, state: State, clock: Callable[[], float]
    ) -> None:
        self._lease, self._helper, self._state, self._clock = lease, helper, state, clock
        self._trimmed = state.trimmed
        self._sizes = checkpoints.shard_sizes(lease, sorted(state.shards))
        self._segments: dict[str, list[tuple[int, int]]] = {kind: [] for kind in KINDS}
        self._records: list[Record] = []
        self._log_bytes = 0
        self._steps: Iterator[Future[Any] | None] | None = None
        self._awaited: Future[Any] | None = None

    def load(self, totals: Totals, seen: Seen) -> Hashes:
        """Fill both from the checkpoints and the log. Returns the campaigns in the log."""
        for group in _in_steps(self._sizes.items()):
            stored = checkpoints.read_shards(self._lease, group)
            self._helper.compute(_add_shards, totals, seen, stored)
        for kind in KINDS:
            self._load_segments(kind, seen)
        for record in read_log(self._lease, self._state):
            self.append(self._not_yet_held(record))
            seen.add(self._records[-1].marks, record.at, self._records[-1].amounts)
            self._lease.keep()
        frames = [record.tallies for record in self._records if record.tallies is not None]
        if not frames:
            return np.empty(0, np.uint64)
        return self._helper.compute(lambda: totals.add(tallies.add(frames, tallies.SERIES)))

    def append(self, record: Record) -> None:
        self._records.append(record)
        self._log_bytes += record.size

    @property
    def busy(self) -> bool:
        # The log grows with the shards, so that rewriting them costs a fixed share of the work.
        due = self._log_bytes >= max(SMALLEST_LOG_BYTES, sum(self._sizes.values()) // 4)
        return self._steps is not None or due

    def step(self, *, wait: bool = False) -> None:
        if self._steps is None:
            if not self.busy:
                return
            self._steps = self._checkpoint(self._records)
            self._records, self._log_bytes = [], 0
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

    def _checkpoint(self, records: list[Record]) -> Generator[Future[Any] | None]:
        position, now = records[-1].position, self._clock()
        for kind in KINDS:
            for segment in _segments(kind, records):
                checkpoints.write_segment(self._lease, segment)
                self._segments[kind].append((segment.position, segment.at))
                yield None
        both = (each for record in records for each in (record.tallies, record.amounts))
        if frames := [frame for frame in both if frame is not None]:
            yield (splitting := self._helper.checkpointing.submit(shards.by_shard, frames, now))
            new = splitting.result()
            sizes = {
                n: self._sizes.get(n, 0) + part.height * _BYTES_PER_NEW_TALLY
                for n, part in new.items()
            }
            for group in _in_steps(sizes.items()):
                stored = checkpoints.read_shards(
                    self._lease, [n for n in group if n in self._sizes]
                )
                yield (
                    merging := self._helper.checkpointing.submit(
                        _merge, stored, [new[n] for n in group], now
                    )
                )
                checkpoints.write_shards(self._lease, position, merging.result())
                self._sizes |= {number: len(blob) for number, blob in merging.result().items()}
        checkpoints.trim_log(self._lease, self._trimmed, position)
        self._trimmed = position

    def _load_segments(self, kind: str, seen: Seen) -> None:
        reached = self._state.expired.get(kind, 0)
        for segment in checkpoints.read_segments(self._lease, kind):
            self._helper.compute(seen.add, {kind: segment.marks}, segment.at)
            self._segments[kind].append((segment.position, segment.at))
            reached = segment.position
        if reached != self._state.sealed.get(kind, 0):
            raise damaged(self._lease, self._lease.keys.seen(kind))

    def _not_yet_held(self, record: Record) -> Record:
        """Without what an unfinished checkpoint has already taken from it."""
        state, at = self._state, record.position
        ahead = [number for number, position in state.shards.items() if position >= at]
        frame, amounts = (shards.outside(each, ahead) for each in (record.tallies, record.amounts))
        marks = {
            kind: each for kind, each in record.marks.items() if state.sealed.get(kind, 0) < at
        }
        return replace(record, tallies=frame, marks=marks, amounts=amounts)


def _in_steps(sizes: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    group: list[T] = []
    total = 0
    for item, size in sizes:
        if group and total + size > _STEP_BYTES:
            yield group
            group, total = [], 0
        group.append(item)
        total += size
    if group:
        yield group


def _segments(kind: str, records: list[Record]) -> Iterator[Segment]:
    marked = (record for record in records if kind in record.marks)
    for _, period in groupby(marked, lambda record: record.at // _SEGMENT_SECONDS):
        for group in _in_steps((record, record.marks[kind].nbytes) for record in period):
            marks = np.concatenate([record.marks[kind] for record in group])
            yield Segment(kind, group[-1].position, max(record.at for record in group), marks)


def _add_shards(totals: Totals, seen: Seen, stored: list[bytes]) -> None:
    frames = list(map(tallies.from_bytes, stored))
    if amounts := [frame for frame in frames if shards.holds_amounts(frame)]:
        seen.spending.add(pl.concat(amounts))
    if others := [frame for frame in frames if not shards.holds_amounts(frame)]:
        totals.add(tallies.add(others, tallies.SERIES))


def _merge(stored: list[bytes], new: list[pl.DataFrame], now: float) -> dict[int, bytes]:
    merged = shards.by_shard([*map(tallies.from_bytes, stored), *new], now)
    return {number: tallies.to_bytes(frame) for number, frame in merged.items()}
