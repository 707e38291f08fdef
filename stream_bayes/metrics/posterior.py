"""One published posterior, as a reader sees it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from stream_bayes.metrics.registry import MODELS

_READERS: dict[str, Any] = {
    "model": str,
    "flags": lambda text: text.split(","),
    "variants": json.loads,
}


@dataclass(frozen=True)
class Posterior:
    """Any field of the hash is an attribute: `belief.alpha`, `belief.trials`, `belief.ci_low`.

    `mean`, `mode` and `sd` are None where they are undefined.
    """

    metric: str
    campaign: str
    variant: str | None
    fields: dict[str, Any]

    @classmethod
    def of(cls, metric: str, campaign: str, variant: str | None, given: Mapping[str, Any]) -> Self:
        """From a hash's texts, or from a row of `Summaries`."""
        fields = {k: _READERS.get(k, _number)(v) for k, v in given.items() if v is not None}
        return cls(metric, campaign, variant or None, fields)

    @property
    def mean(self) -> float | None:
        return self.fields.get("mean")

    @property
    def mode(self) -> float | None:
        return self.fields.get("mode")

    @property
    def sd(self) -> float | None:
        return self.fields.get("sd")

    @property
    def flags(self) -> list[str]:
        return list(self.fields.get("flags", ()))

    @property
    def variants(self) -> list[str]:
        return list(self.fields.get("variants", ()))

    def interval(self, level: float | None = None) -> tuple[float, float] | None:
        """The equal-tailed interval, by default at the metric's level. None if there is no mean."""
        if self.mean is None:
            return None
        posterior = MODELS[self.fields["model"]].posterior(self.fields)
        low, high = posterior.interval(self.fields["ci_level"] if level is None else level)
        return low.item(), high.item()

    def as_dict(self) -> dict[str, Any]:
        names = {"metric": self.metric, "campaign": self.campaign}
        return names | ({"variant": self.variant} if self.variant else {}) | self.fields

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["fields"][name]
        except KeyError:
            raise AttributeError(f"this posterior has no field {name}") from None


def _number(given: str | float) -> float:
    number = float(given)
    return int(number) if number.is_integer() and abs(number) < 1e15 else number
