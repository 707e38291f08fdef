"""Dividing the evidence by campaign, so that a checkpoint is written and read in small pieces."""

from collections.abc import Collection, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes.evidence import buckets, tallies
from stream_bayes.evidence.hashing import campaign_tags

SHARDS = 256


def shard_numbers(frame: pl.DataFrame) -> NDArray[np.uint32]:
    # The top byte, since the partition count has already used up the low bits.
    return (campaign_tags(frame["campaign"]) >> 24).astype(np.uint32)


def by_shard(frames: Sequence[pl.DataFrame], now: float) -> dict[int, pl.DataFrame]:
    """The frames added up in buckets that suit their age, and sorted so that they compress."""
    added = tallies.add([buckets.coarsened(tallies.stack(frames), now)], tallies.BUCKETED)
    ordered = added.sort(tallies.BUCKETED)
    numbered = ordered.with_columns(shard=shard_numbers(ordered))
    parts = numbered.partition_by("shard", as_dict=True, include_key=False)
    return {shard: part for (shard,), part in parts.items()}


def outside(frame: pl.DataFrame, shards: Collection[int]) -> pl.DataFrame:
    if not shards:
        return frame
    return frame.filter(~np.isin(shard_numbers(frame), list(shards)))
