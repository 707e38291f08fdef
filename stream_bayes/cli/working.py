"""`worker`."""

import logging
import signal
from typing import Annotated

import typer

from stream_bayes.cli.options import DEFAULT_URL, ConfigFile, Namespace, Url, connected, load
from stream_bayes.errors import StreamBayesError


def worker(
    drain: Annotated[
        bool, typer.Option("--drain", help="Exit once all that was waiting is published.")
    ] = False,
    redis: Url = DEFAULT_URL,
    config: ConfigFile = None,
    namespace: Namespace = None,
) -> None:
    """Count events and keep the posterior hashes current.

    A configuration is stored at the start, and all workers then follow it.
    """
    from stream_bayes.engine.worker import Worker

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    settings = load(config)
    with connected(redis, settings, namespace) as client:
        running = Worker(client.redis, settings, namespace=namespace)
        signals: list[int] = []

        def stop(number: int, _: object) -> None:
            signals.append(number)
            # A second signal ends the process at once, which loses nothing either.
            signal.signal(number, signal.SIG_DFL)
            running.stop()

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, stop)
        if not drain:
            return running.run()
        running.drain()
        if signals:
            raise StreamBayesError("stopped before the drain was complete.")
        return None
