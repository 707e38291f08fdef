"""Every posterior of some evidence at once, as it is needed away from a worker."""

from collections.abc import Mapping

from stream_bayes.evidence.totals import Totals
from stream_bayes.metrics.arms import Arms
from stream_bayes.metrics.dispersion import Dispersion
from stream_bayes.metrics.learning import Priors
from stream_bayes.metrics.metric import Metric
from stream_bayes.metrics.summaries import Summaries, summarise


def survey(
    metrics: Mapping[str, Metric], totals: Totals, now: float, priors: Priors
) -> dict[str, Summaries]:
    """For each metric that has any."""
    if not totals.campaign_count:
        return {}
    arms = Arms(totals, totals.keys(), now)
    flags = Dispersion(totals, metrics).flags(arms)
    return {
        name: summarise(metric, arms, covered, priors.get(name), flags.get(name, {}))
        for name, metric in metrics.items()
        if (covered := metric.covers(arms)).any()
    }
