"""The Gamma distribution: a belief about a rate."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaincinv

from stream_bayes.models.distribution import Distribution, Floats, proper
from stream_bayes.models.quantiles import LARGE_SHAPE, log_ratio_shift


class Gamma(Distribution):
    """Density proportional to x^(shape - 1) exp(-rate x). SciPy's `scale` is 1 / rate.

    >>> Gamma(9, 3).mean().item(), Gamma(9, 3).sd().item()
    (3.0, 1.0)
    """

    def __init__(self, shape: ArrayLike, rate: ArrayLike) -> None:
        self.shape, self.rate = proper(shape, rate)

    def mean(self) -> Floats:
        return self.shape / self.rate

    def mode(self) -> Floats:
        return np.maximum(self.shape - 1, 0) / self.rate

    def sd(self) -> Floats:
        return np.sqrt(self.shape) / self.rate

    def quantile(self, probability: float) -> Floats:
        result = np.empty(len(self.shape))
        if (large := self.shape >= LARGE_SHAPE).any():
            shape = self.shape[large]
            result[large] = shape * np.exp(log_ratio_shift(shape, np.array(np.inf), probability))
        result[~large] = gammaincinv(self.shape[~large], probability)
        return result / self.rate
