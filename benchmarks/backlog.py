"""Draining a backlog that has been put in Redis, and checking what was published."""

import json
from typing import Any, NamedTuple

import polars as pl
from measuring import Bench, printed_by
from redis import Redis

from stream_bayes import Client

OURS, THEIRS = "ours", "theirs"
_CHECKED_CAMPAIGNS = 10_000


class Cost(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float
    """How far the worker's peak memory rose."""
    redis_cpu: float
    redis_megabytes: float


def drain(
    bench: Bench, frame: pl.DataFrame, metrics: dict[str, Any], source: dict[str, Any] | None = None
) -> Cost:
    """Count the stream `OURS`, which holds these events, from nothing."""
    forget(bench)
    config = {"metrics": metrics, "sources": {"bench": {"stream": OURS} | (source or {})}}
    before = _usage(bench.redis)
    cost = json.loads(printed_by("drain.py", bench.url, json.dumps(config)))
    cpu, memory = (now - then for now, then in zip(_usage(bench.redis), before, strict=True))
    check(Client(bench.redis), frame)
    return Cost(**cost, redis_cpu=cpu, redis_megabytes=memory)


def baseline_rate(bench: Bench, stream: str) -> float:
    forget(bench)
    return float(printed_by("baseline.py", bench.url, stream))


def forget(bench: Bench) -> None:
    """Leave only the streams, as they were before anyone read them."""
    redis = bench.redis
    streams = [name for name in (OURS, THEIRS) if redis.exists(name)]
    for name in streams:
        for group in redis.xinfo_groups(name):
            redis.xgroup_destroy(name, group["name"])
        redis.move(name, 1)
    redis.flushdb()
    redis.swapdb(0, 1)


def check(client: Client, frame: pl.DataFrame) -> None:
    """The ledger, and the hashes of every campaign or of a sample."""
    good = frame.filter(pl.col("count").is_null()) if "count" in frame.columns else frame
    status, counts = client.status(), expected(good)
    assert (status.applied, status.rejected) == (good.height, frame.height - good.height), status
    assert status.campaigns == counts.height
    counts = counts.sample(min(counts.height, _CHECKED_CAMPAIGNS))
    published = client.posteriors("ctr", counts["campaign"], variants=False)
    assert {(e.campaign, e.trials, e.successes) for e in published} == set(counts.iter_rows())


def expected(frame: pl.DataFrame) -> pl.DataFrame:
    clicked = pl.col("event") == "click"
    return frame.group_by("campaign").agg(trials=(~clicked).sum(), successes=clicked.sum())


def _usage(redis: Redis) -> tuple[float, float]:
    info = redis.info()
    return info["used_cpu_sys"] + info["used_cpu_user"], info["used_memory"] / 1e6
