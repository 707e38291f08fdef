"""Printing posteriors: as tables, JSON or CSV."""

import csv
import json
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from stream_bayes.cli.output import complain, figure, print_json, print_table, printable, table

if TYPE_CHECKING:
    from stream_bayes.metrics.metric import Metric
    from stream_bayes.metrics.posterior import Posterior


def first_campaigns(metric: str, names: list[str], limit: int | None) -> list[str]:
    if limit and len(names) > limit:
        complain(f"{metric}: the first {limit:,} of {len(names):,} campaigns; --limit shows more.")
    return names[:limit]


def print_posteriors(
    found: "Mapping[str, Sequence[Posterior]]",
    metrics: "Mapping[str, Metric]",
    *,
    as_json: bool,
    as_csv: bool,
) -> None:
    """`found` holds each metric's posteriors."""
    if as_json or as_csv:
        rows = [each.as_dict() for posteriors in found.values() for each in posteriors]
        return print_json(rows) if as_json else _print_csv(rows)
    for number, (name, posteriors) in enumerate(found.items()):
        print(end="\n" * bool(number))
        _print_metric(posteriors, metrics[name].describe())
    return None


def _print_csv(rows: list[dict[str, object]]) -> None:
    names = ["metric", "campaign", "variant"]
    names += {name: None for row in rows for name in row if name not in names}
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(names)
    writer.writerows([_cell(name, row.get(name, "")) for name in names] for row in rows)


def _cell(name: str, value: object) -> object:
    if isinstance(value, list):
        return ",".join(value) if name == "flags" else json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run such text as a formula, quoted or not.
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky else value


def _print_metric(posteriors: "Sequence[Posterior]", about: str) -> None:
    from stream_bayes.metrics.registry import MODELS

    first = posteriors[0]
    data = MODELS[first.model].data
    names = ["campaign", "variant"] if any(each.variant for each in posteriors) else ["campaign"]
    notes = ["flags"] if any(each.flags for each in posteriors) else []

    def row(each: "Posterior") -> list[str]:
        mean, low, high = (
            figure(each.fields.get(name), spread=each.sd) for name in ("mean", "ci_low", "ci_high")
        )
        return [
            *[each.campaign, each.variant or "(all)"][: len(names)],
            *(figure(each.fields.get(name)) for name in data),
            mean,
            f"{low} to {high}" if each.mean is not None else "-",
            *[", ".join(each.flags)][: len(notes)],
        ]

    print(printable(f"{first.metric}: {about}"))
    figures = [*data, "mean", f"{first.ci_level * 100:g}% interval"]
    print_table(table(names, figures, map(row, posteriors), notes))
