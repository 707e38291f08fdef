"""Each user's running total of values, so that tallies can hold the spread of users' totals.

The square of a total is the sum of its values' squares and of their cross terms. A tally has the
first already. The second grows by twice the old total times each new value, in any order.
"""

import numpy as np
import polars as pl

from stream_bayes.evidence import tallies
from stream_bayes.evidence.hashing import Hashes, campaign_tags, hash_rows


def added(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """One row for each user: the hash that marks it as seen, its campaign's tag, and an amount."""
    grouped = pl.concat(frames).group_by("hash")
    return grouped.agg(pl.col("campaign").first(), pl.col("amount").sum()).sort("hash")


class Spending:
    """Amounts in a few sorted runs. A user's total is the sum over all of them."""

    def __init__(self) -> None:
        self._runs: list[pl.DataFrame] = []

    def add(self, amounts: pl.DataFrame) -> None:
        runs = self._runs
        runs.append(added([amounts]))
        while len(runs) > 1 and runs[-2].height < 4 * runs[-1].height:
            runs[-2:] = [added(runs[-2:]).rechunk()]

    def totals(self, hashes: Hashes) -> np.ndarray:
        result = np.zeros(len(hashes))
        for run in self._runs:
            known = run["hash"].to_numpy()
            at = np.minimum(known.searchsorted(hashes), len(known) - 1)
            result += np.where(known[at] == hashes, run["amount"].to_numpy()[at], 0)
        return result

    def crossed(self, events: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame | None]:
        """The events with their cross terms, and the amounts that they add. Nothing is altered."""
        spent = (events["user"].is_not_null() & events["value"].is_not_null()).to_numpy()
        if not spent.any():
            return events, None
        amounts = []
        for column, chosen, key in (
            ("campaign_cross", spent, ["campaign", "event", "user"]),
            ("cross", spent & (events["variant"] != "").to_numpy(), [*tallies.SERIES, "user"]),
        ):
            rows = events.filter(chosen)
            hashes, value, repeats = hash_rows(rows, key), rows["value"], rows["repeats"]
            new = pl.DataFrame(
                {
                    "hash": hashes,
                    "campaign": campaign_tags(rows["campaign"]),
                    "amount": value * repeats,
                }
            )
            earlier = new.select(pl.col("amount").shift(fill_value=0).cum_sum().over("hash"))
            old = earlier.to_series() + pl.Series(self.totals(hashes))
            cross = np.zeros(events.height)
            cross[chosen] = (2 * old + (repeats - 1) * value) * new["amount"]
            events = events.with_columns(pl.Series(column, cross))
            amounts.append(new)
        return events, added(amounts)
