"""Dates and times as people write them. Pure."""

import re
import time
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
    r"(?i)^(?<date>.+?)(?:(?:,?\s+(?:at\s+)?|T)(?<hour>[0-9]{1,2})(?:(?<rest>(?::[0-9]{2}){1,2}"
    r"(?:[.,][0-9]+)?)\s*(?:(?<half>[ap])\.?m\.?)?|\s*(?<bare>[ap])\.?m\.?)"
    r"\s*(?:Z|UTC|GMT)?(?<zone>[+-][0-9:]{2,5})?)?$"
)
_STANDARD = (
    r"^(?:[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9]{2}:[0-9:.]+(?:Z|[+-][0-9:]+)?)?"
    r"|[0-9]+(?:\.[0-9]+)?)$"
)
# As Unix seconds, Excel's days from 1980 until now would all fall on 1 January 1970.
_EXCEL_1970, _FIRST_DAY = 25_569, 3652


def read_times(texts: pl.Series, order: str) -> pl.Series:
    """Each as ISO 8601, or null if it is no time with day, month and year in this order.

    >>> read_times(pl.Series(["1.08.2019", "Aug 1, 2019 3:04 PM", "8/13/19"]), "dmy").to_list()
    ['2019-08-01T00:00', '2019-08-01T15:04', None]
    """
    parts = texts.str.extract_groups(_PARTS).struct.unnest()
    days = {text: _day(text, order) for text in parts["date"].drop_nulls().unique()}
    hour = pl.col("hour").cast(pl.Int8).fill_null(0)
    half = pl.coalesce("half", "bare").str.to_lowercase()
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
    """Excel's day numbers as Unix seconds, and all else as it is."""
    if not (texts.str.slice(5, 1).is_in(["", ".", ","])).any():
        return texts
    days = texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False) - _EXCEL_1970
    seconds = pl.when(days.is_between(_FIRST_DAY, time.time() / 86_400 + 1)).then(days * 86_400)
    return pl.select(seconds.round(3).cast(pl.String).fill_null(texts)).to_series()


def _day(text: str, order: str) -> str | None:
    words = re.findall(r"[a-zA-Z]+|[0-9]+", _NOISE.sub("", text))
    # Only with hyphens is a year of two digits ever put first.
    short_year_first = ["%y %m %d"] * (order == "ymd" and "-" in text)
    spaced = " ".join(word if word.isdigit() else word[:3] for word in words)
    for layout in _CLEAR + _NUMERIC[order] + short_year_first if len(words) == 3 else ():
        with suppress(ValueError):
            return datetime.strptime(spaced, layout).date().isoformat()
    return None
