"""Programs for the same job on two stream frameworks, each at the best of several batch sizes."""

from collections.abc import Iterator
from importlib.util import find_spec
from statistics import median

import backlog
import polars as pl
import workloads as w
from measuring import Bench, printed_by, spread

_PROGRAMS = {"bytewax": "with_bytewax.py", "faststream": "with_faststream.py"}
_BATCH_SIZES = (1000, 5000, 20_000, 100_000)


def measure(bench: Bench) -> Iterator[str]:
    present = [name for name in _PROGRAMS if find_spec(name)]
    for name in sorted(_PROGRAMS.keys() - present):
        yield f"{name} is skipped, as it is not installed; `make bench-rivals` installs it"
    for title, ids in (("plain entries", False), ("plain, id and ts", True)) if present else ():
        bench.redis.flushall()
        frame = w.events(bench.sized(1_000_000), ids=ids)
        w.fill(bench.redis, backlog.OURS, w.plain(frame))
        for name in present:
            size = max(_BATCH_SIZES, key=lambda size, name=name: _rate(bench, name, size, frame))
            pairs = [
                (_rate(bench, name, size, frame), backlog.drain(bench, frame, w.ONE_METRIC).seconds)
                for _ in range(bench.rounds)
            ]
            ratios = [frame.height / seconds / rate for rate, seconds in pairs]
            yield (
                f"{name}, {title}, {size:,} at a time: {median(r for r, _ in pairs):,.0f}/s;"
                f" ours is {spread(ratios)}"
            )


def _rate(bench: Bench, name: str, size: int, frame: pl.DataFrame) -> float:
    backlog.forget(bench)
    rate = float(printed_by(_PROGRAMS[name], bench.url, backlog.OURS, size))
    counts, pipeline = backlog.expected(frame), bench.redis.pipeline()
    for campaign in counts["campaign"]:
        pipeline.hmget(f"baseline:{campaign}", "alpha", "beta")
    found = [(float(alpha), float(beta)) for alpha, beta in pipeline.execute()]
    assert found == [(1 + hits, 1 + max(shown - hits, 0)) for _, shown, hits in counts.iter_rows()]
    return rate
