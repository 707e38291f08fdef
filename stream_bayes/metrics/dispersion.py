"""Which arms' periods vary more than their model allows."""

from collections.abc import Mapping

import numpy as np
import scipy

from stream_bayes.evidence.buckets import HOUR
from stream_bayes.evidence.hashing import Hashes
from stream_bayes.evidence.totals import Totals
from stream_bayes.metrics.arms import Arms
from stream_bayes.metrics.metric import Metric
from stream_bayes.models.distribution import Mask, floats, ratio

_FEWEST_PERIODS = 3
# It must both matter and be sure, since thousands of campaigns are judged again every hour.
_LEAST_EXCESS, _CHANCE = 2, 1e-5
_HALF_LIVES = 4
_SLICE = 500


def settled_hour(metric: Metric, now: float) -> float:
    """The end of the last hour whose events should all have arrived."""
    return (now - metric.settle) // HOUR * HOUR


def overdispersed(metric: Metric, arms: Arms) -> Mask:
    """Pearson's chi-squared over the finished hours and days that the metric remembers."""
    memory = metric.window or _HALF_LIVES * (metric.half_life or np.inf)
    found = arms.timeline.periods(
        HOUR, metric.covers(arms), since=arms.now - memory, silent_too=metric.on_the_clock
    )
    whole, parts = metric.sampled(arms.seen_by(metric)), metric.sampled(found.sums)
    finished = np.isfinite(found.starts) & (found.ends <= settled_hour(metric, arms.now))
    kept = finished[found.periods] & (parts.size > 0) & (parts.size >= whole.enough[found.arms])
    owners, total, size = found.arms[kept], parts.total[kept], parts.size[kept]
    mean = ratio(
        np.bincount(owners, total, len(arms)), floats(np.bincount(owners, size, len(arms)))
    )
    squares = np.bincount(owners, (total - mean[owners] * size) ** 2 / size, len(arms))
    freedom = np.bincount(owners, minlength=len(arms)) - 1
    statistic = ratio(squares, whole.variance, 0)
    large = (freedom >= _FEWEST_PERIODS - 1) & (statistic > _LEAST_EXCESS * freedom)
    large[large] = scipy.special.chdtrc(freedom[large], statistic[large]) < _CHANCE
    return large


class Dispersion:
    """Remembers its findings, which change only as an hour ends or late events come."""

    def __init__(self, totals: Totals, metrics: Mapping[str, Metric]) -> None:
        self._totals = totals
        self._metrics = {name: each for name, each in metrics.items() if each.unit == "event"}
        self._hours: list[float] = []
        self._judged: set[int] = set()
        self._flagged: dict[int, set[tuple[str, str, str]]] = {}

    def forget(self, keys: Hashes) -> None:
        self._judged.difference_update(keys.tolist())

    def flags(self, arms: Arms) -> dict[str, dict[str, Mask]]:
        """By metric."""
        hours = [settled_hour(metric, arms.now) for metric in self._metrics.values()]
        if hours != self._hours:
            self._hours, self._judged = hours, set()
        old_enough = max(hours, default=-np.inf) - (_FEWEST_PERIODS - 1) * HOUR
        if self._totals.began >= old_enough:
            return {}
        old = arms.is_whole & (arms.earliest("first", arms.known_events) < old_enough)
        due = np.fromiter(set(arms.keys[old].tolist()) - self._judged, np.uint64)
        for start in range(0, len(due), _SLICE):
            self._judge(due[start : start + _SLICE], arms.now)
        flags = {name: np.zeros(len(arms), bool) for name in self._metrics}
        for arm, key in enumerate(arms.keys.tolist() if self._flagged else ()):
            for name in self._metrics if key in self._flagged else ():
                finding = name, arms.campaigns[arm], arms.variants[arm]
                flags[name][arm] = finding in self._flagged[key]
        return {name: {"overdispersed": raised} for name, raised in flags.items()}

    def _judge(self, keys: Hashes, now: float) -> None:
        arms = Arms(self._totals, keys, now)
        for key in keys.tolist():
            self._judged.add(key)
            self._flagged.pop(key, None)
        for name, metric in self._metrics.items():
            if metric.covers(arms).any():
                for arm in np.flatnonzero(overdispersed(metric, arms)).tolist():
                    found = name, arms.campaigns[arm], arms.variants[arm]
                    self._flagged.setdefault(int(arms.keys[arm]), set()).add(found)
