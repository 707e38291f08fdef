"""A run of entries from one stream, laid flat so that a field can be taken as a column."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import iadd
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes.events.limits import MAX_SECONDS_AHEAD
from stream_bayes.events.paths import normal

Indices = NDArray[np.int64]
Column = list[bytes | None]


@dataclass(frozen=True)
class Entries:
    ids: list[bytes]
    items: list[bytes]
    """Every entry's field names and values, alternating."""
    widths: Indices
    """How many items each entry has."""

    @classmethod
    def of(cls, rows: Iterable[Sequence[Any]]) -> Self:
        """From (id, [name, value, ...]) pairs, as XREAD gives them."""
        both: list[Any] = reduce(iadd, rows, [])
        fields = both[1::2]
        widths = np.fromiter(map(len, fields), np.int64, len(fields))
        return cls(both[::2], reduce(iadd, fields, []), widths)

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def joined(cls, runs: Sequence[Self]) -> Self:
        """All the runs as one. The first run's lists are taken over."""
        return cls(
            reduce(iadd, (run.ids for run in runs)),
            reduce(iadd, (run.items for run in runs)),
            np.concatenate([run.widths for run in runs]),
        )

    def take(self, indices: Iterable[int]) -> Self:
        return self.of((self.ids[index], self.fields(index)) for index in indices)

    def halves(self) -> tuple[Self, Self]:
        kind, cut = type(self), len(self) // 2
        start = self._starts[cut]
        return (
            kind(self.ids[:cut], self.items[:start], self.widths[:cut]),
            kind(self.ids[cut:], self.items[start:], self.widths[cut:]),
        )

    def fields(self, index: int) -> list[bytes]:
        return self.items[self._starts[index] : self._starts[index + 1]]

    @property
    def names(self) -> Iterable[str]:
        """The field names in use, in normal form."""
        return self._places.keys()

    def columns(self, name: str) -> list[Column]:
        """Each entry's value for a field. There is a second column if an entry repeats it."""
        return [self._values_at(place) for place in self._places.get(name, [])]

    def column(self, name: str) -> Column | None:
        places = self._places.get(name)
        return self._values_at(places[0]) if places else None

    def arrivals(self, indices: Indices, now: int) -> Indices:
        """When these entries reached Redis, in microseconds."""
        ids = self._id_column.gather(indices).cast(pl.String)
        millis = ids.str.split_exact("-", 0).struct[0].cast(pl.UInt64).to_numpy()
        # A producer may choose ids that are no times at all.
        plausible = millis <= now // 1000 + MAX_SECONDS_AHEAD * 1000
        return np.where(plausible, millis.astype(np.int64) * 1000, now)

    @cached_property
    def _id_column(self) -> pl.Series:
        return pl.Series(self.ids, dtype=pl.Binary)

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *np.cumsum(self.widths).tolist()]

    @cached_property
    def _objects(self) -> NDArray[np.object_]:
        return np.array(self.items, dtype=object)

    @cached_property
    def _owners(self) -> Indices:
        return np.repeat(np.arange(len(self)), self.widths)

    @cached_property
    def _places(self) -> dict[str, list[slice] | list[Indices]]:
        """Where in `items` each field's values are. Slices serve when all have one layout."""
        width = int(self.widths[0]) if len(self) else 0
        layout = list(enumerate(self.items[:width]))[::2]
        if (self.widths == width).all() and all(
            self.items[at::width].count(name) == len(self) for at, name in layout
        ):
            slices: dict[str, list[slice]] = {}
            for at, name in layout:
                slices.setdefault(_normal(name), []).append(slice(at + 1, None, width))
            return dict(slices)
        spellings = self.items[::2]
        codes: dict[str, int] = {}
        code_of = {name: codes.setdefault(_normal(name), len(codes)) for name in set(spellings)}
        coded = np.fromiter(map(code_of.__getitem__, spellings), np.int32, len(spellings))
        order = np.argsort(coded, kind="stable") * 2 + 1
        runs = np.split(order, np.cumsum(np.bincount(coded))[:-1])
        return {name: self._layers(run) for name, run in zip(codes, runs, strict=True)}

    def _layers(self, places: Indices) -> list[Indices]:
        """Each entry's first place, then any other that holds another value."""
        owners = self._owners[places]
        repeat = np.concatenate([[False], owners[1:] == owners[:-1]])
        if not repeat.any():
            return [places]
        differs = self._objects[places] != self._objects[np.roll(places, 1)]
        return [places[~repeat], places[repeat & differs]]

    def _values_at(self, place: slice | Indices) -> Column:
        if isinstance(place, slice):
            return self.items[place]  # type: ignore[return-value]
        values = np.full(len(self), None, dtype=object)
        values[self._owners[place]] = self._objects[place]
        return values.tolist()  # type: ignore[no-any-return]


def _normal(name: bytes) -> str:
    return normal(name.decode(errors="replace"))
