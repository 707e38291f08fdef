"""History, as `show` and `plot` ask for it and `show` prints it."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_bayes.cli.output import figure, print_json, print_table, say, table
from stream_bayes.cli.posteriors import mean_and_interval, print_csv

if TYPE_CHECKING:
    from stream_bayes.client import Client
    from stream_bayes.metrics.history import Period


@dataclass(frozen=True)
class Span:
    history: Annotated[bool, typer.Option("--history", help="Each period, and up to its end.")] = (
        False
    )
    every: Annotated[
        str | None, typer.Option(metavar="DURATION", help="The length of the history's periods.")
    ] = None
    start: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help="Where history starts.")
    ] = None
    end: Annotated[str | None, typer.Option("--to", metavar="TIME", help="Where history ends.")] = (
        None
    )

    def __bool__(self) -> bool:
        return any(astuple(self))

    def of(
        self, client: "Client", campaign: str, metric: str, variant: str | None
    ) -> "list[Period]":
        return client.history(
            campaign, metric, variant, every=self.every, start=self.start, end=self.end
        )


def print_histories(histories: "Sequence[list[Period]]", *, as_json: bool, as_csv: bool) -> None:
    periods = [period for history in histories for period in history]
    if as_json:
        return print_json([_row(each) | {"cumulative": each.cumulative.fields} for each in periods])
    if as_csv:
        totals = ({f"cumulative_{k}": v for k, v in p.cumulative.fields.items()} for p in periods)
        return print_csv([_row(each) | total for each, total in zip(periods, totals, strict=True)])
    for number, history in enumerate(histories):
        print(end="\n" * bool(number))
        _print_history(history)
    return None


def _row(period: "Period") -> dict[str, Any]:
    return {"start": period.start, "end": period.end} | period.posterior.as_dict()


def _print_history(history: "list[Period]") -> None:
    from stream_bayes.settings import spelt

    first = history[0].cumulative
    settings, arm = first.required_settings, f", variant {first.variant}" * bool(first.variant)
    interval, statistics = f"{first.ci_level * 100:g}% interval", settings.statistics[:2]
    rows = (
        [
            datetime.fromtimestamp(period.start, UTC).strftime("%Y-%m-%d %H:%M"),
            spelt(period.end - period.start),
            *(figure(period.posterior.fields.get(name)) for name in statistics),
            *mean_and_interval(period.posterior),
            *mean_and_interval(period.cumulative),
        ]
        for period in history
    )
    say(f"{first.campaign}{arm}. {first.metric}: {settings.describe()}")
    figures = [*statistics, "mean", interval, "mean by then", f"{interval} by then"]
    print_table(table(["from (UTC)", "for"], figures, rows))
