"""Messages of one form, and the rule that identical messages are checked once."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from stream_bayes.events.cells import Cells
from stream_bayes.events.entries import Entries, Indices
from stream_bayes.events.paths import below, descend, leads_to, pick

_SAMPLE = 1000


@dataclass
class Messages(ABC):
    content: pl.DataFrame
    """A row for each message. Messages with equal rows mean the same."""
    entries: Indices
    """The entries that hold them."""
    sizes: Indices
    """How many messages each of those entries holds."""

    @abstractmethod
    def cells(self, content: pl.DataFrame, paths: Collection[str]) -> Cells:
        """What some rows of `content` hold at each path."""

    def payloads(self, messages: Indices) -> list[bytes]:
        """For each of these messages, a payload that holds it alone. A flat entry has none."""
        return [b""] * len(messages)

    def locate(self, messages: Indices) -> tuple[Indices, Indices]:
        """Each message's index into `entries`, and its place in that entry."""
        if len(self.entries) == self.content.height:
            return messages, np.zeros_like(messages)
        starts = np.cumsum(self.sizes) - self.sizes
        holders = np.searchsorted(starts, messages, side="right") - 1
        return holders, messages - starts[holders]

    def worth_grouping(self) -> bool:
        """Whether messages repeat. Those with an id or a time of their own seldom do."""
        if self.content.height < _SAMPLE or any(kind.is_nested() for kind in self.content.dtypes):
            return False
        return self.content.head(_SAMPLE).n_unique() < 0.99 * _SAMPLE


class Table(Messages):
    """Messages whose fields are columns, each called `<position> <field name>`."""

    def cells(self, content: pl.DataFrame, paths: Collection[str]) -> Cells:
        cells = Cells(content.height)
        for column in content:
            name = column.name.partition(" ")[2]
            if column.dtype.is_nested():
                cells.add_objects(descend(name, column.to_list(), paths))
                continue
            if name in paths:
                cells.add(name, column)
            if deeper := below(name, paths):
                found = pick(column.to_list(), deeper)
                cells.add_objects((f"{name}.{path}", values) for path, values in found)
        return cells

    @staticmethod
    def frame(height: int, columns: Iterator[tuple[str, pl.Series]]) -> pl.DataFrame:
        named = [column.alias(f"{at} {name}") for at, (name, column) in enumerate(columns)]
        # A frame with no column would lose its height.
        return pl.DataFrame(named or [pl.repeat(True, height, eager=True).alias("0 ")])


class FlatEntries(Table):
    """Entries that are one message each."""

    @classmethod
    def of(cls, entries: Entries, chosen: Indices, paths: Collection[str]) -> "FlatEntries":
        columns = (
            (name, pl.Series(values, dtype=pl.Binary))
            for name in sorted(name for name in entries.names if leads_to(name, paths))
            for values in entries.columns(name)
        )
        content = cls.frame(len(entries), columns)
        if len(chosen) < len(entries):
            content = content[chosen]
        return cls(content, chosen, np.ones_like(chosen))
