"""Hashes that are stored, and so come from fixed algorithms and not from Polars or Python."""

from zlib import crc32

import numpy as np
import polars as pl
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

Hashes = NDArray[np.uint64]


def hash_bytes(values: list[bytes]) -> Hashes:
    return np.fromiter(map(xxh3_64_intdigest, values), np.uint64, len(values))


def hash_rows(frame: pl.DataFrame, columns: list[str]) -> Hashes:
    """XXH3 of each row's texts, joined by the byte 0xFF, which UTF-8 never holds."""
    joined = pl.col(columns[0]).cast(pl.Binary)
    for name in columns[1:]:
        joined = joined + pl.lit(b"\xff") + pl.col(name).cast(pl.Binary)
    return hash_bytes(frame.select(joined).to_series().to_list())


def campaign_tags(campaigns: pl.Series) -> NDArray[np.uint32]:
    """CRC-32 of each name, which decides the campaign's partition and shard."""
    names = campaigns.unique()
    tags = np.fromiter(map(crc32, names.cast(pl.Binary).to_list()), np.uint32, len(names))
    return (
        campaigns.replace_strict(names, tags, return_dtype=pl.UInt32).to_numpy()
        if len(tags)
        else tags
    )
