"""Every campaign's lifetime tallies, at a cost for each use that follows the campaigns used."""

import numpy as np
import polars as pl

from stream_bayes.evidence import tallies
from stream_bayes.evidence.hashing import Hashes

_FEWEST_TO_SETTLE = 200_000
_MOST_PIECES = 32


def keys_of(frame: pl.DataFrame) -> Hashes:
    """A key for each row's campaign. Two campaigns that share one are only fetched together."""
    return frame["campaign"].hash().to_numpy()


class Totals:
    """A settled frame sorted by key, and the recent tallies that are yet to be added to it."""

    def __init__(self) -> None:
        self._settled: pl.DataFrame | None = None
        self._settled_keys: Hashes = np.empty(0, np.uint64)
        self._recent: list[pl.DataFrame] = []
        self._recent_rows = 0
        self._settled_campaigns = 0
        self._unsettled_keys: set[int] = set()
        self.event_names: set[str] = set()
        self.variant_names: set[str] = set()

    @property
    def campaign_count(self) -> int:
        return self._settled_campaigns + len(self._unsettled_keys)

    def unknown(self, keys: Hashes) -> list[int]:
        """The keys, in order and once each, of campaigns that have no tally."""
        distinct = dict.fromkeys(self._not_settled(keys).tolist())
        return [key for key in distinct if key not in self._unsettled_keys]

    def _not_settled(self, keys: Hashes) -> Hashes:
        if not len(self._settled_keys):
            return keys
        nearest = self._settled_keys.take(self._settled_keys.searchsorted(keys), mode="clip")
        return keys.compress(nearest != keys)

    def add(self, frame: pl.DataFrame) -> Hashes:
        """Take in more tallies, and return the keys of their campaigns."""
        keys = keys_of(frame)
        self._recent.append(frame.drop("start", "span", strict=False).with_columns(key=keys))
        self._recent_rows += frame.height
        self.event_names.update(frame["event"].unique())
        self.variant_names.update(frame["variant"].unique())
        if self._recent_rows > max(_FEWEST_TO_SETTLE, len(self._settled_keys) // 2):
            self.settle()
            return keys
        self._unsettled_keys.update(self._not_settled(keys).tolist())
        if len(self._recent) > _MOST_PIECES:
            self._recent = [tallies.stack(self._recent).rechunk()]
        return keys

    def settle(self) -> None:
        if self._recent:
            frames = self._recent if self._settled is None else [self._settled, *self._recent]
            self._settled = tallies.add(frames, ("key", *tallies.SERIES)).sort("key").rechunk()
            self._settled_keys = self._settled["key"].to_numpy()
            self._settled_campaigns = self._settled["key"].n_unique()
            self._recent, self._recent_rows, self._unsettled_keys = [], 0, set()

    def keys(self) -> Hashes:
        """Every campaign's key, in order."""
        self.settle()
        return pl.Series(self._settled_keys).unique().sort().to_numpy()

    def of(self, keys: Hashes) -> pl.DataFrame:
        """One lifetime tally for each variant and event of these campaigns."""
        frames: list[pl.DataFrame] = []
        if self._settled is not None:
            starts = self._settled_keys.searchsorted(keys)
            sizes = self._settled_keys.searchsorted(keys, side="right") - starts
            shifts = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
            frames.append(self._settled[np.arange(len(shifts)) + shifts])
        if not self._recent:
            return frames[0]
        recent = tallies.stack(self._recent)
        frames.append(recent.filter(recent["key"].is_in(pl.Series(keys).implode())))
        return tallies.add(frames, tallies.SERIES)
