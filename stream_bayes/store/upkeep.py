"""The record of each retraction and archive, which is kept for ever."""

from typing import TYPE_CHECKING, Literal

import msgspec

from stream_bayes.store.keys import Keys
from stream_bayes.store.link import Link

if TYPE_CHECKING:
    from stream_bayes.evidence.amendments import Retract

Stage = Literal["waiting", "done", "refused", "undone"]


class Retraction(msgspec.Struct, frozen=True, tag="retraction"):
    id: str
    at: float
    """When it was asked for. Times are Unix seconds."""
    campaigns: list[str] | None
    """None is all of them."""
    start: float | None
    end: float | None
    stage: Stage = "waiting"
    reason: str | None = None
    """Why it was refused."""
    counts: dict[str, float] = {}
    """How many of each event it took out."""

    @property
    def amendment(self) -> "Retract":
        from stream_bayes.evidence.amendments import Retract  # It brings in Polars.

        return Retract(self.campaigns, self.id, self.start, self.end)


class Archiving(msgspec.Struct, frozen=True, tag="archive"):
    id: str
    at: float
    stage: Stage = "waiting"
    reason: str | None = None


Task = Retraction | Archiving


def announce_task(link: Link, keys: Keys, task: Task) -> None:
    """Record that it is about to be asked for. All later stages are the lease holder's to write."""
    link.call("HSETNX", keys.upkeep, task.id, msgspec.json.encode(task))


def read_task(link: Link, keys: Keys, id: str) -> Task | None:
    stored = link.call("HGET", keys.upkeep, id)
    return stored and _task(stored)


def read_retractions(link: Link, keys: Keys, stage: Stage | None = None) -> list[Retraction]:
    """Oldest first."""
    tasks = sorted(map(_task, link.call("HVALS", keys.upkeep)), key=lambda task: task.at)
    return [each for each in tasks if isinstance(each, Retraction) and stage in (None, each.stage)]


def _task(stored: bytes) -> Task:
    task: Task = msgspec.json.decode(stored, type=Task)
    return task
