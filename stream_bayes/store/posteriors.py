"""Writing and removing posterior hashes. The caller confirms the writes on its lease."""

import json

from stream_bayes.metrics.summaries import Summaries
from stream_bayes.store.lease import Lease

# Lua's unpack fails near 8,000 items, and this many hashes hold Redis for about 5 ms.
_SLICE = 500


def publish(lease: Lease, metric: str, summaries: Summaries) -> None:
    keys = lease.keys.posteriors(metric, summaries.campaigns, summaries.variants)
    indexed = summaries.campaigns[: summaries.variants.count("")]
    names, lines = json.dumps(summaries.fields.columns), summaries.lines()
    for start in range(0, len(keys), _SLICE):
        part = slice(start, start + _SLICE)
        arguments = [names, "\n".join(lines[part]) + "\n", *indexed[part]]
        lease.begin_write("publish", [lease.keys.index(metric), *keys[part]], arguments)


def withdraw(lease: Lease, metric: str, campaigns: list[str], variants: list[str]) -> None:
    """Whole campaigns, whose variant is "", come first."""
    keys = lease.keys.posteriors(metric, campaigns, variants)
    indexed = campaigns[: variants.count("")]
    for start in range(0, len(keys), _SLICE):
        part = slice(start, start + _SLICE)
        lease.begin_write("withdraw", [lease.keys.index(metric), *keys[part]], indexed[part])
