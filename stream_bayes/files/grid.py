"""Rows of cells as a spreadsheet shows them: titles, a header, gaps, and totals."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from stream_bayes.events.arrays import as_arrow
from stream_bayes.events.source import Source
from stream_bayes.files.blocks import Block, as_table
from stream_bayes.files.columns import matched

Row = tuple[int, list[str]]
"""A line's number, and its cells."""

HEAD_ROWS = 100
"""The header is sought among this many rows."""
_TOTAL = r"(?i)^\s*(?:grand |sub-?)?(?:total[se]?|totaal|gesamt|summe)\s*(?:$|[:(]|- )"
_MARGINS = " \t\ufeff"
_is_label = re.compile(_TOTAL).match


@dataclass(frozen=True)
class Header:
    place: int
    """Its index among the first rows."""
    names: list[str]
    score: tuple[int, int]
    """How many columns the source reads, and how well it fits the rows below."""


def find_header(rows: list[Row], source: Source) -> Header:
    """The row that names most of the source's columns, or else the first of the usual width."""
    widths = [sum(map(_filled, cells)) for _, cells in rows]
    usual = Counter(len(cells) for _, cells in rows if any(cells)).most_common(1)
    best = Header(len(rows), [], (0, 0))
    for place, (_, cells) in enumerate(rows):
        if widths[place] and not (cells[0].startswith("# ") and len(cells) != usual[0][0]):
            wide = widths[place] if 2 * widths[place] > max(widths) else 0
            fits = len(cells) * bool(wide) * (1 + (len(cells) == usual[0][0]))
            score = len(set(matched(cells, source).values())), fits
            if score > best.score or not best.names:
                best = Header(place, [cell.strip() for cell in cells], score)
    return best


class Grid:
    def __init__(self, header: list[str], source: Source, *, keep_totals: bool) -> None:
        self._header, self._keep_totals = header, keep_totals
        self.columns = matched(header, source)
        self._summed = source.is_wide or "event" in source.set
        paths = {field: pick.paths for field, pick in source.picks.items()}
        paths["amount"] = (*source.wide_paths, *paths.get("count", ()))
        self._of = {
            field: [at for at, name in self.columns.items() if name in wanted]
            for field, wanted in paths.items()
        }
        self._labelled = {0, *self._places("campaign", "variant", "ts")}
        self.needed = sorted({*self.columns, *self._labelled})

    def block(self, rows: Iterable[Row], *, first: bool = False) -> Block:
        width = len(self._header)
        kept: list[Row] = []
        unreadable, totals = {}, []
        for line, cells in rows:
            if len(cells) > width and "".join(cells[width:]).strip():
                unreadable[line] = f"it has {len(cells)} cells, and the header has {width}"
            elif "".join(cells).strip() and not self._repeats_header(cells):
                cells += [""] * (width - len(cells))
                if self._is_total(cells):
                    totals.append(line)
                else:
                    kept.append((line, cells))
        if first and self._opens_with_total([cells for _, cells in kept]):
            totals.insert(0, kept.pop(0)[0])
        columns = [
            (name, as_arrow(pl.Series([cells[at] for _, cells in kept], dtype=pl.String)))
            for at, name in self.columns.items()
        ]
        lines = np.array([line for line, _ in kept], np.int64)
        return Block(as_table(columns, len(kept)), lines, unreadable, totals)

    def clean_block(self, frame: pl.DataFrame, first_line: int) -> Block | None:
        """From the `needed` columns, named by number, if no row needs a look from `block`."""
        columns = [(name, as_arrow(frame[str(at)])) for at, name in self.columns.items()]
        lines = np.arange(first_line, first_line + frame.height)
        block = Block(as_table(columns, frame.height), lines)
        cells = {at: frame[str(at)] for at in self.needed}
        if block.groups:
            cells |= zip(self.columns, block.groups.columns, strict=True)
        doubtful = (
            any(cells[at].str.contains(_TOTAL).any() for at in self._labelled)
            or (cells[0].str.strip_chars(_MARGINS) == self._header[0]).any()
            or all(each.has_nulls() or each.str.contains(r"^\s*$").any() for each in cells.values())
        )
        return None if doubtful else block

    def _places(self, *fields: str) -> list[int]:
        return [at for field in fields for at in self._of.get(field, ())]

    def _repeats_header(self, cells: list[str]) -> bool:
        pairs = zip(cells, self._header, strict=False)
        return len(cells) >= len(self._header) and all(a.strip(_MARGINS) == b for a, b in pairs)

    def _is_total(self, cells: list[str]) -> bool:
        labels = {at for at in self._labelled if _is_label(cells[at])}
        if not labels or self._keep_totals:
            return False
        if labels & set(self._places("ts", *["variant"] * self._summed)):
            return True
        # A campaign may be called Total, and then its rows say when, who or what as well.
        in_campaign = labels & set(self._places("campaign"))
        telling = ("event", "variant", "id", "user", "ts") if in_campaign else ("campaign", "event")
        return not any(_filled(cells[at]) for at in self._places(*telling))

    def _opens_with_total(self, rows: list[list[str]]) -> bool:
        """Meta's exports begin with a row that has no name and the largest numbers."""
        if len(rows) < 2 or self._keep_totals or not self._summed:
            return False
        first, *others = rows
        named = [at for at, name in enumerate(self._header) if "name" in name.lower()]
        nameless = any(
            not _filled(first[at]) and all(_filled(cells[at]) for cells in others)
            for at in self._places("campaign") + named
        )
        return nameless and any(
            _digits(first[at]) + (len(others) == 1) > max(_digits(cells[at]) for cells in others)
            and _digits(first[at]) > 1
            for at in self._places("amount")
        )


def _filled(cell: str) -> bool:
    return cell.strip() not in ("", "--")


def _digits(cell: str) -> int:
    return int(re.sub(r"[^0-9]", "", re.sub(r"[.,]\d\d?\s*$", "", cell[:40])) or 0)
