"""The writes that replace and remove posterior hashes, for `Lease.begin_write`."""

import json
from collections.abc import Iterator

import polars as pl

from stream_bayes.metrics.summaries import Summaries
from stream_bayes.store.keys import Keys

Write = tuple[str, list[str], list[str]]
"""A script, its keys and its arguments."""

# Lua's unpack fails near 8,000 items, and this many hashes hold Redis for about 5 ms.
_SLICE = 500


def publish(keys: Keys, metric: str, summaries: Summaries) -> Iterator[Write]:
    names, rows = json.dumps(summaries.fields.columns), _rows(summaries.fields)
    for part, hashes, indexed in _slices(keys, metric, summaries.campaigns, summaries.variants):
        values = "\t".join(rows[part]).replace("\t", '","')
        yield "publish", hashes, [names, f'["{values}"]', *indexed]


def withdraw(keys: Keys, metric: str, campaigns: list[str], variants: list[str]) -> Iterator[Write]:
    for _, hashes, indexed in _slices(keys, metric, campaigns, variants):
        yield "withdraw", hashes, indexed


def _slices(
    keys: Keys, metric: str, campaigns: list[str], variants: list[str]
) -> Iterator[tuple[slice, list[str], list[str]]]:
    """Whole campaigns, whose variant is "", must come first."""
    hashes = keys.posteriors(metric, campaigns, variants)
    indexed = campaigns[: variants.count("")]
    for start in range(0, len(hashes), _SLICE):
        part = slice(start, start + _SLICE)
        yield part, [keys.index(metric), *hashes[part]], indexed[part]


def _rows(fields: pl.DataFrame) -> list[str]:
    """Each row's values, between tabs. Only the CSV writer gives plain decimals."""
    if "variants" in fields.columns:
        escaped = pl.col("variants").str.replace_many(["\\", '"'], ["\\\\", "\\u0022"])
        fields = fields.with_columns(escaped)
    text = fields.write_csv(
        include_header=False, separator="\t", quote_style="never", float_scientific=False
    )
    return text.split("\n")[:-1]
