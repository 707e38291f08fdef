"""How often events happen for each unit of exposure."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from stream_bayes.metrics.arms import Arms
from stream_bayes.metrics.free_priors import AnyPrior, any_prior
from stream_bayes.metrics.metric import Metric, Observed
from stream_bayes.metrics.priors import GammaPrior
from stream_bayes.models import Poisson, learn_gamma
from stream_bayes.models.distribution import Floats
from stream_bayes.settings import EventName, EventNames, parse_duration


def _is_duration(per: str) -> bool:
    return per[:1].isdigit() and "_" not in per


def _valid_duration(per: object) -> object:
    if isinstance(per, str) and _is_duration(per.strip()):
        parse_duration(per)
    return per


class GammaPoisson(Metric):
    statistics = ("events", "exposure")
    learner = learn_gamma

    model: Literal["gamma-poisson"] = "gamma-poisson"
    unit: Literal["event"] = "event"
    counted: EventNames = Field(alias="events")
    per: Annotated[EventName, BeforeValidator(_valid_duration)]
    prior: Annotated[AnyPrior, any_prior(GammaPrior, learnable=True)] = GammaPrior(shape=1, rate=0)

    @property
    def events(self) -> tuple[str, ...]:
        per_event = self.per != "exposure" and not _is_duration(self.per)
        return (*self.counted, self.per) if per_event else self.counted

    def needs(self) -> dict[str, tuple[str, ...]]:
        return {"exposure": self.counted} if self.per == "exposure" else {}

    def observe(self, arms: Arms) -> Observed:
        if self.per == "exposure":
            # Events stored before this metric existed may have no exposure, and are left out.
            events, exposure = (arms.sum(name, self.counted) for name in ("exposed", "exposure"))
        elif _is_duration(self.per):
            events, exposure = self._on_the_clock(arms)
        else:
            events, exposure = arms.sum("count", self.counted), arms.sum("count", [self.per])
        flags = {"no_exposure": (events > 0) & (exposure == 0)}
        return Observed({"events": events, "exposure": exposure}, flags)

    def _on_the_clock(self, arms: Arms) -> tuple[Floats, Floats]:
        """Exposure runs to now: stopping at the last event would overstate every rate."""
        start = arms.earliest("first", arms.known_events)
        end = np.fmax(arms.latest(self.counted), np.fmax(start, arms.now))
        events = arms.sum("count", self.counted)
        # The event that starts the clock was not waited for, so it says nothing of the rate.
        started_clock = arms.earliest("onset", self.counted) == start
        return events - started_clock * np.minimum(events, 1), (end - start) / parse_duration(
            self.per
        )

    def likelihood(self, *statistics: Any) -> Poisson:
        return Poisson(*statistics)

    @property
    def quantity(self) -> str:
        per = "unit of exposure" if self.per == "exposure" else self.per
        return f"{' + '.join(self.counted)} per {per}"
