"""Replaying, routing and dropping rejected messages."""

import math
from dataclasses import replace

from msgspec.structs import replace as revise

from stream_bayes.engine.bookkeeper import Batch, Bookkeeper
from stream_bayes.events.entries import Entries
from stream_bayes.evidence.ledger import Ledger
from stream_bayes.store import rejected
from stream_bayes.store.commit import Commit
from stream_bayes.store.imports import Imports
from stream_bayes.store.layout import Partition
from stream_bayes.store.lease import Lease
from stream_bayes.store.progress import entry_order
from stream_bayes.store.rejected import RejectedBatch


class Replayer:
    """Each step is a commit of its own, so what a crash interrupts is resumed."""

    def __init__(self, lease: Lease, books: Bookkeeper) -> None:
        self._lease, self._books = lease, books
        self.unreplayed = self._oldest_unreplayed()
        """When the oldest message that an earlier configuration rejected arrived, if any waits."""

    def replay(self, through: str | None = None) -> None:
        """The batches up to this id, or all that are there now."""
        self._books.strayed = False
        self._clear(through or self._newest(), replay=True)
        if self._books.strayed:
            # Only now has the campaign of some messages been read.
            self._clear(self._newest(), replay=True)

    def drop(self, through: str) -> None:
        self._clear(through, replay=False)

    def adopt(self, strays: RejectedBatch, commit: Commit) -> None:
        """They are stored as rejected here first, since counting them may take many commits."""
        waiting = commit.progress.rejected_waiting + strays.count
        commit = replace(commit, progress=revise(commit.progress, rejected_waiting=waiting))
        self._books.commit(replace(_received(commit, strays.count), rejected=[strays]))
        self.replay()

    def _clear(self, through: str, *, replay: bool) -> None:
        link, keys, books = self._lease.link, self._lease.keys, self._books
        while batch := rejected.oldest(link, keys, through):
            if not replay:
                left = batch.count - books.progress.rejected_taken
                books.commit(self._taking(Commit(books.progress), batch, left))
            elif batch.origin.home in (None, keys.number):
                self._count(batch)
            else:
                self._hand_over(batch)
            self.unreplayed = self._oldest_unreplayed()
        if books.progress.rejected_waiting and not link.call("XLEN", keys.rejected):
            # Someone has deleted the key.
            books.commit(Commit(revise(books.progress, rejected_waiting=0, rejected_taken=0)))

    def _count(self, batch: RejectedBatch) -> None:
        def advance(commit: Commit, done: Entries) -> Commit:
            # They were received and rejected once already.
            return self._taking(_received(commit, -len(done)), batch, len(done))

        messages = batch.messages[self._books.progress.rejected_taken :]
        entries = Entries.of((message.entry, message.fields) for message in messages)
        self._books.settle(Batch(batch.origin, replaying=True), entries, advance)

    def _hand_over(self, batch: RejectedBatch) -> None:
        lease = self._lease
        # The other partition is beyond our fence, so that is at least checked just before.
        lease.renew()
        Imports(Partition(lease.server, lease.keys.twin(batch.origin.home or 0))).hand_over(batch)
        commit = _received(Commit(self._books.progress), -batch.count)
        self._books.commit(self._taking(commit, batch, batch.count))

    def _taking(self, commit: Commit, batch: RejectedBatch, count: int) -> Commit:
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

    def _newest(self) -> str:
        batch = next(rejected.newest_first(self._lease.link, self._lease.keys), None)
        return batch.id if batch else "0-0"

    def _oldest_unreplayed(self) -> float:
        batch = rejected.oldest(self._lease.link, self._lease.keys, "+")
        if batch is None or batch.origin.revision == self._lease.revision:
            return math.inf
        return (
            min(entry_order(batch.id)[0], entry_order(batch.messages[0].entry.decode())[0]) / 1000
        )


def _received(commit: Commit, count: int) -> Commit:
    """With so many more messages received and rejected."""
    ledger = commit.progress.ledger + Ledger(received=count, rejected=count)
    return replace(commit, progress=revise(commit.progress, ledger=ledger))
