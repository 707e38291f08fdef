"""Dividing the evidence by campaign, so that a checkpoint is written and read in small pieces."""

from collections.abc import Collection, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes.evidence import buckets, spending, tallies
from stream_bayes.evidence.hashing import campaign_tags

TALLY_SHARDS, SHARDS = 256, 512
"""The others hold users' amounts, which one campaign may have too many of for a single shard."""


def holds_amounts(frame: pl.DataFrame) -> bool:
    return "amount" in frame.columns


def shard_numbers(frame: pl.DataFrame) -> NDArray[np.uint32]:
    if holds_amounts(frame):
        return np.asarray(TALLY_SHARDS + (frame["hash"].to_numpy() >> 56), np.uint32)
    # The top byte, since the partition count has already used up the low bits.
    return (campaign_tags(frame["campaign"]) >> 24).astype(np.uint32)


def by_shard(frames: Sequence[pl.DataFrame], now: float) -> dict[int, pl.DataFrame]:
    """The frames added up in buckets that suit their age, and sorted so that they compress."""
    ordered = []
    if amounts := [frame for frame in frames if holds_amounts(frame)]:
        ordered.append(spending.added(amounts))
    if others := [frame for frame in frames if not holds_amounts(frame)]:
        coarse = buckets.coarsened(tallies.stack(others), now)
        ordered.append(tallies.add([coarse], tallies.BUCKETED).sort(tallies.BUCKETED))
    return {
        shard: part
        for frame in ordered
        for (shard,), part in frame.with_columns(shard=shard_numbers(frame))
        .partition_by("shard", as_dict=True, include_key=False)
        .items()
    }


def outside(frame: pl.DataFrame | None, shards: Collection[int]) -> pl.DataFrame | None:
    """Its rows that belong to other shards, if any."""
    if frame is None or not shards:
        return frame
    kept = frame.filter(~np.isin(shard_numbers(frame), list(shards)))
    return None if kept.is_empty() else kept
