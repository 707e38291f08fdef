"""Beliefs about a mean."""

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
    ratio,
    scipy_stats,
)
from stream_bayes.models.smooth import Link, Smooth


class Normal(Family):
    """An infinite `sd` is the flat prior."""

    def __init__(self, mean: ArrayLike, sd: ArrayLike) -> None:
        self.location, self.scale = floats(mean), not_negative("sd", sd)
        known = (self.scale > 0) & np.isfinite(self.scale)
        self._mean, self._sd = (np.where(known, each, np.nan) for each in (mean, self.scale))

    @classmethod
    def between(cls, low: float, high: float, level: float = 0.9) -> Self:
        """The one with this equal-tailed interval."""
        check_interval(low, high, level, cls.support)
        return cls((low + high) / 2, (high - low) / 2 / scipy.special.ndtri((1 + level) / 2))

    def frozen(self) -> Any:
        return scipy_stats().norm(self._mean, self._sd)

    def mean(self) -> Floats:
        return self._mean

    def mode(self) -> Floats:
        return self._mean

    def sd(self) -> Floats:
        return self._sd

    def quantile(self, probability: ArrayLike) -> Floats:
        return floats(self._mean + self._sd * scipy.special.ndtri(floats(probability)))

    def hdi(self, level: float) -> tuple[Floats, Floats]:
        return self.interval(level)

    def smooth(self) -> Smooth:
        return Smooth(
            Link(*self.support), self._mean, self._sd, lambda gap: -((gap / self._sd) ** 2) / 2
        )

    def __str__(self) -> str:
        if np.isinf(self.scale).all():
            return "a flat prior"
        return f"Normal(mean {self.location.item():g}, sd {self.scale.item():g})"


class NormalInverseGamma(Family):
    """The variance v is InverseGamma(shape, scale), and the mean is Normal(mean, v / strength).

    Its summaries are those of the mean, which follows Student's t. The defaults make the prior
    that is proportional to 1 / v, which suits data of any size.
    """

    def __init__(
        self,
        mean: ArrayLike = 0,
        strength: ArrayLike = 0,
        shape: ArrayLike = -0.5,
        scale: ArrayLike = 0,
    ) -> None:
        self.location, self.strength = floats(mean), not_negative("strength", strength)
        self.shape, self.scale = floats(shape), not_negative("scale", scale)
        self._df, square = proper(2 * self.shape, ratio(self.scale, self.shape * self.strength))
        self._spread = np.sqrt(square)

    @property
    def parameters(self) -> dict[str, Floats]:
        own = {"strength": self.strength, "shape": self.shape, "scale": self.scale}
        return {"location": self.location} | own

    def frozen(self) -> Any:
        return scipy_stats().t(self._df, self.location, self._spread)

    def mean(self) -> Floats:
        return np.where(self._df > 1, self.location, np.nan)

    def mode(self) -> Floats:
        return np.where(self._df > 0, self.location, np.nan)

    def sd(self) -> Floats:
        return self._spread * np.sqrt(ratio(self._df, self._df - 2))

    def quantile(self, probability: ArrayLike) -> Floats:
        standard = scipy.special.stdtrit(self._df, floats(probability))
        # With almost no degrees of freedom, SciPy stops at about 1e154.
        return floats(
            self.location + self._spread * np.where(np.abs(standard) < 1e150, standard, np.nan)
        )

    def hdi(self, level: float) -> tuple[Floats, Floats]:
        return self.interval(level)

    def smooth(self) -> Smooth:
        def log_kernel(gap: Floats) -> Floats:
            return -(self._df + 1) / 2 * np.log1p((gap / self._spread) ** 2 / self._df)

        width = self._spread * np.sqrt(self._df / (self._df + 4))
        return Smooth(Link(*self.support), self.location, width, log_kernel, detail=2)

    def __str__(self) -> str:
        return super().__str__() if self.strength.item() else "the reference prior"
