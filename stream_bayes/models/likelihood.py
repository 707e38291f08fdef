"""What some data say about a parameter."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from stream_bayes.models.distribution import Distribution, Floats, Mask, floats

_STEPS = floats([0.5, 1, 1.5, 2, 3, 4, 5, 6.5, 8, 11, 16, 23, 32, 64])
STEPS = np.concatenate([-_STEPS[::-1], [0], _STEPS])[:, None]
"""Distances from a likelihood's centre, in its widths, at which a grid must look."""


class Conjugate(NamedTuple):
    posterior: Distribution
    prior_dominated: Mask


class Likelihood:
    """Sufficient statistics, as arrays with an element for each campaign. This base is no data."""

    domain: tuple[float, float] = (-np.inf, np.inf)
    """The values that the parameter can have."""
    discrete = False
    """Whether new observations are whole numbers."""

    def __init__(self, domain: tuple[float, float] = domain) -> None:
        self.domain = domain

    def __add__(self, other: Self) -> Self:
        raise TypeError(f"{type(self).__name__} data cannot be added")

    def conjugate(self, prior: object) -> Conjugate | None:
        """The posterior in closed form, if the prior is of the family that gives one."""
        return None

    def log_kernel(self, x: Floats, rest: Floats) -> Floats:
        """The log likelihood less `log_constant`. `rest` is 1 - x, to full precision."""
        return np.zeros_like(x)

    def log_constant(self) -> Floats:
        return np.zeros(1)

    def log_evidence(self, prior: Distribution, posterior: Distribution) -> Floats:
        """Bayes' rule solved for its denominator, which holds at any value of the parameter."""
        # Where the median rounds to an edge, the mean does not.
        x = np.concatenate([posterior.quantile(0.5), posterior.mean()])
        likelihood = self.log_constant() + self.log_kernel(x, 1 - x)
        found = likelihood + prior.log_density(x) - posterior.log_density(x)
        return floats(found[np.isfinite(found).argmax()])

    def landmarks(self) -> Floats:
        """Values around the likelihood's peak, a row for each of `STEPS`. NaN if it has none."""
        return floats(STEPS * np.nan)

    def future(self, x: Floats, size: float, posterior: Distribution) -> Any:
        """The SciPy distribution of what `size` more observations give, if the parameter is x."""
        raise ValueError("a prediction needs data, even of no observations, to know its model")


def moments(values: Iterable[float]) -> tuple[int, float, float]:
    """The number, mean and centred sum of squares."""
    numbers = np.fromiter(values, np.float64)
    if not np.isfinite(numbers).all():
        raise ValueError("every value must be a finite number")
    mean = numbers.mean() if len(numbers) else 0.0
    return len(numbers), float(mean), float(((numbers - mean) ** 2).sum())
