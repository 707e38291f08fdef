"""Finding identical messages, so that each kind is parsed and checked only once."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from stream_bayes.events.arrays import POOL, as_arrow, as_series, distinct
from stream_bayes.events.entries import Indices

_SAMPLE = 1000
_BLOCK = 1 << 15
_FEWEST_IN_PARALLEL = 300_000


class Groups(NamedTuple):
    codes: np.ndarray
    """For each message, a number that it shares with those equal to it."""
    first: Indices
    """For each group, its first message."""
    last: Indices
    sizes: Indices
    columns: list[pl.Series]
    """Each group's values."""


def worth_grouping(columns: list[pa.ChunkedArray]) -> bool:
    """Whether messages repeat. Those with an id or a time of their own seldom do."""
    if not columns or len(columns[0]) < _SAMPLE:
        return False
    if any(pa.types.is_nested(column.type) for column in columns):
        return False
    return len(group([column[:_SAMPLE] for column in columns]).sizes) < 0.99 * _SAMPLE


def group(columns: list[pa.ChunkedArray]) -> Groups:
    with ThreadPoolExecutor(3) as threads:
        each = threads.map if len(columns[0]) >= _FEWEST_IN_PARALLEL else map
        others = each(distinct, columns[1:])
        encoded = [distinct(columns[0]), *others]
    codes, kinds = encoded[0][0], len(encoded[0][1])
    for more, words in encoded[1:]:
        kinds *= len(words)
        width = np.dtype(np.int32 if kinds < 1 << 31 else np.int64)
        room = np.frombuffer(pa.allocate_buffer(len(codes) * width.itemsize, POOL), width)
        codes = np.multiply(codes, len(words), out=room, dtype=width)
        codes += more
        if kinds > len(codes):
            codes, pairs = distinct(as_arrow(codes))
            kinds = len(pairs)
    sizes, last = np.zeros(kinds, np.int64), np.zeros(kinds, np.int64)
    first = np.full(kinds, len(codes))
    # In blocks, so that what NumPy allocates stays in the cache.
    for start in range(0, len(codes), _BLOCK):
        block = codes[start : start + _BLOCK].astype(np.intp)
        numbers = np.arange(start, start + len(block))
        np.add.at(sizes, block, 1)
        np.minimum.at(first, block, numbers)
        # Where an index repeats, NumPy assigns the last value.
        last[block] = numbers
    used = np.flatnonzero(sizes)
    used = used[np.argsort(first[used])]
    first = first[used]
    values = [as_series(words, own[first]) for own, words in encoded]
    return Groups(codes, first, last[used], sizes[used], values)
