"""The cost of comparing arms, of choosing one, and of ranking campaigns."""

import time
from collections.abc import Iterator
from importlib.util import find_spec
from statistics import median

import numpy as np
import polars as pl
from measuring import Bench, timed

from stream_bayes import Client, Config, Worker
from stream_bayes.models import Beta, compare


def comparisons(bench: Bench) -> Iterator[str]:
    """Ours gives lifts as well. Theirs draws its default of 20,000 samples."""
    random, count, rounds = np.random.default_rng(), max(bench.sized(5000), 20), bench.rounds
    for arms in (2, 5):
        shown = np.round(
            10 ** random.uniform(2, 7, (count, 1)) * random.uniform(0.5, 1, (count, arms))
        )
        clicks = random.binomial(shown.astype(int), random.uniform(0.018, 0.022, shown.shape))
        ours = timed(rounds, _ours, clicks, shown) / count
        line = f"comparing {arms} arms: {ours * 1e6:.0f} us"
        if find_spec("bayesian_testing"):
            theirs = timed(rounds, _theirs, clicks[:20], shown[:20]) / 20
            line += f", bayesian-testing {theirs * 1e6:,.0f} us  {theirs / ours:.0f}x  target 20x"
        yield (line)


def _ours(clicks: np.ndarray, shown: np.ndarray) -> None:
    step = 800 // clicks.shape[1] ** 2
    for start in range(0, len(clicks), step):
        hits, total = clicks[start : start + step].ravel(), shown[start : start + step].ravel()
        compare(Beta(1 + hits, 1 + total - hits), clicks.shape[1])


def _theirs(clicks: np.ndarray, shown: np.ndarray) -> None:
    from bayesian_testing.experiments import BinaryDataTest

    for hits, totals in zip(clicks.tolist(), shown.astype(int).tolist(), strict=True):
        test = BinaryDataTest()
        for arm, counts in enumerate(zip(totals, hits, strict=True)):
            test.add_variant_data_agg(str(arm), *counts, a_prior=1, b_prior=1)
        test.evaluate()


def acting(bench: Bench) -> Iterator[str]:
    client, random, count = Client(bench.url), np.random.default_rng(), bench.sized(1_000_000)
    shown = random.integers(10, 10_000, count)
    names = pl.int_range(count, eager=True).cast(pl.String)
    for event, counts in (("impression", shown), ("click", random.binomial(shown, 0.02))):
        client.send_many(pl.DataFrame({"campaign": names, "event": event, "count": counts}))
    variants = list("ABCDE")
    client.send_many({"campaign": "test", "variant": v, "event": "impression"} for v in variants)
    Worker(bench.url, Config.of({"metrics": {"ctr": {}}})).drain()
    for label, user in (("", None), (" for a user", "user-123456")):
        started, calls = time.perf_counter(), bench.sized(400_000)
        for _ in range(calls):
            client.choose("test", variants, metric="ctr", user=user)
        each = (time.perf_counter() - started) / calls
        yield (f"choose among 5{label}: {each * 1e6:.1f} us  target 10")
    offsets = random.integers(count, size=100).tolist()
    times = [timed(1, lambda at=at: client.top("ctr", limit=100, offset=at)) for at in offsets]
    yield (
        f"top, any page of 100 among {count:,} campaigns: {median(times) * 1e3:.1f} ms  target 10"
    )
