"""Traffic for the benchmarks, drawn afresh for each run, and the forms in which it is sent."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from secrets import token_hex

import hiredis
import numpy as np
import polars as pl
import pyarrow as pa
from redis import Redis

Fields = Sequence[str | bytes]

CAMPAIGNS = 10_000
CLICK_RATE = 0.02
ONE_METRIC = {"ctr": {}}
VIEWS = ONE_METRIC | {"day": {"window": "24h"}, "week": {"half_life": "7d"}}
_RATE = {"model": "gamma-poisson", "events": "click"}
TEN_METRICS = VIEWS | {
    "hour": {"window": "1h"},
    "sceptical": {"prior": {"alpha": 2, "beta": 198}},
    "wide": {"level": 0.99},
    "shortest": {"interval": "hdi"},
    "per_view": _RATE | {"per": "impression"},
    "clicks": _RATE | {"per": "1h"},
    "views": _RATE | {"events": "impression", "per": "1h"},
}
NESTED_SOURCE = {
    "payload": "body",
    "keep": {"field": "type", "equals": "track"},
    "map": {"campaign": "context.campaign.name", "id": "messageId", "ts": "timestamp"},
    "rename": {"Promotion Viewed": "impression", "Promotion Clicked": "click"},
}
LONG_NAME = "Frühjahrsaktion für Stammkundinnen · 春の新生活応援キャンペーン · Весенняя акция № {}"


def events(
    count: int,
    *,
    campaigns: int = CAMPAIGNS,
    skewed: bool = True,
    name: str = "campaign-{}",
    ids: bool = False,
    users: bool = False,
    variants: bool = False,
    bad: float = 0,
) -> pl.DataFrame:
    """Skewed shares follow Zipf's law. A `bad` share has a count that is no number."""
    random = np.random.default_rng()
    if skewed:
        shares = 1 / np.arange(1, campaigns + 1)
        numbers = random.choice(campaigns, count, p=shares / shares.sum())
    else:
        numbers = random.permutation(count) % campaigns
    names = pl.select(pl.format(name, pl.int_range(campaigns))).to_series()
    kinds = pl.Series(["impression", "click"])
    columns = {
        "campaign": names.gather(numbers),
        "event": kinds.gather((random.random(count) < CLICK_RATE).astype(np.int8)),
    }
    if variants:
        columns["variant"] = pl.Series(["A", "B"]).gather(random.integers(2, size=count))
    if users:
        columns["user"] = pl.format("u-{}", pl.Series(random.integers(count // 5, size=count)))
    if bad:
        spoiled = pl.Series(random.random(count) < bad)
        columns["count"] = pl.when(spoiled).then(pl.format("many-{}", pl.int_range(count)))
    if ids:
        columns["id"] = pl.format("e-{}", pl.Series(random.integers(1 << 62, size=count)))
        # One event a millisecond, ending now.
        millis = pl.int_range(count) + round(time.time() * 1000) - count
        columns["ts"] = millis.cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%dT%H:%M:%S%.3fZ")
    return pl.select(**columns)


def plain(frame: pl.DataFrame) -> Iterator[Fields]:
    for row in frame.iter_rows():
        yield [item for field in zip(frame.columns, row, strict=True) if field[1] for item in field]


def with_tokens(frame: pl.DataFrame) -> Iterator[Fields]:
    """As `Client.send` writes them."""
    return ([*fields, "batch", token_hex(12)] for fields in plain(frame))


def shuffled(frame: pl.DataFrame) -> Iterator[Fields]:
    """Plain entries whose fields come in any order, and some of which have fields to spare."""
    random = np.random.default_rng()
    spare = [("count", "1"), ("accept", "*/*"), ("agent", "Mozilla/5.0 (X11; Linux)")]
    width = frame.width + len(spare)
    layouts = [
        [
            at
            for at in random.permutation(width).tolist()
            if at < frame.width or random.random() < 0.3
        ]
        for _ in range(1000)
    ]
    for row, layout in zip(frame.iter_rows(), random.integers(1000, size=len(frame)), strict=True):
        fields = [*zip(frame.columns, row, strict=True), *spare]
        yield [item for at in layouts[layout] for item in fields[at]]


def odd_times(frame: pl.DataFrame) -> Iterator[Fields]:
    """Plain entries, with one time in a hundred written to the nanosecond and with no zone."""
    odd = pl.Series(np.random.default_rng().random(frame.height) < 0.01)
    ts = pl.col("ts")
    return plain(frame.with_columns(ts=pl.when(odd).then(ts.str.head(-1) + "456789").otherwise(ts)))


def json_objects(frame: pl.DataFrame) -> Iterator[Fields]:
    return (["data", line] for line in frame.write_ndjson().splitlines())


def mixed(frame: pl.DataFrame) -> Iterator[Fields]:
    """Three producers on one stream: of plain entries, of shuffled ones and of JSON objects."""
    turns = np.random.default_rng().integers(3, size=frame.height)
    forms = plain, shuffled, json_objects
    producers = [form(frame.filter(turns == at)) for at, form in enumerate(forms)]
    return (next(producers[turn]) for turn in turns.tolist())


def nested(frame: pl.DataFrame) -> Iterator[Fields]:
    """Webhook bodies for `NESTED_SOURCE`, no two alike, with as much again that is not read."""
    names = {event: name for name, event in NESTED_SOURCE["rename"].items()}
    own = {"messageId": "id", "timestamp": "ts"} if "id" in frame.columns else {}
    bodies = frame.select(
        type=pl.lit("track"),
        event=pl.col("event").replace(names),
        context=pl.struct(
            campaign=pl.struct(name="campaign", medium=pl.lit("email")),
            page=pl.struct(path=pl.format("/offers/{}", pl.int_range(pl.len()))),
        ),
        properties=pl.struct(position=pl.int_range(pl.len()) % 12),
        **own,
    )
    return (["body", line] for line in bodies.write_ndjson().splitlines())


def json_lines(frame: pl.DataFrame) -> Iterator[Fields]:
    return (["data", part.write_ndjson()] for part in frame.iter_slices(1000))


def json_arrays(frame: pl.DataFrame) -> Iterator[Fields]:
    return (["data", part.write_json()] for part in frame.iter_slices(1000))


def arrow(frame: pl.DataFrame) -> Iterator[Fields]:
    """Ordinary string columns, uncompressed, as PyArrow writes them by default."""
    schema = pa.schema([(name, pa.string()) for name in frame.columns])
    for part in frame.iter_slices(10_000):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, schema) as writer:
            writer.write_table(part.to_arrow().cast(schema))
        yield ["data", sink.getvalue().to_pybytes()]


def tables(frame: pl.DataFrame) -> Iterator[Fields]:
    """Arrow with string views, as Polars writes it."""
    for part in frame.iter_slices(10_000):
        yield ["data", part.write_ipc_stream(None).getvalue()]


def packed(stream: str, entries: Iterable[Fields]) -> bytes:
    return b"".join(hiredis.pack_command(("XADD", stream, "*", *fields)) for fields in entries)


def send(redis: Redis, commands: bytes) -> None:
    """With no reply to each, so that the producer takes little from what is being measured."""
    off, on = (hiredis.pack_command(("CLIENT", "REPLY", mode)) for mode in ("OFF", "ON"))
    connection = redis.connection_pool.get_connection()
    try:
        connection.send_packed_command([off + commands + on])
        connection.read_response()
    finally:
        redis.connection_pool.release(connection)


def fill(redis: Redis, stream: str, entries: Iterable[Fields]) -> None:
    remaining = iter(entries)
    for first in remaining:
        more = islice(remaining, min((1 << 20) // len(first[1]), 5000))
        send(redis, packed(stream, chain([first], more)))
