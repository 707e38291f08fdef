"""Looking for changes in campaigns' rates, as each hour ends and after late events."""

import logging
import time
from collections.abc import Callable

import numpy as np

from stream_bayes.engine.helper import Helper
from stream_bayes.engine.notebook import Notebook
from stream_bayes.evidence.amendments import Retract
from stream_bayes.evidence.buckets import HOUR
from stream_bayes.evidence.hashing import Hashes
from stream_bayes.evidence.totals import Totals
from stream_bayes.metrics.alerts import News
from stream_bayes.metrics.arms import Arms
from stream_bayes.metrics.dispersion import settled_hour
from stream_bayes.metrics.metric import Metric
from stream_bayes.metrics.watching import new_changes, watched

log = logging.getLogger("stream_bayes")

_SLICE = 250
# Halfway through a backfill, trials without their successes would look like a change.
QUIET_SECONDS, _LONGEST_DELAY = 5.0, 300.0


class Watcher:
    def __init__(
        self,
        helper: Helper,
        totals: Totals,
        notebook: Notebook,
        metrics: dict[str, Metric],
        retractions: list[Retract],
        clock: Callable[[], float],
    ) -> None:
        self._helper, self._totals, self._notebook, self._clock = helper, totals, notebook, clock
        self._metrics = watched(metrics)
        self._retractions = retractions
        self._hours: list[float] = []
        self._queue: Hashes = np.empty(0, np.uint64)
        self._late: set[int] = set()
        self._quiet_at = self._overdue_at = 0.0

    @property
    def busy(self) -> bool:
        return len(self._queue) > 0

    def note_late(self, keys: Hashes) -> None:
        now = time.monotonic()
        if not self._late:
            self._overdue_at = now + _LONGEST_DELAY
        self._late.update(keys.tolist())
        self._quiet_at = min(now + QUIET_SECONDS, self._overdue_at)

    def step(self, *, final: bool = False) -> None:
        """Look at the next few campaigns. There must be no backlog."""
        if self._metrics and not self.busy and (final or time.monotonic() >= self._quiet_at):
            hours = [settled_hour(metric, self._clock()) for metric in self._metrics.values()]
            if self._totals.began < max(hours) - HOUR:
                late = np.fromiter(self._late, np.uint64)
                self._queue = (
                    late if hours == self._hours else self._helper.compute(self._totals.keys)
                )
            self._hours, self._late = hours, set()
        if self.busy:
            keys, self._queue = self._queue[:_SLICE], self._queue[_SLICE:]
            self._notebook.write(self._helper.compute(self._look, keys))

    def finish(self) -> None:
        while self.busy:
            self.step()
        self.step(final=True)
        while self.busy:
            self.step()

    def _look(self, keys: Hashes) -> list[News]:
        try:
            arms = Arms(self._totals, keys, self._clock())
            return new_changes(self._metrics, arms, self._notebook.notes, self._retractions)
        except Exception:
            # The same history would defeat every worker, and counting matters more than alerts.
            log.exception("%d campaigns could not be looked at for changes", len(keys))
            return []
