"""Events a second, from first read to last hash, as ratios to the baseline run in between."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import backlog
import polars as pl
import workloads as w
from measuring import Bench, spread

_MILLION = 1_000_000


@dataclass(frozen=True)
class Case:
    title: str
    target: float | None = 1
    form: Callable[[pl.DataFrame], Iterable[w.Fields]] = w.plain
    events: int = _MILLION
    traffic: dict[str, Any] = field(default_factory=dict)
    """Arguments of `workloads.events`."""
    metrics: dict[str, Any] = field(default_factory=lambda: w.ONE_METRIC)
    source: dict[str, Any] | None = None
    slow: bool = False
    """A long run varies little, so one is enough."""

    def __call__(self, bench: Bench) -> Iterator[str]:
        frame = w.events(bench.sized(self.events), **self.traffic)
        theirs, pairs = self.prepare(bench, frame), []
        for _ in range(1 if self.slow else bench.rounds):
            rate = backlog.baseline_rate(bench, theirs)
            pairs.append((rate, backlog.drain(bench, frame, self.metrics, self.source)))
        rates, costs = zip(*pairs, strict=True)
        cost = backlog.Cost(*map(median, zip(*costs, strict=True)))
        ratios = [frame.height / ours.seconds / rate for rate, ours in pairs]
        yield (
            f"{self.title:<38}{frame.height:>11,} events {frame.height / cost.seconds:>11,.0f}/s"
            f"  baseline {median(rates):>9,.0f}/s  {spread(ratios)}"
            + (f"  target {self.target:g}x" if self.target else "")
        )
        yield (
            f"    processor time an event: worker {cost.cpu / frame.height * 1e6:.3f} us,"
            f" Redis {cost.redis_cpu / frame.height * 1e6:.3f} us,"
            f" so {cost.redis_cpu / cost.seconds:.0%} of the limit"
        )

    def prepare(self, bench: Bench, frame: pl.DataFrame) -> str:
        """Returns the baseline's stream: ours if it can read that, or else one of plain entries."""
        w.fill(bench.redis, backlog.OURS, self.form(frame))
        if self.form in (w.plain, w.with_tokens, w.shuffled):
            return backlog.OURS
        w.fill(bench.redis, backlog.THEIRS, w.plain(frame.head(bench.sized(_MILLION))))
        return backlog.THEIRS


_IDS, _UNIFORM = {"ids": True}, {"skewed": False}
_MANY, _ARMS = {"campaigns": _MILLION}, {"campaigns": 5000, "variants": True}
CASES = {
    "plain": Case("plain entries", 3),
    "default": Case("plain, default configuration", 2.5, metrics={}),
    "ids": Case("plain, id and ts", 3, traffic=_IDS),
    "lines": Case("JSON Lines", 10, w.json_lines, 10 * _MILLION),
    "arrow": Case("Arrow", 30, w.arrow, 10 * _MILLION),
    "lines-ids": Case("JSON Lines, id and ts", 3, w.json_lines, 2 * _MILLION, _IDS),
    "arrow-ids": Case("Arrow, id and ts", 3, w.arrow, 2 * _MILLION, _IDS),
    "arrays": Case("JSON arrays", 1, w.json_arrays, 4 * _MILLION),
    "few": Case("plain, 10 campaigns", traffic={"campaigns": 10}),
    "uniform": Case("plain, uniform", traffic=_UNIFORM),
    "many": Case("plain, 1,000,000 campaigns", traffic=_MANY),
    "many-uniform": Case(
        "plain, 1,000,000 campaigns, uniform", traffic=_MANY | _UNIFORM, slow=True
    ),
    "tokens": Case("plain, each with a batch token", form=w.with_tokens),
    "shuffled": Case("plain, shuffled and spare fields", form=w.shuffled),
    "mixed": Case("plain, shuffled and JSON, mixed", form=w.mixed),
    "objects": Case("one JSON object an entry", form=w.json_objects),
    "objects-ids": Case("one JSON object an entry, id and ts", form=w.json_objects, traffic=_IDS),
    "nested": Case("mapped nested JSON", form=w.nested, source=w.NESTED_SOURCE),
    "nested-ids": Case(
        "mapped nested JSON, id and ts", form=w.nested, traffic=_IDS, source=w.NESTED_SOURCE
    ),
    "names": Case("plain, long non-ASCII names", traffic={"name": w.LONG_NAME}),
    "some-bad": Case("plain, 1% bad", traffic={"bad": 0.01}),
    "bad": Case("nothing but bad messages", 0.25, events=500_000, traffic={"bad": 1}),
    "metrics": Case("plain, ten metrics", metrics=w.TEN_METRICS),
    "views": Case("plain, window and decay too", 2, metrics=w.VIEWS),
    "experiments": Case("plain, 5,000 experiments", 2, traffic=_ARMS),
    "users": Case(
        "plain with user, default configuration", None, traffic={"users": True}, metrics={}
    ),
    "odd-times": Case("plain, id and ts of two forms", form=w.odd_times, traffic=_IDS),
    "polars": Case("Arrow from Polars", 1, w.tables, 10 * _MILLION),
    "small": Case("plain, a small backlog", events=20_000),
}
