"""Lifetime tallies, arranged as the rows that get published."""

from collections.abc import Collection
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from stream_bayes.models.distribution import Floats, ratio

if TYPE_CHECKING:
    import polars as pl


class Arms:
    """An arm is one variant of a campaign, or the whole campaign (its variant is then "").

    Methods give a figure for each arm, over the named events. Times are Unix seconds.
    """

    def __init__(self, tallies: "pl.DataFrame", known_events: Collection[str], now: float) -> None:
        self.known_events = known_events
        """Every event name seen in any campaign."""
        self.now = now
        self._tallies = tallies = tallies.sort("campaign", "variant")
        in_variant = np.flatnonzero((tallies["variant"] != "").to_numpy())
        opens_campaign = _changes(tallies["campaign"])
        opens_variant = (opens_campaign | _changes(tallies["variant"]))[in_variant]
        self.campaign_count = int(opens_campaign.sum())
        # Each tally counts toward its campaign's arm and, if it has a variant, toward that one.
        self._rows = np.concatenate([np.arange(tallies.height), in_variant])
        campaign_of_row = np.cumsum(opens_campaign) - 1
        variant_of_row = self.campaign_count + np.cumsum(opens_variant) - 1
        self._arms = np.concatenate([campaign_of_row, variant_of_row])
        heads = np.concatenate([np.flatnonzero(opens_campaign), in_variant[opens_variant]])
        self.campaign_of: NDArray[np.intp] = campaign_of_row[heads]
        """For each arm, the number of its campaign's arm."""
        self.campaigns: list[str] = tallies["campaign"].gather(heads).to_list()
        variants = tallies["variant"].gather(heads[self.campaign_count :]).to_list()
        self.variants: list[str] = [""] * self.campaign_count + variants
        self.is_whole = np.arange(len(heads)) < self.campaign_count
        self._chosen: dict[str, NDArray[np.bool_]] = {}

    def __len__(self) -> int:
        return len(self.campaigns)

    def has(self, events: Collection[str]) -> NDArray[np.bool_]:
        return np.bincount(self._arms[self._of(events)], minlength=len(self)) > 0

    def sum(self, column: str, events: Collection[str]) -> Floats:
        arms, values = self._values(column, events)
        return np.bincount(arms, np.nan_to_num(values), len(self)).astype(np.float64)

    def users(self, events: Collection[str]) -> Floats:
        """Distinct users. One who is in two variants counts once in the campaign."""
        return self.either("users", events)

    def either(self, column: str, events: Collection[str]) -> Floats:
        """The sum of a column that has a twin for whole campaigns."""
        sums = (self.sum(prefix + column, events) for prefix in ("campaign_", ""))
        return np.where(self.is_whole, *sums)

    def moments(self, events: Collection[str], prefix: str = "") -> tuple[Floats, Floats, Floats]:
        """The number, mean and centred sum of squares of the values."""
        n = self.sum(f"{prefix}n", events)
        mean = ratio(self.sum(f"{prefix}total", events), n, 0)
        (arms, counts), (_, totals) = (self._values(prefix + k, events) for k in ("n", "total"))
        between = np.where(counts > 0, counts * (ratio(totals, counts) - mean[arms]) ** 2, 0)
        return n, mean, self.sum(f"{prefix}m2", events) + np.bincount(arms, between, len(self))

    def least(self, column: str, events: Collection[str]) -> Floats:
        return self._extreme(np.fmin, column, events)

    def earliest(self, column: str, events: Collection[str]) -> Floats:
        return self._extreme(np.fmin, column, events) / 1e6

    def latest(self, events: Collection[str]) -> Floats:
        return self._extreme(np.fmax, "last", events) / 1e6

    def _extreme(self, pick: np.ufunc, column: str, events: Collection[str]) -> Floats:
        result = np.full(len(self), np.nan)
        pick.at(result, *self._values(column, events))
        return result

    def _values(self, column: str, events: Collection[str]) -> tuple[NDArray[np.intp], Floats]:
        if column not in self._tallies.columns:
            return np.empty(0, np.intp), np.empty(0)
        chosen = self._of(events)
        values = self._tallies[column].to_numpy()[self._rows[chosen]]
        return self._arms[chosen], values.astype(np.float64)

    def _of(self, events: Collection[str]) -> NDArray[np.bool_]:
        if events is self.known_events:
            return np.ones(len(self._rows), dtype=bool)
        for event in events:
            if event not in self._chosen:
                self._chosen[event] = (self._tallies["event"] == event).to_numpy()[self._rows]
        return reduce(np.logical_or, [self._chosen[event] for event in events])


def _changes(column: "pl.Series") -> NDArray[np.bool_]:
    return np.concatenate([[True], (column[1:] != column[:-1]).to_numpy()])
