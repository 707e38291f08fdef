"""CSV and TSV. Polars reads each stretch that is regular, and the csv module any other."""

import csv
import io
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import TextIO

import numpy as np
import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.events.limits import MAX_ENTRY_BYTES
from stream_bayes.events.source import Source
from stream_bayes.files.blocks import Block, Layout, Options
from stream_bayes.files.columns import require
from stream_bayes.files.grid import HEAD_ROWS, Grid, Row, find_header
from stream_bayes.files.opening import File, whole_line

_DELIMITERS = ",;\t|"
_STRETCH = 16 << 20
_FIRST_ROWS, _IRREGULAR_ROWS = 100, 50_000


def blocks(file: File, source: Source, options: Options, layout: Layout) -> Iterator[Block]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ENTRY_BYTES))
    with file.text() as text:
        head = list(islice(_lines(text), HEAD_ROWS))
    headers = {each: find_header(list(_Rows(head, each)), source) for each in _DELIMITERS}
    layout.delimiter = max(headers, key=lambda each: headers[each].score)
    header = headers[layout.delimiter]
    grid = Grid(header.names, source, keep_totals=options.keep_totals)
    require(grid.columns.values(), header.names, source)
    with file.text() as text:
        rows = _Rows(_lines(text), layout.delimiter, whole=True)
        first = list(islice(rows, header.place + 1, header.place + 1 + _FIRST_ROWS))
        layout.sample = [cell for _, cells in first for cell in cells]
        yield grid.block(first, first=True)
        line = rows.line
        while stretch := text.read(_STRETCH) + whole_line(text):
            count, frame = _regular(stretch, layout.delimiter, len(header.names), grid.needed)
            if frame.height == count and (block := grid.clean_block(frame, line + 1)):
                yield block
                line += count
                continue
            more = chain(io.StringIO(stretch), _lines(text))
            rows = _Rows(more, layout.delimiter, after=line, whole=True)
            end = line + count
            while rows.line < end:
                yield grid.block(rows.through(min(rows.line + _IRREGULAR_ROWS, end)))
            line = rows.line


class _Rows:
    """Rows with the lines on which they start. `whole` lines run to the file's end."""

    def __init__(
        self, lines: Iterable[str], delimiter: str, *, after: int = 0, whole: bool = False
    ) -> None:
        self._after, self._whole, self._ended = after, whole, False
        self._reader = csv.reader(
            self._noting_end(lines), delimiter=delimiter, skipinitialspace=True
        )

    @property
    def line(self) -> int:
        """The last that has been read."""
        return self._after + self._reader.line_num

    def __iter__(self) -> Iterator[Row]:
        return self.through(math.inf)

    def through(self, last: float) -> Iterator[Row]:
        while (start := self.line + 1) <= last:
            try:
                cells = next(self._reader, None)
            except csv.Error:
                self._ended, cells = True, []
            if cells is None:
                return
            # The reader looks past the last line only for the end of a quoted cell.
            if self._ended and self._whole:
                raise InputError(f"a quote that opens on line {start} is never closed.")
            yield start, cells

    def _noting_end(self, lines: Iterable[str]) -> Iterator[str]:
        yield from lines
        self._ended = True


def _lines(text: TextIO) -> Iterator[str]:
    return iter(lambda: whole_line(text), "")


def _regular(
    stretch: str, delimiter: str, width: int, needed: list[int]
) -> tuple[int, pl.DataFrame]:
    """How many lines there are, and their cells, unless a row is too long or oddly quoted."""
    names = delimiter.join(map(str, range(width + 1)))
    data = f"{names}\n{stretch}".encode()
    count = int(np.count_nonzero(np.frombuffer(data, np.uint8)[:-1] == ord("\n")))
    quoted = '"' in stretch
    if not (quoted and ' "' in stretch):
        with suppress(pl.exceptions.PolarsError):
            frame = pl.read_csv(
                data,
                separator=delimiter,
                columns=[*needed, width],
                infer_schema=False,
                quote_char='"' if quoted else None,
                truncate_ragged_lines=True,
            )
            if frame[str(width)].null_count() == frame.height:
                return count, frame
    return count, pl.DataFrame()
