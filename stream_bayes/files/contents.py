"""What a file yields under some options, in brief. Imports are told apart by this. Pure."""

import json
from collections import Counter
from hashlib import sha256

import numpy as np
import polars as pl

from stream_bayes.evidence.hashing import Hashes, hash_rows
from stream_bayes.files.reading import Part

SKETCH = 512


class Contents:
    def __init__(self) -> None:
        self._sums: Counter[str] = Counter()
        self._times: list[int] = []
        self._pairs: Hashes = np.empty(0, np.uint64)
        self._variants: Hashes = np.empty(0, np.uint64)

    def add(self, part: Part) -> None:
        if (events := part.events).is_empty():
            return
        repeats = part.rows.repeats[events["row"].to_numpy()]
        for name in set(events.columns) - {"row", "ts"}:
            column = events[name]
            amounts = column.abs() if column.dtype.is_float() else column.is_not_null()
            self._sums[name] += amounts.fill_null(0).to_numpy() @ repeats
        if "ts" in events.columns:
            times = pl.concat([pl.Series("ts", self._times, pl.Int64), events["ts"].drop_nulls()])
            self._times = times.sort().gather([0, -1]).to_list() if len(times) else []
        self._pairs = _smallest(self._pairs, events.select("campaign", "event"))
        if "variant" in events.columns:
            self._variants = _smallest(self._variants, events.select("variant"))

    @property
    def pairs(self) -> list[int]:
        """The smallest hashes of its (campaign, event) pairs: all of them, if there are few."""
        return list(self._pairs.tolist())

    @property
    def fingerprint(self) -> str:
        sums = {name: f"{total:.9g}" for name, total in self._sums.items() if total}
        parts = [sums, self._times, self.pairs, self._variants.tolist()]
        return sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def _smallest(held: Hashes, names: pl.DataFrame) -> Hashes:
    hashes = hash_rows(names.unique().drop_nulls(), names.columns) >> np.uint64(20)
    return np.union1d(held, hashes)[:SKETCH]
