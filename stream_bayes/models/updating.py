"""Prior and data to posterior: in closed form if there is one, and otherwise by grid."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from stream_bayes.models.distribution import Distribution, Family, Mask
from stream_bayes.models.grid import Grid, GridSpec
from stream_bayes.models.likelihood import Likelihood
from stream_bayes.models.shapes import Shape, as_shape

# What it holds when a normal prior's variance has been halved and its mean not moved.
_HALF_THE_VARIANCE = 0.3666


@dataclass(frozen=True)
class Updated:
    prior: Distribution
    posterior: Distribution
    flags: dict[str, Mask]


def update(prior: Any, data: Likelihood, grid: GridSpec | None = None) -> Updated:
    """With a `grid`, even a conjugate prior goes through it."""
    if grid is None and isinstance(prior, Family) and type(data) is Likelihood:
        return Updated(prior, prior, {})
    if grid is None and (closed := data.conjugate(prior)):
        return Updated(prior, closed.posterior, {"prior_dominated": closed.prior_dominated})
    grid = grid or GridSpec()
    shape, before = _alone(prior, data.domain, grid.range)
    after = Grid(shape, data, grid)
    # Mostly prior: the posterior's middle half still holds much of the prior's probability.
    low, high = after.interval(0.5)
    dominated = before.above(low) - before.above(high) > _HALF_THE_VARIANCE
    flags = {"prior_dominated": dominated, "grid_inexact": after.inexact()}
    return Updated(before, after, flags)


@lru_cache(maxsize=64)
def _alone(
    prior: Any, domain: tuple[float, float], within: tuple[float, float]
) -> tuple[Shape, Grid]:
    """The prior as a grid needs it, and as a distribution over the values that are possible."""
    shape = as_shape(prior)
    return shape, Grid(shape, Likelihood(domain), GridSpec(within))
