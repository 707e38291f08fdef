"""Likelihoods of a probability or a rate."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from stream_bayes.models.beta import Beta
from stream_bayes.models.distribution import (
    Distribution,
    Floats,
    floats,
    not_negative,
    ratio,
    scipy_stats,
    times_log_ratio,
)
from stream_bayes.models.gamma import Gamma
from stream_bayes.models.likelihood import STEPS, Conjugate, Likelihood


class Binomial(Likelihood):
    """From Beta(a, b), s successes and f failures give Beta(a + s, b + f)."""

    domain, discrete = Beta.support, True

    def __init__(self, successes: ArrayLike, trials: ArrayLike) -> None:
        self.successes = not_negative("successes", successes)
        self.trials = not_negative("trials", trials)
        # A success whose trial has not arrived still shows that there was a trial.
        self.failures = np.maximum(self.trials - self.successes, 0)
        self._sides = self.successes + 0.5, self.failures + 0.5
        self._centre, self._rest = (side / sum(self._sides) for side in self._sides)

    def __add__(self, other: Self) -> Self:
        return type(self)(self.successes + other.successes, self.trials + other.trials)

    def conjugate(self, prior: object) -> Conjugate | None:
        if not isinstance(prior, Beta):
            return None
        # However many trials have failed, it is the successes that place a small rate.
        dominated = (prior.alpha > self.successes) | (
            prior.alpha + prior.beta > self.successes + self.failures
        )
        return Conjugate(Beta(prior.alpha + self.successes, prior.beta + self.failures), dominated)

    def log_kernel(self, x: Floats, rest: Floats) -> Floats:
        gap = np.where(self._centre < 0.5, x - self._centre, self._rest - rest)
        return times_log_ratio(self.successes, x, self._centre, gap) + times_log_ratio(
            self.failures, rest, self._rest, -gap
        )

    def log_constant(self) -> Floats:
        s, f = self.successes, self.failures
        ways = -scipy.special.betaln(s + 1, f + 1) - np.log1p(s + f)
        return floats(
            ways + scipy.special.xlogy(s, self._centre) + scipy.special.xlogy(f, self._rest)
        )

    def landmarks(self) -> Floats:
        s, f = self._sides
        return floats(scipy.special.expit(np.log(s / f) + STEPS * np.sqrt(1 / s + 1 / f)))

    def future(self, x: Floats, size: float, posterior: Distribution) -> Any:
        if size != int(size):
            raise ValueError(f"the number of trials is {size}; it must be whole")
        return scipy_stats().binom(int(size), x)


class Poisson(Likelihood):
    """From Gamma(shape, rate), k events in exposure t give Gamma(shape + k, rate + t)."""

    domain, discrete = Gamma.support, True

    def __init__(self, events: ArrayLike, exposure: ArrayLike) -> None:
        self.events = not_negative("events", events)
        self.exposure = not_negative("exposure", exposure)
        self._centre = ratio(self.events + 0.5, self.exposure, 1)

    def __add__(self, other: Self) -> Self:
        return type(self)(self.events + other.events, self.exposure + other.exposure)

    def conjugate(self, prior: object) -> Conjugate | None:
        if not isinstance(prior, Gamma):
            return None
        dominated = (prior.shape > self.events) | (prior.rate > self.exposure)
        return Conjugate(Gamma(prior.shape + self.events, prior.rate + self.exposure), dominated)

    def log_kernel(self, x: Floats, rest: Floats) -> Floats:
        gap = x - self._centre
        return times_log_ratio(self.events, x, self._centre, gap) - self.exposure * gap

    def log_constant(self) -> Floats:
        expected = self._centre * self.exposure
        return floats(
            scipy.special.xlogy(self.events, expected)
            - expected
            - scipy.special.gammaln(self.events + 1)
        )

    def landmarks(self) -> Floats:
        return floats(self._centre * np.exp(STEPS / np.sqrt(self.events + 0.5)))

    def future(self, x: Floats, size: float, posterior: Distribution) -> Any:
        return scipy_stats().poisson(x * size)


class Exponential(Poisson):
    """So many waits with this total. They say of the rate what as many events in that time do."""

    discrete = False

    def __init__(self, n: ArrayLike, total: ArrayLike) -> None:
        super().__init__(not_negative("n", n), not_negative("total", total))

    @classmethod
    def of(cls, waits: Iterable[float]) -> Self:
        values = not_negative("a wait", list(waits))
        return cls(len(values), values.sum())

    def log_constant(self) -> Floats:
        return floats(scipy.special.xlogy(self.events, self._centre) - self._centre * self.exposure)

    def future(self, x: Floats, size: float, posterior: Distribution) -> Any:
        return scipy_stats().gamma(size, scale=ratio(1, x, np.inf))
