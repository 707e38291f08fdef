"""Reading every published hash and index, and saying how they differ from the oracle's counts."""

from math import isclose

from scipy.special import betainc


def stale_hashes(redis, prefix, expected):
    """For each key of one partition that is missing, wrong or uncalled for, what it holds."""
    wanted = {key: counts for key, counts in expected.items() if key.startswith(f"{prefix}:")}
    found = (key.decode() for key in redis.scan_iter(f"{prefix}:posterior:*", count=5000))
    keys, pipeline = sorted({*wanted, *found}), redis.pipeline(transaction=False)
    for key in keys:
        pipeline.hgetall(key)
    stale = {
        key: (fields, wanted.get(key))
        for key, fields in zip(keys, pipeline.execute(raise_on_error=False), strict=True)
        if key not in wanted or not _is_right(fields, wanted[key])
    }
    for metric in ("ctr", "unique_ctr"):
        start, index = f"{prefix}:posterior:{metric}:", f"{prefix}:index:{metric}"
        arms = {key[len(start) :]: each for key, each in wanted.items() if key.startswith(start)}
        means = {arm.encode(): _mean(each) for arm, each in arms.items() if ":" not in arm}
        is_index = redis.type(index) == b"zset"
        scores = dict(redis.zrange(index, 0, -1, withscores=True)) if is_index else {}
        if wrong := [c for c in means | scores if not isclose(means.get(c, -1), scores.get(c, -1))]:
            stale[index] = wrong[:5]
    return stale


def _shapes(counts):
    return 1 + counts["click"], 1 + max(counts["impression"] - counts["click"], 0)


def _mean(counts):
    alpha, beta = _shapes(counts)
    return alpha / (alpha + beta)


def _is_right(fields, counts):
    names = (b"trials", b"successes", b"alpha", b"beta", b"mean", b"ci_low", b"ci_high")
    if not isinstance(fields, dict) or not all(name in fields for name in names):
        return False
    *exact, mean, low, high = (float(fields[name]) for name in names)
    return (
        exact == [counts["impression"], counts["click"], *_shapes(counts)]
        and isclose(mean, _mean(counts))
        and isclose(betainc(*_shapes(counts), low), 0.025, rel_tol=1e-6)
        and isclose(betainc(*_shapes(counts), high), 0.975, rel_tol=1e-6)
    )
