"""The record of each retraction and archive, which is kept for ever."""

from typing import Literal

import msgspec

from stream_bayes.store.keys import Keys
from stream_bayes.store.link import Link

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


def read_tasks(link: Link, keys: Keys) -> list[Task]:
    return sorted(map(_task, link.call("HVALS", keys.upkeep)), key=lambda task: task.at)


def _task(stored: bytes) -> Task:
    task: Task = msgspec.json.decode(stored, type=Task)
    return task
