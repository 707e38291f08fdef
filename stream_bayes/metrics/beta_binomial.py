"""The chance that a trial succeeds.

With a Beta(a, b) prior, s successes in t trials give Beta(a + s, b + t - s).
"""

from collections.abc import Collection
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import StrictBool, model_validator

from stream_bayes.metrics.arms import Arms
from stream_bayes.metrics.metric import Metric, Update
from stream_bayes.metrics.priors import BetaPrior
from stream_bayes.models.beta import Beta
from stream_bayes.settings import EventNames

# Fractional counts that are equal on paper may differ in their last digits.
_ROUNDING = 1 + 1e-12


class BetaBinomial(Metric):
    parameters = ("alpha", "beta")
    data = ("successes", "trials")
    family = Beta

    model: Literal["beta-binomial"] = "beta-binomial"
    trials: EventNames = ("impression",)
    successes: EventNames = ("click",)
    prior: BetaPrior = BetaPrior(alpha=1, beta=1)
    wait_for_success: StrictBool = False

    @model_validator(mode="after")
    def _one_name_for_users(self) -> Self:
        if self.unit == "user" and max(len(self.trials), len(self.successes)) > 1:
            raise ValueError(
                'with unit = "user", trials and successes take one name each, or a user with two'
                " of the events would count twice. A source's rename can merge the names."
            )
        return self

    @property
    def events(self) -> tuple[str, ...]:
        return self.trials + self.successes

    def needs(self) -> dict[str, tuple[str, ...]]:
        return {"user": self.events} if self.unit == "user" else {}

    def awaits(self, known_events: Collection[str]) -> bool:
        return not any(name in known_events for name in self.successes)

    def covers(self, arms: Arms) -> NDArray[np.bool_]:
        if self.wait_for_success and self.awaits(arms.known_events):
            return np.zeros(len(arms), dtype=bool)
        return arms.users(self.events) > 0 if self.unit == "user" else arms.has(self.events)

    def update(self, arms: Arms) -> Update:
        trials, successes = (
            arms.users(events) if self.unit == "user" else arms.sum("count", events)
            for events in (self.trials, self.successes)
        )
        alpha, beta = self.prior.parameters
        # A success whose trial has not arrived still shows that there was a trial.
        failures = np.maximum(trials - successes, 0)
        fields = {"alpha": alpha + successes, "beta": beta + failures}
        flags = {
            "successes_exceed_trials": successes > trials * _ROUNDING,
            "success_event_never_seen": np.full(len(arms), self.awaits(arms.known_events)),
        }
        return Update(fields | {"trials": trials, "successes": successes}, flags)

    def describe(self) -> str:
        each = ", each user once" if self.unit == "user" else ""
        return (
            f"{' + '.join(self.successes)} per {' + '.join(self.trials)}{each}, from {self.prior}"
        )
