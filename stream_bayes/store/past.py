"""Answers that need the stored tallies themselves: history, other comparisons, retractions."""

import json
import time
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl
from redis import Redis

from stream_bayes.config import Config
from stream_bayes.decisions.report import survey
from stream_bayes.errors import InputError
from stream_bayes.evidence.amendments import Retract
from stream_bayes.evidence.retraction import counts_of, retracted
from stream_bayes.evidence.totals import Totals
from stream_bayes.metrics.arms import Arms
from stream_bayes.metrics.history import ArmHistory
from stream_bayes.metrics.learning import Priors
from stream_bayes.metrics.posterior import Posterior
from stream_bayes.store.alerts import notes_of
from stream_bayes.store.evidence import StoredEvidence
from stream_bayes.store.keys import Keys
from stream_bayes.store.link import Link
from stream_bayes.store.status import worker_time

_CAMPAIGNS_SHOWN = 10


@dataclass(frozen=True)
class Effect:
    """What a retraction would do."""

    counts: dict[str, float]
    """How many of each event it takes out."""
    campaigns: list[str]
    """Those that lose anything, the most first."""
    posteriors: list[tuple[Posterior, Posterior | None]]
    """Before and after, for the first ten of them. None if nothing is left."""


class PastReader:
    """It ages buckets by the worker's clock, as its last heartbeat shows it."""

    def __init__(self, redis: Redis, keys: Keys) -> None:
        self._redis, self._keys, self._stored = redis, keys, StoredEvidence(keys)

    def arm(self, published: Posterior) -> ArmHistory | None:
        settings = published.required_settings
        with Link(self._redis) as link:
            self._stored.refresh(link)
            frames = list(self._stored.of_campaigns(link, [published.campaign]))
            totals, now = self._totals(link, frames)
        if not totals.campaign_count:
            return None
        arms = Arms(totals, totals.keys(), now)
        found = np.flatnonzero(np.array(arms.variants, object) == (published.variant or ""))
        if not len(found):
            return None
        return ArmHistory(published.metric, settings, published.learned_prior, arms, int(found[0]))

    def posteriors(
        self, name: str, campaigns: list[str], config: Config, priors: Priors
    ) -> list[Posterior]:
        """What would be published under `config` for a campaign called `name`.

        With several `campaigns`, they are taken as its variants.
        """
        with Link(self._redis) as link:
            self._stored.refresh(link)
            frames = self._stored.of_campaigns(link, campaigns)
            notes = {name: notes_of(link, self._keys, name)}
            if len(campaigns) > 1:
                frames, notes = (_as_variants(name, frame) for frame in frames), {}
            found = survey(config, *self._totals(link, frames), priors, notes)
        return [
            each
            for key, rows in found.items()
            for each in rows.posteriors(key, config.metrics[key], [name])
        ]

    def effect(self, retract: Retract, config: Config, priors: Priors) -> Effect:
        metrics = config.metrics
        with Link(self._redis) as link:
            self._stored.refresh(link)
            absent = set(retract.campaigns or ())

            def noted(frame: pl.DataFrame) -> pl.DataFrame:
                absent.difference_update(frame["campaign"].unique() if absent else ())
                return frame

            frames = map(noted, self._stored.of_campaigns(link, retract.campaigns))
            lost = retracted(retract, frames, worker_time(link, self._keys) or time.time())
            if absent:
                raise InputError(f'there is no campaign "{min(absent)}".')
            if lost is None:
                return Effect({}, [], [])
            losses = lost.group_by("campaign").agg(pl.col("count").sum())
            campaigns = losses.sort(-pl.col("count"), "campaign")["campaign"].to_list()
            held = list(self._stored.of_campaigns(link, campaigns[:_CAMPAIGNS_SHOWN]))
            before, after = (
                {
                    (each.campaign, name): each
                    for name, found in survey(
                        config, *self._totals(link, state), priors, {}
                    ).items()
                    for each in found.posteriors(name, metrics[name], campaigns[:_CAMPAIGNS_SHOWN])
                    if not each.variant
                }
                for state in (held, map(retract.apply, held))
            )
        order = ((campaign, name) for campaign in campaigns[:_CAMPAIGNS_SHOWN] for name in metrics)
        pairs = [(before[key], after.get(key)) for key in order if key in before]
        return Effect(counts_of(lost), campaigns, pairs)

    def _totals(self, link: Link, frames: Iterable[pl.DataFrame]) -> tuple[Totals, float]:
        now = worker_time(link, self._keys) or time.time()
        totals = Totals(lambda: now)
        for frame in frames:
            totals.add(frame)
        totals.event_names.update(
            json.loads(link.call("HGET", self._keys.status, "event_names") or "[]")
        )
        return totals, now


def _as_variants(name: str, frame: pl.DataFrame) -> pl.DataFrame:
    twins = {each: f"campaign_{each}" for each in ("users", "cross") if each in frame.columns}
    return frame.with_columns(**twins, variant="campaign", campaign=pl.lit(name))
