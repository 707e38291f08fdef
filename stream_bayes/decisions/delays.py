"""Whether late successes could explain a lead.

When an arm's share of the traffic falls, the successes of its earlier trials go on arriving, and
look like a higher rate. How late they come is not recorded, so the comparison is made again under
many delays, and must hold under each that fits the periods about as well as the best.
"""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from stream_bayes.decisions.contrasts import Contrast, Pairs, joined
from stream_bayes.evidence.buckets import DAY
from stream_bayes.metrics.sums import Indices
from stream_bayes.models.distribution import Floats, Mask, floats, ratio

# Exponential delays, with means from five minutes to a week.
_MEANS = 300 * 2.0 ** np.arange(12)
_QUANTILES = -np.log((np.arange(8) + 0.5) / 8)
_AS_GOOD = 8
_STEADY = 1e-4


def shares_changed(pairs: Pairs, strata: Indices) -> Mask:
    first, second = (joined(each, strata) for each in pairs.sizes)
    both = first + second
    share = ratio(first.sum(axis=1), both.sum(axis=1))[:, None]
    squares = ratio((first - both * share) ** 2, both * share * (1 - share), 0).sum(axis=1)
    freedom = (both > 0).sum(axis=1) - 1
    return np.asarray((freedom > 0) & (chdtrc(np.maximum(freedom, 1), squares) < _STEADY))


def under_delays(pair: Pairs, strata: Indices) -> Contrast:
    """Of one pair, under each delay that its periods allow."""
    starts = np.where(np.isinf(pair.starts), pair.starts[1:].min() - DAY, pair.starts)
    edges = np.ravel([starts, np.minimum(pair.ends, np.append(starts[1:], np.inf))], order="F")
    many = pair.chosen(np.zeros(1 + len(_MEANS), np.intp))
    sizes = many.sizes.copy()
    sizes[:, 1:] = [_delayed(each[0], edges) for each in pair.sizes]
    found = replace(many, sizes=sizes).contrast(strata.repeat(1 + len(_MEANS), axis=0))
    best = found.misfit.argmin()
    slack = _AS_GOOD * max(found.misfit[best] / max(found.freedom[best], 1), 1)
    return Contrast(*(each[found.misfit <= found.misfit[best] + slack] for each in found))


def _delayed(sizes: Floats, edges: Floats) -> Floats:
    """For each mean delay, the trials whose successes would fall in each period."""
    after = sizes.cumsum()
    running = np.ravel([after - sizes, after], order="F")
    due = np.interp(edges[1::2] - (_MEANS[:, None] * _QUANTILES)[:, :, None], edges, running)
    return floats(np.diff(due.mean(axis=1), prepend=0))
