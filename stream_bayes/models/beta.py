"""The Beta distribution: a belief about a probability."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc, betaincinv

from stream_bayes.models.distribution import Distribution, Floats, proper
from stream_bayes.models.quantiles import LARGE_SHAPE, log_ratio_shift, verified


class Beta(Distribution):
    """Density proportional to x^(alpha - 1) (1 - x)^(beta - 1).

    >>> Beta(9, 3).mean().item(), Beta(9, 3).mode().item()
    (0.75, 0.8)
    """

    def __init__(self, alpha: ArrayLike, beta: ArrayLike) -> None:
        self.alpha, self.beta = proper(alpha, beta)

    def mean(self) -> Floats:
        return self.alpha / (self.alpha + self.beta)

    def mode(self) -> Floats:
        a, b = self.alpha, self.beta
        # A flat density has no mode, and one that rises to both ends has two.
        edge = np.select(
            [(a <= 1) & (b >= 1) & (a < b), (b <= 1) & (a >= 1) & (b < a)], [0, 1], np.nan
        )
        mode: Floats = np.divide(a - 1, a + b - 2, out=edge, where=(a > 1) & (b > 1))
        return mode

    def sd(self) -> Floats:
        total = self.alpha + self.beta
        return np.sqrt(self.alpha / total * (self.beta / total)) / np.sqrt(total + 1)

    def quantile(self, probability: float) -> Floats:
        result = np.full(len(self.alpha), np.nan)
        least = np.minimum(self.alpha, self.beta)
        if (large := least >= LARGE_SHAPE).any():
            a, b = self.alpha[large], self.beta[large]
            result[large] = a / (a + b * np.exp(-log_ratio_shift(a, b, probability)))
        small = least < LARGE_SHAPE
        a, b = self.alpha[small], self.beta[small]
        # betaincinv is wrong by a factor of two for Beta(1000, 1e9), where betainc is right.
        guess = np.asarray(betaincinv(a, b, probability), np.float64)
        result[small] = verified(guess, betainc, a, b, probability)
        return result
