"""Beliefs as points for a page to draw."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_bayes.metrics.posterior import Posterior
from stream_bayes.models import Belief
from stream_bayes.models.viewing import bulk_of, view_of

_POINTS, _OWN_POINTS = 120, 80


@np.errstate(all="ignore")
def densities(arms: Sequence[Posterior], prior: str | None) -> dict[str, Any]:
    """Arms that have no posterior yet are left out."""
    hdi = arms[0].required_settings.interval == "hdi"
    groups: dict[str, list[tuple[Posterior, Belief]]] = {
        "curves": [(arm, arm) for arm in arms],
        "what_if": [(arm, arm.with_prior(prior)) for arm in arms] if prior else [],
    }
    groups = {
        name: [pair for pair in pairs if _drawable(pair[1])] for name, pairs in groups.items()
    }
    beliefs = [belief for pairs in groups.values() for _, belief in pairs]
    x = np.empty(0)
    if beliefs:
        own = (np.linspace(*bulk_of(belief), _OWN_POINTS) for belief in beliefs)
        x = np.unique(np.concatenate([np.linspace(*view_of(beliefs), _POINTS), *own]))
    found: dict[str, Any] = {"x": x.tolist(), "prior": str(arms[0].prior)}
    found["prior_density"] = np.exp(arms[0].prior.log_density(x)).tolist() if beliefs else []
    for name, pairs in groups.items():
        found[name] = []
        for arm, belief in pairs:
            low, high = (belief.hdi if hdi else belief.interval)(arm.ci_level) or (np.nan, np.nan)
            curve = {"variant": arm.variant, "mean": belief.mean, "ci_low": low, "ci_high": high}
            found[name].append(curve | {"density": belief.density(x).tolist()})
    return found


def _drawable(belief: Belief) -> bool:
    return belief.median is not None and bool(1e-200 < np.ptp(bulk_of(belief)) < 1e200)
