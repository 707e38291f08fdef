"""Sending events."""

from collections.abc import Iterable, Mapping
from datetime import date
from secrets import token_hex
from typing import Any

from stream_bayes.client.base import Base, Name
from stream_bayes.events import encode


class Sending(Base):
    def send(
        self,
        campaign: Name,
        event: str,
        *,
        variant: Name | None = None,
        count: float | None = None,
        value: float | None = None,
        exposure: float | None = None,
        id: Name | None = None,
        user: Name | None = None,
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

    def _add(self, fields: dict[str, bytes], token: str) -> None:
        # redis-py sends a command again after a lost reply. The token makes the copy harmless.
        self.redis.xadd(self.keys.events.encode(), {**fields, "batch": token.encode()})  # type: ignore[dict-item]
