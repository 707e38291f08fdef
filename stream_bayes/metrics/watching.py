"""Looking through campaigns' hours and days for changes in their rates."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

import numpy as np
from msgspec.structs import replace

from stream_bayes.evidence.buckets import DAY, HOUR
from stream_bayes.metrics.alerts import Alert, News, Notes
from stream_bayes.metrics.arms import Arms
from stream_bayes.metrics.dispersion import settled_hour
from stream_bayes.metrics.metric import Metric
from stream_bayes.models.changes import RateChange, find_changes
from stream_bayes.models.distribution import Mask

_LOOKS_BACK = 60 * DAY
_FEWEST_EVENTS = 10
_MOST_REMEMBERED = 100


def watched(metrics: Mapping[str, Metric]) -> dict[str, Metric]:
    """The first metric of each rate, so that one change makes one alert."""
    rates: dict[str, tuple[str, Metric]] = {}
    for name, metric in metrics.items():
        if metric.is_rate and metric.changes and metric.unit == "event":
            rates.setdefault(metric.quantity, (name, metric))
    return dict(rates.values())


def new_changes(
    metrics: Mapping[str, Metric], arms: Arms, notes: Mapping[str, Notes]
) -> list[News]:
    news: dict[str, News] = {}
    for name, metric in metrics.items():
        for campaign, change in _changes(metric, arms, notes):
            _, held, alerts = news.get(campaign) or News(campaign, notes.get(campaign, Notes()), [])
            known = [*held.changes.get(metric.quantity, ()), change][-_MOST_REMEMBERED:]
            held = replace(held, changes=held.changes | {metric.quantity: known})
            alert = _alert(name, campaign, change, arms.now)
            news[campaign] = News(campaign, held, [*alerts, alert])
    return list(news.values())


def _changes(
    metric: Metric, arms: Arms, notes: Mapping[str, Notes]
) -> Iterator[tuple[str, RateChange]]:
    until, whole = settled_hour(metric, arms.now), metric.sampled(arms)
    chosen: Mask = arms.is_whole & metric.covers(arms) & (whole.total >= _FEWEST_EVENTS)
    chosen &= arms.earliest("first", metric.events) < until - HOUR
    chosen &= arms.latest(metric.events) > until - _LOOKS_BACK
    if not chosen.any():
        return
    since = (until - _LOOKS_BACK) // DAY * DAY
    found = arms.timeline.periods(HOUR, chosen, since=since, silent_too=metric.on_the_clock)
    parts, columns = metric.sampled(found.sums), (found.starts >= since) & (found.ends <= until)
    counts = np.zeros((2, int(chosen.sum()), len(columns)))
    counts[:, np.cumsum(chosen)[found.arms] - 1, found.periods] = parts.total, parts.size
    events, exposure = counts[:, :, columns]
    # Of a rate near 1 it is the failures that tell, and that are few enough to be a count.
    flipped = (metric.is_chance & (whole.total > whole.size / 2))[chosen]
    events[flipped] = np.maximum(exposure - events, 0)[flipped]
    names = [arms.campaigns[arm] for arm in np.flatnonzero(chosen).tolist()]
    known = [
        notes[name].changes.get(metric.quantity, []) if name in notes else [] for name in names
    ]
    edges = found.starts[columns], found.ends[columns]
    changes = find_changes(*edges, events, exposure, known, follows_traffic=metric.on_the_clock)
    for name, change, flip in zip(names, changes, flipped.tolist(), strict=True):
        if change and flip:
            change = change._replace(before=1 - change.before, after=1 - change.after)
        if change:
            yield name, change


def _alert(metric: str, campaign: str, change: RateChange, now: float) -> Alert:
    when = datetime.fromtimestamp(change.at, UTC).strftime("%Y-%m-%d %H:%M UTC")
    way = "rose" if change.after > change.before else "fell"
    message = (
        f'{metric} of campaign "{campaign}" {way} from {change.before:.4g} to {change.after:.4g}'
        f" at about {when}."
    )
    details = {"changed_at": change.at, "before": change.before, "after": change.after}
    return Alert.raised("change", metric, campaign, now, message, **details)
