"""Quantiles that stay right where SciPy's inverse functions do not."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from stream_bayes.models.distribution import Floats

# From this shape up, the terms that `log_ratio_shift` leaves out are below 1e-12 of the quantile.
LARGE_SHAPE = 1e5
_TOLERANCE = 1e-11
_SMALLEST = np.finfo(np.float64).tiny

Cdf = Callable[..., Any]


def log_ratio_shift(a: Floats, b: Floats, probability: Floats) -> Floats:
    """How far the quantile of log(Gamma(a) / Gamma(b)) lies above log(a / b), for large shapes.

    This is the Cornish-Fisher expansion. The cumulants of log Gamma(a) are the polygamma
    functions at a, here in their asymptotic series. An infinite `b` leaves log(Gamma(a) / a).
    """
    u, v, z = 1 / a, 1 / b, scipy.special.ndtri(probability)
    mean = (v - u) / 2 + (v**2 - u**2) / 12
    variance = u + v + (u**2 + v**2) / 2
    # Shares of the variance, since its powers underflow when the shapes are huge.
    s, t, sd = u / variance, v / variance, np.sqrt(variance)
    skew = (t**2 * (1 + v) - s**2 * (1 + u)) * sd
    kurtosis = 2 * (s**3 + t**3) * variance
    fifth = 6 * (t**4 - s**4) * variance * sd
    standard = (
        z
        + skew * (z**2 - 1) / 6
        + kurtosis * (z**3 - 3 * z) / 24
        - skew**2 * (2 * z**3 - 5 * z) / 36
        + fifth * (z**4 - 6 * z**2 + 3) / 120
        - skew * kurtosis * (z**4 - 5 * z**2 + 2) / 24
        + skew**3 * (12 * z**4 - 53 * z**2 + 17) / 324
    )
    shift: Floats = mean + sd * standard
    return shift


def verified(guess: Floats, cdf: Cdf, a: Floats, b: Floats, probability: Floats) -> Floats:
    """Quantiles on [0, 1]: each guess that `cdf` confirms, and a bisection for the others."""
    below = cdf(a, b, np.where(guess > _SMALLEST, guess * (1 - _TOLERANCE), 0))
    above = cdf(a, b, np.clip(guess * (1 + _TOLERANCE), _SMALLEST, 1))
    wrong = ~((below <= probability) & (probability <= above))
    if wrong.any():
        guess = guess.copy()
        guess[wrong] = _bisect(cdf, a[wrong], b[wrong], probability[wrong])
    return guess


def _bisect(cdf: Cdf, a: Floats, b: Floats, probability: Floats) -> Floats:
    # Positive floats sort as their bits do, so this ends at the last digit at any magnitude.
    low, high = np.zeros(len(a)).view(np.int64), np.ones(len(a)).view(np.int64)
    while (high - low > 1).any():
        middle = low + (high - low) // 2
        short = cdf(a, b, middle.view(np.float64)) < probability
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return high.view(np.float64)


def shape_where(excess: Callable[[float], Any]) -> float:
    """The shape at which a function that rises with it is zero."""
    from scipy.optimize import brentq  # Slow to import.

    try:
        return float(np.exp(brentq(lambda log: excess(np.exp(log)), -4, 25, xtol=1e-13)))
    except ValueError:
        raise ValueError("no prior of this family has that interval") from None
