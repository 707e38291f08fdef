"""The rate behind exponential waits; the mean wait is its reciprocal.

With a Gamma(shape, rate) prior, n waits that sum to t give Gamma(shape + n, rate + t).
"""

from typing import Literal

import numpy as np

from stream_bayes.metrics.arms import Arms
from stream_bayes.metrics.metric import Metric, Update
from stream_bayes.metrics.priors import GammaPrior
from stream_bayes.models.gamma import Gamma
from stream_bayes.settings import EventNames


class GammaExponential(Metric):
    parameters = ("shape", "rate")
    data = ("n",)
    family = Gamma

    model: Literal["gamma-exponential"] = "gamma-exponential"
    unit: Literal["event"] = "event"
    values: EventNames
    prior: GammaPrior = GammaPrior(shape=1, rate=0)

    @property
    def events(self) -> tuple[str, ...]:
        return self.values

    def needs(self) -> dict[str, tuple[str, ...]]:
        return {"wait": self.values}

    def update(self, arms: Arms) -> Update:
        n, total = arms.sum("n", self.values), arms.sum("total", self.values)
        shape, rate = self.prior.parameters
        # Values stored before this metric existed may be negative, and cannot be taken out again.
        negative = arms.least("least", self.values) < 0
        fields = {"shape": shape + n, "rate": np.where(negative, np.nan, rate + total), "n": n}
        return Update(fields, {"negative_values": negative})

    def describe(self) -> str:
        return f"the rate behind the waits in {' + '.join(self.values)}, from {self.prior}"
