"""Delivering alerts to a webhook, at least once and in each campaign's order."""

import json
import logging
import time
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from redis import RedisError

from stream_bayes.errors import ConfigError
from stream_bayes.metrics.alerts import Alert
from stream_bayes.store.alerts import acknowledge, undelivered
from stream_bayes.store.layout import Layout, Partition
from stream_bayes.store.server import AnyServer, Server

log = logging.getLogger("stream_bayes")

FIRST_RETRY, _SLOWEST_RETRY = 0.5, 60.0
_TIMEOUT, _POLL = 10.0, 0.25


class _NoRedirects(HTTPRedirectHandler):
    """urllib would follow one with a GET, and so report success for an alert that it dropped."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


class Forwarder:
    """Each `name` has its own place in the stream, so every webhook needs one of its own."""

    def __init__(
        self,
        redis: AnyServer,
        webhook: str,
        *,
        namespace: str | None = None,
        name: str = "webhook",
    ) -> None:
        # The address is a secret with most providers, so no message holds it.
        try:
            parts = urlsplit(webhook)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or parts.username or not (webhook.isascii() and webhook.split() == [webhook]):
            raise ConfigError(
                "the webhook must be an http:// or https:// address with no user name."
            )
        self._layout = Layout(Server.of(redis), None, namespace)
        self._webhook, self._group = webhook, f"forwarder:{name}"
        self._opener = build_opener(_NoRedirects)
        self._stopping = False

    def run(self) -> None:
        """Until `stop`. Whatever fails is tried again, and holds up the alerts behind it."""
        pause = FIRST_RETRY
        while not self._stopping:
            if failure := self.deliver(wait=_POLL):
                log.warning("trying again in %.1f s, as %s", pause, failure)
                until = time.monotonic() + pause
                while not self._stopping and (left := until - time.monotonic()) > 0:
                    time.sleep(min(left, _POLL))
            pause = min(2 * pause, _SLOWEST_RETRY) if failure else FIRST_RETRY

    def deliver(self, wait: float = 0) -> str | None:
        """Deliver all that is waiting. Returns what went wrong, if anything did."""
        try:
            for partition in self._layout.partitions:
                self._deliver_from(partition, wait if partition.keys.number == 0 else 0)
        except RedisError as error:
            return self._layout.server.explain(error)
        except HTTPError as error:
            error.close()
            return f"the webhook answered with status {error.code}."
        except (OSError, HTTPException) as error:
            return f"the webhook could not be reached: {getattr(error, 'reason', error)}."
        return None

    def _deliver_from(self, partition: Partition, wait: float) -> None:
        keys, group = partition.keys, self._group
        with partition.link() as link:
            while not self._stopping and (found := undelivered(link, keys, group, wait)):
                entry, alert = found
                if alert:
                    self._post(alert)
                acknowledge(link, keys, group, entry)

    def stop(self) -> None:
        self._stopping = True

    def _post(self, alert: Alert) -> None:
        # Chat services show `text`, and would take a name in angle brackets for a mention.
        text = alert.message.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        body = json.dumps(alert.as_dict() | {"text": text}).encode()
        headers = {
            "Content-Type": "application/json",
            "Idempotency-Key": alert.id,
            "User-Agent": "stream-bayes",
        }
        self._opener.open(Request(self._webhook, body, headers), timeout=_TIMEOUT).close()
