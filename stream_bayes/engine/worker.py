"""The worker: it waits for the lease, serves a tenure, and starts again on any doubt."""

import gc
import logging
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from secrets import token_hex

from redis import Redis, RedisError

from stream_bayes.config import Config
from stream_bayes.engine.helper import Helper
from stream_bayes.engine.tenure import Tenure
from stream_bayes.store.configs import Revision, load_config, store_config
from stream_bayes.store.keys import Keys
from stream_bayes.store.lease import Lease, Refused, read_state, release
from stream_bayes.store.link import Link
from stream_bayes.store.server import check_keeps_data, connect, explain
from stream_bayes.store.status import stand_by
from stream_bayes.store.streams import Ends, sources_by_stream

log = logging.getLogger("stream_bayes")

_FIRST_RETRY, _SLOWEST_RETRY = 0.02, 2.0
_DRAIN_RETRIES = 8
_STANDBY_POLL, _DRAIN_POLL = 0.25, 0.05


class Worker:
    """Counts events and publishes posteriors. Run any number: one works and the rest stand by.

    A `config` is stored when the worker starts, and every worker then follows it. With none, the
    worker follows what is stored in `namespace`. `clock` gives Unix seconds.
    """

    def __init__(
        self,
        redis: Redis | str,
        config: Config | None = None,
        *,
        namespace: str | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._redis, self._clock = connect(redis), clock
        self._keys = Keys.chosen(config.namespace if config else None, namespace)
        self._to_store = config
        self._revision = Revision(config or Config(namespace=self._keys.namespace), "")
        self._name = f"{socket.gethostname()}:{os.getpid()}:{token_hex(4)}"
        # Not an Event: setting one from a signal handler can deadlock.
        self._stopping = False
        self._connected = False
        self._failures = 0
        self._goal: Ends | None = None

    def run(self) -> None:
        """Work until `stop`. Once the server has been reached, a failure is retried for ever."""
        self._serve(drain=False)

    def drain(self) -> None:
        """Return once all that was waiting is published, by this worker or by the lease holder."""
        self._stopping = False
        self._serve(drain=True)

    def stop(self) -> None:
        """End `run` or `drain`, from another thread or a signal handler."""
        self._stopping = True

    def _serve(self, *, drain: bool) -> None:
        self._goal, self._failures = None, 0
        try:
            for attempt in count():
                if self._stopping:
                    break
                if attempt:
                    # The last tenure's memory is held in cycles, and must go before a load.
                    gc.collect()
                try:
                    return self._attempt(drain=drain)
                except Refused as refusal:
                    log.info("reloading, because %s", refusal)
                except RedisError as error:
                    if not self._connected or (drain and self._failures >= _DRAIN_RETRIES):
                        raise
                    pause = min(_FIRST_RETRY * 2 ** min(self._failures, 10), _SLOWEST_RETRY)
                    self._failures += 1
                    log.warning("trying again in %.2f s, as %s", pause, explain(self._redis, error))
                    self._pause(pause)
        finally:
            self._stopping = False
            if self._connected:
                with suppress(RedisError), Link(self._redis) as link:
                    release(link, self._keys, self._name)

    def _attempt(self, *, drain: bool) -> None:
        """Stand by for the lease and then serve, until the work is over or something fails."""
        with Link(self._redis) as link:
            announced = False
            while not self._stopping:
                state = read_state(link, self._keys)
                if not self._connected:
                    check_keeps_data(link)
                self._connected = True
                config, revision = self._follow_config(link)
                if drain and self._goal is None:
                    self._goal = Ends.now(link, config)
                lease = Lease(link, self._keys, self._name, config.worker.lease, revision)
                if lease.acquire():
                    return self._hold(lease, config)
                if self._goal and state.published.revision == revision:
                    # The goal's last entry may since have been deleted, and so never be reached.
                    goals = self._goal, Ends.now(link, config)
                    if any(goal.reached_by(state.published.progress) for goal in goals):
                        return None
                if not announced:
                    log.info("standing by, as another worker holds the lease")
                announced, self._failures = True, 0
                if not drain:
                    stand_by(link, self._keys, self._name)
                self._pause(_DRAIN_POLL if drain else min(_STANDBY_POLL, lease.seconds / 4))
        return None

    def _hold(self, lease: Lease, config: Config) -> None:
        with lease.link.sibling() as reading, Helper(lease) as helper:
            tenure = Tenure(lease, reading, helper, config, self._clock)
            log.info("reading %s", ", ".join(sources_by_stream(config)))
            while not self._stopping:
                tenure.step(wait=self._goal is None)
                self._failures = 0
                if self._goal and (not tenure.behind or self._goal.reached_by(tenure.progress)):
                    break
            tenure.finish(thoroughly=not self._stopping)

    def _follow_config(self, link: Link) -> Revision:
        if self._to_store:
            # Only once: at a later takeover it could undo a newer configuration.
            store_config(link, self._keys, self._to_store)
            self._to_store = None
        while not (stored := load_config(link, self._keys, known=self._revision)):
            # Redis is new, or has restarted empty.
            store_config(link, self._keys, self._revision.config, replace=False)
        self._revision = stored
        return stored

    def _pause(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self._stopping and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, _STANDBY_POLL))
