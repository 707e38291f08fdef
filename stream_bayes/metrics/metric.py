"""What every metric has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from stream_bayes.metrics.arms import Arms
from stream_bayes.models.distribution import Distribution, Floats
from stream_bayes.settings import Number, Settings


@dataclass(frozen=True)
class Update:
    """A prior updated by each arm's evidence."""

    fields: dict[str, Floats]
    """The model's own hash fields: the posterior's parameters, and the data behind them."""
    flags: dict[str, NDArray[np.bool_]] = field(default_factory=dict)


class Metric(Settings, ABC):
    """To add a model, subclass this in a new file and list it in `registry`."""

    family: ClassVar[Callable[..., Distribution]]
    parameters: ClassVar[tuple[str, ...]]
    """The hash fields that make the posterior, in the order that `family` takes them."""
    data: ClassVar[tuple[str, ...]]
    """The hash fields that say what was observed."""

    model: str
    level: Annotated[Number, Field(gt=0, lt=1)] = 0.95
    interval: Literal["equal-tailed"] = "equal-tailed"
    unit: Literal["event", "user"] = "event"

    @classmethod
    def posterior(cls, fields: Mapping[str, Floats | float]) -> Distribution:
        return cls.family(*(fields[name] for name in cls.parameters))

    @property
    @abstractmethod
    def events(self) -> tuple[str, ...]:
        """The names of the events that it counts."""

    @abstractmethod
    def update(self, arms: Arms) -> Update: ...

    @abstractmethod
    def describe(self) -> str:
        """What it estimates, in words."""

    def needs(self) -> dict[str, tuple[str, ...]]:
        """By a field of `Needs`, the events that it cannot use without that."""
        return {}

    def covers(self, arms: Arms) -> NDArray[np.bool_]:
        """Which arms have a hash."""
        return arms.has(self.events)

    def awaits(self, known_events: Collection[str]) -> bool:
        """Whether every hash will change once some event is first seen, in any campaign."""
        return False
