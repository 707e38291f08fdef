"""The dashboard and the API, with many campaigns and a busy worker."""

import asyncio
import http.client
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.util import find_spec
from multiprocessing import get_context
from statistics import median

import live
import numpy as np
import polars as pl
import workloads
from measuring import COMMAND, Bench
from redis import Redis

from stream_bayes import Client

CAMPAIGNS, SUBSCRIBERS = 100_000, 200
_ADDRESS = re.compile(r"http://[^:]+:(\d+)/")


def measure(bench: Bench) -> Iterator[str]:
    url, scale, count, client = bench.url, bench.scale, bench.sized(CAMPAIGNS), Client(bench.redis)
    client.send_many(
        {"campaign": f"campaign-{n}", "event": "impression", "count": 100 + n % 900}
        for n in range(count)
    )
    with live.worker(url, workloads.ONE_METRIC), server(url) as port, _traffic(url, count):
        time.sleep(3 * scale)
        lines = [_first_paint(port, bench.rounds), *_calls(port, count, round(500 * scale) + 5)]
        lines.append(asyncio.run(_subscribed(port, client)))
        events = workloads.events(round(1_000_000 * scale), campaigns=count)
        lines += [_posts(port, client, events, *way) for way in ((1000, 1), (1000, 4), (10_000, 1))]
    heading = f"{count:,} campaigns, and {live.RATE:,} plain entries a second:"
    yield "\n  ".join([heading, *filter(None, lines)])


@contextmanager
def server(url: str, name: str = "serve") -> Iterator[int]:
    command = [*COMMAND, name, "--redis", url, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield int(next(filter(None, map(_ADDRESS.search, process.stderr)))[1])
        finally:
            process.terminate()


@contextmanager
def _traffic(url: str, count: int) -> Iterator[None]:
    process = get_context("spawn").Process(target=_send, args=(url, count), daemon=True)
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


def _send(url: str, count: int) -> None:
    redis, started = Redis.from_url(url), time.perf_counter()
    entries = list(workloads.plain(workloads.events(20 * live.RATE, campaigns=count)))
    for sent in range(0, 600 * live.RATE, 100):
        time.sleep(max(started + sent / live.RATE - time.perf_counter(), 0))
        workloads.fill(redis, "sb:events", entries[(at := sent % len(entries)) : at + 100])


def timed_call(
    connection: http.client.HTTPConnection, path: str, body: bytes | None = None
) -> float:
    started = time.perf_counter()
    connection.request("POST" if body else "GET", path, body)
    response = connection.getresponse()
    assert response.read()
    assert response.status == 200
    return (time.perf_counter() - started) * 1000


def _calls(port: int, count: int, calls: int) -> Iterator[str]:
    connection, random = http.client.HTTPConnection("127.0.0.1", port), np.random.default_rng()
    for name, path, target in (
        ("list", "posteriors?limit=50&offset={}", "  target p99 50"),
        ("detail", "campaign?name=campaign-{}", "  target p99 50"),
        ("search", "posteriors?limit=50&search={}", ""),
        ("density", "density?name=campaign-{}", ""),
        ("history", "history?name=campaign-{}", ""),
    ):
        times = [
            timed_call(connection, "/api/" + path.format(n))
            for n in random.integers(count, size=calls)
        ]
        p50, p99 = np.percentile(times, [50, 99])
        yield f"{name}: median {p50:.1f} ms, p99 {p99:.1f} ms{target}"


def _first_paint(port: int, rounds: int) -> str | None:
    if not (find_spec("playwright") and (program := shutil.which("chromium"))):
        return None
    from playwright.sync_api import sync_playwright

    times = []
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program) as browser,
    ):
        for _ in range(rounds):
            with browser.new_page() as page:
                started = time.perf_counter()
                page.goto(f"http://127.0.0.1:{port}/", wait_until="commit")
                page.locator(".rows tbody tr").first.wait_for()
                times.append(time.perf_counter() - started)
    return f"first paint, with no cache: {median(times):.2f} s, at most {max(times):.2f}  target 1"


async def _subscribed(port: int, client: Client) -> str:
    """Each follows everything, as a page does."""
    streams = [
        await asyncio.open_connection("127.0.0.1", port, limit=1 << 20)
        for _ in range(SUBSCRIBERS + 1)
    ]
    for number, (_, writer) in enumerate(streams):
        query = "" if number else "?campaign=probe"
        writer.write(f"GET /api/updates{query} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())

    async def updates(reader: asyncio.StreamReader, count: int) -> float:
        for _ in range(count):
            await reader.readuntil(b"event: update")
        return time.perf_counter()

    await asyncio.gather(*(updates(reader, 1) for reader, _ in streams[1:]))
    started = time.perf_counter()
    client.send("probe", "click")
    heard, *others = await asyncio.gather(
        updates(streams[0][0], 1), *(updates(r, 15) for r, _ in streams[1:])
    )
    for _, writer in streams:
        writer.close()
    return (
        f"{SUBSCRIBERS} subscribers: each gets {15 / (max(others) - started):.1f} updates a second,"
        f" and one more hears of its campaign in {(heard - started) * 1000:.0f} ms"
    )


def _posts(port: int, client: Client, events: pl.DataFrame, batch: int, senders: int) -> str:
    bodies = [part.write_json().encode() for part in events.iter_slices(batch)]

    def send(own: list[bytes]) -> None:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        for body in own:
            timed_call(connection, "/api/events", body)

    started = time.perf_counter()
    with ThreadPoolExecutor(senders) as threads:
        list(threads.map(send, (bodies[n::senders] for n in range(senders))))
    rate = events.height / (time.perf_counter() - started)
    assert not client.status().rejected
    return f"POSTs of {batch:,}, {senders} at a time: {rate:,.0f} events a second  target 200,000"
