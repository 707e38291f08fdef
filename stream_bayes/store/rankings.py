"""Reading the sorted sets of campaigns."""

from stream_bayes.metrics.metric import Metric
from stream_bayes.store.keys import Keys
from stream_bayes.store.link import Link


def size(link: Link, keys: Keys, metric: str) -> int:
    return int(link.call("ZCARD", keys.index(metric)))


class Ranking:
    """Best first, unless reversed."""

    def __init__(
        self, link: Link, keys: Keys, name: str, by: str, metric: Metric, reverse: bool
    ) -> None:
        self._link, self._key = link, keys.ranking(name, by)
        self._falling = (metric.better == "lower" and by == "mean") == reverse

    def page(self, offset: int, limit: int) -> list[str]:
        order = ["REV"] * self._falling
        found = (
            self._link.call("ZRANGE", self._key, offset, offset + limit - 1, *order)
            if limit
            else []
        )
        return [name.decode() for name in found]

    def ordered(self, names: list[str]) -> list[str]:
        scores = self._link.call("ZMSCORE", self._key, *names) if names else []
        found = (
            (float(score), name)
            for score, name in zip(scores, names, strict=True)
            if score is not None
        )
        return [name for _, name in sorted(found, reverse=self._falling)]
