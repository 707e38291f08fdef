"""The range of values in which beliefs are best seen."""

import numpy as np

from stream_bayes.models.belief import Belief
from stream_bayes.models.distribution import Floats

# Prior and likelihood are brought into view unless that would make a spike of the posterior.
_WIDEST_VIEW = 8


def view_of(beliefs: list[Belief]) -> tuple[float, float]:
    ends: Floats = np.array([bulk_of(belief) for belief in beliefs])
    low, high = ends.min(), ends.max()
    if len(beliefs) == 1:
        marks = beliefs[0].inputs.data.landmarks()[:, 0]
        likely = marks[len(marks) // 2 - 4], marks[len(marks) // 2 + 3]
        for one, other in (likely, np.ravel(beliefs[0].prior.interval(0.95))):
            if max(high, other) - min(low, one) <= _WIDEST_VIEW * np.ptp(ends):
                low, high = min(low, one), max(high, other)
    least, most = beliefs[0].inputs.data.domain
    margin = (high - low) / 20
    return max(low - margin, least), min(high + margin, most)


def bulk_of(belief: Belief) -> tuple[float, float]:
    """Nearly all of it, unless its tails are so long that the rest would be a spike."""
    far, near = (np.ravel(belief.distribution.interval(level)) for level in (0.999, 0.9))
    width = near[1] - near[0]
    return max(far[0], near[0] - 1.5 * width), min(far[1], near[1] + 1.5 * width)
