"""Time buckets, which grow coarser with age so that history takes bounded room."""

import polars as pl

from stream_bayes.events.rows import PERIOD_SECONDS

_HOUR, _DAY = 3600, 86_400
# The age at which buckets merge, and the span that they merge into.
_TIERS = ((3 * _HOUR, _HOUR), (3 * _DAY, _DAY))
_REMAINDER_AGE = 400 * _DAY


def finest(microseconds: pl.Expr) -> dict[str, pl.Expr]:
    start = microseconds // (PERIOD_SECONDS * 1_000_000) * PERIOD_SECONDS
    return {"start": start, "span": pl.lit(PERIOD_SECONDS, pl.Int64)}


def coarsened(tallies: pl.DataFrame, now: float) -> pl.DataFrame:
    """Each tally in the bucket that its age calls for. The oldest have start and span 0.

    Age is measured on the worker's clock, so no producer's clock can age another's data.
    """
    start, span = pl.col("start"), pl.col("span")
    for age, wider in _TIERS:
        old = (start < (int(now) - age) // wider * wider) & (span > 0)
        span = pl.when(old).then(pl.max_horizontal(span, wider)).otherwise(span)
    ancient = (start < (int(now) - _REMAINDER_AGE) // _DAY * _DAY) | (pl.col("span") == 0)
    return tallies.with_columns(
        start=pl.when(ancient).then(0).otherwise(start // span * span),
        span=pl.when(ancient).then(0).otherwise(span),
    )
