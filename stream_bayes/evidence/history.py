"""Every campaign's tallies by time, in a third of the memory that they take with their names."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes.events.arrays import ranges
from stream_bayes.evidence import buckets, tallies
from stream_bayes.evidence.hashing import Hashes
from stream_bayes.evidence.parts import PARTS, parts_of

Indices = NDArray[np.intp]

SERIES_ID = pl.struct(tallies.SERIES).hash().alias("series")
_NOT_HELD = ("key", "series", *tallies.BUCKETED, "onset")
_MERGES_AT_ONCE, _MOST_RUNS = 4, 3
_LARGE_MERGE = 300_000


def matches(ordered: Hashes, keys: Hashes) -> Indices:
    starts = ordered.searchsorted(keys)
    return ranges(starts, ordered.searchsorted(keys, side="right") - starts)


class Past(NamedTuple):
    """Stretches of rows, each of one series. A series may have several, and a bucket many rows."""

    keys: Hashes
    series: Hashes
    starts: Indices
    sizes: Indices
    rows: pl.DataFrame

    @classmethod
    def of(cls, named: pl.DataFrame, heads: Indices, rows: pl.DataFrame) -> Self:
        """`named` has the key and series of the stretch that begins at each of `heads`."""
        held = buckets.timed(rows).drop(_NOT_HELD, strict=False)
        sizes = np.diff(heads, append=rows.height)
        return cls(named["key"].to_numpy(), named["series"].to_numpy(), heads, sizes, held)

    @classmethod
    def of_rows(cls, frame: pl.DataFrame) -> Self:
        series = frame["series"].to_numpy()
        heads = np.flatnonzero(np.diff(series, prepend=~series[:1]))
        return cls.of(frame.select("key", "series")[heads], heads, frame)

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        offsets = np.cumsum([0, *(each.rows.height for each in pieces[:-1])])
        return cls(
            np.concatenate([each.keys for each in pieces]),
            np.concatenate([each.series for each in pieces]),
            np.concatenate([each.starts + at for each, at in zip(pieces, offsets, strict=True)]),
            np.concatenate([each.sizes for each in pieces]),
            tallies.stack([each.rows for each in pieces]).rechunk(),
        )

    def ordered(self, by: NDArray[Any]) -> Self:
        """The rows stay where they are."""
        at = np.argsort(by, kind="stable")
        return type(self)(
            self.keys[at], self.series[at], self.starts[at], self.sizes[at], self.rows
        )

    def chosen(self, stretches: Indices) -> Self:
        sizes = self.sizes[stretches]
        rows = self.rows[ranges(self.starts[stretches], sizes)]
        starts = np.cumsum(sizes) - sizes
        return type(self)(self.keys[stretches], self.series[stretches], starts, sizes, rows)


class History:
    """Each part of the keys has one old run and a few young ones, all in order of key."""

    def __init__(self) -> None:
        self._parts: list[list[Past]] = [[] for _ in range(PARTS)]
        self._scattered: dict[int, int] = {}
        """The parts whose old run is still in pieces, with their number."""

    def add(self, past: Past) -> None:
        order = np.argsort(past.keys, kind="stable")
        for runs, part in zip(self._parts, parts_of(past.keys[order]), strict=True):
            if len(stretches := order[part]):
                runs.append(past.chosen(stretches))

    def loaded(self) -> None:
        """All that has been added so far needs no adding up."""
        self._scattered = {n: len(runs) for n, runs in enumerate(self._parts) if len(runs) > 1}

    def tidy(self, now: float) -> None:
        self._gather_a_part()
        whole = (part for part in enumerate(self._parts) if part[0] not in self._scattered)
        for number, runs in sorted(whole, key=lambda part: -len(part[1]))[:_MERGES_AT_ONCE]:
            if len(runs) > _MOST_RUNS:
                # Each part has a ratio of its own, or all would reach their largest merge at once.
                young = sum(run.rows.height for run in runs[1:])
                kept = int(young * (4 + number / 2) < runs[0].rows.height)
                runs[kept:] = [_merged(Past.joined(runs[kept:]), now)]
                if runs[-1].rows.height > _LARGE_MERGE:
                    return

    def _gather_a_part(self) -> None:
        """One at a time, as the allocator is slow to give back what a copy of them all frees."""
        if self._scattered:
            number, count = self._scattered.popitem()
            whole = Past.joined(self._parts[number][:count])
            self._parts[number][:count] = [whole.ordered(whole.keys)]

    def of(self, keys: Hashes) -> list[Past]:
        self._gather_a_part()
        ordered = np.sort(keys)
        parts = zip(self._parts, (ordered[part] for part in parts_of(ordered)), strict=True)
        found = ((run, matches(run.keys, own)) for runs, own in parts if len(own) for run in runs)
        return [run.chosen(stretches) for run, stretches in found if len(stretches)]


def _merged(past: Past, now: float) -> Past:
    past = past.ordered(past.starts)
    named = past.rows.with_columns(
        key=past.keys.repeat(past.sizes), series=past.series.repeat(past.sizes)
    )
    added = tallies.add([buckets.coarsened(named, now)], ("key", "series", "start", "imported"))
    return Past.of_rows(added.sort("key", "series"))
