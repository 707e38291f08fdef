"""Sending events and reading posteriors."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from itertools import islice
from secrets import token_hex
from typing import Any

from redis import Redis

from stream_bayes.config import Config
from stream_bayes.events import encode
from stream_bayes.events.masking import masked
from stream_bayes.metrics.posterior import Posterior
from stream_bayes.store import control, rejected
from stream_bayes.store.configs import Revision, load_config
from stream_bayes.store.keys import Keys
from stream_bayes.store.lease import read_state
from stream_bayes.store.link import Link, pairs
from stream_bayes.store.progress import entry_order
from stream_bayes.store.server import connect
from stream_bayes.store.status import Status, read_status
from stream_bayes.store.streams import sources_by_stream

_PAGE = 1000
_Name = str | int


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


class Client:
    """`redis` is a URL or a redis-py client, which is never altered. Safe to share among threads.

    Only the namespace of a `config` is used: readers follow the one that the workers store.
    """

    def __init__(
        self, redis: Redis | str, config: Config | None = None, *, namespace: str | None = None
    ) -> None:
        self.redis = connect(redis)
        self.keys = Keys.chosen(config.namespace if config else None, namespace)
        self._revision: Revision | None = None

    def send(
        self,
        campaign: _Name,
        event: str,
        *,
        variant: _Name | None = None,
        count: float | None = None,
        value: float | None = None,
        exposure: float | None = None,
        id: _Name | None = None,
        user: _Name | None = None,
        ts: date | float | str | None = None,
        batch: str | None = None,
    ) -> None:
        """Add one event. To retry a call that raised, give both calls the same `batch`."""
        fields = {"campaign": campaign, "event": event, "variant": variant, "count": count}
        others = {"value": value, "exposure": exposure, "id": id, "user": user, "ts": ts}
        self._add(encode.flat_fields(fields | others), batch or token_hex(12))

    def send_many(
        self, events: Iterable[Mapping[str, Any]] | Any, *, batch: str | None = None
    ) -> int:
        """Add dicts, or the rows of a pandas, Polars or Arrow table, and return how many.

        To retry a call that raised, give both calls the same events and the same `batch`.
        """
        token, sent = batch or token_hex(12), 0
        payloads = encode.arrow_payloads if encode.is_table(events) else encode.json_payloads
        for payload, count in payloads(events):
            self._add({"data": payload}, f"{token}:{sent}")
            sent += count
        return sent

    def posterior(
        self, campaign: _Name, metric: str, variant: _Name | None = None
    ) -> Posterior | None:
        """The published belief, or None if none of the metric's events has been counted there."""
        arm = str(campaign).strip(), "" if variant is None else str(variant).strip()
        return next(iter(self._read(metric, [arm])), None)

    def posteriors(
        self, metric: str, campaigns: Iterable[_Name] | None = None
    ) -> Iterator[Posterior]:
        """These campaigns or all of them, each followed by its variants."""
        names = (
            str(name).strip()
            for name in (self.campaigns(metric) if campaigns is None else campaigns)
        )
        while page := list(islice(names, _PAGE)):
            wholes = self._read(metric, [(name, "") for name in page])
            arms = [(whole.campaign, variant) for whole in wholes for variant in whole.variants]
            place = {name: at for at, name in enumerate(page)}
            yield from sorted(
                wholes + self._read(metric, arms), key=lambda each: place[each.campaign]
            )

    def campaigns(self, metric: str) -> list[str]:
        """The campaigns that have a posterior for this metric, in order of name."""
        names: set[bytes] = set()
        cursor = b"0"
        with Link(self.redis) as link:
            while True:
                cursor, items = link.call("ZSCAN", self.keys.index(metric), cursor, "COUNT", _PAGE)
                names.update(items[::2])
                if int(cursor) == 0:
                    return sorted(name.decode() for name in names)

    def config(self) -> Config:
        """The configuration that the workers follow."""
        with Link(self.redis) as link:
            stored = load_config(link, self.keys)
        return stored.config if stored else Config(namespace=self.keys.namespace)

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

    def _command(self, kind: type[control.Command]) -> int:
        with Link(self.redis) as link:
            waiting = read_state(link, self.keys).progress.rejected_waiting
            if newest := next(rejected.newest_first(link, self.keys), None):
                control.issue(link, self.keys, kind(through=newest.id))
        return waiting

    def _add(self, fields: dict[str, bytes], token: str) -> None:
        # redis-py sends a command again after a lost reply. The token makes the copy harmless.
        self.redis.xadd(self.keys.events.encode(), {**fields, "batch": token.encode()})  # type: ignore[dict-item]

    def _read(self, metric: str, arms: list[tuple[str, str]]) -> list[Posterior]:
        reads = [("HGETALL", self.keys.posterior(metric, *arm)) for arm in arms]
        with Link(self.redis) as link:
            *replies, name = link.call_all([*reads, ("HGET", self.keys.config, "revision")])
            if not (self._revision and self._revision.name.encode() == name):
                self._revision = load_config(link, self.keys)
        settings = self._revision.config.metrics.get(metric) if self._revision else None
        hashes = ({k.decode(): v.decode() for k, v in pairs(reply).items()} for reply in replies)
        found = zip(arms, hashes, strict=True)
        return [Posterior.of(metric, *arm, texts, settings) for arm, texts in found if texts]
