"""A worker process under steady load, and at rest."""

import multiprocessing
import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from threading import Thread
from typing import Any, NamedTuple

import numpy as np
import workloads
from redis import Redis

from stream_bayes import Client, Config, Worker

RATE = 10_000
_TICK = 0.002
_PROBE = "campaign-0"
_SPAWN = multiprocessing.get_context("spawn")


class Running(NamedTuple):
    process: BaseProcess
    pipe: Connection


def latency(url: str, seconds: float) -> str:
    with worker(url, workloads.ONE_METRIC):
        return f"{latency_of(url, seconds, workloads.CAMPAIGNS)}  target p99 50 ms"


def latency_of(url: str, seconds: float, campaigns: int) -> str:
    """From just before each XADD to the busiest campaign, until a reader sees it in the hash."""
    frame = workloads.events(round(RATE * seconds), campaigns=campaigns)
    entries = list(workloads.plain(frame))
    sent: list[float] = []
    seen: list[tuple[float, int]] = []
    per_tick = round(RATE * _TICK)
    with Redis.from_url(url) as redis:
        while Client(redis).status().backlog:
            time.sleep(0.1)
        time.sleep(seconds / 10)
        before = _look(redis)[1]
        started = time.perf_counter()
        for tick, start in enumerate(range(0, len(entries), per_tick)):
            time.sleep(max(started + tick * _TICK - time.perf_counter(), 0))
            chunk = entries[start : start + per_tick]
            sent += [time.perf_counter()] * sum(fields[1] == _PROBE for fields in chunk)
            workloads.fill(redis, "sb:events", chunk)
            seen.append(_look(redis))
        rate = len(entries) / (time.perf_counter() - started)
        while seen[-1][1] < before + len(sent):
            time.sleep(_TICK)
            seen.append(_look(redis))
    times, counts = np.array(seen).T
    waits = (times[np.searchsorted(counts, np.arange(len(sent)) + before + 1)] - sent) * 1000
    p50, p99 = np.percentile(waits, [50, 99])
    return (
        f"XADD to hash at {rate:,.0f} events/s for {seconds:g} s: median {p50:.1f} ms,"
        f" p99 {p99:.1f} ms, longest {waits.max():.1f} ms"
    )


def idle(url: str, seconds: float) -> str:
    Client(url).send_many(workloads.events(1_000_000))
    with worker(url, workloads.ONE_METRIC) as running:
        time.sleep(2)
        before = _cpu_seconds(running.pipe)
        time.sleep(seconds)
        share = (_cpu_seconds(running.pipe) - before) / seconds
    return f"idle for {seconds:g} s with 10,000 campaigns: {share:.2%} of a core  target 1%"


def _look(redis: Redis) -> tuple[float, int]:
    counts = redis.hmget(f"sb:posterior:ctr:{_PROBE}", ["trials", "successes"])
    return time.perf_counter(), sum(int(count or 0) for count in counts)


def _cpu_seconds(pipe: Connection) -> float:
    pipe.send(None)
    return pipe.recv()


@contextmanager
def worker(url: str, metrics: dict[str, Any], *, standby: bool = False) -> Iterator[Running]:
    ours, theirs = _SPAWN.Pipe()
    process = _SPAWN.Process(target=_serve, args=(url, metrics, theirs), daemon=True)
    process.start()
    try:
        client = Client(url)
        client.send("warm-up", "click")
        _cpu_seconds(ours)
        while not standby and not client.posterior("warm-up", "ctr"):
            time.sleep(0.05)
        yield Running(process, ours)
    finally:
        process.kill()
        process.join()


def _serve(url: str, metrics: dict[str, Any], parent: Connection) -> None:
    Thread(target=Worker(url, Config.of({"metrics": metrics})).run, daemon=True).start()
    while True:
        parent.recv()
        usage = resource.getrusage(resource.RUSAGE_SELF)
        parent.send(usage.ru_utime + usage.ru_stime)
