"""The posterior predictive distribution: the sampling distribution, averaged over the posterior."""

import numpy as np
import scipy

from stream_bayes.models.distribution import Distribution, Floats, check_level, floats
from stream_bayes.models.likelihood import Likelihood

# Over evenly spaced normal scores the trapezoid rule converges faster than any power.
_SCORES = np.linspace(-7, 7, 4001)
_WEIGHTS = np.exp(-(_SCORES**2) / 2) / np.exp(-(_SCORES**2) / 2).sum()


class Prediction:
    @np.errstate(over="ignore")
    def __init__(self, data: Likelihood, posterior: Distribution, size: float) -> None:
        self._data, self._posterior, self._size = data, posterior, size
        self._given = data.future(posterior.quantile(scipy.special.ndtr(_SCORES)), size, posterior)

    @property
    @np.errstate(all="ignore")
    def mean(self) -> float | None:
        """None if it is infinite, as the next wait's is when few have been seen."""
        terms = _WEIGHTS * self._given.mean()
        converges = np.abs(terms[[0, -1]]).max() <= 1e-5 * np.abs(terms).sum()
        return float(terms.sum()) if converges and np.isfinite(terms).all() else None

    @property
    def median(self) -> float:
        return self.quantile(0.5)

    def probability_above(self, threshold: float) -> float:
        return float(_WEIGHTS @ self._given.sf(threshold))

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Equal-tailed. For a count it holds at least `level`, its ends included."""
        check_level(level)
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def quantile(self, probability: float) -> float:
        whole = self._data.discrete
        low, high = (-1, 2**62) if whole else (-_rank(1e300), _rank(1e300))
        while high - low > 1:
            middle = (low + high) // 2
            with np.errstate(over="ignore"):
                below = _WEIGHTS @ self._given.cdf(middle if whole else _ranked(middle))
            low, high = (middle, high) if below < probability else (low, middle)
        if whole and high == 2**62:
            raise ValueError("the predicted count is beyond 4e18")
        return high if whole else _ranked(high)

    def sample(self, count: int, seed: int | None = None) -> Floats:
        random = np.random.default_rng(seed)
        drawn = self._posterior.sample(count, random)
        return floats(self._data.future(drawn, self._size, self._posterior).rvs(count, random))


def _rank(positive: float) -> int:
    """Floats sort as their bits do, so a bisection of ranks is exact at any magnitude."""
    return int(np.float64(positive).view(np.int64))


def _ranked(rank: int) -> float:
    return float(np.copysign(np.int64(abs(rank)).view(np.float64), rank))
