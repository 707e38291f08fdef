"""Many distribution functions as tables, which are far quicker to look up than to compute.

Each table is even in u, where t = centre + 2 width sinh(u). That is fine near the centre, and
reaches the end of any tail. Arrays are points by distributions.
"""

import numpy as np
from numpy.typing import NDArray

from stream_bayes.models.distribution import Floats, floats
from stream_bayes.models.smooth import Smooth

Columns = NDArray[np.intp]

_CELLS, _STRIDE = 120, 3
_PROBES = floats([1.2, 1.5, 1.9, 2.3, 2.7, 3.2, 3.8, 4.5, 5.3, 6.3, 8, 10, 13, 17, 24])[:, None]
# What lies beyond is under 1e-8 of the probability.
_DEPTH = 19


class Lookup:
    def __init__(self, smooth: Smooth) -> None:
        self._smooth, self.link = smooth, smooth.link
        self._centre, self._scale = smooth.centre, 2 * smooth.width
        self._peak = smooth.log_kernel(np.zeros((1, len(self._centre))))[0]
        self._start, end = -self._reach(-1), self._reach(1)
        self._cells = _CELLS * smooth.detail
        self._step = (end - self._start) / self._cells
        self._sinh = np.sinh(self._start + self._step * np.arange(self._cells + 1)[:, None])
        heights = self._kernel(self._scale * self._sinh) * np.sqrt(1 + self._sinh**2)
        # The integral over each cell of the quintic through the six nearest points.
        h = np.pad(heights, ((2, 2), (0, 0)))
        masses = (
            802 * (h[2:-3] + h[3:-2]) - 93 * (h[1:-4] + h[4:-1]) + 11 * (h[:-5] + h[5:])
        ) / 1440
        below = np.cumulative_sum(masses, axis=0, include_initial=True)
        self._area = below[-1] * self._step * self._scale
        self._below, self._heights = below / below[-1], heights / below[-1]

    def edges(self, panels: int) -> Floats:
        """Coordinates between which a few Gauss-Legendre points are enough."""
        return self._centre + self._scale * self._sinh[:: _CELLS // panels]

    def nodes(self) -> tuple[Floats, Floats]:
        """Values and weights that give the mean of any function that is no sharper than this."""
        x, _ = self.link.values(self._centre + self._scale * self._sinh[::_STRIDE])
        weights = self._heights[::_STRIDE]
        return x, weights / weights.sum(axis=0)

    def density(self, t: Floats) -> Floats:
        return floats(self._kernel(t - self._centre) / self._area)

    def below(self, t: Floats, columns: Columns) -> Floats:
        """The probability of a smaller coordinate, by cubic Hermite interpolation."""
        u = np.arcsinh((t - self._centre[columns]) / self._scale[columns])
        place = np.fmin(np.fmax((u - self._start[columns]) / self._step[columns], 0), self._cells)
        cell = np.minimum(place.astype(np.intp), self._cells - 1)
        part, at = place - cell, cell * len(self._centre) + columns
        after = at + len(self._centre)
        low, first, second = self._below.take(at), self._heights.take(at), self._heights.take(after)
        rise = self._below.take(after) - low
        bend = first + second - 2 * rise
        return floats(
            np.clip(low + part * (first + part * (rise - first + (part - 1) * bend)), 0, 1)
        )

    def _kernel(self, gap: Floats) -> Floats:
        return floats(np.exp(self._smooth.log_kernel(gap) - self._peak))

    def _reach(self, side: int) -> Floats:
        logs = self._smooth.log_kernel(side * self._scale * np.sinh(_PROBES)) - self._peak
        held = logs + np.log(np.cosh(_PROBES)) > -_DEPTH
        beyond = (held * np.arange(1, len(_PROBES) + 1)[:, None]).max(axis=0)
        return floats(_PROBES[:, 0].take(beyond, mode="clip"))
