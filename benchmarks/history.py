"""Many campaigns with long histories: the memory that they take, and the time of a takeover."""

import time
from collections.abc import Iterator
from statistics import median

import live
import numpy as np
import polars as pl
import workloads
from measuring import Bench, peak_megabytes
from redis import Redis

from stream_bayes import Client

CAMPAIGNS, DAYS = 50_000, 90
_HOUR, _DAY = 3600, 86_400


def measure(bench: Bench) -> Iterator[str]:
    url, redis, client, count = bench.url, bench.redis, Client(bench.redis), bench.sized(CAMPAIGNS)
    with live.worker(url, workloads.VIEWS) as first:
        tallies = sum(_send(client, part) for part in _history(count))
        # A log of many small records is the slowest to load.
        busy = live.latency_of(redis, 30 * bench.scale, count)
        with live.worker(url, workloads.VIEWS, standby=True) as second:
            _trim(redis)
            peak, stored = (
                peak_megabytes(first.process.pid),
                redis.info("memory")["used_memory"] / 1e6,
            )
            records, started = redis.xlen("sb:log"), time.perf_counter()
            first.process.kill()
            client.send("probe", "click")
            while not client.posterior("probe", "ctr"):
                time.sleep(0.02)
            takeover = time.perf_counter() - started
            yield (
                f"{count:,} campaigns, {DAYS} days, {tallies:,} tallies: Redis {stored:,.0f} MB"
                f" (target 1,000); worker at most {peak:,.0f} MB while counting them, and"
                f" {peak_megabytes(second.process.pid):,.0f} MB to load them (target 2,000)"
            )
    yield (f"kill -9 to a new hash, {records:,} records in the log: {takeover:.1f} s  target 10")
    times = []
    for number in range(5):
        started = time.perf_counter()
        assert client.history(f"campaign-{number}", "ctr")
        times.append((time.perf_counter() - started) * 1000)
    yield (f"Client.history: {times[0]:,.0f} ms at first, then {median(times[1:]):,.0f} ms")
    yield f"with that history, a window and a decay, {busy}"


def _history(count: int) -> Iterator[pl.DataFrame]:
    """An impression and a click in every bucket that each campaign can have, oldest first."""
    random, now = np.random.default_rng(), int(time.time())
    hourly, fine = (now // _DAY - 3) * _DAY, (now // _HOUR - 3) * _HOUR
    tiers = [(hourly - (DAYS - 3) * _DAY, hourly, _DAY), (hourly, fine, _HOUR), (fine, now, 300)]
    names = pl.Series([f"campaign-{number}" for number in range(count)])
    volumes = 10 ** random.uniform(-1, 1, count)
    for start, span in ((at, tier[2]) for tier in tiers for at in range(*tier)):
        shown = random.poisson(volumes * span)
        for event, counts in (("impression", shown), ("click", random.binomial(shown, 0.02))):
            times = pl.Series((start + span * random.random(count)) * 1e6).cast(pl.Datetime("us"))
            yield pl.DataFrame({"campaign": names, "event": event, "count": counts, "ts": times})


def _send(client: Client, events: pl.DataFrame) -> int:
    client.send_many(events)
    while client.status().backlog > 300:
        time.sleep(0.02)
    _trim(client.redis)
    return events.height


def _trim(redis: Redis) -> None:
    (group,) = redis.xinfo_groups("sb:events")
    redis.xtrim("sb:events", minid=group["last-delivered-id"], approximate=False)
