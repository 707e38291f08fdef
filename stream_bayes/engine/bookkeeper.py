"""Turning entries and commands into commits."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from msgspec.structs import replace as revise
from polars.exceptions import PanicException

from stream_bayes.config import Config
from stream_bayes.engine import upkeep
from stream_bayes.engine.helper import Helper
from stream_bayes.engine.notebook import Notebook
from stream_bayes.events.decode import Decoder
from stream_bayes.events.entries import Entries
from stream_bayes.events.limits import TooMuch
from stream_bayes.events.rejection import Rejection
from stream_bayes.events.rows import reject_whole
from stream_bayes.evidence.admission import Admission
from stream_bayes.evidence.coverage import Replacing
from stream_bayes.evidence.fold import Change, fold
from stream_bayes.evidence.ledger import Ledger
from stream_bayes.evidence.records import Record
from stream_bayes.evidence.seen import Seen
from stream_bayes.evidence.totals import Totals
from stream_bayes.store import control, imports, rejected
from stream_bayes.store.commit import Commit
from stream_bayes.store.layout import Partition
from stream_bayes.store.lease import Lease
from stream_bayes.store.progress import Cursor, Progress, entry_order
from stream_bayes.store.rejected import Origin
from stream_bayes.store.streams import source_of, sources_by_stream

log = logging.getLogger("stream_bayes")

# Redis is held for about 5 ms by each megabyte of a script's arguments.
_COMMIT_BYTES = 6 << 20

Advance = Callable[[Commit, Entries], Commit]
"""Adds to a commit the fact that these entries have been dealt with."""


@dataclass(frozen=True)
class Evidence:
    """The worker's memory, and who is told when it grows."""

    totals: Totals
    seen: Seen
    notebook: Notebook
    on_record: Callable[[Record], None]


@dataclass(frozen=True)
class _Batch:
    origin: Origin
    replaying: bool = False
    replacing: Replacing | None = None


