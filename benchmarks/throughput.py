"""Events a second, from first read to last hash, as ratios to the baseline run in between."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import polars as pl
import workloads
from redis import Redis

from stream_bayes import Client


@dataclass(frozen=True)
class Case:
    name: str
    events: int
    form: Callable[[pl.DataFrame], Iterable[Any]]
    target: float | None
    ids: bool = False
    bad: bool = False
    experiments: bool = False
    metrics: dict[str, Any] = field(default_factory=lambda: workloads.ONE_METRIC)


CASES = {
    "plain": Case("plain entries", 1_000_000, workloads.plain, 2.5),
    "lines": Case("JSON Lines", 10_000_000, workloads.json_lines, 8),
    "arrow": Case("Arrow", 10_000_000, workloads.arrow, 20),
    "ids": Case("plain entries, id and ts", 1_000_000, workloads.plain, 3, ids=True),
    "lines-ids": Case("JSON Lines, id and ts", 2_000_000, workloads.json_lines, None, ids=True),
    "arrow-ids": Case("Arrow, id and ts", 2_000_000, workloads.arrow, None, ids=True),
    "views": Case(
        "plain, window and decay too", 1_000_000, workloads.plain, 2, metrics=workloads.VIEWS
    ),
    "experiments": Case(
        "plain, 5,000 experiments", 1_000_000, workloads.plain, 2, experiments=True
    ),
    "views-long": Case(
        "plain, window and decay too", 4_000_000, workloads.plain, 2, metrics=workloads.VIEWS
    ),
    "experiments-long": Case(
        "plain, 5,000 experiments", 4_000_000, workloads.plain, 2, experiments=True
    ),
    "bad": Case("nothing but bad messages", 500_000, workloads.plain, 0.25, bad=True),
}
BASELINE_ENTRIES = 1_000_000


def measure(redis: Redis, case: Case, scale: float, rounds: int) -> str:
    """The baseline reads plain entries with the same fields; for a plain case, the same ones."""
    frame = workloads.events(round(case.events * scale), ids=case.ids)
    if case.experiments:
        frame = workloads.experiments(frame.height)
    if case.bad:
        frame = frame.with_columns(count=pl.format("many-{}", pl.int_range(pl.len())))
    redis.flushall()
    workloads.fill(redis, "ours", case.form(frame))
    theirs = "ours" if case.form is workloads.plain else "theirs"
    if theirs != "ours":
        workloads.fill(redis, theirs, workloads.plain(frame.head(round(BASELINE_ENTRIES * scale))))
    pairs = [(_baseline_rate(redis, theirs), _our_rate(redis, frame, case)) for _ in range(rounds)]
    ratios = [ours / base for base, ours in pairs]
    base_rate, our_rate = map(median, zip(*pairs, strict=True))
    target = f"target {case.target:g}x" if case.target else ""
    return (
        f"{case.name:<28}{frame.height:>11,} events {our_rate:>11,.0f}/s"
        f"  baseline {base_rate:>8,.0f}/s"
        f"  {median(ratios):5.2f}x ({min(ratios):.2f} to {max(ratios):.2f})  {target}"
    )


def _baseline_rate(redis: Redis, stream: str) -> float:
    _clear(redis, "baseline*")
    return _rate_printed_by("baseline.py", redis, stream)


def _our_rate(redis: Redis, frame: pl.DataFrame, case: Case) -> float:
    _clear(redis, "sb:*")
    rate = _rate_printed_by("drain.py", redis, "ours", json.dumps({"metrics": case.metrics}))
    _check(Client(redis), frame, case)
    return rate


def _rate_printed_by(program: str, redis: Redis, *arguments: str) -> float:
    """Each run has a process of its own, so neither side inherits the other's heap."""
    url = "redis://{host}:{port}".format(**redis.connection_pool.connection_kwargs)
    command = [sys.executable, Path(__file__).with_name(program), url, *arguments]
    return float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def _check(client: Client, frame: pl.DataFrame, case: Case) -> None:
    if case.bad:
        assert client.status().rejected == frame.height
        return
    clicked = pl.col("event") == "click"
    counts = frame.group_by("campaign").agg(trials=(~clicked).sum(), successes=clicked.sum())
    published = {
        (e.campaign, e.trials, e.successes) for e in client.posteriors("ctr") if not e.variant
    }
    assert published == set(counts.iter_rows())


def _clear(redis: Redis, pattern: str) -> None:
    if keys := list(redis.scan_iter(pattern, count=10_000)):
        redis.delete(*keys)
