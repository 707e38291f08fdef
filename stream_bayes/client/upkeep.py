"""Health, alerts, and the commands that a worker carries out."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from secrets import token_hex
from typing import TYPE_CHECKING

from stream_bayes.client.base import Moment, Name, as_name, as_time
from stream_bayes.client.reading import Reading
from stream_bayes.errors import InputError
from stream_bayes.events.masking import masked
from stream_bayes.metrics.alerts import Alert
from stream_bayes.store import control, rejected
from stream_bayes.store.alerts import newest_alerts
from stream_bayes.store.lease import read_state
from stream_bayes.store.link import Link
from stream_bayes.store.progress import entry_order
from stream_bayes.store.status import Status, read_status, worker_time
from stream_bayes.store.streams import sources_by_stream
from stream_bayes.store.upkeep import Retraction, announce_task, read_retractions, read_task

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


class Upkeep(Reading):
    def status(self) -> Status:
        config = self.config()
        with Link(self.redis) as link:
            return read_status(link, self.keys, config)

    def rejected(self, limit: int = 100) -> list[RejectedMessage]:
        """Messages that could not be counted, most recently rejected first."""
        sources = sources_by_stream(self.config())
        found: list[RejectedMessage] = []
        with Link(self.redis) as link:
            limit = min(limit, read_state(link, self.keys).progress.rejected_waiting)
            for batch in rejected.newest_first(link, self.keys):
                stream, users = batch.origin.stream, batch.origin.user_paths
                users += sources[stream].user_paths if stream in sources else ()
                for message in batch.messages[::-1][: limit - len(found)]:
                    entry, shown = message.entry.decode(), masked(message, users)
                    found.append(RejectedMessage(stream, entry, message.position, *shown))
                if len(found) >= limit:
                    break
        return found

    def replay_rejected(self) -> int:
        """Have the next worker to run try the waiting messages again. Returns how many wait."""
        return self._command(control.Replay)

    def drop_rejected(self) -> int:
        """Have the next worker to run delete the waiting messages. Returns how many wait."""
        return self._command(control.Drop)

    def alerts(self, limit: int = 100) -> list[Alert]:
        """The newest first."""
        with Link(self.redis) as link:
            return list(newest_alerts(link, self.keys, limit))

    def preview_retraction(
        self, campaigns: Campaigns, start: Moment | None, end: Moment | None
    ) -> "Effect":
        """What `retract` would do to what has been counted. Raises if the range cuts a bucket."""
        asked, config = _retraction(campaigns, start, end), self.config()
        return self._past.effect(asked.amendment, config, self._learned_priors(config))

    def retract(self, campaigns: Campaigns, start: Moment | None, end: Moment | None) -> str:
        """Have the next worker to run take out the evidence from `start` up to `end`.

        Returns the id under which `retractions` tells what came of it.
        """
        asked = _retraction(campaigns, start, end)
        with Link(self.redis) as link:
            announce_task(link, self.keys, asked)
            control.issue(link, self.keys, control.Withdraw(asked, worker_time(link, self.keys)))
        return asked.id

    def undo_retraction(self, id: str) -> None:
        """Have the next worker to run put back what a retraction took out."""
        with Link(self.redis) as link:
            if not isinstance(task := read_task(link, self.keys, id), Retraction):
                raise InputError(f'there is no retraction "{id}".')
            if task.stage == "refused":
                raise InputError(f'retraction "{id}" was refused, so there is nothing to undo.')
            control.issue(link, self.keys, control.Undo(id))

    def retractions(self) -> list[Retraction]:
        """Every one that has been asked for, oldest first."""
        with Link(self.redis) as link:
            return read_retractions(link, self.keys)

    def _command(self, kind: type[control.Replay | control.Drop]) -> int:
        with Link(self.redis) as link:
            waiting = read_state(link, self.keys).progress.rejected_waiting
            if newest := next(rejected.newest_first(link, self.keys), None):
                control.issue(link, self.keys, kind(through=newest.id))
        return waiting


def _retraction(campaigns: Campaigns, start: Moment | None, end: Moment | None) -> Retraction:
    since, until = as_time(start, "the start"), as_time(end, "the end")
    if since is not None and until is not None and until <= since:
        raise InputError("the range is empty: its end must come after its start.")
    listed = [campaigns] if isinstance(campaigns, Name) else campaigns
    names = None if listed is None else sorted(set(map(as_name, listed)))
    return Retraction(token_hex(4), time.time(), names, since, until)
