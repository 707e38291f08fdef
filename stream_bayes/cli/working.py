"""`worker` and `forward`."""

from typing import Annotated

import typer

from stream_bayes.cli.options import JsonLogs, Target
from stream_bayes.cli.service import as_service, run_for_good
from stream_bayes.errors import StreamBayesError


def worker(
    target: Target,
    drain: Annotated[
        bool, typer.Option("--drain", help="Exit once all that was waiting is published.")
    ] = False,
    json_logs: JsonLogs = False,
) -> None:
    """Count events and keep the posterior hashes current.

    A configuration is stored at the start, and all workers then follow it.
    """
    from stream_bayes.engine.worker import Worker

    settings = target.config
    with target.connected() as client:
        running = Worker(client.server, settings, namespace=target.namespace)
        signals = as_service(running.stop, json_logs)
        if not drain:
            return run_for_good(running)
        running.drain()
        if signals:
            raise StreamBayesError("stopped before the drain was complete.")
        return None


def forward(
    target: Target,
    webhook: Annotated[
        str,
        typer.Option(envvar="STREAM_BAYES_WEBHOOK", metavar="URL", help="Where alerts are posted."),
    ],
    name: Annotated[str, typer.Option(help="Each webhook needs a name of its own.")] = "webhook",
    drain: Annotated[
        bool, typer.Option("--drain", help="Exit once all that waits is delivered.")
    ] = False,
    json_logs: JsonLogs = False,
) -> None:
    """Post each alert to a webhook, at least once."""
    from stream_bayes.client.forwarding import Forwarder

    with target.connected() as client:
        client.config()
        forwarder = Forwarder(client.server, webhook, namespace=client.layout.namespace, name=name)
        as_service(forwarder.stop, json_logs)
        if not drain:
            forwarder.run()
        elif failure := forwarder.deliver():
            raise StreamBayesError(failure)
