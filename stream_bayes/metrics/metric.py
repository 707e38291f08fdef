"""What every metric has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from stream_bayes.metrics.arms import Arms
from stream_bayes.metrics.free_priors import AnyPrior, GridSettings, Learned
from stream_bayes.metrics.priors import FamilyPrior, Level
from stream_bayes.models.belief import Inputs
from stream_bayes.models.distribution import Family, Floats, Mask
from stream_bayes.models.likelihood import Likelihood
from stream_bayes.models.updating import update
from stream_bayes.settings import Settings


@dataclass(frozen=True)
class Observed:
    """Each arm's evidence, as one model sees it."""

    fields: dict[str, Floats]
    """Hash fields, which are all that the likelihood needs."""
    flags: dict[str, Mask] = field(default_factory=dict)


class Metric(Settings, ABC):
    """To add a model, subclass this in a new file and list it in `registry`."""

    statistics: ClassVar[tuple[str, ...]]
    """The observed fields, in the order that `likelihood` takes them. A table shows two."""
    learner: ClassVar[Callable[..., Family | None]]
    """Fits a prior to many campaigns' statistics, in a model that can learn one."""

    model: str
    prior: AnyPrior
    grid: GridSettings | None = None
    level: Level = 0.95
    interval: Literal["equal-tailed", "hdi"] = "equal-tailed"
    unit: Literal["event", "user"] = "event"

    @model_validator(mode="after")
    def _usable_prior(self) -> Self:
        if self.learns and self.grid:
            raise ValueError("a learned prior is conjugate, so it takes no grid")
        if self.uses_grid:
            prior, data, grid = self.inputs({})
            update(prior, Likelihood(data.domain), grid)
        return self

    @property
    @abstractmethod
    def events(self) -> tuple[str, ...]:
        """The names of the events that it counts."""

    @abstractmethod
    def observe(self, arms: Arms) -> Observed: ...

    @abstractmethod
    def likelihood(self, *statistics: Any) -> Likelihood: ...

    @property
    @abstractmethod
    def quantity(self) -> str:
        """What it estimates, in words."""

    def needs(self) -> dict[str, tuple[str, ...]]:
        """By a field of `Needs`, the events that it cannot use without that."""
        return {}

    def covers(self, arms: Arms) -> Mask:
        """Which arms have a hash."""
        return arms.users(self.events) > 0 if self.unit == "user" else arms.has(self.events)

    def awaits(self, known_events: Collection[str]) -> bool:
        """Whether every hash will change once some event is first seen, in any campaign."""
        return False

    def describe(self) -> str:
        return f"{self.quantity}{', each user once' * (self.unit == 'user')}, from {self.prior}"

    @property
    def learns(self) -> bool:
        return isinstance(self.prior, Learned)

    @property
    def uses_grid(self) -> bool:
        return bool(self.grid) or not isinstance(self.prior, FamilyPrior | Learned)

    def learn(self, arms: Arms) -> Family | None:
        """A prior fitted to these campaigns, if they allow one."""
        fields, chosen = self.observe(arms).fields, self.covers(arms) & arms.is_whole
        return type(self).learner(*(fields[name][chosen] for name in self.statistics))

    def prior_fields(self, learned: Family | None) -> dict[str, Floats]:
        """The prior in force, which is the model's default until one has been learned."""
        parameters = (learned or self._default_prior).parameters
        return {f"prior_{name}": value for name, value in parameters.items()}

    def inputs(self, fields: Mapping[str, Any]) -> Inputs:
        """From the fields of one hash, or arrays of them. One that is absent is undefined."""
        prior = self.prior.built
        if self.learns:
            names = self.prior_fields(None)
            prior = type(self._default_prior)(*(fields.get(name, np.nan) for name in names))
        data = self.likelihood(*(fields.get(name, np.nan) for name in self.statistics))
        return Inputs(prior, data, self.grid.spec if self.grid else None)

    def with_prior(self, prior: object) -> Self:
        """The same but for its prior, which is given as a configuration gives it."""
        return self.model_validate(self.model_dump(exclude_none=True) | {"prior": prior})

    @property
    def _default_prior(self) -> Any:
        return type(self).model_fields["prior"].default.built


def check_one_name_each(metric: Metric, *names: tuple[str, ...]) -> None:
    if metric.unit == "user" and max(map(len, names)) > 1:
        raise ValueError(
            'with unit = "user", each kind of event takes one name, or a user with two of the'
            " events would count twice. A source's rename can merge the names."
        )
