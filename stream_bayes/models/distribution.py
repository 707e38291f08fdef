"""What every posterior family can answer."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from stream_bayes.models.smooth import Link, Smooth

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_SECANT_STEPS, _FARTHEST_SPLIT, _SETTLED = 16, 30, 1e-7


class Distribution(ABC):
    """One distribution for each element of its parameters. What is undefined is NaN.

    An argument is broadcast against the parameters.
    """

    support: tuple[float, float] = (-np.inf, np.inf)
    unimodal = True

    @property
    def parameters(self) -> dict[str, Floats]:
        """As hash fields."""
        return {}

    @abstractmethod
    def mean(self) -> Floats: ...

    @abstractmethod
    def mode(self) -> Floats: ...

    @abstractmethod
    def sd(self) -> Floats: ...

    @abstractmethod
    def quantile(self, probability: ArrayLike) -> Floats: ...

    @abstractmethod
    def log_density(self, x: ArrayLike) -> Floats: ...

    @abstractmethod
    def above(self, x: ArrayLike) -> Floats:
        """The probability of a larger value."""

    def log_kernel(self, x: Floats) -> Floats:
        """The log density but for a constant, where that is quicker or more exact."""
        return self.log_density(x)

    def sample(self, count: int, random: np.random.Generator) -> Floats:
        """Of a single distribution."""
        parts = np.array_split(random.random(count), count // 10_000 + 1)
        return np.concatenate([self.quantile(part) for part in parts])

    def smooth(self) -> Smooth:
        """As a comparison needs it."""
        link = Link(*self.support)
        low, centre, high = (link.coordinates(self.quantile(p)) for p in (0.3, 0.5, 0.7))

        def log_kernel(gap: Floats) -> Floats:
            x, slope = link.values(centre + gap)
            return np.nan_to_num(self.log_density(x) + np.log(slope), nan=-np.inf, posinf=-np.inf)

        return Smooth(link, centre, np.minimum(centre - low, high - centre), log_kernel, detail=8)

    def interval(self, level: float) -> tuple[Floats, Floats]:
        """The equal-tailed interval that holds `level` of the probability."""
        check_level(level)
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def hdi(self, level: float) -> tuple[Floats, Floats]:
        """The shortest interval. Where there is no single mode, the equal-tailed one."""
        check_level(level)
        mode = self.mode()
        inner = (self.support[0] < mode) & (mode < self.support[1])
        inner = inner if self.unimodal else np.isfinite(mode)
        # The log odds of the lower tail against the upper. The gap is nearly linear in them.
        split = np.where(inner, self._first_split(level, len(mode)), 0)
        low, high, gap = self._ends(level, split)
        step = np.where(inner, np.clip(np.nan_to_num(gap), -0.5, 0.5), 0)
        for _ in range(_SECANT_STEPS):
            step = np.clip(split + step, -_FARTHEST_SPLIT, _FARTHEST_SPLIT) - split
            if not (moving := np.abs(step) > _SETTLED).any():
                break
            next_low, next_high, next_gap = self._ends(level, split + step)
            shorter = next_high - next_low <= (high - low) * (1 + _SETTLED)
            better = moving & shorter & (np.abs(next_gap) < np.abs(gap))
            low, high = np.where(better, next_low, low), np.where(better, next_high, high)
            split = np.where(better, split + step, split)
            with np.errstate(all="ignore"):
                secant = np.nan_to_num(step * next_gap / (gap - next_gap))
            step, gap = np.where(better, secant, moving * step / 4), np.where(better, next_gap, gap)
        for edge, probability in zip(self.support, (level, 1 - level), strict=True):
            if (mode == edge).any():
                ends = np.sort([np.full(len(mode), edge), self.quantile(probability)], axis=0)
                shorter = (mode == edge) & (ends[1] - ends[0] <= (high - low) * (1 + _SETTLED))
                low, high = np.where(shorter, ends, (low, high))
        return low, high

    def _first_split(self, level: float, count: int) -> Floats:
        return np.zeros(count)

    def _ends(self, level: float, split: Floats) -> tuple[Floats, Floats, Floats]:
        """An interval, and by how much its upper end's log density exceeds its lower end's."""
        low = self.quantile((1 - level) * scipy.special.expit(split))
        high = self.quantile(1 - (1 - level) * scipy.special.expit(-split))
        with np.errstate(all="ignore"):
            return low, high, self.log_kernel(high) - self.log_kernel(low)


class Family(Distribution):
    """One that SciPy also has. It answers the questions that the worker never asks."""

    @abstractmethod
    def frozen(self) -> Any: ...

    def log_density(self, x: ArrayLike) -> Floats:
        return floats(self.frozen().logpdf(x))

    def above(self, x: ArrayLike) -> Floats:
        return floats(self.frozen().sf(x))

    def sample(self, count: int, random: np.random.Generator) -> Floats:
        return floats(self.frozen().rvs(count, random))

    def __str__(self) -> str:
        given = ", ".join(f"{name} {each.item():g}" for name, each in self.parameters.items())
        return f"{type(self).__name__}({given})"


def scipy_stats() -> Any:
    import scipy.stats  # It takes longer to import than all else that a reader needs.

    return scipy.stats


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level is {level}; it must lie between 0 and 1, such as 0.95")


def check_interval(low: float, high: float, level: float, support: tuple[float, float]) -> None:
    check_level(level)
    if not support[0] < low < high < support[1]:
        raise ValueError("its interval must rise, and lie between {:g} and {:g}".format(*support))


def floats(values: ArrayLike) -> Floats:
    return np.atleast_1d(np.asarray(values, dtype=np.float64))


def not_negative(name: str, values: ArrayLike) -> Floats:
    result = floats(values)
    if (result < 0).any():
        raise ValueError(f"{name} is {np.nanmin(result):g}; it cannot be negative")
    return result


def proper(first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """Two parameters, with NaN in both wherever either is not positive."""
    positive = (first > 0) & (second > 0)
    return np.where(positive, first, np.nan), np.where(positive, second, np.nan)


def ratio(top: ArrayLike, bottom: Floats, otherwise: float = np.nan) -> Floats:
    """The quotient, where `bottom` is above zero."""
    return np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1), otherwise)


def times_log_ratio(weight: Floats, x: Floats, centre: Floats, difference: Floats) -> Floats:
    """weight * log(x / centre). With a weight of 1e10, the quotient's rounding would show."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        near = difference > -centre / 2
        logs = np.where(near, np.log1p(difference / centre), np.log(x / centre))
        return np.where(weight == 0, 0, weight * logs)