class Bookkeeper:
    def __init__(
        self,
        lease: Lease,
        helper: Helper,
        config: Config,
        progress: Progress,
        evidence: Evidence,
        clock: Callable[[], float],
    ) -> None:
        self._lease, self._helper, self._config = lease, helper, config
        self._evidence, self._clock = evidence, clock
        self.sources = sources_by_stream(config, lease.keys)
        self.progress = progress
        self.amended = False
        """Whether stored evidence has been changed, which leaves the worker's memory wrong."""
        self._strayed = False
        self.unreplayed = self._oldest_unreplayed()
        """When the oldest message that an earlier configuration rejected arrived, if any waits."""

    def count(self, stream: str, entries: Entries) -> None:
        """Count entries that were read from a stream."""

        def advance(commit: Commit, done: Entries) -> Commit:
            cursor = commit.progress.cursors[stream]
            moved = Cursor(done.last_id, cursor.passed + len(done), cursor.added)
            progress = revise(commit.progress, cursors=commit.progress.cursors | {stream: moved})
            return replace(
                commit, progress=progress, source=stream, last_entry=moved.entry, previous=cursor
            )

        own = stream == self._lease.keys.imports
        for run, load in imports.loads(entries) if own else [(entries, imports.Load())]:
            self._evidence.notebook.adopt(load.notes)
            if load.record:
                self._log(
                    upkeep.as_things_stand(load.record, self._lease),
                    advance(Commit(self.progress), run),
                )
            elif load.strays:
                self.commit(advance(_with_rejected(self.progress, load.strays), run))
                self.replay(rejected.newest_id(self._lease.link, self._lease.keys))
            else:
                replacing = load.replacing and load.replacing._replace(
                    retractions=upkeep.in_force(self._lease)
                )
                self._settle(_Batch(Origin(stream, "", ()), replacing=replacing), run, advance)

    def obey(self, commands: Entries) -> None:
        """Each step is a commit of its own, so a command that a crash interrupts is resumed."""
        for entry, fields in commands.rows(np.arange(len(commands))):
            command, task, amendment = control.parse(fields[1]), None, None
            if command is None:
                log.warning("ignored command %s, which this version does not know", entry.decode())
            elif isinstance(command, control.Replay):
                self.replay(command.through)
            elif isinstance(command, control.Drop):
                self.clear_rejected(command.through)
            else:
                task, amendment = upkeep.decide(command, self._lease, self._helper, self._clock())
            commit = Commit(revise(self.progress, control=entry.decode()), task=task)
            self._log(Record(0, 0, amendment=amendment), commit)
            if self.amended:
                return

    def replay(self, through: str) -> None:
        self._strayed = False
        self.clear_rejected(through, replay=True)
        if self._strayed:
            # Only now has the campaign of some messages been read.
            self.clear_rejected(rejected.newest_id(self._lease.link, self._lease.keys), replay=True)

    def clear_rejected(self, through: str, *, replay: bool = False) -> None:
        keys = self._lease.keys
        while batch := rejected.oldest(self._lease.link, keys, through):
            taken = self.progress.rejected_taken
            if replay and batch.origin.home not in (None, keys.number):
                self._hand_over(batch)
            elif replay:
                self._replay(batch, batch.messages[taken:])
            else:
                self.commit(self._take_rejected(Commit(self.progress), batch, batch.count - taken))
            self.unreplayed = self._oldest_unreplayed()
        if self.progress.rejected_waiting and not self._lease.link.call("XLEN", keys.rejected):
            # Someone has deleted the key.
            self.commit(Commit(revise(self.progress, rejected_waiting=0, rejected_taken=0)))

    def commit(self, commit: Commit) -> None:
        commit.write(self._lease)
        self.progress = commit.progress

    def _log(self, record: Record, commit: Commit) -> None:
        """Commit, together with a record that has come ready made."""
        record = replace(record, position=commit.progress.log + 1, at=int(self._clock()))
        self._commit_with(*_recorded(commit, record))

    def _commit_with(self, commit: Commit, record: Record) -> None:
        self.commit(commit)
        self._strayed |= any(each.origin.home is not None for each in commit.rejected)
        self.amended |= record.amendment is not None
        if commit.record:
            self._evidence.on_record(record)

    def _oldest_unreplayed(self) -> float:
        batch = rejected.oldest(self._lease.link, self._lease.keys, "+")
        if batch is None or batch.origin.revision == self._lease.revision:
            return math.inf
        return (
            min(entry_order(batch.id)[0], entry_order(batch.messages[0].entry.decode())[0]) / 1000
        )

    def _replay(self, batch: rejected.RejectedBatch, messages: list[Rejection]) -> None:
        def advance(commit: Commit, done: Entries) -> Commit:
            return self._take_rejected(_unreceived(commit, len(done)), batch, len(done))

        entries = Entries.of((message.entry, message.fields) for message in messages)
        self._settle(_Batch(batch.origin, replaying=True), entries, advance)

    def _hand_over(self, batch: rejected.RejectedBatch) -> None:
        lease = self._lease
        # The other partition is beyond our fence, so that is at least checked just before.
        lease.renew()
        imports.Imports(Partition(lease.server, lease.keys.twin(batch.origin.home or 0))).hand_over(
            batch
        )
        commit = _unreceived(Commit(self.progress), batch.count)
        self.commit(self._take_rejected(commit, batch, batch.count))

    def _take_rejected(self, commit: Commit, batch: rejected.RejectedBatch, count: int) -> Commit:
        taken = (commit.progress.rejected_taken + count) % batch.count
        waiting = commit.progress.rejected_waiting - count
        millis, sequence = entry_order(batch.id)
        return replace(
            commit,
            progress=revise(commit.progress, rejected_waiting=waiting, rejected_taken=taken),
            source=self._lease.keys.rejected,
            last_entry=batch.id,
            keep_rejected_from="" if taken else f"{millis}-{sequence + 1}",
        )

    def _settle(self, batch: _Batch, entries: Entries, advance: Advance) -> None:
        prepared = self._helper.compute(self._prepare, batch, entries)
        if prepared is None:
            for half in entries.halves():
                self._settle(batch, half, advance)
            return
        commit, record = prepared
        self._commit_with(advance(commit, entries), record)

    def _prepare(self, batch: _Batch, entries: Entries) -> tuple[Commit, Record] | None:
        """The commit for these entries, or None if they must be taken in halves."""
        now, stream, keys = self._clock(), batch.origin.stream, self._lease.keys
        if source := self.sources.get(stream) or source_of(self._config, keys, stream):
            admit = Admission(self._evidence.totals, self._config.limits, keys.number, keys.among)
            imported = keys.own(keys.untagged(stream)) == keys.imports
            decoder = Decoder(
                source, self._config.needs, round(now * 1e6), admit, imported=imported
            )
            change = self._fold(entries, decoder, batch)
        else:
            change = _rejecting(entries, f"no source reads the stream {stream}")
        if change is None:
            return None
        users = sorted({*batch.origin.user_paths, *(source.user_paths if source else ())})
        origin = Origin(stream, self._lease.revision, tuple(users))
        batches = rejected.pack(change.rejections, origin, keys.among)
        commit, record = _as_commit(change, self.progress, batches, int(now))
        return None if commit.size > _COMMIT_BYTES and len(entries) > 1 else (commit, record)

    def _fold(self, entries: Entries, decoder: Decoder, batch: _Batch) -> Change | None:
        stream = None if batch.replaying else self._lease.keys.untagged(batch.origin.stream)
        try:
            return fold(
                entries, decoder, self._evidence.seen, stream=stream, replacing=batch.replacing
            )
        except TooMuch:
            return None
        except (Exception, PanicException) as error:
            # Whatever is wrong with it, one entry must not stop the stream.
            log.exception("%d entries up to %s could not be read", len(entries), entries.last_id)
            reason = f"the entry could not be read: {type(error).__name__}"
            return None if len(entries) > 1 else _rejecting(entries, reason)


def _rejecting(entries: Entries, reason: str) -> Change:
    rejections = reject_whole(entries, dict.fromkeys(range(len(entries)), reason))
    return Change(Ledger(received=len(entries), rejected=len(entries)), rejections=rejections)


def _unreceived(commit: Commit, count: int) -> Commit:
    """Rejected messages are about to be received a second time."""
    ledger = commit.progress.ledger + Ledger(received=-count, rejected=-count)
    return replace(commit, progress=revise(commit.progress, ledger=ledger))


def _with_rejected(before: Progress, batch: rejected.RejectedBatch) -> Commit:
    ledger = before.ledger + Ledger(received=batch.count, rejected=batch.count)
    waiting = before.rejected_waiting + batch.count
    return Commit(revise(before, ledger=ledger, rejected_waiting=waiting), rejected=[batch])


def _as_commit(
    change: Change, before: Progress, batches: list[rejected.RejectedBatch], now: int
) -> tuple[Commit, Record]:
    record = Record(before.log + 1, now, change.tallies, change.marks, change.amounts)
    progress = revise(
        before,
        ledger=before.ledger + change.ledger,
        rejected_waiting=before.rejected_waiting + len(change.rejections),
    )
    return _recorded(Commit(progress, rejected=batches), record)


def _recorded(commit: Commit, record: Record) -> tuple[Commit, Record]:
    fields = record.encode()
    progress = revise(commit.progress, log=commit.progress.log + bool(fields))
    size = sum(map(len, fields.values()))
    return replace(commit, progress=progress, record=fields), replace(record, size=size)
