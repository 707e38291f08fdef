"""Clients for URLs. No message holds the URL, which may hold a password."""

from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from redis import Redis, RedisCluster, RedisError, Sentinel
from redis.backoff import ExponentialWithJitterBackoff
from redis.connection import parse_url
from redis.retry import Retry

from stream_bayes.errors import ConfigError

_SENTINEL, _SENTINEL_PORT, _SENTINEL_TIMEOUT = "+sentinel", 26379, 1


def _options() -> dict[str, Any]:
    retry = Retry(ExponentialWithJitterBackoff(base=0.02, cap=0.5), retries=3)
    # A worker needs a few connections for each partition, and redis-py allows 100 in all.
    return {"socket_connect_timeout": 2, "retry": retry, "max_connections": 10_000}


def client_for(url: str) -> Redis:
    """It has not connected yet."""
    try:
        parts = urlsplit(url)
        # redis-py would take part of the password for the host.
        if parts.fragment or ("@" in url and "@" not in parts.netloc and not parts.path):
            raise ValueError
        client = _through_sentinels(url) if parts.scheme.endswith(_SENTINEL) else _direct(url)
        pool = client.connection_pool
        pool.connection_class(**pool.connection_kwargs)  # An unknown option fails only here.
    except (ValueError, TypeError, RedisError):
        raise ConfigError(
            "the Redis URL is not valid; write redis://[user:password@]host:port/db, or"
            " redis+sentinel://[user:password@]host:port,host:port/name/db, with any of / ? # @ in"
            " the password percent-encoded."
        ) from None
    return client


def cluster_for(url: str) -> RedisCluster:
    """From the URL of any of its nodes."""
    # One primary's failure must not stop the partitions on the others.
    return RedisCluster.from_url(url, require_full_coverage=False, **_options())


def _direct(url: str) -> Redis:
    parts = urlsplit(url)
    # redis-py would take database 0 for a mistyped one.
    if parts.scheme != "unix" and not (parts.path.strip("/") or "0").isdigit():
        raise ValueError
    return Redis.from_url(url, **_options())


def _through_sentinels(url: str) -> Redis:
    parts, scheme = urlsplit(url), url.partition(_SENTINEL)[0].lower()
    login, _, hosts = parts.netloc.rpartition("@")
    name, _, database = parts.path.strip("/").partition("/")
    places = [urlsplit(f"//{host}") for host in hosts.split(",")]
    if not (name and (database or "0").isdigit() and all(each.hostname for each in places)):
        raise ValueError
    query = dict(parse_qsl(parts.query))
    theirs = {key: query.pop(f"sentinel_{key}", None) for key in ("username", "password")}
    settings: dict[str, Any] = parse_url(f"{scheme}://{login}@/{database}?{urlencode(query)}")  # type: ignore[no-untyped-call]
    settings["ssl"] = settings.pop("connection_class", None) is not None
    theirs |= {key: value for key, value in settings.items() if key.startswith("ssl")}
    # One that is down must not hold up the question to the next.
    patience = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), _SENTINEL_TIMEOUT)
    sentinels = Sentinel(
        [(str(each.hostname), each.port or _SENTINEL_PORT) for each in places],
        sentinel_kwargs=theirs | patience | {"retry": None},
    )
    client: Redis = sentinels.master_for(unquote(name), **_options() | settings)
    return client
