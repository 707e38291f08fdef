"""The writes that replace and remove posterior hashes, for `Lease.begin_write`."""

import json
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import polars as pl

from stream_bayes.metrics.metric import Metric
from stream_bayes.metrics.summaries import Summaries
from stream_bayes.store.keys import RANKINGS, Keys

Write = tuple[str, list[str], list[str]]
"""A script, its keys and its arguments."""

# Lua's unpack fails near 8,000 items, and this many hashes hold Redis for about 5 ms.
_SLICE = 500
_ESCAPES = {chr(code): f"\\u{code:04x}" for code in (*range(32), *b'"\\')}
# Further than asinh reaches, so that these scores keep their order below all the others.
_LAST = -2000


def publish(keys: Keys, name: str, metric: Metric, summaries: Summaries) -> Iterator[Write]:
    """A campaign and its variants are always in one write."""
    hashes = keys.posteriors(name, summaries.campaigns, summaries.variants)
    count, rankings = summaries.variants.count(""), [keys.ranking(name, by) for by in RANKINGS]
    wholes = summaries.fields[:count]
    (own, own_rows), (theirs, their_rows) = _texts(wholes), _texts(summaries.fields[count:])
    scores = _texts(_scores(metric, wholes))[1]
    # Both are in order of campaign.
    ends = np.zeros(count + 1, int)
    if their_rows:
        names = pl.Series(summaries.campaigns)
        ends[1:] = names[count:].search_sorted(names[:count], side="right")
    cuts = np.flatnonzero(np.diff((ends[:-1] + np.arange(count)) // _SLICE, prepend=-1))
    for start, end in pairwise([*cuts.tolist(), count]):
        part, arms = slice(start, end), slice(ends[start], ends[end])
        values = (_array(rows) for rows in (own_rows[part], their_rows[arms], scores[part]))
        written = [*rankings, *hashes[part], *hashes[count + arms.start : count + arms.stop]]
        yield "publish", written, [own, theirs, *values, *summaries.campaigns[part]]


def notify(keys: Keys, campaigns: list[str]) -> Write:
    return "notify", [], [keys.updates, json.dumps(campaigns)]


def withdraw(keys: Keys, metric: str, campaigns: list[str], variants: list[str]) -> Iterator[Write]:
    """Whole campaigns, whose variant is "", must come first."""
    hashes, rankings = (
        keys.posteriors(metric, campaigns, variants),
        [keys.ranking(metric, by) for by in RANKINGS],
    )
    ranked = campaigns[: variants.count("")]
    for start in range(0, len(hashes), _SLICE):
        part = slice(start, start + _SLICE)
        yield "withdraw", [*rankings, *hashes[part]], ranked[part]


def _scores(metric: Metric, wholes: pl.DataFrame) -> pl.DataFrame:
    """In the order of `RANKINGS`."""
    bound = (
        wholes["ci_low"].to_numpy() if metric.better == "higher" else -wholes["ci_high"].to_numpy()
    )
    bound = np.nan_to_num(np.arcsinh(bound), nan=2 * _LAST)
    if "flags" in wholes.columns:
        bound += (
            _LAST
            * wholes["flags"]
            .str.contains("prior_dominated", literal=True)
            .fill_null(False)
            .to_numpy()
        )
    mean, volume = (wholes[name].fill_null(0) for name in ("mean", metric.volume))
    return pl.DataFrame([mean, pl.Series("lower", bound), volume])


def _texts(fields: pl.DataFrame) -> tuple[str, list[str]]:
    """The names in use, and each row's values between tabs. Only CSV gives plain decimals."""
    used = [column for column in fields if column.null_count() < len(column)]
    for at, column in enumerate(used):
        if column.dtype == pl.String and column.name not in ("model", "flags"):
            used[at] = column.str.replace_many(_ESCAPES)
    if not used:
        return "[]", []
    text = pl.DataFrame(used).write_csv(
        include_header=False, separator="\t", quote_style="never", float_scientific=False
    )
    return json.dumps([column.name for column in used]), text.split("\n")[:-1]


def _array(rows: list[str]) -> str:
    return '["' + "\t".join(rows).replace("\t", '","') + '"]'
