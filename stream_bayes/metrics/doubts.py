"""Reasons not to believe a change that the detector has found in one campaign."""

from typing import NamedTuple

import numpy as np

from stream_bayes.evidence.buckets import DAY
from stream_bayes.metrics.alerts import Look
from stream_bayes.models.changes import RateChange
from stream_bayes.models.distribution import Floats

_LONGEST_LAG, _LONGEST_WEEKEND = 14 * DAY, 3 * DAY
_DEEPEST = 3


class FinishedPeriods(NamedTuple):
    """One campaign's finished periods."""

    starts: Floats
    ends: Floats
    events: Floats
    exposure: Floats

    def between(self, start: float, end: float) -> tuple[float, float]:
        """The rate and the exposure of the periods that overlap a range."""
        chosen = (self.ends > start) & (self.starts < end)
        exposure = float(self.exposure[chosen].sum())
        return float(self.events[chosen].sum()) / exposure if exposure else np.nan, exposure


def disproved(change: RateChange, look: Look, periods: FinishedPeriods) -> Look | None:
    """If late events have put its periods back nearer the old rate, what that teaches."""
    rate, exposure = periods.between(change.at, look.until)
    # Once its hours have merged into days, they cannot be told from the hours beside them.
    unmerged = change.at in periods.starts and look.until in periods.ends
    same = unmerged or abs(exposure - look.exposure) < exposure / 10
    if not (same and (rate - change.after) / (change.before - change.after) > 0.5):
        return None
    return Look(
        0,
        0,
        max(look.lag, min(float(periods.ends[-1]) - change.at, _LONGEST_LAG)),
        _shift(change.before, change.after),
    )


def may_be_lag(change: RateChange, look: Look, periods: FinishedPeriods) -> bool:
    """Whether it is as young and as small as one that late events disproved."""
    size = _shift(change.before, change.after) / look.shift if look.shift else 0
    return bool(0 < size < 1.5 and periods.ends[-1] - change.at <= 2 * look.lag)


def is_weekly(change: RateChange, periods: FinishedPeriods) -> bool:
    """Whether the rate moved in the same way on the same day a week before."""
    day = change.at // DAY * DAY - 7 * DAY
    before, *later = (periods.between(day + n * DAY, day + (n + 1) * DAY)[0] for n in (-1, 0, 1))
    shift = _shift(change.before, change.after)
    alike = any(_shift(before, after) * shift > shift**2 / 2 for after in later)
    return bool(alike and periods.ends[-1] - change.at < _LONGEST_WEEKEND)


def _shift(before: float, after: float) -> float:
    with np.errstate(all="ignore"):
        return float(np.clip(np.log(after) - np.log(before), -_DEEPEST, _DEEPEST))
