"""What ten times the events, campaigns or ids cost, and how long one call can hold Redis."""

from collections.abc import Callable, Iterable, Iterator
from statistics import median

import backlog
import polars as pl
import workloads as w
from measuring import Bench

from stream_bayes import Client, Config, Worker


def tenfold(bench: Bench) -> Iterator[str]:
    for name, count, traffic, form in (
        ("events", 500_000, w.events, w.plain),
        ("campaigns", 100_000, _one_each, w.arrow),
        ("ids", 500_000, lambda count: w.events(count, ids=True), w.arrow),
    ):
        count = bench.sized(count)
        small = _cost(bench, traffic(count), form)
        # A long run varies little, so one is enough.
        large = _cost(bench._replace(rounds=1), traffic(10 * count), form)
        yield (
            f"{count:,} to {10 * count:,} {name}: time {large.seconds / small.seconds:.1f}x"
            f" ({large.seconds:.1f} s), worker's memory {large.megabytes / small.megabytes:.1f}x"
            f" ({large.megabytes:,.0f} MB), Redis's"
            f" {large.redis_megabytes / small.redis_megabytes:.1f}x"
            f" ({large.redis_megabytes:,.0f} MB)  target 12x"
        )


def _one_each(count: int) -> pl.DataFrame:
    return w.events(count, campaigns=count, skewed=False)


def _cost(
    bench: Bench, frame: pl.DataFrame, form: Callable[[pl.DataFrame], Iterable[w.Fields]]
) -> backlog.Cost:
    bench.redis.flushall()
    w.fill(bench.redis, backlog.OURS, form(frame))
    costs = [backlog.drain(bench, frame, w.ONE_METRIC) for _ in range(bench.rounds)]
    return backlog.Cost(*map(median, zip(*costs, strict=True)))


def longest_call(bench: Bench) -> Iterator[str]:
    """While a worker counts plain entries, another takes over for batches, and a client reads."""
    redis, client, count = bench.redis, Client(bench.redis), bench.sized(1_000_000)
    frames = [_one_each(count), _one_each(count)]
    redis.config_set("slowlog-log-slower-than", 1000, "slowlog-max-len", 100_000)
    redis.slowlog_reset()
    for frame, form in zip(frames, (w.plain, w.arrow), strict=True):
        w.fill(redis, "sb:events", form(frame))
        Worker(bench.url, Config.of({"metrics": w.ONE_METRIC})).drain()
    backlog.check(client, pl.concat(frames))
    assert len(client.campaigns("ctr")) == count
    assert client.top("ctr", limit=100, offset=count // 2)
    assert client.history("campaign-0", "ctr")
    calls = [(each["duration"], each["command"].split()[0]) for each in redis.slowlog_get(100_000)]
    redis.config_set("slowlog-log-slower-than", 10_000, "slowlog-max-len", 128)
    micros, command = max(calls, default=(1000, b"none"))
    yield (
        f"longest Redis call, {count:,} campaigns: {micros / 1000:.1f} ms ({command.decode()});"
        f" {sum(each > 50_000 for each, _ in calls)} calls over the target of 50 ms"
    )
