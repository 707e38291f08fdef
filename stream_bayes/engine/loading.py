"""Filling a worker's memory from the checkpoints and the log."""

from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from stream_bayes.engine.helper import Helper
from stream_bayes.evidence import shards, tallies
from stream_bayes.evidence.hashing import Hashes
from stream_bayes.evidence.records import Tail, in_steps
from stream_bayes.evidence.seen import KINDS, Seen
from stream_bayes.evidence.totals import Stored, Totals, keys_of
from stream_bayes.store import checkpoints
from stream_bayes.store.lease import Lease
from stream_bayes.store.log import damaged, intact, read_log
from stream_bayes.store.progress import State

_STEP_BYTES = 2 << 20
_Unpacked = tuple[Stored | None, list[pl.DataFrame]]


@dataclass(frozen=True)
class Loaded:
    log_bytes: int
    amended: bool
    shard_sizes: dict[int, int]
    segments: dict[str, list[tuple[int, int]]]
    """For each kind of seen hash, each segment's position and time."""
    unpublished: Hashes
    """The campaigns in the log, whose hashes a crash may have left behind."""
    amended_arms: pl.DataFrame | None
    """Some of these may have no evidence left."""


def load(lease: Lease, helper: Helper, state: State, totals: Totals, seen: Seen) -> Loaded:
    sizes = checkpoints.shard_sizes(lease, sorted(state.shards))
    tail = intact(lease, helper.compute(read_log, lease.link, lease.keys, state))
    if not state.progress.log and lease.link.call("XLEN", lease.keys.log):
        raise damaged(lease, lease.keys.log)

    def take_in(unpacking: Future[_Unpacked]) -> None:
        stored, amounts = helper.result(unpacking)
        if stored:
            totals.load(stored)
        if amounts:
            helper.compute(seen.spending.add, pl.concat(amounts))

    # Decompression uses one core, so two threads that are idle as yet take turns at it.
    waiting: list[Future[_Unpacked]] = []
    for turn, group in enumerate(in_steps(sizes.items(), _STEP_BYTES)):
        held = zip(
            map(state.shards.__getitem__, group), checkpoints.read_shards(lease, group), strict=True
        )
        thread = helper.checkpointing if turn % 2 else helper.learning
        waiting.append(thread.submit(partial(_unpacked, list(held), tail)))
        if len(waiting) > 2:
            take_in(waiting.pop(0))
    for each in waiting:
        take_in(each)
    helper.compute(totals.finish_loading)
    segments = {kind: _load_marks(lease, helper, state, tail, kind, seen) for kind in KINDS}
    unpublished = helper.compute(_add_tail, tail, state, totals, seen)
    amended = pl.concat(tail.amended_arms).unique() if tail.amended_arms else None
    if amended is not None:
        unpublished = np.concatenate([keys_of(amended), unpublished])
    return Loaded(tail.size, tail.amends, sizes, segments, unpublished, amended)


def _unpacked(stored: list[tuple[int, bytes]], tail: Tail) -> _Unpacked:
    frames = [each for at, blob in stored for each in tail.shard(blob, at)]
    frames = [live for frame in frames if (live := tallies.live(frame)).height]
    others = [frame for frame in frames if not shards.holds_amounts(frame)]
    amounts = [frame for frame in frames if shards.holds_amounts(frame)]
    return Stored.of(tallies.stack(others)) if others else None, amounts


def _load_marks(
    lease: Lease, helper: Helper, state: State, tail: Tail, kind: str, seen: Seen
) -> list[tuple[int, int]]:
    found, sealed = [], state.sealed.get(kind, 0)
    for _, segment in checkpoints.read_segments(lease.link, lease.keys, kind):
        marks = tail.kept(kind, segment.marks, segment.position)
        helper.compute(seen.add, {kind: marks}, segment.at)
        found.append((segment.position, segment.at))
    if (found[-1][0] if found else state.expired.get(kind, 0)) != sealed:
        raise damaged(lease, lease.keys.seen(kind))
    for segment in tail.segments(kind, sealed, _STEP_BYTES):
        helper.compute(seen.add, {kind: segment.marks}, segment.at)
    return found


def _add_tail(tail: Tail, state: State, totals: Totals, seen: Seen) -> Hashes:
    keys = [np.empty(0, np.uint64)]
    for frame in tail.frames(state.shards):
        if shards.holds_amounts(frame):
            seen.spending.add(frame)
        else:
            keys.append(totals.add(frame))
    return np.concatenate(keys)
