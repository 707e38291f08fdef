"""Hashes as CSV that is safe to open in a spreadsheet."""

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Row = Mapping[str, Any]


def columns_of(rows: Iterable[Iterable[str]]) -> list[str]:
    return list(
        dict.fromkeys(["metric", "campaign", "variant", *(name for row in rows for name in row)])
    )


def as_csv(names: Sequence[str], rows: Iterable[Row], *, header: bool = True) -> str:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([names] * header)
    writer.writerows([_cell(name, row.get(name, "")) for name in names] for row in rows)
    return text.getvalue()


def _cell(name: str, value: Any) -> object:
    if isinstance(value, list | dict):
        return ",".join(value) if name.endswith("flags") else json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run such text as a formula, quoted or not.
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky else value
