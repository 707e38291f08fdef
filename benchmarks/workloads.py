"""Traffic for the benchmarks: 10,000 campaigns whose shares follow Zipf's law."""

import time
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl
import pyarrow as pa
from redis import Redis

CAMPAIGNS = 10_000
CLICK_RATE = 0.02
ONE_METRIC = {"ctr": {}}
VIEWS = ONE_METRIC | {"day": {"window": "24h"}, "week": {"half_life": "7d"}}


def events(count: int, *, ids: bool = False, campaigns: int = CAMPAIGNS) -> pl.DataFrame:
    random = np.random.default_rng()
    shares = 1 / np.arange(1, campaigns + 1)
    names = pl.Series([f"campaign-{number}" for number in range(campaigns)])
    kinds = pl.Series(["impression", "click"])
    frame = pl.DataFrame(
        {
            "campaign": names.gather(random.choice(campaigns, count, p=shares / shares.sum())),
            "event": kinds.gather((random.random(count) < CLICK_RATE).astype(np.int8)),
        }
    )
    if not ids:
        return frame
    # One event a millisecond, ending now.
    millis = pl.int_range(count) + round(time.time() * 1000) - count
    return frame.with_columns(
        id=pl.format("e-{}", pl.Series(random.integers(1 << 62, size=count))),
        ts=millis.cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%dT%H:%M:%S%.3fZ"),
    )


def experiments(count: int) -> pl.DataFrame:
    variants = pl.Series(["A", "B"]).gather(np.random.default_rng().integers(2, size=count))
    return events(count, campaigns=CAMPAIGNS // 2).with_columns(variant=variants)


def plain(frame: pl.DataFrame) -> Iterator[list[str]]:
    for row in frame.iter_rows():
        yield [item for field in zip(frame.columns, row, strict=True) for item in field]


def json_lines(frame: pl.DataFrame) -> Iterator[list[str]]:
    for part in frame.iter_slices(1000):
        yield ["data", part.write_ndjson()]


def arrow(frame: pl.DataFrame) -> Iterator[list[bytes]]:
    """Ordinary string columns, uncompressed, as PyArrow writes them by default."""
    schema = pa.schema([(name, pa.string()) for name in frame.columns])
    for part in frame.iter_slices(10_000):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, schema) as writer:
            writer.write_table(part.to_arrow().cast(schema))
        yield [b"data", sink.getvalue().to_pybytes()]


def fill(redis: Redis, stream: str, entries: Iterable[list[str] | list[bytes]]) -> None:
    pipeline = redis.pipeline(transaction=False)
    for fields in entries:
        pipeline.execute_command("XADD", stream, "*", *fields)
        if len(pipeline) >= (50 if len(fields[1]) > 1000 else 5000):
            pipeline.execute()
    pipeline.execute()
