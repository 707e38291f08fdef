"""Refitting learned priors in the background, as the evidence grows."""

import time
from collections.abc import Callable
from concurrent.futures import Future

import numpy as np

from stream_bayes.engine.helper import Helper
from stream_bayes.evidence.totals import Totals
from stream_bayes.metrics.learning import Priors, fleet, learn, learning
from stream_bayes.metrics.metric import Metric

_REST, _SHORTEST_REST = 20, 1.0
# A smaller change reaches the quiet campaigns with the sweep.
_MATERIAL = 0.01


class Learner:
    def __init__(
        self, helper: Helper, totals: Totals, metrics: dict[str, Metric], clock: Callable[[], float]
    ) -> None:
        self._helper, self._totals, self._clock = helper, totals, clock
        self._metrics = learning(metrics)
        self._fitting: Future[Priors] | None = None
        self._started = self._due = 0.0
        self.stale = True
        """Whether there is evidence that the priors do not reflect."""
        self.priors: Priors = {}
        self._everywhere: Priors = {}
        self.step(final=True)

    def step(self, *, final: bool = False) -> bool:
        """Whether every hash should now be republished. A final step waits for a full refit."""
        while self._metrics:
            if self._fitting and (final or self._fitting.done()):
                self.priors, self._fitting = self._helper.result(self._fitting), None
                now = time.monotonic()
                self._due = now + max((now - self._started) * _REST, _SHORTEST_REST)
            elif self.stale and not self._fitting and (final or time.monotonic() >= self._due):
                self.stale, self._started = False, time.monotonic()
                arms = self._helper.compute(fleet, self._totals, self._clock())
                self._fitting = self._helper.learning.submit(learn, self._metrics, arms)
            else:
                break
        if moved := self._moved(0 if final else _MATERIAL):
            self._everywhere = self.priors
        return moved

    def _moved(self, tolerance: float) -> bool:
        if self.priors is self._everywhere:
            return False
        return self.priors.keys() != self._everywhere.keys() or not all(
            np.allclose(value, self._everywhere[name].parameters[key], rtol=tolerance, atol=0)
            for name, prior in self.priors.items()
            for key, value in prior.parameters.items()
        )
