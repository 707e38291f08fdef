"""Telling a row that adds up other rows from one that counts something. Pure."""

import re
from collections.abc import Mapping

from stream_bayes.events.source import Source

LABEL = r"(?i)^\s*(?:grand |sub-?)?(?:total[se]?|totaal|gesamt|summe)\s*(?:$|[:(]|- )"
HEADING = "Total: "
"""Google Ads starts a cell so, in whichever column comes first after the segments."""
_is_label = re.compile(LABEL).match
_hints = re.compile(r"(?i)tota|gesamt|\bsum|\ball\b|итог|合計|总计").search
# No single row is as large as so many others together, so it need not equal them exactly.
_MANY = 1000


def filled(cell: str) -> bool:
    return cell.strip() not in ("", "--")


class TotalRows:
    """`columns` gives, by number, the path of each column that the source reads."""

    def __init__(self, columns: Mapping[int, str], source: Source) -> None:
        self.summed = source.is_wide or "event" in source.set
        """Whether a row need not name its event, so that a total could pass for one."""
        paths = {field: pick.paths for field, pick in source.picks.items()}
        paths["amount"] = tuple(source.number_paths)
        self._of = {
            field: {at for at, name in columns.items() if name in wanted}
            for field, wanted in paths.items()
        }
        self.watched = {0} | self._places("campaign", "variant", "ts")
        self._sums, self._rows = dict.fromkeys(self._of["amount"], 0), 0

    def is_labelled(self, cells: list[str]) -> bool:
        labels = {at for at in self.watched if _is_label(cells[at])}
        if self.summed and HEADING in "".join(cells):
            headed = {at for at, cell in enumerate(cells) if cell.lstrip().startswith(HEADING)}
            labels |= headed
            if headed & self._places("campaign"):
                return True
        if not labels:
            return False
        if labels & self._places("ts", *["variant"] * self.summed):
            return True
        # A campaign may be called Total, and then its rows say when, who or what as well.
        in_campaign = labels & self._places("campaign")
        telling = ("event", "variant", "id", "user", "ts") if in_campaign else ("campaign", "event")
        return not any(filled(cells[at]) for at in self._places(*telling))

    def at_the_ends(self, rows: list[list[str]]) -> list[int]:
        """Which of the next rows are totals that only their numbers give away."""
        if not (self.summed and rows):
            return []
        found, opening = [], not self._rows
        for at in self._sums:
            self._sums[at] += sum(_whole(cells[at]) for cells in rows)
        self._rows += len(rows)
        for end in dict.fromkeys([0] * opening + [len(rows) - 1]):
            amounts = {at: _whole(rows[end][at]) for at in self._sums}
            rest = {at: total - amounts[at] for at, total in self._sums.items()}
            others = rows[:end] + rows[end + 1 :]
            if self._adds_up(amounts, rest) and self._stands_out(rows[end], others):
                found.append(end)
                self._sums = rest
        return found

    def could_end(self, cells: list[str]) -> bool:
        """Whether `at_the_ends` has to see this row, which is the last of very many."""
        amounts = {at: _whole(cells[at]) for at in self._sums}
        return self.summed and self._adds_up(amounts, self._sums)

    def _adds_up(self, amounts: dict[int, int], others: dict[int, int]) -> bool:
        return any(
            amount > 1 and (amount >= others[at] if self._rows > _MANY else amount == others[at])
            for at, amount in amounts.items()
        )

    def _stands_out(self, cells: list[str], others: list[list[str]]) -> bool:
        """It lacks a name or date that every other row has, or has a word for a total there."""
        return any(
            (not filled(cell) or _hints(cell))
            and all(filled(row[at]) and not _hints(row[at]) for row in others)
            for at, cell in enumerate(cells)
            if at not in self._sums
            and (at in self.watched or not others or _is_text(others[0][at]))
        )

    def _places(self, *fields: str) -> set[int]:
        return {at for field in fields for at in self._of.get(field, ())}


def _is_text(cell: str) -> bool:
    return not re.fullmatch(r"[\d\s.,%$+-]*", cell) or cell.count("-") == 2


def _whole(cell: str) -> int:
    """Roughly, and under any convention, since which one holds may not be known yet."""
    if cell.isascii() and cell.isdigit() and len(cell) < 40:
        return int(cell)
    return int(re.sub(r"[^0-9]", "", re.sub(r"[.,](\d\d?|\d{4,}.*)\s*$", "", cell[:40])) or 0)
