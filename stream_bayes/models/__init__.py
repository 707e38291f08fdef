"""Bayesian inference on one parameter, with no Redis. Pure.

>>> Belief(Beta(1, 1)).update(Binomial(successes=8, trials=10)).mean
0.75

`Belief` answers for one campaign. The distributions and likelihoods behind it take arrays, and
so compute for many campaigns at once.
"""

from stream_bayes.models.belief import Belief
from stream_bayes.models.beta import Beta
from stream_bayes.models.changes import RateChange, find_changes
from stream_bayes.models.comparison import compare
from stream_bayes.models.counts import Binomial, Exponential, Poisson
from stream_bayes.models.gamma import Gamma
from stream_bayes.models.grid import GridSpec
from stream_bayes.models.hypotheses import bayes_rule
from stream_bayes.models.inverse_gamma import InverseGamma
from stream_bayes.models.learning import learn_beta, learn_gamma
from stream_bayes.models.measurements import KnownMean, KnownSigma, Measurements
from stream_bayes.models.normal import Normal, NormalInverseGamma
from stream_bayes.models.prediction import Prediction
from stream_bayes.models.revenue import Revenue
from stream_bayes.models.shapes import Mixture, Table

__all__ = [
    "Belief",
    "Beta",
    "Binomial",
    "Exponential",
    "Gamma",
    "GridSpec",
    "InverseGamma",
    "KnownMean",
    "KnownSigma",
    "Measurements",
    "Mixture",
    "Normal",
    "NormalInverseGamma",
    "Poisson",
    "Prediction",
    "RateChange",
    "Revenue",
    "Table",
    "bayes_rule",
    "compare",
    "find_changes",
    "learn_beta",
    "learn_gamma",
]
