"""Finding identical messages, so that each kind is parsed and checked only once."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_bayes.events.arrays import as_arrow, as_series
from stream_bayes.events.entries import Indices

_SAMPLE = 1000
_BLOCK = 1 << 15


class Groups(NamedTuple):
    codes: np.ndarray
    """For each message, a number that it shares with those equal to it."""
    first: Indices
    """For each group, its first message."""
    last: Indices
    sizes: Indices


def worth_grouping(columns: list[pa.ChunkedArray]) -> bool:
    """Whether messages repeat. Those with an id or a time of their own seldom do."""
    if not columns or len(columns[0]) < _SAMPLE:
        return False
    if any(pa.types.is_nested(column.type) for column in columns):
        return False
    return len(group(column[:_SAMPLE] for column in columns).sizes) < 0.99 * _SAMPLE


def group(columns: Iterable[pa.ChunkedArray]) -> Groups:
    encoded = map(_encode, columns)
    codes, kinds = next(encoded)
    for own, own_kinds in encoded:
        kinds *= own_kinds
        codes = np.multiply(codes, own_kinds, dtype=np.int32 if kinds < 1 << 31 else np.int64)
        codes += own
        if kinds > len(codes):
            codes, kinds = _encode(as_arrow(codes))
    sizes, last = np.zeros(kinds, np.int64), np.zeros(kinds, np.int64)
    first = np.full(kinds, len(codes))
    # In blocks, so that what NumPy allocates stays in the cache.
    for start in range(0, len(codes), _BLOCK):
        block = codes[start : start + _BLOCK].astype(np.intp)
        numbers = np.arange(start, start + len(block))
        np.add.at(sizes, block, 1)
        np.minimum.at(first, block, numbers)
        np.maximum.at(last, block, numbers)
    used = np.flatnonzero(sizes)
    used = used[np.argsort(first[used])]
    return Groups(codes, first[used], last[used], sizes[used])


def _encode(column: pa.ChunkedArray) -> tuple[np.ndarray, int]:
    if column.null_count == len(column):
        return np.zeros(len(column), np.int32), 1
    chunks = column.dictionary_encode().chunks
    kinds = len(chunks[-1].dictionary)
    codes = as_series(pa.concat_arrays([chunk.indices for chunk in chunks]))
    if codes.has_nulls():
        return codes.fill_null(kinds).to_numpy(), kinds + 1
    return codes.to_numpy(), kinds
