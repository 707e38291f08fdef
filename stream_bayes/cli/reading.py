"""`show` and `status`."""

import time
from dataclasses import asdict
from typing import Annotated

import typer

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

_LEDGER = ("received", "applied", "duplicates", "filtered", "rejected", "lost", "backlog")


def show(
    campaigns: Annotated[
        list[str] | None, typer.Argument(help="Campaigns.  [default: all]")
    ] = None,
    metric: Annotated[str | None, typer.Option(help="Only this metric.")] = None,
    variant: Annotated[str | None, typer.Option(help="Only this variant.")] = None,
    limit: Limit = None,
    json: Json = False,
    csv: Csv = False,
    redis: Url = DEFAULT_URL,
    config: ConfigFile = None,
    namespace: Namespace = None,
) -> None:
    """Print published posteriors."""
    from stream_bayes.settings import suggest

    limit = limit or (None if json or csv or campaigns else TABLE_LIMIT)
    with connected(redis, load(config), namespace) as client:
        metrics = client.config().metrics
        if metric is not None and metric not in metrics:
            raise StreamBayesError(f'there is no metric "{metric}". {suggest(metric, metrics)}')
        found = {}
        for name in [metric] if metric else metrics:
            names = first_campaigns(name, campaigns or client.campaigns(name), limit)
            every = client.posteriors(name, names)
            if chosen := [each for each in every if variant in (None, each.variant)]:
                found[name] = chosen
        health = client.status()
    print_posteriors(found, metrics, as_json=json, as_csv=csv)
    if health.backlog and not health.worker:
        complain(health.warnings[0])
    present = {each.campaign for chosen in found.values() for each in chosen}
    if absent := [name for name in (campaigns or [])[:limit] if name.strip() not in present]:
        arm = f', variant "{variant}"' if variant else ""
        raise StreamBayesError(f'there is no posterior for campaign "{absent[0]}"{arm}.')
    if not found:
        complain("There are no posteriors yet. Try `stream-bayes send spring impression`.")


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
