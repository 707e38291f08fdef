"""Messages that are the rows of Arrow tables."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
import pyarrow as pa

from stream_bayes.events.arrays import as_series
from stream_bayes.events.arrow_types import plain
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
        columns = [
            (name, plain(column))
            for name, column in zip(map(normal, table.column_names), table.columns, strict=True)
            if leads_to(name, paths)
        ]
        return cls(columns, entries, np.array([each.num_rows for each in tables]), table)

    def payload(self, chosen: Indices) -> bytes:
        # The newer layout of texts would carry every row's along.
        oldest, sink = pl.CompatLevel.oldest(), pa.BufferOutputStream()
        columns = [
            as_series(plain(column), chosen).to_arrow(compat_level=oldest)
            for column in self.table.columns
        ]
        table = pa.Table.from_arrays(columns, self.table.column_names)
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return bytes(sink.getvalue())

    def payloads(self, chosen: Indices) -> list[bytes]:
        rows: list[dict[str, object]] = [{} for _ in chosen]
        for name, column in zip(self.table.column_names, self.table.columns, strict=True):
            series = as_series(plain(column), chosen)
            scalar = not series.dtype.is_nested() and series.dtype != pl.Binary
            for row, value in zip(
                rows, (as_text(series) if scalar else series).to_list(), strict=True
            ):
                row[name] = value
        # Bytes that are not UTF-8 are kept as they came.
        texts = (json.dumps(row, ensure_ascii=False, default=_plain_value) for row in rows)
        return [text.encode(errors="surrogateescape") for text in texts]


def _plain_value(value: object) -> str:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
