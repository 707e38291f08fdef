"""What every posterior family can answer."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]


class Distribution(ABC):
    """One distribution for each element of its parameters. What is undefined is NaN."""

    @abstractmethod
    def mean(self) -> Floats: ...

    @abstractmethod
    def mode(self) -> Floats: ...

    @abstractmethod
    def sd(self) -> Floats: ...

    @abstractmethod
    def quantile(self, probability: float) -> Floats: ...

    def interval(self, level: float) -> tuple[Floats, Floats]:
        """The equal-tailed interval that holds `level` of the probability."""
        if not 0 < level < 1:
            raise ValueError(f"level is {level}; it must lie between 0 and 1, such as 0.95")
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)


def proper(first: ArrayLike, second: ArrayLike) -> tuple[Floats, Floats]:
    """Two parameters as arrays, with NaN in both wherever either is not positive."""
    one, other = (np.atleast_1d(np.asarray(each, dtype=np.float64)) for each in (first, second))
    positive = (one > 0) & (other > 0)
    return np.where(positive, one, np.nan), np.where(positive, other, np.nan)
