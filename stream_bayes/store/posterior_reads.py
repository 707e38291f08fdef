"""Reading posterior hashes from whichever partitions have them."""

from contextlib import suppress
from typing import Any

from redis.exceptions import TryAgainError

from stream_bayes.store.layout import Layout, Partition
from stream_bayes.store.link import Argument, Link, pairs, reading


def read_hashes(
    layout: Layout, metric: str, arms: list[tuple[str, str]], *, at_once: bool
) -> tuple[list[dict[str, str]], str | None]:
    """The hash of each campaign and variant, and the revision of the configuration."""
    places: dict[Partition, list[int]] = {}
    for at, (campaign, _) in enumerate(arms):
        places.setdefault(layout.home(campaign), []).append(at)
    hashes: list[dict[str, str]] = [{}] * len(arms)
    revision = None
    for partition, own in places.items():
        keys = [partition.keys.posterior(metric, *arms[at]) for at in own]
        with partition.link() as link:
            *replies, revision = _read(
                link, keys, ("HGET", partition.keys.config, "revision"), at_once
            )
        for at, reply in zip(own, replies, strict=True):
            hashes[at] = {name.decode(): text.decode() for name, text in pairs(reply).items()}
    return hashes, revision and revision.decode()


def _read(link: Link, keys: list[str], last: tuple[Argument, ...], at_once: bool) -> list[Any]:
    if at_once:
        # While a slot is on two nodes, only single keys can be read. Its worker is waiting too.
        with suppress(TryAgainError):
            return [*link.call(*reading("hashes", keys)), link.call(*last)]
    return link.call_all([*(("HGETALL", key) for key in keys), last])
