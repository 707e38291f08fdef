"""`show` and `status`."""

import time
from dataclasses import asdict
from typing import Annotated

import typer

from stream_bayes.cli.options import DEFAULT_URL, ConfigFile, Json, Namespace, Url, connected, load
from stream_bayes.cli.output import complain, moment, print_json, print_posteriors, printable
from stream_bayes.errors import StreamBayesError

_TABLE_LIMIT = 100
_LEDGER = ("received", "applied", "duplicates", "filtered", "rejected", "lost", "backlog")


def show(
    campaigns: Annotated[
        list[str] | None, typer.Argument(help="Campaigns.  [default: all]")
    ] = None,
    metric: Annotated[str | None, typer.Option(help="Only this metric.")] = None,
    variant: Annotated[str | None, typer.Option(help="Only this variant.")] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            min=1, help=f"At most this many campaigns.  [default: {_TABLE_LIMIT} in a table]"
        ),
    ] = None,
    json: Json = False,
    redis: Url = DEFAULT_URL,
    config: ConfigFile = None,
    namespace: Namespace = None,
) -> None:
    """Print published posteriors."""
    from stream_bayes.settings import suggest

    limit = limit or (None if json or campaigns else _TABLE_LIMIT)
    with connected(redis, load(config), namespace) as client:
        metrics = client.config().metrics
        if metric is not None and metric not in metrics:
            raise StreamBayesError(f'there is no metric "{metric}". {suggest(metric, metrics)}')
        found = {}
        for name in [metric] if metric else metrics:
            names = campaigns or client.campaigns(name)
            if limit and len(names) > limit:
                complain(
                    f"{name}: the first {limit:,} of {len(names):,} campaigns; --limit shows more."
                )
            every = client.posteriors(name, names[:limit])
            if chosen := [each for each in every if variant in (None, each.variant)]:
                found[name] = chosen
        health = client.status()
    if json:
        print_json([each.as_dict() for chosen in found.values() for each in chosen])
    for number, (name, chosen) in enumerate(() if json else found.items()):
        print(end="\n" * bool(number))
        print_posteriors(chosen, metrics[name].describe())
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
