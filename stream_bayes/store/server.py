"""Reaching the server, and saying what went wrong without showing a password."""

from urllib.parse import urlsplit

import redis as redis_py
from redis import Redis
from redis.backoff import ExponentialWithJitterBackoff
from redis.retry import Retry

from stream_bayes.errors import ConfigError
from stream_bayes.store.link import Link


def connect(redis: Redis | str) -> Redis:
    """The caller's client, untouched, or a new one for a URL."""
    if isinstance(redis, Redis):
        return redis
    if not isinstance(redis, str):
        raise ConfigError(f"redis is a {type(redis).__name__}; it must be a URL or a redis.Redis.")
    try:
        return _from_url(redis)
    except (ValueError, TypeError, redis_py.RedisError):
        # The URL, and any message about it, may hold a password.
        raise ConfigError(
            "the Redis URL is not valid; write redis://[user:password@]host:port/db,"
            " with any of / ? # @ in the password percent-encoded."
        ) from None


def _from_url(url: str) -> Redis:
    parts = urlsplit(url)
    database = parts.path.strip("/") if parts.scheme != "unix" else ""
    # redis-py would take part of the password for the host, or database 0 for a mistyped one.
    if (
        parts.fragment
        or ("@" in url and "@" not in parts.netloc and not parts.path)
        or not (database or "0").isdigit()
    ):
        raise ValueError
    retry = Retry(ExponentialWithJitterBackoff(base=0.02, cap=0.5), retries=3)
    client = Redis.from_url(url, socket_connect_timeout=2, retry=retry)
    pool = client.connection_pool
    pool.connection_class(**pool.connection_kwargs)  # An unknown option fails only here.
    return client


def server_time(link: Link) -> float:
    seconds, microseconds = link.call("TIME")
    return int(seconds) + int(microseconds) / 1e6


def check_keeps_data(link: Link) -> None:
    """Refuse a server that may delete the evidence to make room."""
    info = _info(link, "memory")
    policy = info.get("maxmemory_policy", "")
    if policy.startswith("allkeys") and info.get("maxmemory", "0") != "0":
        raise ConfigError(
            f"this Redis has maxmemory-policy {policy}, so when it is full it would delete counts."
            " Set it to noeviction, or use another server."
        )


def is_nearly_full(link: Link) -> bool:
    info = _info(link, "memory")
    return 0 < 0.9 * int(info.get("maxmemory", 0)) < int(info.get("used_memory", 0))


def may_forget(link: Link) -> bool:
    return _info(link, "persistence").get("aof_enabled") == "0"


def _info(link: Link, section: str) -> dict[str, str]:
    """Hosted servers often forbid CONFIG, but seldom this."""
    try:
        lines = link.call("INFO", section).decode().splitlines()
    except redis_py.ResponseError:
        return {}
    return dict(line.split(":", 1) for line in lines if ":" in line)


def explain(redis: Redis, error: redis_py.RedisError) -> str:
    settings = redis.connection_pool.connection_kwargs
    place = (
        settings.get("path") or f"{settings.get('host', 'localhost')}:{settings.get('port', 6379)}"
    )
    # A server that does not know a command repeats its arguments, those of AUTH included.
    detail = " ".join(str(error).split()).partition(", with args beginning")[0].rstrip(".")
    if isinstance(error, redis_py.AuthenticationError):
        return f"Redis at {place} needs another user name or password."
    if isinstance(error, redis_py.ConnectionError | redis_py.TimeoutError):
        return f"cannot reach Redis at {place}: {detail}."
    return f"Redis at {place} refused a command: {detail}."
