"""Bayes' rule over a few named hypotheses."""

import math
from collections.abc import Mapping
from fractions import Fraction


def bayes_rule(priors: Mapping[str, float], likelihoods: Mapping[str, float]) -> dict[str, float]:
    """Each hypothesis's probability, given how likely it makes what was seen.

    Priors need not add up to 1, and the result can be the prior for the next observation.

    >>> bayes_rule({"forgot": 3, "burglar": 1}, {"forgot": 0.25, "burglar": 0.25})
    {'forgot': 0.75, 'burglar': 0.25}
    """
    if odd := priors.keys() ^ likelihoods.keys():
        raise ValueError(f'"{min(odd)}" needs both a prior and a likelihood')
    for name, number in (*priors.items(), *likelihoods.items()):
        if not 0 <= number < math.inf:
            raise ValueError(f'"{name}" has {number}; it must be finite and not negative')
    # In exact fractions, as the product of two small floats may be zero.
    joint = {name: Fraction(prior) * Fraction(likelihoods[name]) for name, prior in priors.items()}
    if not (evidence := sum(joint.values())):
        raise ValueError("what was seen is impossible under every hypothesis")
    return {name: float(each / evidence) for name, each in joint.items()}
