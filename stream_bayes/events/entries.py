"""A run of entries from one stream, laid flat so that a field can be taken as a column."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import iadd
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes.events.arrays import as_numpy
from stream_bayes.events.limits import MAX_SECONDS_AHEAD
from stream_bayes.events.paths import normal

Indices = NDArray[np.int64]
_WIDEST_LAYOUT = 200
_BULKY_BYTES, _MOST_BULKY = 4096, 10_000


@dataclass(frozen=True)
class Entries:
    ids: pl.Series
    items: pl.Series
    """Every entry's field names and values, alternating."""
    widths: Indices
    """How many items each entry has."""

    @classmethod
    def of(cls, rows: Iterable[Sequence[Any]]) -> Self:
        """From (id, [name, value, ...]) pairs, as XREAD gives them."""
        both: list[Any] = reduce(iadd, rows, [])
        fields = both[1::2]
        widths = np.fromiter(map(len, fields), np.int64, len(fields))
        items: list[bytes] = reduce(iadd, fields, [])
        # Small values are best packed while they are in the cache; batches are best not copied.
        bulky = len(items) < _MOST_BULKY and sum(map(len, items)) > _BULKY_BYTES * len(fields)
        packed = pl.Series(items, dtype=pl.Object if bulky else pl.Binary)
        return cls(pl.Series(both[::2], dtype=pl.Binary), packed, widths)

    @classmethod
    def joined(cls, runs: Sequence[Self]) -> Self:
        items = [run.items for run in runs]
        bulky = all(each.dtype == pl.Object for each in items)
        return cls(
            pl.concat([run.ids for run in runs]),
            pl.concat(items if bulky else map(_packed, items)),
            np.concatenate([run.widths for run in runs]),
        )

    def __len__(self) -> int:
        return len(self.widths)

    @property
    def first_id(self) -> str:
        return str(self.ids[0].decode())

    @property
    def last_id(self) -> str:
        return str(self.ids[-1].decode())

    def filter(self, keep: NDArray[np.bool_]) -> Self:
        items = self.items.filter(np.repeat(keep, self.widths))
        return type(self)(self.ids.filter(keep), items, self.widths[keep])

    def halves(self) -> tuple[Self, Self]:
        kind, cut = type(self), len(self) // 2
        start = int(self.widths[:cut].sum())
        return (
            kind(self.ids[:cut], self.items[:start], self.widths[:cut]),
            kind(self.ids[cut:], self.items[start:], self.widths[cut:]),
        )

    def rows(self, indices: Indices) -> list[tuple[bytes, list[bytes]]]:
        """These entries as `of` takes them."""
        widths = self.widths[indices]
        ends = np.cumsum(widths)
        shifts = np.repeat(np.cumsum(self.widths)[indices] - ends, widths)
        items = self.items.gather(np.arange(len(shifts)) + shifts).to_list()
        spans = zip(self.ids.gather(indices), (ends - widths).tolist(), ends.tolist(), strict=True)
        return [(entry, items[start:end]) for entry, start, end in spans]

    @property
    def names(self) -> Iterable[str]:
        """The field names in use, in normal form."""
        return self._places.keys()

    def columns(self, name: str) -> list[pl.Series]:
        """Each entry's value for a field. There are more columns if an entry repeats it."""
        return [_packed(self._values_at(place)) for place in self._places.get(name, [])]

    def values(self, name: str) -> list[list[bytes | None]]:
        """The same as lists, without copying large values."""
        return [self._values_at(place).to_list() for place in self._places.get(name, [])]

    def arrivals(self, indices: Indices, now: int) -> Indices:
        """When these entries reached Redis, in microseconds."""
        ids = self.ids.gather(indices).cast(pl.String)
        millis = ids.str.split_exact("-", 0).struct[0].cast(pl.UInt64).to_numpy()
        # A producer may choose ids that are no times at all.
        plausible = millis <= now // 1000 + MAX_SECONDS_AHEAD * 1000
        return np.where(plausible, millis.astype(np.int64) * 1000, now)

    @cached_property
    def _places(self) -> dict[str, list[int | Indices]]:
        """Where in `items` each field's values are: an offset, if all entries have one layout."""
        places: dict[str, list[int | Indices]] = {}
        if layout := self._only_layout():
            for number, name in enumerate(layout):
                places.setdefault(_normal(name), []).append(2 * number + 1)
        elif len(self):
            spellings = _packed(self.items.gather_every(2)).rechunk().to_arrow().dictionary_encode()
            codes: dict[str, int] = {}
            known = [
                codes.setdefault(_normal(n), len(codes)) for n in spellings.dictionary.to_pylist()
            ]
            coded = np.array(known, np.min_scalar_type(len(codes)))[as_numpy(spellings.indices)]
            order = np.argsort(coded, kind="stable") * 2 + 1
            runs = np.split(order, np.cumsum(np.bincount(coded))[:-1])
            places = {name: self._layers(run) for name, run in zip(codes, runs, strict=True)}
        return places

    def _only_layout(self) -> list[bytes]:
        width = int(self.widths.max(initial=0))
        if width > _WIDEST_LAYOUT or (self.widths != width).any():
            return []
        names = (_packed(self.items.gather_every(width, at)) for at in range(0, width, 2))
        same = all((column == column[:1]).all() for column in names)
        return self.items[:width].to_list()[::2] if same else []

    @cached_property
    def _owners(self) -> Indices:
        return np.repeat(np.arange(len(self)), self.widths)

    def _layers(self, places: Indices) -> list[int | Indices]:
        """Each entry's first place, then any other that holds another value."""
        owners = self._owners[places]
        repeat = np.concatenate([[False], owners[1:] == owners[:-1]])
        if not repeat.any():
            return [places]
        values = _packed(self.items.gather(places))
        differs = values.ne_missing(values.shift()).to_numpy()
        return [places[~repeat], places[repeat & differs]]

    def _values_at(self, place: int | Indices) -> pl.Series:
        if isinstance(place, int):
            return self.items.gather_every(int(self.widths[0]), place)
        chosen = np.full(len(self), -1)
        chosen[self._owners[place]] = place
        return self.items.gather(pl.Series(chosen).cast(pl.UInt32, strict=False))


def _packed(items: pl.Series) -> pl.Series:
    return pl.Series(items.to_list(), dtype=pl.Binary) if items.dtype == pl.Object else items


def _normal(name: bytes) -> str:
    return normal(name.decode(errors="replace"))
