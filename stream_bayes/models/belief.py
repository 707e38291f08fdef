"""One posterior, and the questions that can be put to it."""

import math
from functools import cached_property
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from stream_bayes.models.distribution import Distribution, Floats
from stream_bayes.models.grid import GridSpec
from stream_bayes.models.likelihood import Likelihood
from stream_bayes.models.prediction import Prediction
from stream_bayes.models.updating import Updated, update


class Inputs(NamedTuple):
    prior: Any
    data: Likelihood
    grid: GridSpec | None


class Belief:
    """A prior, and any data seen since. What is undefined or infinite is None.

    The prior is one of this package's families, a `Mixture`, a `Table`, or a frozen continuous
    distribution of SciPy's.
    """

    def __init__(
        self, prior: Any, data: Likelihood | None = None, *, grid: GridSpec | None = None
    ) -> None:
        self.inputs = Inputs(prior, data or Likelihood(), grid)

    def update(self, data: Likelihood) -> "Belief":
        prior, earlier, grid = self.inputs
        if type(earlier) not in (Likelihood, type(data)):
            raise TypeError(f"{type(data).__name__} data cannot follow {type(earlier).__name__}")
        return Belief(prior, data if type(earlier) is Likelihood else earlier + data, grid=grid)

    def with_prior(self, prior: Any) -> "Belief":
        """The same data under another prior."""
        return Belief(prior, self.inputs.data, grid=self.inputs.grid)

    @property
    def distribution(self) -> Distribution:
        return self._updated.posterior

    @property
    def prior(self) -> Distribution:
        return self._updated.prior

    @property
    def flags(self) -> list[str]:
        return [name for name, raised in self._updated.flags.items() if raised.item()]

    @property
    def mean(self) -> float | None:
        return _finite(self.distribution.mean())

    @property
    def mode(self) -> float | None:
        """The most probable value (MAP), which may be at a boundary."""
        return _finite(self.distribution.mode())

    @property
    def sd(self) -> float | None:
        return _finite(self.distribution.sd())

    @property
    def median(self) -> float | None:
        return _finite(self.distribution.quantile(0.5))

    @property
    def log_evidence(self) -> float | None:
        """The log probability of the data before they were seen. None if the prior is improper."""
        with np.errstate(all="ignore"):
            return _finite(self.inputs.data.log_evidence(self.prior, self.distribution))

    def interval(self, level: float = 0.95) -> tuple[float, float] | None:
        """With the same probability below it as above it."""
        return _pair(*self.distribution.interval(level))

    def hdi(self, level: float = 0.95) -> tuple[float, float] | None:
        """The shortest interval."""
        return _pair(*self.distribution.hdi(level))

    @overload
    def density(self, x: float) -> float | None: ...
    @overload
    def density(self, x: NDArray[Any] | list[float]) -> Floats: ...
    def density(self, x: Any) -> Any:
        heights = np.exp(self.distribution.log_density(x))
        return heights if np.ndim(x) else _finite(heights)

    def probability_above(self, threshold: float) -> float | None:
        return _finite(self.distribution.above(threshold))

    def sample(self, count: int, seed: int | None = None) -> Floats | None:
        if self.median is None:
            return None
        return self.distribution.sample(count, np.random.default_rng(seed))

    def predict(self, size: float = 1) -> Prediction | None:
        """What `size` more trials, units of exposure or values will give."""
        if not 0 < size <= 1e15:
            raise ValueError(f"the size of a prediction is {size}; it must be above 0, up to 1e15")
        if self.median is None:
            return None
        return Prediction(self.inputs.data, self.distribution, size)

    @cached_property
    def _updated(self) -> Updated:
        return update(*self.inputs)

    def __repr__(self) -> str:
        return f"<Belief: mean {self.mean}, 95% interval {self.interval()}>"


def _finite(values: Floats) -> float | None:
    return value if math.isfinite(value := values.item()) else None


def _pair(low: Floats, high: Floats) -> tuple[float, float] | None:
    return (low.item(), high.item()) if np.isfinite([low, high]).all() else None
