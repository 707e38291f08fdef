"""Dates and times as people write them. Pure."""

import re
from contextlib import suppress
from datetime import datetime

import polars as pl

_NUMERIC = {
    "dmy": ["%d %m %Y", "%d %m %y"],
    "mdy": ["%m %d %Y", "%m %d %y"],
    "ymd": [],
}
ORDERS = tuple(_NUMERIC)
_CLEAR = ["%Y %m %d", "%Y %b %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y"]
_NOISE = re.compile(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b")
_PARTS = (
    r"(?i)^(?<date>.+?)(?:(?:,?\s+(?:at\s+)?|T)(?<hour>[0-9]{1,2})(?<rest>(?::[0-9]{2}){1,2}"
    r"(?:[.,][0-9]+)?)\s*(?:(?<half>[ap])\.?m\.?)?\s*(?:Z|UTC|GMT)?(?<zone>[+-][0-9:]{2,5})?)?$"
)
_STANDARD = (
    r"^(?:[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9]{2}:[0-9:.]+(?:Z|[+-][0-9:]+)?)?"
    r"|[0-9]+(?:\.[0-9]+)?)$"
)
# As Unix seconds these would all fall on 1 January 1970. As Excel's days they are 1982 to 2064.
_EXCEL_DAYS, _EXCEL_1970 = (30_000, 60_000), 25_569


def read_times(texts: pl.Series, order: str) -> pl.Series:
    """Each as ISO 8601, or null if it is no time with day, month and year in this order.

    >>> read_times(pl.Series(["1.08.2019", "Aug 1, 2019 3:04 PM", "8/13/19"]), "dmy").to_list()
    ['2019-08-01T00:00', '2019-08-01T15:04', None]
    """
    parts = texts.str.extract_groups(_PARTS).struct.unnest()
    days = {text: _day(text, order) for text in parts["date"].drop_nulls().unique()}
    hour, half = pl.col("hour").cast(pl.Int8).fill_null(0), pl.col("half").str.to_lowercase()
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "p"))
    written = pl.concat_str(
        pl.col("date").replace_strict(days, default=None, return_dtype=pl.String),
        pl.lit("T"),
        hour.cast(pl.String).str.zfill(2),
        pl.col("rest").fill_null(":00"),
        pl.col("zone").fill_null(""),
    )
    return parts.select(written).to_series()


def is_standard_time(texts: pl.Series) -> pl.Series:
    return texts.str.contains(_STANDARD)


def from_excel_days(texts: pl.Series) -> pl.Series:
    """A column of Excel's day numbers as Unix seconds. Any other column is left as it is."""
    if not texts.drop_nulls().head(1).cast(pl.Float64, strict=False).is_between(*_EXCEL_DAYS).any():
        return texts
    days = texts.cast(pl.Float64, strict=False)
    if not days.is_between(*_EXCEL_DAYS).all():
        return texts
    return ((days - _EXCEL_1970) * 86_400).round(3).cast(pl.String).fill_null(texts)


def _day(text: str, order: str) -> str | None:
    words = re.findall(r"[a-zA-Z]+|[0-9]+", _NOISE.sub("", text))
    # Only with hyphens is a year of two digits ever put first.
    short_year_first = ["%y %m %d"] * (order == "ymd" and "-" in text)
    spaced = " ".join(word if word.isdigit() else word[:3] for word in words)
    for layout in _CLEAR + _NUMERIC[order] + short_year_first if len(words) == 3 else ():
        with suppress(ValueError):
            return datetime.strptime(spaced, layout).date().isoformat()
    return None
