"""`Client` calls against the bare redis-py calls that do the same, and a test on fakeredis."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec
from statistics import median
from typing import Any

import backlog
import workloads as w
from fakeredis import FakeRedis, FakeServer
from measuring import Bench, spread, timed
from redis import Redis

from stream_bayes import Client, Config, Worker


def send_many(bench: Bench) -> Iterator[str]:
    redis, client, frame = bench.redis, Client(bench.redis), w.events(bench.sized(1_000_000))
    dicts = frame.to_dicts()
    inputs = {"a Polars table": (frame, 30), "an Arrow table": (frame.to_arrow(), 30)}
    if find_spec("pandas"):
        inputs["a pandas table"] = frame.to_pandas(), 30
    for name, (events, target) in (inputs | {"dicts": (dicts, 5)}).items():
        pairs, few = [], dicts[: len(dicts) // 10]
        for _ in range(bench.rounds):
            redis.flushall()
            bare = len(few) / timed(1, _pipeline, redis, few)
            pairs.append((bare, frame.height / timed(1, client.send_many, events)))
        Worker(redis).drain()
        backlog.check(client, frame)
        bare, ours = map(median, zip(*pairs, strict=True))
        yield (
            f"send_many of {name:<15}{ours:>12,.0f}/s  a pipeline of XADDs {bare:,.0f}/s"
            f"  {spread([ours / bare for bare, ours in pairs])}  target {target}x"
        )


def _pipeline(redis: Redis, events: list[dict[str, Any]]) -> None:
    pipeline = redis.pipeline(transaction=False)
    for start in range(0, len(events), 1000):
        for event in events[start : start + 1000]:
            pipeline.xadd("bare", event)
        pipeline.execute()


def single(bench: Bench) -> Iterator[str]:
    redis, client, calls = bench.redis, Client(bench.redis), bench.sized(2000)
    turns = 5 * bench.rounds

    def against(name: str, ours: Callable[[], object], bare: Callable[[], object]) -> str:
        pairs = [(timed(calls, bare), timed(calls, ours)) for _ in range(turns)]
        theirs, own = (median(times) * 1e6 for times in zip(*pairs, strict=True))
        ratios = spread([b / a for a, b in pairs])
        return f"{name}: {own:.0f} us, the bare call {theirs:.0f} us  {ratios}  target within 1.5x"

    yield against(
        "send",
        lambda: client.send("spring", "impression"),
        lambda: redis.xadd("bare", {"campaign": "spring", "event": "impression"}),
    )
    Worker(redis).drain()
    assert client.posterior("spring", "ctr").trials == calls * turns
    yield against(
        "posterior",
        lambda: client.posterior("spring", "ctr").mean,
        lambda: float(redis.hgetall("sb:posterior:ctr:spring")[b"mean"]),
    )


def others(bench: Bench) -> Iterator[str]:
    client, frame = Client(bench.redis), w.events(bench.sized(1_000_000), variants=True, bad=0.001)
    client.send_many(frame)
    Worker(bench.redis, Config.of({"metrics": w.ONE_METRIC})).drain()
    backlog.check(client, frame)
    calls = {
        "posterior, with an interval": lambda: client.posterior("campaign-0", "ctr").interval(0.9),
        "posterior, as of a time": lambda: client.posterior("campaign-0", "ctr", as_of=4e9),
        "posteriors, all": lambda: list(client.posteriors("ctr")),
        "campaigns": lambda: client.campaigns("ctr"),
        "history": lambda: client.history("campaign-0", "ctr"),
        "changes": lambda: client.changes("campaign-0", "ctr"),
        "compare": lambda: client.compare("campaign-0", metric="ctr"),
        "status": client.status,
        "rejected": client.rejected,
        "alerts": client.alerts,
    }
    yield f"Client, with {client.status().campaigns:,} campaigns of two variants:"
    for name, call in calls.items():
        yield f"  {name}: {timed(bench.rounds + 2, call) * 1000:,.2f} ms"


def fakeredis(bench: Bench) -> Iterator[str]:
    def test() -> None:
        redis = FakeRedis(server=FakeServer())
        client = Client(redis)
        for number in range(100):
            client.send("spring", "impression" if number % 10 else "click")
        Worker(redis).drain()
        assert client.posterior("spring", "ctr").successes == 10

    first, later = timed(1, test), timed(10 * bench.rounds, test)
    yield (
        f"a fakeredis test (set up, send 100, drain, read): {later * 1000:.0f} ms,"
        f" and {first * 1000:.0f} ms the first time  target 50"
    )
