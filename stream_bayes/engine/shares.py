"""Sharing partitions evenly with no leader: each worker follows two rules on what it sees. Pure."""

from collections import Counter
from collections.abc import Collection, Sequence
from math import ceil

Holders = Sequence[str | None]
"""For each partition, the worker that holds it."""


def may_take(me: str, holders: Holders, workers: Collection[str]) -> bool:
    """Whether a free partition would leave this worker no more than its share."""
    held, workers = Counter(holders), {me, *workers}
    return held[me] < len(holders) // len(workers) or held[me] == min(
        map(held.__getitem__, workers)
    )


def surplus(me: str, holders: Holders, workers: Collection[str]) -> list[int]:
    """The partitions that this worker should give up.

    >>> surplus("a", ["a", "a", "a", "a"], ["b"])
    [2, 3]
    """
    held, workers = Counter(holders), {me, *workers}
    if None in held or held[me] - min(map(held.__getitem__, workers)) < 2:
        return []
    own = [number for number, holder in enumerate(holders) if holder == me]
    return own[min(ceil(len(holders) / len(workers)), len(own) - 1) :]
