"""`show` and `status`."""

import re
import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from stream_bayes.cli import history as past
from stream_bayes.cli import questions
from stream_bayes.cli.options import (
    DEFAULT_URL,
    TABLE_LIMIT,
    UNCOUNTED,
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
from stream_bayes.cli.posteriors import Row, first_campaigns, print_posteriors
from stream_bayes.errors import InputError, StreamBayesError

if TYPE_CHECKING:
    from stream_bayes.client import Client
    from stream_bayes.metrics.metric import Metric
    from stream_bayes.store.status import Status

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
    as_of: Annotated[
        str | None, typer.Option(metavar="TIME", help="From the events before this time.")
    ] = None,
    history: past.History = False,
    every: past.Every = None,
    start: past.Start = None,
    end: past.End = None,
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
    history = history or any((every, start, end))
    if history and (as_of or asked != questions.Questions()):
        raise InputError("--history takes no --as-of and no questions; --to ends it early.")
    with connected(redis, load(config), namespace) as client:
        metrics, chosen = chosen_metrics(client, metric), []
        for name in metrics:
            names = first_campaigns(name, campaigns or client.campaigns(name), limit)
            chosen += [e for e in client.posteriors(name, names) if variant in (None, e.variant)]
        arms = [(each.campaign, each.metric, each.variant) for each in chosen]
        if history:
            periods = [client.history(*arm, every=every, start=start, end=end) for arm in arms]
        elif as_of:
            chosen = list(filter(None, (client.posterior(*arm, as_of=as_of) for arm in arms)))
        health = client.status()
    if history:
        past.print_histories(list(filter(None, periods)), as_json=json, as_csv=csv)
    else:
        found: dict[str, list[Row]] = {}
        for each in chosen:
            found.setdefault(each.metric, []).extend(asked.rows(each))
        print_posteriors(found, metrics, as_json=json, as_csv=csv)
    if health.backlog and not health.worker:
        complain(health.warnings[0])
    present = {campaign for campaign, _, _ in arms}
    if absent := [name for name in (campaigns or [])[:limit] if name.strip() not in present]:
        raise no_posterior(absent[0], variant)
    if not arms:
        complain("There are no posteriors yet. Try `stream-bayes send spring impression`.")
    elif not (any(periods) if history else chosen):
        complain("There is no evidence from that time.")


def chosen_metrics(client: "Client", name: str | None) -> "dict[str, Metric]":
    return client.config().metrics if name is None else {name: client.metric(name)}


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
        print_json(asdict(health))
    else:
        _print_status(health)
    raise typer.Exit(UNCOUNTED if health.lost else 0)


def _print_status(health: "Status") -> None:
    lines = {"worker": health.worker or "none running"}
    lines |= {"standbys": ", ".join(health.standbys)} if health.standbys else {}
    if health.heartbeat_at:
        lines["heartbeat"] = f"{max(time.time() - health.heartbeat_at, 0):,.1f} s ago"
    streams = dict.fromkeys(re.sub(r"^(\{.*)\.\d+\}", r"\1.*}", name) for name in health.streams)
    lines |= {"streams": ", ".join(streams), "metrics": ", ".join(health.metrics)}
    lines |= {name: f"{getattr(health, name):,}" for name in ("campaigns", *_LEDGER)}
    if health.ids_since is not None:
        hours = max(time.time() - health.ids_since, 0) / 3600
        lines["ids held"] = f"{health.ids:,}, since {moment(health.ids_since)} ({hours:,.1f} hours)"
    for name, text in lines.items():
        print(f"{name:<11}{printable(text)}")
    for each in health.partitions if len(health.partitions) > 1 else ():
        holder = printable(each.worker or "no worker")
        work = f"{each.campaigns:,} campaigns, backlog {each.backlog:,}"
        print(f"partition  {each.number}: {work}, {holder}")
    for warning in health.warnings:
        print(f"warning    {printable(warning)}")
