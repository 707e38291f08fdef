"""The stream of alerts, and the notes that keep any from being raised twice."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from stream_bayes.metrics.alerts import Alert, News, Notes
from stream_bayes.store.keys import Keys
from stream_bayes.store.lease import Lease
from stream_bayes.store.link import Link, pairs

_ALERTS_KEPT = 100_000
_SLICE = 500
_TEXTS = frozenset({"id", "kind", "message", "metric", "campaign"})


def announce(lease: Lease, news: Sequence[News]) -> None:
    for start in range(0, len(news), _SLICE):
        part = news[start : start + _SLICE]
        notes = [(each.campaign, msgspec.json.encode(each.notes).decode()) for each in part]
        alerts = [_fields(alert) for each in part for alert in each.alerts]
        arguments = [str(_ALERTS_KEPT), *map(msgspec.json.encode, (notes, alerts))]
        lease.write("alert", [lease.keys.notes, lease.keys.alerts], arguments)  # type: ignore[arg-type]


def all_notes(link: Link, keys: Keys) -> Iterator[dict[str, Notes]]:
    """In pages."""
    cursor = None
    while cursor != 0:
        reached, items = link.call("HSCAN", keys.notes, cursor or 0, "COUNT", 2 * _SLICE)
        cursor = int(reached)
        yield {name.decode(): _notes(text) for name, text in pairs(items).items()}


def notes_of(link: Link, keys: Keys, campaign: str) -> Notes:
    return _notes(link.call("HGET", keys.notes, campaign) or b"{}")


def newest_alerts(link: Link, keys: Keys, limit: int) -> Iterator[Alert]:
    end = "+"
    while limit > 0 and (
        page := link.call("XREVRANGE", keys.alerts, end, "-", "COUNT", min(limit, _SLICE))
    ):
        yield from (as_alert(items) for _, items in page)
        end, limit = f"({page[-1][0].decode()}", limit - len(page)


def as_alert(items: list[bytes]) -> Alert:
    fields: dict[str, Any] = {name.decode(): text.decode() for name, text in pairs(items).items()}
    fields |= {name: json.loads(text) for name, text in fields.items() if name not in _TEXTS}
    return Alert(**{name: fields.pop(name, None) for name in (*_TEXTS, "at")}, details=fields)


def _fields(alert: Alert) -> list[str]:
    return [
        item
        for name, value in alert.as_dict().items()
        for item in (name, value if name in _TEXTS else np.format_float_positional(value, trim="-"))
    ]


def _notes(text: bytes) -> Notes:
    return msgspec.json.decode(text, type=Notes)
