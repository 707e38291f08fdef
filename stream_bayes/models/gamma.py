"""The Gamma distribution: a belief about a rate."""

from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from stream_bayes.models.distribution import (
    Family,
    Floats,
    check_interval,
    floats,
    not_negative,
    proper,
    scipy_stats,
    times_log_ratio,
)
from stream_bayes.models.quantiles import LARGE_SHAPE, log_ratio_shift, shape_where
from stream_bayes.models.smooth import Link, Smooth


class Gamma(Family):
    """Density proportional to x^(shape - 1) exp(-rate x). SciPy's `scale` is 1 / rate.

    >>> Gamma(9, 3).mean().item(), Gamma(9, 3).sd().item()
    (3.0, 1.0)
    """

    support = (0.0, np.inf)

    def __init__(self, shape: ArrayLike, rate: ArrayLike) -> None:
        self.shape, self.rate = not_negative("shape", shape), not_negative("rate", rate)
        self._shape, self._rate = proper(self.shape, self.rate)

    @classmethod
    def between(cls, low: float, high: float, level: float = 0.9) -> Self:
        """The one with this equal-tailed interval."""
        check_interval(low, high, level, cls.support)
        tail = (1 - level) / 2
        shape = shape_where(
            lambda a: (
                scipy.special.gammainc(a, float(scipy.special.gammaincinv(a, tail)) * high / low)
                - (1 - tail)
            )
        )
        return cls(shape, scipy.special.gammaincinv(shape, tail) / low)

    @property
    def parameters(self) -> dict[str, Floats]:
        return {"shape": self.shape, "rate": self.rate}

    def frozen(self) -> Any:
        return scipy_stats().gamma(self._shape, scale=1 / self._rate)

    def mean(self) -> Floats:
        return self._shape / self._rate

    def mode(self) -> Floats:
        return np.maximum(self._shape - 1, 0) / self._rate

    def sd(self) -> Floats:
        return np.sqrt(self._shape) / self._rate

    def quantile(self, probability: ArrayLike) -> Floats:
        shape, p = np.broadcast_arrays(self._shape, floats(probability))
        result = np.empty(shape.shape)
        if (large := shape >= LARGE_SHAPE).any():
            shift = log_ratio_shift(shape[large], np.array(np.inf), p[large])
            result[large] = shape[large] * np.exp(shift)
        result[~large] = scipy.special.gammaincinv(shape[~large], p[~large])
        return result / self._rate

    def log_kernel(self, x: Floats) -> Floats:
        mean = self.mean()
        return times_log_ratio(self._shape - 1, x, mean, x - mean) - self._rate * (x - mean)

    def smooth(self) -> Smooth:
        shape, centre = self._shape, np.log(self.mean())
        width = np.minimum(shape**-0.5, 1)
        return Smooth(Link(*self.support), centre, width, lambda gap: shape * (gap - np.expm1(gap)))
