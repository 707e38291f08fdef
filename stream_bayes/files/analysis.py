"""The worker's job with no server: events in, posteriors out."""

import math
import time

import polars as pl

from stream_bayes.config import Config
from stream_bayes.events.decode import Decoder
from stream_bayes.events.source import Source
from stream_bayes.evidence.admission import Admission
from stream_bayes.evidence.fold import tally
from stream_bayes.evidence.seen import Seen
from stream_bayes.evidence.totals import Totals
from stream_bayes.files.reading import Part
from stream_bayes.metrics.arms import Arms
from stream_bayes.metrics.learning import fleet, learn, learning
from stream_bayes.metrics.summaries import Summaries, summarise


class Analysis:
    def __init__(self, config: Config, source: Source) -> None:
        self._config, self._totals, self._seen = config, Totals(), Seen(math.inf)
        self.decoder = Decoder(
            source, config.needs, time.time_ns() // 1000, self._admit, reject_silent=False
        )

    def add(self, part: Part) -> int:
        """Count some events, and return how many messages were duplicates."""
        if part.events.is_empty():
            return 0
        change = tally([part.rows.timed(part.events)], self._seen, wide=self.decoder.source.is_wide)
        self._seen.add(change.marks, 0, change.amounts)
        if change.tallies is not None:
            self._totals.add(change.tallies)
        return change.ledger.duplicates

    def summaries(self) -> dict[str, Summaries]:
        """For each metric that has any. "Now" is the time of the last event."""
        if not self._totals.campaign_count:
            return {}
        tallies = self._totals.of(self._totals.keys())
        now = tallies.select(pl.col("last").max()).item() / 1e6
        arms = Arms(tallies, self._totals.event_names, now)
        learners = learning(self._config.metrics)
        priors = learn(learners, fleet(self._totals), now) if learners else {}
        return {
            name: summarise(metric, arms, covered, priors.get(name))
            for name, metric in self._config.metrics.items()
            if (covered := metric.covers(arms)).any()
        }

    def _admit(self, events: pl.DataFrame) -> dict[int, str]:
        return Admission(self._totals, self._config.limits)(events)
