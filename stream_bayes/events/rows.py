"""Messages as rows, where one row may stand for many identical messages."""

import numpy as np
import polars as pl

from stream_bayes.events.entries import Entries, Indices
from stream_bayes.events.messages import Messages
from stream_bayes.events.rejection import Rejection

PERIOD_SECONDS = 300
"""Messages that arrive in different periods never share a row: it is the finest time bucket."""
_PLACES_IN_ENTRY = 1 << 32


class Rows:
    def __init__(self, entries: Entries, messages: Messages, now: int) -> None:
        self._entries, self._messages, self._now = entries, messages, now
        self.content = messages.content
        self._first = self._last = np.arange(self.content.height)
        self.repeats = np.ones_like(self._first)
        self._keys: pl.DataFrame | None = None
        if messages.worth_grouping():
            self._group()

    def timed(self, events: pl.DataFrame) -> pl.DataFrame:
        """Events with `repeats`, `order`, `first` and `last` in place of `row` and `ts`."""
        row = events["row"].to_numpy()
        holders, places = self._messages.locate(self._first[row])
        if "ts" in events.columns and not events["ts"].has_nulls():
            first = last = events["ts"]
        else:
            first = last = self._times(events, holders)
            if self._keys is not None:
                last = self._times(events, self._messages.locate(self._last[row])[0])
        order = self._messages.entries[holders] * _PLACES_IN_ENTRY + places
        added = {"repeats": self.repeats[row], "order": order, "first": first, "last": last}
        kept = [column for column in events if column.name not in ("row", "ts")]
        return pl.DataFrame(kept + [pl.Series(name, values) for name, values in added.items()])

    def rejections(self, reasons: dict[int, str], payload_field: str) -> list[Rejection]:
        """One for each message that these rows stand for."""
        if not reasons:
            return []
        rows, messages = self._expand(np.sort(np.fromiter(reasons, np.int64)))
        holders, places = self._messages.locate(messages)
        indices = self._messages.entries[holders].tolist()
        batched = (self._messages.sizes[holders] > 1).tolist()
        payloads = self._messages.payloads(messages)
        entries, name = self._entries, payload_field.encode()
        return [
            Rejection(entries.ids[index], place + 1, reasons[row], [name, payload])
            if in_batch
            else Rejection(entries.ids[index], None, reasons[row], entries.fields(index))
            for row, index, place, in_batch, payload in zip(
                rows.tolist(), indices, places.tolist(), batched, payloads, strict=True
            )
        ]

    def _group(self) -> None:
        keys, holders = self.content, self._messages.entries
        # Entries are in order of time, so the two ends tell whether one period holds them all.
        start, end = self._periods(holders[[0, -1]])
        if start != end:
            keys = keys.with_columns(period=np.repeat(self._periods(holders), self._messages.sizes))
        message = pl.col("message")
        self._keys = keys
        self._groups = (
            keys.with_row_index("message")
            .group_by(keys.columns)
            .agg(first=message.min(), last=message.max(), repeats=pl.len())
        )
        self.content = self._groups.select(self.content.columns)
        self._first, self._last, self.repeats = (
            self._groups[name].to_numpy().astype(np.int64) for name in ("first", "last", "repeats")
        )

    def _expand(self, rows: Indices) -> tuple[Indices, Indices]:
        """The row and the number of each message in these rows."""
        if self._keys is None:
            return rows, rows
        chosen = self._groups[rows].with_columns(row=rows)
        numbered = self._keys.with_row_index("message")
        found = numbered.join(chosen, self._keys.columns, nulls_equal=True).sort("message")
        return found["row"].to_numpy(), found["message"].to_numpy().astype(np.int64)

    def _periods(self, indices: Indices) -> Indices:
        return self._entries.arrivals(indices, self._now) // (PERIOD_SECONDS * 1_000_000)

    def _times(self, events: pl.DataFrame, holders: Indices) -> pl.Series:
        indices = self._messages.entries
        if len(indices) < len(holders):
            arrivals = self._entries.arrivals(indices, self._now)[holders]
        else:
            arrivals = self._entries.arrivals(indices[holders], self._now)
        times = pl.Series(arrivals)
        return events["ts"].fill_null(times) if "ts" in events.columns else times
