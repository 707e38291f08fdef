"""A coordinate in which a parameter's range is the whole line, and so has no edges."""

import numpy as np
import scipy

from stream_bayes.models.distribution import Floats

# A float holds e^-700, and the square of e^300.
_NEAREST, _FARTHEST = 700.0, 300.0


class Axis:
    """Log odds between two bounds, the log of the distance from one, or else an arcsinh.

    Only the last uses `centre` and `width`, which have an element for each campaign.
    """

    def __init__(self, low: float, high: float, centre: Floats, width: Floats) -> None:
        self._low, self._high, self._centre, self._width = low, high, centre, width
        self._bounded = bool(np.isfinite(low)), bool(np.isfinite(high))
        below, above = (_NEAREST if each else _FARTHEST for each in self._bounded)
        self.limits = -below, above

    def values(self, t: Floats) -> tuple[Floats, Floats, Floats]:
        """The parameter x, then 1 - x to full precision, then the log of dx / dt."""
        match self._bounded:
            case True, True:
                span = self._high - self._low
                above, below = span * scipy.special.expit(t), span * scipy.special.expit(-t)
                x = np.where(t < 0, self._low + above, self._high - below)
                return x, 1 - self._high + below, np.log(span) + 2 * scipy.special.log_expit(t) - t
            case True, False:
                x, slope = self._low + np.exp(t), t
            case False, True:
                x, slope = self._high - np.exp(-t), -t
            case _:
                x, slope = self._centre + self._width * np.sinh(t), np.log(self._width * np.cosh(t))
        return x, 1 - x, slope

    def coordinates(self, x: Floats) -> Floats:
        x = np.clip(x, self._low, self._high)
        with np.errstate(divide="ignore", invalid="ignore"):
            t = np.log(x - self._low) if self._bounded[0] else np.zeros_like(x)
            t = t - np.log(self._high - x) if self._bounded[1] else t
            t = t if any(self._bounded) else np.arcsinh((x - self._centre) / self._width)
        return np.clip(t, *self.limits)
