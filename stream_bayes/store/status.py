"""A namespace's health, read afresh so that it is true with or without a worker."""

import json
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from redis import OutOfMemoryError

from stream_bayes.config import Config
from stream_bayes.store import streams
from stream_bayes.store.keys import Keys
from stream_bayes.store.lease import read_state
from stream_bayes.store.link import Link, pairs
from stream_bayes.store.server import server_time

_STANDBY_SECONDS = 2


@dataclass(frozen=True)
class Status:
    """The ledger counts messages. `lost` and `backlog` count entries, which may be batches."""

    received: int
    applied: int
    duplicates: int
    filtered: int
    rejected: int
    lost: int
    backlog: int
    worker: str | None
    """The lease holder, as host:process:token."""
    standbys: list[str]
    heartbeat_at: float | None
    lag: float
    """How many seconds the oldest unread entry has waited."""
    counting_seconds: float
    """The lease holder's time at each job, since it last loaded."""
    publishing_seconds: float
    campaigns: int
    metrics: list[str]
    streams: list[str]
    not_streams: list[str]
    """Keys that should be read, but hold another type."""
    rejected_waiting: int
    unused_events: list[str]
    ids: int
    ids_since: int | None
    """When the oldest event id that is still remembered was counted."""

    @property
    def warnings(self) -> list[str]:
        unused = ", ".join(json.dumps(name, ensure_ascii=False) for name in self.unused_events[:10])
        problems = {
            f"No worker is running, and {self.backlog:,} entries wait. Start one with"
            " `stream-bayes worker`.": self.backlog and not self.worker,
            f"{self.lost:,} entries were trimmed or deleted before they were read.": self.lost,
            f"Rejected messages wait: {self.rejected_waiting:,}. See `stream-bayes rejected list`,"
            " then replay or drop them.": self.rejected_waiting,
            f"These keys are not streams, and are not read: {', '.join(self.not_streams)}.": (
                self.not_streams
            ),
            f"No metric uses these events, which may be typos: {unused}.": unused,
        }
        return [text for text, applies in problems.items() if applies]


def stand_by(link: Link, keys: Keys, name: str) -> None:
    """Show that a worker is ready to take over."""
    now = server_time(link)
    link.call("ZREMRANGEBYSCORE", keys.standbys, "-inf", now - _STANDBY_SECONDS)
    with suppress(OutOfMemoryError):
        link.call("ZADD", keys.standbys, now, name)


def worker_time(link: Link, keys: Keys) -> float | None:
    """By the worker's clock, which in a test need not be ours."""
    stored = link.call("HGET", keys.status, "heartbeat_at")
    return stored and float(stored)


def read_status(link: Link, keys: Keys, config: Config) -> Status:
    progress, now = read_state(link, keys).progress, server_time(link)
    names = list(streams.sources_by_stream(config))
    found = streams.survey(link, names)
    holder, beat = link.call("GET", keys.lease), pairs(link.call("HGETALL", keys.status))
    return Status(
        **msgspec.structs.asdict(progress.ledger),
        backlog=streams.backlog(progress.cursors, found),
        worker=holder and holder.decode(),
        heartbeat_at=float(beat[b"heartbeat_at"]) if b"heartbeat_at" in beat else None,
        standbys=[
            each.decode()
            for each in link.call(
                "ZRANGE", keys.standbys, now - _STANDBY_SECONDS, "+inf", "BYSCORE"
            )
            if each != holder
        ],
        lag=max([0, *(now - at for at in streams.oldest_unread(link, progress.cursors, found))]),
        counting_seconds=float(beat.get(b"counting_seconds", 0)),
        publishing_seconds=float(beat.get(b"publishing_seconds", 0)),
        campaigns=int(beat.get(b"campaigns", 0)),
        metrics=list(config.metrics),
        streams=names,
        not_streams=streams.misfits(link, names),
        rejected_waiting=progress.rejected_waiting,
        unused_events=config.unused(json.loads(beat.get(b"event_names", "[]"))),
        ids=int(beat.get(b"ids", 0)),
        ids_since=int(beat[b"ids_since"]) if b"ids_since" in beat else None,
    )
