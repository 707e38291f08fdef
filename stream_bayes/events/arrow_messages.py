"""Messages that are the rows of Arrow tables."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
import pyarrow as pa

from stream_bayes.events.cells import as_text
from stream_bayes.events.entries import Indices
from stream_bayes.events.messages import Table
from stream_bayes.events.paths import leads_to, normal


@dataclass
class ArrowRows(Table):
    table: pa.Table

    @classmethod
    def of(cls, tables: list[pa.Table], entries: Indices, paths: Collection[str]) -> Self:
        """The rows of tables that share a schema."""
        table = pa.concat_tables(tables)
        columns = (
            (name, _series(column))
            for name, column in zip(map(normal, table.column_names), table.columns, strict=True)
            if leads_to(name, paths)
        )
        sizes = np.array([each.num_rows for each in tables])
        return cls(cls.frame(table.num_rows, columns), entries, sizes, table)

    def payloads(self, messages: Indices) -> list[bytes]:
        columns = []
        for column in self.table.columns:
            series = _series(column).gather(messages)
            plain = not series.dtype.is_nested() and series.dtype != pl.Binary
            columns.append((as_text(series) if plain else series).to_list())
        names = self.table.column_names
        rows = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
        # Bytes that are not UTF-8 are kept as they came.
        texts = (json.dumps(row, ensure_ascii=False, default=_plain) for row in rows)
        return [text.encode(errors="surrogateescape") for text in texts] or [b"{}"] * len(messages)


def _series(column: pa.ChunkedArray) -> pl.Series:
    if pa.types.is_dictionary(column.type):
        # As a Categorical its words would stay in a table that Polars shares across the process.
        return pl.concat(
            pl.Series(chunk.dictionary).gather(pl.Series(chunk.indices)) for chunk in column.chunks
        )
    series = pl.from_arrow(column, rechunk=False)
    assert isinstance(series, pl.Series)
    return series.dt.total_seconds(fractional=True) if series.dtype == pl.Duration else series


def _plain(value: object) -> str:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
