"""`analyze` and `import` of large files, against a bare Polars group-by of the same file."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import backlog
import polars as pl
import workloads
from measuring import Bench, timed

from stream_bayes import Client, Worker

# Each file's title, suffix, name in Polars, rows and traffic.
_FILES = [
    ("CSV", "csv", "csv", 10_000_000, {}),
    ("Parquet", "parquet", "parquet", 10_000_000, {}),
    ("JSON Lines", "jsonl", "ndjson", 4_000_000, {}),
    ("CSV with id and ts", "csv", "csv", 2_000_000, {"ids": True}),
]
# Each prints the seconds that it took once its libraries were loaded, and its peak memory.
_TIMED = """
import re, sys, time
{}
started = time.perf_counter()
try:
    {}
finally:
    peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
    print(time.perf_counter() - started, peak, file=sys.stderr)
"""
_POLARS = _TIMED.format(
    "import polars as pl",
    "getattr(pl, sys.argv[1])(sys.argv[2]).group_by('campaign', 'event').len().collect()",
)
_OURS = _TIMED.format(
    "import stream_bayes.files.analysis; from stream_bayes.cli import main", "main(sys.argv[1:])"
)


class _Run(NamedTuple):
    work: float
    seconds: float
    """With start-up."""
    megabytes: float
    output: bytes


def analyze(bench: Bench) -> Iterator[str]:
    for title, kind, path, frame in _files(bench):
        pairs = [
            (_run(_POLARS, f"scan_{kind}", path), _run(_OURS, "analyze", path, "--json"))
            for _ in range(bench.rounds)
        ]
        hashes = json.loads(pairs[0][1].output)
        found = {(each["campaign"], each["trials"], each["successes"]) for each in hashes}
        assert found == set(backlog.expected(frame).iter_rows())
        work, whole = (median(ours[at] / bare[at] for bare, ours in pairs) for at in (0, 1))
        yield (
            f"analyze, {frame.height:,} rows of {title}: {median(o.work for _, o in pairs):.2f} s,"
            f" {work:.2f}x a Polars group-by ({whole:.2f}x with start-up),"
            f" {max(ours.megabytes for _, ours in pairs):,.0f} MB"
            + ("  target 3x and 1 GB" if title == "CSV" else "")
        )


def importing(bench: Bench) -> Iterator[str]:
    for title, kind, path, frame in _files(bench):
        rounds = []
        for _ in range(bench.rounds):
            bench.redis.flushall()
            bare = _run(_POLARS, f"scan_{kind}", path)
            sent = _run(_OURS, "import", path, "--redis", bench.url)
            counting = timed(1, Worker(bench.url).drain)
            rounds.append((sent.work, counting, (sent.work + counting) / bare.work, sent.megabytes))
        backlog.check(Client(bench.redis), frame)
        sending, counting, ratio, megabytes = map(median, zip(*rounds, strict=True))
        yield (
            f"import, {frame.height:,} rows of {title}: {sending:.2f} s and {megabytes:,.0f} MB to"
            f" send, {counting:.2f} s to count; together {ratio:.1f}x a Polars group-by"
        )


def _files(bench: Bench) -> Iterator[tuple[str, str, Path, pl.DataFrame]]:
    for title, suffix, kind, rows, traffic in _FILES:
        with tempfile.TemporaryDirectory() as folder:
            frame = workloads.events(bench.sized(rows), **traffic)
            getattr(frame, f"write_{kind}")(path := Path(folder, f"events.{suffix}"))
            yield title, kind, path, frame


def _run(code: str, *arguments: str | Path) -> _Run:
    command, started = [sys.executable, "-c", code, *arguments], time.perf_counter()
    ended = subprocess.run(command, capture_output=True, check=True)
    work, kilobytes = map(float, ended.stderr.split()[-2:])
    return _Run(work, time.perf_counter() - started, kilobytes / 1024, ended.stdout)
