"""The Beta distribution: a belief about a probability."""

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
from stream_bayes.models.quantiles import LARGE_SHAPE, log_ratio_shift, shape_where, verified
from stream_bayes.models.smooth import Link, Smooth


class Beta(Family):
    """Density proportional to x^(alpha - 1) (1 - x)^(beta - 1).

    >>> Beta(9, 3).mean().item(), Beta(9, 3).mode().item()
    (0.75, 0.8)
    """

    support = (0.0, 1.0)

    def __init__(self, alpha: ArrayLike, beta: ArrayLike) -> None:
        self.alpha, self.beta = not_negative("alpha", alpha), not_negative("beta", beta)
        self._a, self._b = proper(self.alpha, self.beta)

    @classmethod
    def between(cls, low: float, high: float, level: float = 0.9) -> Self:
        """The one with this equal-tailed interval."""
        check_interval(low, high, level, cls.support)
        tail = (1 - level) / 2
        alpha = shape_where(
            lambda a: (
                scipy.special.betainc(a, scipy.special.btdtrib(a, tail, low), high) - (1 - tail)
            )
        )
        return cls(alpha, scipy.special.btdtrib(alpha, tail, low))

    @property
    def parameters(self) -> dict[str, Floats]:
        return {"alpha": self.alpha, "beta": self.beta}

    def frozen(self) -> Any:
        return scipy_stats().beta(self._a, self._b)

    def mean(self) -> Floats:
        return self._a / (self._a + self._b)

    def mode(self) -> Floats:
        a, b = self._a, self._b
        # A flat density has no mode, and one that rises to both ends has two.
        edge = np.select(
            [(a <= 1) & (b >= 1) & (a < b), (b <= 1) & (a >= 1) & (b < a)], [0, 1], np.nan
        )
        mode: Floats = np.divide(a - 1, a + b - 2, out=edge, where=(a > 1) & (b > 1))
        return mode

    def sd(self) -> Floats:
        total = self._a + self._b
        return np.sqrt(self._a / total * (self._b / total)) / np.sqrt(total + 1)

    def quantile(self, probability: ArrayLike) -> Floats:
        together = np.stack(np.broadcast_arrays(self._a, self._b, floats(probability)))
        least = together[:2].min(axis=0)
        result = np.full(least.shape, np.nan)
        if (large := least >= LARGE_SHAPE).any():
            a, b, p = together[:, large]
            result[large] = a / (a + b * np.exp(-log_ratio_shift(a, b, p)))
        a, b, p = together[:, least < LARGE_SHAPE]
        # betaincinv is wrong by a factor of two for Beta(1000, 1e9), where betainc is right.
        result[least < LARGE_SHAPE] = verified(
            floats(scipy.special.betaincinv(a, b, p)), scipy.special.betainc, a, b, p
        )
        return result

    def log_kernel(self, x: Floats) -> Floats:
        mean = self.mean()
        return times_log_ratio(self._a - 1, x, mean, x - mean) + times_log_ratio(
            self._b - 1, 1 - x, 1 - mean, mean - x
        )

    def smooth(self) -> Smooth:
        # Taken from the side of the smaller parameter, which keeps its digits.
        least = np.minimum(self._a, self._b)
        total = self._a + self._b
        sign = np.where(self._a < self._b, 1.0, -1.0)

        def log_kernel(gap: Floats) -> Floats:
            gap = gap * sign
            near = np.minimum(gap, 600)
            return least * gap - total * (np.log1p(least / total * np.expm1(near)) + (gap - near))

        width = np.minimum(np.sqrt(1 / self._a + 1 / self._b), 1)
        return Smooth(Link(*self.support), np.log(self._a / self._b), width, log_kernel)

    def __str__(self) -> str:
        return f"Beta({self.alpha.item():g}, {self.beta.item():g})"
