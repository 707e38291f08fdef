"""The fields of the posterior hashes."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from itertools import compress

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes.metrics.arms import Arms
from stream_bayes.metrics.metric import Metric
from stream_bayes.metrics.posterior import Posterior


@dataclass(frozen=True)
class Summaries:
    """Whole campaigns, whose variant is "", come first."""

    campaigns: list[str]
    variants: list[str]
    fields: pl.DataFrame
    """A row for each arm above. The mean comes first, and what does not apply is null."""

    def posteriors(self, metric: str, campaigns: Collection[str]) -> list[Posterior]:
        """Those of some campaigns in order of name, each followed by its variants."""
        arms = enumerate(zip(self.campaigns, self.variants, strict=True))
        chosen = sorted((arm, row) for row, arm in arms if arm[0] in campaigns)
        rows = self.fields[[row for _, row in chosen]].iter_rows(named=True)
        return [Posterior.of(metric, *arm, row) for (arm, _), row in zip(chosen, rows, strict=True)]


def summarise(metric: Metric, arms: Arms, covered: NDArray[np.bool_]) -> Summaries:
    update = metric.update(arms)
    own = {name: values[covered] for name, values in update.fields.items()}
    with np.errstate(over="ignore"):
        posterior = metric.posterior(own)
        low, high = posterior.interval(metric.level)
        numbers = {"mean": posterior.mean(), "mode": posterior.mode(), "sd": posterior.sd()}
    count = len(low)
    numbers |= {"ci_low": low, "ci_high": high, "ci_level": np.full(count, metric.level), **own}
    numbers["updated_at"] = np.full(count, round(arms.now, 6))
    numbers["last_event_at"] = arms.latest(metric.events)[covered]
    columns = []
    for name, values in numbers.items():
        columns.append(
            pl.Series(name, np.where(np.isinf(values), np.nan, values), nan_to_null=True)
        )
    columns.append(pl.Series("model", [metric.model]).new_from_index(0, count))
    if flags := {name: raised[covered] for name, raised in update.flags.items() if raised.any()}:
        columns.append(_flags(flags))
    if len(arms) > arms.campaign_count:
        columns.append(_variants(arms, covered))
    keep = covered.tolist()
    campaigns, variants = (list(compress(names, keep)) for names in (arms.campaigns, arms.variants))
    return Summaries(campaigns, variants, pl.DataFrame(columns))


def _flags(flags: dict[str, NDArray[np.bool_]]) -> pl.Series:
    codes = sum(raised.astype(np.int64) << bit for bit, raised in enumerate(flags.values()))
    texts = [
        ",".join(name for bit, name in enumerate(flags) if code >> bit & 1) or None
        for code in range(1 << len(flags))
    ]
    return pl.Series("flags", texts, pl.String).gather(codes)


def _variants(arms: Arms, covered: NDArray[np.bool_]) -> pl.Series:
    chosen = np.flatnonzero(covered)
    names: dict[int, list[str]] = {}
    for arm in chosen[chosen >= arms.campaign_count].tolist():
        names.setdefault(int(arms.campaign_of[arm]), []).append(arms.variants[arm])
    texts = [
        json.dumps(names[arm], ensure_ascii=False) if arm in names else None
        for arm in chosen.tolist()
    ]
    return pl.Series("variants", texts, pl.String)
