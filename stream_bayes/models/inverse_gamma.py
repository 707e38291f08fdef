"""The inverse-Gamma distribution: a belief about a variance."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from stream_bayes.models.distribution import (
    Family,
    Floats,
    check_interval,
    floats,
    proper,
    ratio,
    scipy_stats,
)
from stream_bayes.models.gamma import Gamma
from stream_bayes.models.smooth import Smooth


class InverseGamma(Family):
    """The reciprocal of Gamma(shape, rate=scale).

    >>> InverseGamma(3, 8).mean().item(), InverseGamma(3, 8).mode().item()
    (4.0, 2.0)
    """

    support = (0.0, np.inf)

    def __init__(self, shape: ArrayLike, scale: ArrayLike) -> None:
        self._reciprocal = Gamma(shape, scale)
        self.shape, self.scale = self._reciprocal.shape, self._reciprocal.rate
        self._shape, self._scale = proper(self.shape, self.scale)

    @classmethod
    def between(cls, low: float, high: float, level: float = 0.9) -> Self:
        """The one with this equal-tailed interval."""
        check_interval(low, high, level, cls.support)
        return cls(*Gamma.between(1 / high, 1 / low, level).parameters.values())

    @property
    def parameters(self) -> dict[str, Floats]:
        return {"shape": self.shape, "scale": self.scale}

    def frozen(self) -> Any:
        return scipy_stats().invgamma(self._shape, scale=self._scale)

    def mean(self) -> Floats:
        return ratio(self._scale, self._shape - 1)

    def mode(self) -> Floats:
        return self._scale / (self._shape + 1)

    def sd(self) -> Floats:
        return self.mean() * np.sqrt(ratio(1, self._shape - 2))

    def quantile(self, probability: ArrayLike) -> Floats:
        return ratio(1, self._reciprocal.quantile(1 - floats(probability)))

    def log_kernel(self, x: Floats) -> Floats:
        return floats(self._reciprocal.log_kernel(1 / x) - 2 * np.log(x))

    def smooth(self) -> Smooth:
        mirror = self._reciprocal.smooth()
        return mirror._replace(
            centre=-mirror.centre, log_kernel=lambda gap: mirror.log_kernel(-gap)
        )
