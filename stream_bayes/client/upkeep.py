"""Health, alerts, and the commands that a worker carries out."""

import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import partial
from heapq import merge
from itertools import islice
from secrets import token_hex
from typing import TYPE_CHECKING, Any

from stream_bayes.client.base import Moment, Name, as_name, as_time
from stream_bayes.client.reading import Reading
from stream_bayes.config import Config
from stream_bayes.errors import InputError
from stream_bayes.events.masking import masked
from stream_bayes.metrics.alerts import Alert
from stream_bayes.store import control, rejected
from stream_bayes.store.alerts import newest_alerts
from stream_bayes.store.layout import Partition
from stream_bayes.store.lease import read_state
from stream_bayes.store.progress import entry_order
from stream_bayes.store.status import Status, read_status, worker_time
from stream_bayes.store.streams import source_of
from stream_bayes.store.upkeep import Retraction, announce_task, combined, read_task, read_tasks

if TYPE_CHECKING:
    from stream_bayes.store.past import Effect

Campaigns = Name | Iterable[Name] | None
"""None is all of them."""


@dataclass(frozen=True)
class RejectedMessage:
    stream: str
    entry: str
    position: int | None
    """Its place in a batch, from 1."""
    reason: str
    fields: dict[str, str]
    """The message as it came, but for the user, who is masked."""

    @property
    def arrived_at(self) -> float:
        return entry_order(self.entry)[0] / 1000

    def as_dict(self) -> dict[str, Any]:
        return asdict(self) | {"arrived_at": self.arrived_at}


class Upkeep(Reading):
    def status(self) -> Status:
        return read_status(self.layout, self.config())

    def rejected(self, limit: int = 100) -> list[RejectedMessage]:
        """Messages that could not be counted, most recently rejected first."""
        config = self.config()
        found = (_rejected(each, config, limit) for each in self.layout.partitions)
        newest = merge(*found, key=lambda pair: pair[0], reverse=True)
        return [message for _, message in islice(newest, max(limit, 0))]

    def replay_rejected(self) -> int:
        """Have the next worker to run try the waiting messages again. Returns how many wait."""
        return self._command(control.Replay)

    def drop_rejected(self) -> int:
        """Have the next worker to run delete the waiting messages. Returns how many wait."""
        return self._command(control.Drop)

    def alerts(self, limit: int = 100) -> list[Alert]:
        """The newest first."""
        found = []
        for partition in self.layout.partitions:
            with partition.link() as link:
                found.append(list(newest_alerts(link, partition.keys, limit)))
        return list(merge(*found, key=lambda alert: alert.at, reverse=True))[:limit]

    def preview_retraction(
        self, campaigns: Campaigns, start: Moment | None, end: Moment | None
    ) -> "Effect":
        """What `retract` would do to what has been counted. Raises if the range cuts a bucket."""
        asked, config = _retraction(campaigns, start, end), self.config()
        return self._past.effect(asked.amendment, config, partial(self._learned_priors, config))

    def retract(self, campaigns: Campaigns, start: Moment | None, end: Moment | None) -> str:
        """Have the next worker to run take out the evidence from `start` up to `end`.

        Returns the id under which `retractions` tells what came of it.
        """
        asked = _retraction(campaigns, start, end)
        for partition in self.layout.homes(asked.campaigns):
            with partition.link() as link:
                announce_task(link, keys := partition.keys, asked)
                control.issue(link, keys, control.Withdraw(asked, worker_time(link, keys)))
        return asked.id

    def undo_retraction(self, id: str) -> None:
        """Have the next worker to run put back what a retraction took out."""
        if not (task := next((each for each in self.retractions() if each.id == id), None)):
            raise InputError(f'there is no retraction "{id}".')
        if task.stage == "refused":
            raise InputError(f'retraction "{id}" was refused, so there is nothing to undo.')
        for partition in self.layout.partitions:
            with partition.link() as link:
                if read_task(link, partition.keys, id):
                    control.issue(link, partition.keys, control.Undo(id))

    def retractions(self) -> list[Retraction]:
        """Every one that has been asked for, oldest first."""
        tasks = []
        for partition in self.layout.partitions:
            with partition.link() as link:
                tasks += read_tasks(link, partition.keys)
        return [each for each in combined(tasks) if isinstance(each, Retraction)]

    def _command(self, kind: type[control.Replay | control.Drop]) -> int:
        waiting = 0
        for partition in self.layout.partitions:
            with partition.link() as link:
                waiting += read_state(link, keys := partition.keys).progress.rejected_waiting
                if newest := next(rejected.newest_first(link, keys), None):
                    control.issue(link, keys, kind(through=newest.id))
        return waiting


def _rejected(
    partition: Partition, config: Config, limit: int
) -> list[tuple[tuple[int, int], RejectedMessage]]:
    """Each with when it was rejected."""
    found: list[tuple[tuple[int, int], RejectedMessage]] = []
    with partition.link() as link:
        limit = min(limit, read_state(link, partition.keys).progress.rejected_waiting)
        for batch in rejected.newest_first(link, partition.keys):
            stream, users = batch.origin.stream, batch.origin.user_paths
            if source := source_of(config, partition.keys, stream):
                users += source.user_paths
            for message in batch.messages[::-1][: limit - len(found)]:
                entry, shown = message.entry.decode(), masked(message, users)
                whole = RejectedMessage(stream, entry, message.position, *shown)
                found.append((entry_order(batch.id), whole))
            if len(found) >= limit:
                break
    return found


def _retraction(campaigns: Campaigns, start: Moment | None, end: Moment | None) -> Retraction:
    since, until = as_time(start, "the start"), as_time(end, "the end")
    if since is not None and until is not None and until <= since:
        raise InputError("the range is empty: its end must come after its start.")
    listed = [campaigns] if isinstance(campaigns, Name) else campaigns
    names = None if listed is None else sorted(set(map(as_name, listed)))
    return Retraction(token_hex(4), time.time(), names, since, until)
