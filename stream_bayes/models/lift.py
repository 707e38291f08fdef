"""Quantiles of the ratio of two independent quantities."""

from collections.abc import Callable

import numpy as np
import scipy

from stream_bayes.models.distribution import Floats, floats
from stream_bayes.models.lookup import Columns, Lookup

# A ratio means nothing if its denominator may well be negative.
_DOUBT = 1e-4
_MOST_STEPS, _NEAR = 50, 2e-4

_Guess = tuple[Floats, Floats, Floats]
"""The quantiles, the slope of their normal scores, and the top's width over the bottom's."""


def ratio_quantiles(
    table: Lookup, tops: Columns, bottoms: Columns, probabilities: Floats
) -> Floats:
    """A row for each probability, and a column for each pair.

    P(top < r bottom) is a mean, over the narrower of the two, of the other's distribution function.
    """
    x, weights = table.nodes()
    positive = table.link.low >= 0
    scores = scipy.special.ndtri(probabilities)[:, None]
    guess, slope, narrowness = (_log_guess if positive else _plain_guess)(
        x, weights, tops, bottoms, scores
    )
    # Scaled up past the end of its range, a quantity would meet a corner. Scaled down it cannot.
    either = np.isfinite(table.link.high) & (np.abs(np.log(narrowness)) < 1)

    def score(at: Floats, pairs: Columns) -> Floats:
        ratio = np.exp(at) if positive else at
        over_top = np.where(either[pairs], ratio > 1, narrowness[pairs] < 1)
        own, other = np.where(
            over_top, [tops[pairs], bottoms[pairs]], [bottoms[pairs], tops[pairs]]
        )
        scaled = x[:, own] * np.where(over_top, 1 / ratio, ratio)
        mean = np.einsum(
            "ij,ij->j", table.below(table.link.coordinates(scaled), other), weights[:, own]
        )
        below = np.where(over_top & (ratio > 0), 1 - mean, mean)
        return floats(scipy.special.ndtri(np.clip(below, 1e-12, 1 - 1e-12)))

    found = np.array(
        [
            _solved(score, start, slope, goal.item())
            for start, goal in zip(guess, scores, strict=True)
        ]
    )
    if positive:
        return floats(np.exp(found))
    negative = table.below(table.link.coordinates(np.zeros(len(tops))), bottoms)
    return np.where(negative < _DOUBT, found, np.nan)


def _log_guess(x: Floats, weights: Floats, tops: Columns, bottoms: Columns, z: Floats) -> _Guess:
    """By the Cornish-Fisher expansion."""
    logs = np.log(np.clip(x, 1e-300, 1e300))
    mean = (weights * logs).sum(axis=0)
    squares = weights * (logs - mean) ** 2
    second, third = squares.sum(axis=0), (squares * (logs - mean)).sum(axis=0)
    variance = second[tops] + second[bottoms]
    skew = (third[tops] - third[bottoms]) / variance * (z**2 - 1) / 6
    sd = np.sqrt(variance)
    return (
        mean[tops] - mean[bottoms] + sd * z + skew,
        1 / sd,
        np.sqrt(second[tops] / second[bottoms]),
    )


def _plain_guess(x: Floats, weights: Floats, tops: Columns, bottoms: Columns, z: Floats) -> _Guess:
    middle = np.take_along_axis(x, (weights.cumsum(axis=0) > 0.5).argmax(axis=0)[None], 0)[0]
    # A variance may be infinite.
    spread = (weights * np.sqrt(np.abs(x - middle))).sum(axis=0) ** 2 * 1.5
    ratio = middle[tops] / middle[bottoms]
    sd = np.hypot(spread[tops], ratio * spread[bottoms]) / np.abs(middle[bottoms])
    return ratio + sd * z, 1 / sd, spread[tops] / np.abs(ratio * spread[bottoms])


def _solved(
    score: Callable[[Floats, Columns], Floats], at: Floats, slope: Floats, goal: float
) -> Floats:
    """The secant method, which bisects when it would leave the bracket."""
    result, pairs = at.copy(), np.arange(len(at))
    low, high = np.full(len(at), -np.inf), np.full(len(at), np.inf)
    before = missed = np.full(len(at), np.nan)
    for _ in range(_MOST_STEPS):
        miss = score(at, pairs) - goal
        secant = (miss - missed) / (at - before)
        slope = np.where(
            np.isnan(missed), slope, np.clip(np.nan_to_num(secant), slope / 4, slope * 4)
        )
        low, high = np.where(miss < 0, at, low), np.where(miss < 0, high, at)
        better = at - miss / slope
        result[pairs] = better = np.where(
            (low <= better) & (better <= high), better, (low + high) / 2
        )
        if not (going := np.abs(miss) > _NEAR).any():
            break
        pairs = pairs[going]
        before, missed, at, slope, low, high = (
            each[going] for each in (at, miss, better, slope, low, high)
        )
    return result
