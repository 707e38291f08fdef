"""`show` and `status`."""

import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from stream_bayes.cli import questions
from stream_bayes.cli.options import (
    DEFAULT_URL,
    TABLE_LIMIT,
    ConfigFile,
    Csv,
    Json,
    Limit,
    Namespace,
    Url,
    connected,
    load,
)
from stream_bayes.cli.output import complain, moment, print_json, printable
from stream_bayes.cli.posteriors import first_campaigns, print_posteriors
from stream_bayes.errors import StreamBayesError

if TYPE_CHECKING:
    from stream_bayes.client import Client
    from stream_bayes.metrics.metric import Metric

_LEDGER = ("received", "applied", "duplicates", "filtered", "rejected", "lost", "backlog")


def show(
    campaigns: Annotated[
        list[str] | None, typer.Argument(help="Campaigns.  [default: all]")
    ] = None,
    metric: Annotated[str | None, typer.Option(help="Only this metric.")] = None,
    variant: Annotated[str | None, typer.Option(help="Only this variant.")] = None,
    limit: Limit = None,
    level: questions.Level = None,
    hdi: questions.Hdi = False,
    details: Annotated[
        bool, typer.Option("--details", help="Also the MAP, median, sd and log evidence.")
    ] = False,
    above: Annotated[
        float | None, typer.Option(metavar="X", help="The probability of a value above X.")
    ] = None,
    density: Annotated[float | None, typer.Option(metavar="X", help="The density at X.")] = None,
    predict: Annotated[
        float | None,
        typer.Option(
            metavar="N", help="What N more trials, units of exposure or values will give."
        ),
    ] = None,
    samples: Annotated[
        int | None, typer.Option(min=1, max=1_000_000, metavar="N", help="N random draws.")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Makes the draws repeatable.")] = None,
    priors: questions.Priors = None,
    json: Json = False,
    csv: Csv = False,
    redis: Url = DEFAULT_URL,
    config: ConfigFile = None,
    namespace: Namespace = None,
) -> None:
    """Print published posteriors, and answer questions about them."""
    asked = questions.Questions(
        level, hdi, details, above, density, predict, samples, seed, priors or []
    )
    limit = limit or (None if json or csv or campaigns else TABLE_LIMIT)
    with connected(redis, load(config), namespace) as client:
        metrics, found = chosen_metrics(client, metric), {}
        for name in metrics:
            names = first_campaigns(name, campaigns or client.campaigns(name), limit)
            chosen = (
                each for each in client.posteriors(name, names) if variant in (None, each.variant)
            )
            if rows := [row for each in chosen for row in asked.rows(each)]:
                found[name] = rows
        health = client.status()
    print_posteriors(found, metrics, as_json=json, as_csv=csv)
    if health.backlog and not health.worker:
        complain(health.warnings[0])
    present = {row["campaign"] for rows in found.values() for row in rows}
    if absent := [name for name in (campaigns or [])[:limit] if name.strip() not in present]:
        raise no_posterior(absent[0], variant)
    if not found:
        complain("There are no posteriors yet. Try `stream-bayes send spring impression`.")


def chosen_metrics(client: "Client", name: str | None) -> "dict[str, Metric]":
    from stream_bayes.settings import suggest

    metrics = client.config().metrics
    if name is not None and name not in metrics:
        raise StreamBayesError(f'there is no metric "{name}". {suggest(name, metrics)}')
    return metrics if name is None else {name: metrics[name]}


def no_posterior(campaign: str, variant: str | None) -> StreamBayesError:
    arm = f', variant "{variant}"' if variant else ""
    return StreamBayesError(f'there is no posterior for campaign "{campaign}"{arm}.')


def status(
    json: Json = False,
    redis: Url = DEFAULT_URL,
    config: ConfigFile = None,
    namespace: Namespace = None,
) -> None:
    """Print the ledger and the health of the workers."""
    with connected(redis, load(config), namespace) as client:
        health = client.status()
    if json:
        return print_json(asdict(health) | {"warnings": health.warnings})
    lines = {"worker": health.worker or "none running"}
    if health.heartbeat_at:
        lines["heartbeat"] = f"{max(time.time() - health.heartbeat_at, 0):,.1f} s ago"
    lines |= {"streams": ", ".join(health.streams), "metrics": ", ".join(health.metrics)}
    lines |= {name: f"{getattr(health, name):,}" for name in ("campaigns", *_LEDGER)}
    if health.ids_since is not None:
        hours = max(time.time() - health.ids_since, 0) / 3600
        lines["ids held"] = f"{health.ids:,}, since {moment(health.ids_since)} ({hours:,.1f} hours)"
    for name, text in lines.items():
        print(f"{name:<11}{printable(text)}")
    for warning in health.warnings:
        print(f"warning    {printable(warning)}")
    return None
