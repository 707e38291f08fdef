"""Writing and removing posterior hashes. The caller confirms the writes on its lease."""

import json

import polars as pl

from stream_bayes.metrics.summaries import Summaries
from stream_bayes.store.lease import Lease

# Lua's unpack fails near 8,000 items, and this many hashes hold Redis for about 5 ms.
_SLICE = 500


def publish(lease: Lease, metric: str, summaries: Summaries) -> None:
    keys = lease.keys.posteriors(metric, summaries.campaigns, summaries.variants)
    indexed = summaries.campaigns[: summaries.variants.count("")]
    names = json.dumps(summaries.fields.columns)
    for start in range(0, len(keys), _SLICE):
        part = slice(start, start + _SLICE)
        arguments = [names, _json_texts(summaries.fields[part]), *indexed[part]]
        lease.begin_write("publish", [lease.keys.index(metric), *keys[part]], arguments)


def _json_texts(fields: pl.DataFrame) -> str:
    """All the values in one JSON array of strings. Only the CSV writer gives plain decimals."""
    if "variants" in fields.columns:
        escaped = pl.col("variants").str.replace_many(["\\", '"'], ["\\\\", "\\u0022"])
        fields = fields.with_columns(escaped)
    between = '","'
    rows = fields.write_csv(
        include_header=False,
        separator="\t",
        line_terminator="\t",
        quote_style="never",
        float_scientific=False,
    )
    return f'["{rows[:-1].replace(chr(9), between)}"]'


def withdraw(lease: Lease, metric: str, campaigns: list[str], variants: list[str]) -> None:
    """Whole campaigns, whose variant is "", come first."""
    keys = lease.keys.posteriors(metric, campaigns, variants)
    indexed = campaigns[: variants.count("")]
    for start in range(0, len(keys), _SLICE):
        part = slice(start, start + _SLICE)
        lease.begin_write("withdraw", [lease.keys.index(metric), *keys[part]], indexed[part])
