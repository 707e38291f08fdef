"""What a retraction would take out, and whether its range can be taken out exactly."""

from collections.abc import Iterable
from datetime import UTC, datetime

import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.evidence import buckets, tallies
from stream_bayes.evidence.amendments import Retract
from stream_bayes.evidence.buckets import DAY


def retracted(retract: Retract, frames: Iterable[pl.DataFrame], now: float) -> pl.DataFrame | None:
    """A lifetime tally for each series that loses anything. Raises if the range cuts a bucket."""
    hit, cuts = [], []
    bounds = [bound for bound in (retract.start, retract.end) if bound is not None]
    for frame in frames:
        frame = tallies.live(frame).filter(retract.chosen)
        hit.append(tallies.add([frame.filter(retract.hits(frame))], tallies.SERIES))
        cuts += [cut for bound in bounds for cut in _cut_at(bound, frame, now)]
    if cuts:
        raise InputError(_nearest(retract, cuts))
    found = tallies.add(hit, tallies.SERIES) if hit else None
    return None if found is None or found.is_empty() else found


def counts_of(lost: pl.DataFrame) -> dict[str, float]:
    return dict(lost.group_by("event").agg(pl.col("count").sum()).sort("event").iter_rows())


def _cut_at(time: float, frame: pl.DataFrame, now: float) -> list[tuple[float, int, int]]:
    """The time, with the start and end of each bucket that it falls inside."""
    near = pl.col("first").is_between((time - DAY) * 1e6, (time + DAY) * 1e6)
    old = pl.col("first") < buckets.Tiers.at(now).daily * 1e6
    aged = buckets.coarsened(frame.filter(near | old | (pl.col("span") == 0)), now)
    remainder, day = pl.col("span") == 0, DAY * 1_000_000
    edges = aged.select(
        start=pl.when(remainder)
        .then(pl.col("first").filter(remainder).min() // day * DAY)
        .otherwise("start"),
        end=pl.when(remainder)
        .then(pl.col("last").filter(remainder).max() // day * DAY + DAY)
        .otherwise(pl.col("start") + pl.col("span")),
    )
    inside = edges.filter(pl.col("start") < time, pl.col("end") > time).unique()
    return [(time, start, end) for start, end in inside.iter_rows()]


def _nearest(retract: Retract, cuts: list[tuple[float, int, int]]) -> str:
    def edge(bound: float | None, side: int) -> float | None:
        found = [cut[side] for cut in cuts if cut[0] == bound]
        return (min if side == 1 else max)(found, default=bound)

    wider = edge(retract.start, 1), edge(retract.end, 2)
    start, end = narrower = edge(retract.start, 2), edge(retract.end, 1)
    usable = [wider, narrower] if start is None or end is None or start < end else [wider]
    _, first, last = cuts[0]
    return (
        f"the range cuts the bucket {spelt_range(first, last)}, whose events are stored as one sum."
        f" The nearest that would work: {', or '.join(spelt_range(*each) for each in usable)}."
    )


def spelt_range(start: float | None, end: float | None) -> str:
    ends = {"from": start, "to": end}
    parts = (f"{word} {spelt_time(time)}" for word, time in ends.items() if time is not None)
    return " ".join(parts) or "for all time"


def spelt_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")
