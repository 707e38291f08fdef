"""Laying out pairs of arms' evidence by period."""

from collections.abc import Iterator

import numpy as np

from stream_bayes.decisions.contrasts import Pairs
from stream_bayes.events.arrays import ranges
from stream_bayes.evidence.buckets import FINEST, HOUR
from stream_bayes.metrics.arms import Arms
from stream_bayes.metrics.metric import Metric, Sample
from stream_bayes.metrics.sums import Indices, Sums
from stream_bayes.metrics.timeline import numbered
from stream_bayes.models.distribution import Floats, floats, ratio

_CELLS_AT_ONCE = 100_000


def paired(metric: Metric, arms: Arms, sides: Indices) -> Iterator[Pairs]:
    """`sides` has a row of first arms and a row of second arms. They come a few at a time."""
    chosen = np.isin(np.arange(len(arms)), sides)
    timeline = arms.timeline_of(np.unique(arms.keys[chosen]))
    found = timeline.periods(FINEST, chosen, silent_too=metric.on_the_clock)
    lifetime, parts = metric.sampled(arms), metric.sampled(found.sums)
    used, columns = numbered(found.periods)
    values = [
        parts.total,
        parts.size,
        *_times(metric, found.sums, found.ends[used] - found.starts[used]),
    ]
    heads = found.arms.searchsorted(np.arange(len(arms) + 1))
    step = max(_CELLS_AT_ONCE // len(used), 1)
    for start in range(0, sides.shape[1], step):
        some = sides[:, start : start + step]
        counts = np.diff(heads)[some.ravel()]
        cells, rows = ranges(heads[some.ravel()], counts), np.arange(some.size).repeat(counts)
        laid = np.zeros((len(values), some.size, len(used)))
        laid[:, rows, columns[cells]] = [np.nan_to_num(each[cells]) for each in values]
        totals, sizes, *times = laid.reshape(len(values), 2, -1, len(used))
        starts, ends = found.starts[used], found.ends[used]
        tilts, drift = np.zeros(sizes.shape), np.zeros(sizes.shape[1:])
        if times:
            with np.errstate(invalid="ignore"):
                tilts = np.nan_to_num((ratio(times[0], times[1]) - starts) / (ends - starts) - 0.5)
            drift = _drift(totals, sizes, *times)
        own = _floored(metric, lifetime, some, arms.campaign_of[some[0]])
        yield Pairs(metric, starts, ends, totals, sizes, *own, tilts, drift)


def _floored(
    metric: Metric, lifetime: Sample, sides: Indices, wholes: Indices
) -> tuple[Floats, Floats]:
    """A small arm has seldom met the large values yet, so its own variance is too low."""
    own = lifetime.excess * (np.ones(len(lifetime.size)) if metric.is_rate else lifetime.variance)
    return np.fmax(own[sides], own[wholes]), lifetime.enough[wholes]


def _times(metric: Metric, cells: Sums, lengths: Floats) -> list[Floats]:
    """What `_drift` needs, if any period is long enough to need it."""
    if not metric.trial_events or lengths.max() < HOUR:
        return []
    trials = metric.trial_events
    outcomes = [event for event in metric.events if event not in trials] or trials
    sums = [cells.sum(name, events) for events in (trials, outcomes) for name in ("timed", "count")]
    return [*sums, cells.earliest("first", trials), cells.latest(trials)]


def _drift(totals: Floats, sizes: Floats, *times: Floats) -> Floats:
    """Within a merged period, one arm's trials may have come later, when the rate was higher.

    The successes' mean time, against the trials', gives the rate's slope.
    """
    trials_timed, trials, outcomes_timed, outcomes, first, last = times
    extent = np.where((trials > 0).all(axis=0), last.max(axis=0) - first.min(axis=0), 0)
    centres = ratio(trials_timed, trials)
    lean = ratio(outcomes_timed.sum(axis=0), outcomes.sum(axis=0))
    lean -= ratio(trials_timed.sum(axis=0), trials.sum(axis=0))
    # No rate that is straight and positive leans further than this.
    lean = np.clip(lean, -extent / 6, extent / 6)
    share = ratio(sizes[0], sizes.sum(axis=0), 0)
    gain = 12 * ratio((centres[0] - centres[1]) * lean, extent**2 * (extent > FINEST), 0)
    return floats(np.nan_to_num(totals.sum(axis=0) * share * (1 - share) * gain))
