"""Printing posteriors: as tables, JSON or CSV."""

import csv
import json
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from stream_bayes.cli.output import complain, figure, print_json, print_table, printable, table

if TYPE_CHECKING:
    from stream_bayes.metrics.metric import Metric
    from stream_bayes.metrics.posterior import Posterior

Row = dict[str, Any]
"""A hash's fields, with its names and any answers."""


def first_campaigns(metric: str, names: list[str], limit: int | None) -> list[str]:
    if limit and len(names) > limit:
        complain(f"{metric}: the first {limit:,} of {len(names):,} campaigns; --limit shows more.")
    return names[:limit]


def print_posteriors(
    found: Mapping[str, Sequence[Row]],
    metrics: "Mapping[str, Metric]",
    *,
    as_json: bool,
    as_csv: bool,
) -> None:
    """`found` holds each metric's posteriors."""
    if as_json or as_csv:
        rows = [each for posteriors in found.values() for each in posteriors]
        return print_json(rows) if as_json else print_csv(rows)
    for number, (name, posteriors) in enumerate(found.items()):
        print(end="\n" * bool(number))
        _print_metric(posteriors, metrics[name])
    return None


def print_csv(rows: list[Row]) -> None:
    names = ["metric", "campaign", "variant"]
    names += {name: None for row in rows for name in row if name not in names}
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(names)
    writer.writerows([_cell(name, row.get(name, "")) for name in names] for row in rows)


def mean_and_interval(posterior: "Posterior") -> tuple[str, str]:
    names = ("mean", "ci_low", "ci_high")
    mean, low, high = (figure(posterior.fields.get(name), spread=posterior.sd) for name in names)
    return mean, f"{low} to {high}".replace("- to -", "-")


def _cell(name: str, value: object) -> object:
    if isinstance(value, list):
        return ",".join(value) if name.endswith("flags") else json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run such text as a formula, quoted or not.
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky else value


def _print_metric(rows: Sequence[Row], metric: "Metric") -> None:
    first, present = rows[0], {name for row in rows for name in row}
    names = [name for name in ("campaign", "variant", "prior") if name in present]
    details = ["mode", "median", "sd", "log_evidence"] * ("median" in present)
    answers = [name for name in ("p_above", "density", "predicted_mean") if name in present]
    figures = [*metric.statistics[:2], "mean", *details, *answers]
    ranges = {"ci": f"{first['ci_level'] * 100:g}% interval"}
    ranges |= {"predicted": "predicted range"} if "predicted_low" in present else {}
    notes = [name for name in ("samples", "flags") if name in present]

    def cells(row: Row) -> list[str]:
        def shown(name: str) -> str:
            fine = name in ("mean", "mode", "median", "ci_low", "ci_high")
            return figure(row.get(name), spread=row.get("sd") if fine else None)

        spans = (f"{shown(f'{each}_low')} to {shown(f'{each}_high')}" for each in ranges)
        drawn = [figure(each, spread=row.get("sd")) for each in row.get("samples", ())]
        lists = {"samples": " ".join(drawn), "flags": ", ".join(row.get("flags", ()))}
        return [
            *(row.get(name, "(all)") for name in names),
            *map(shown, figures),
            *(span.replace("- to -", "-") for span in spans),
            *(lists[name] for name in notes),
        ]

    learned = [f"{k[6:]} {v:.4g}" for k, v in first.items() if k.startswith("prior_")]
    in_force = f" (now {', '.join(learned)})" * bool(learned)
    print(printable(f"{first['metric']}: {metric.describe()}{in_force}"))
    print_table(table(names, [*figures, *ranges.values()], map(cells, rows), notes))
