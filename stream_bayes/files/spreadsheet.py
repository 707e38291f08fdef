"""Rows of cells as a spreadsheet shows them: titles, a header, gaps, and totals."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from stream_bayes.events.arrays import as_arrow
from stream_bayes.events.source import Source
from stream_bayes.files.blocks import Block, Layout, Options, as_table
from stream_bayes.files.columns import matched, missing, require
from stream_bayes.files.total_rows import HEADING, LABEL, TotalRows, filled

Row = tuple[int, list[str]]
"""A line's number, and its cells."""

HEAD_ROWS = 100
"""The header is sought among this many rows."""
FIRST_ROWS = 2000
"""The first block holds this many."""
_MARGINS = " \t\ufeff"


@dataclass(frozen=True)
class Header:
    place: int
    """Its index among the first rows."""
    names: list[str]
    score: tuple[int, int]
    """How many columns the source reads, and how well it fits the rows below."""


def find_header(rows: list[Row], source: Source) -> Header:
    """The row that names most of the source's columns, or else the first of the usual width."""
    widths = [sum(map(filled, cells)) for _, cells in rows]
    usual = Counter(len(cells) for _, cells in rows if any(cells)).most_common(1)
    best = Header(len(rows), [], (0, 0))
    for place, (_, cells) in enumerate(rows):
        if widths[place] and not (cells[0].startswith("# ") and len(cells) != usual[0][0]):
            wide = 2 * widths[place] > max(widths)
            names = set(matched(cells, source).values())
            score = len(names), len(cells) * wide * (1 + (len(cells) == usual[0][0]))
            if score > best.score or not best.names:
                best = Header(place, [cell.strip() for cell in cells], score)
            # A later header, from a second export, must not make titles of the rows above it.
            if len(names) > 1 and not missing(names, source):
                return Header(place, [cell.strip() for cell in cells], score)
    return best


class Spreadsheet:
    def __init__(self, header: list[str], source: Source, options: Options, layout: Layout) -> None:
        self._header, self._keep_totals, self._layout = header, options.keep_totals, layout
        layout.columns = header
        self.columns = matched(header, source)
        require(self.columns.values(), header, source)
        self._totals = TotalRows(self.columns, source)
        self.needed = sorted({*self.columns, *self._totals.watched})

    def block(self, rows: Iterable[Row]) -> Block:
        width = len(self._header)
        kept: list[Row] = []
        unreadable, totals, notes = {}, [], []
        for line, cells in rows:
            if len(cells) > width and "".join(cells[width:]).strip():
                unreadable[line] = f"it has {len(cells)} cells, and the header has {width}"
            elif "".join(cells).strip() and not self._repeats_header(cells):
                is_note = len(cells) == 1 < width and self._is_note(cells[0])
                cells += [""] * (width - len(cells))
                if not self._keep_totals and self._totals.is_labelled(cells):
                    totals.append(line)
                elif is_note:
                    notes.append(line)
                else:
                    kept.append((line, cells))
        if not self._keep_totals:
            ends = self._totals.at_the_ends([cells for _, cells in kept])
            totals += [kept.pop(end)[0] for end in reversed(ends)]
        if not self._layout.sample:
            self._layout.sample = [cell for _, cells in kept[:HEAD_ROWS] for cell in cells]
        columns = [
            (name, as_arrow(pl.Series([cells[at] for _, cells in kept], dtype=pl.String)))
            for at, name in self.columns.items()
        ]
        lines = np.array([line for line, _ in kept], np.int64)
        return Block(as_table(columns, len(kept)), lines, unreadable, sorted(totals), notes)

    def clean_block(self, frame: pl.DataFrame, first_line: int, text: bytes) -> Block | None:
        """From the `needed` columns, named by number, if no row needs a look from `block`."""
        columns = [(name, as_arrow(frame[str(at)])) for at, name in self.columns.items()]
        lines = np.arange(first_line, first_line + frame.height)
        block = Block(as_table(columns, frame.height), lines)
        cells = {at: frame[str(at)] for at in self.needed}
        last = [cells[at][-1] or "" if at in cells else "" for at in range(len(self._header))]
        if block.groups:
            cells |= zip(self.columns, block.groups.columns, strict=True)
        doubtful = (
            any(cells[at].str.contains(LABEL).any() for at in self._totals.watched)
            or (self._totals.summed and (HEADING.encode() in text or self._totals.could_end(last)))
            or (cells[0].str.strip_chars(_MARGINS) == self._header[0]).any()
            or all(each.has_nulls() or each.str.contains(r"^\s*$").any() for each in cells.values())
        )
        return None if doubtful else block

    def _repeats_header(self, cells: list[str]) -> bool:
        pairs = zip(cells, self._header, strict=False)
        return len(cells) >= len(self._header) and all(a.strip(_MARGINS) == b for a, b in pairs)

    def _is_note(self, only_cell: str) -> bool:
        """A comment, or a footer such as "(2 rows)", which must not count as an event."""
        return only_cell.startswith("#") or (self._totals.summed and " " in only_cell.strip())
