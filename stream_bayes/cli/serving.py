"""`serve` and `up`."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from stream_bayes.cli.options import (
    DEFAULT_PORT,
    DEFAULT_URL,
    ConfigFile,
    JsonLogs,
    Namespace,
    Port,
    Url,
    connected,
    load,
)
from stream_bayes.cli.output import complain
from stream_bayes.cli.service import as_service, warn_if_forgetful
from stream_bayes.errors import StreamBayesError

if TYPE_CHECKING:
    from stream_bayes.client import Client

log = logging.getLogger("stream_bayes")

Host = Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a token.")]
ReadToken = Annotated[
    str | None, typer.Option(envvar="STREAM_BAYES_READ_TOKEN", metavar="TOKEN", help="For reading.")
]
WriteToken = Annotated[
    str | None,
    typer.Option(envvar="STREAM_BAYES_WRITE_TOKEN", metavar="TOKEN", help="For posting events."),
]
Origins = Annotated[
    list[str] | None,
    typer.Option("--allow-origin", metavar="URL", help="Another site whose pages may use the API."),
]


def serve(
    host: Host = "127.0.0.1",
    port: Port = DEFAULT_PORT,
    read_token: ReadToken = None,
    write_token: WriteToken = None,
    origins: Origins = None,
    json_logs: JsonLogs = False,
    redis: Url = DEFAULT_URL,
    config: ConfigFile = None,
    namespace: Namespace = None,
) -> None:
    """Serve the dashboard and the HTTP API. A worker must run beside it."""
    from stream_bayes.web.access import Access
    from stream_bayes.web.app import listen, serving

    access, signals = (
        Access(read_token, write_token, tuple(origins or ())),
        as_service(lambda: None, json_logs),
    )
    with (
        listen(host, port, access) as listener,
        connected(redis, load(config), namespace) as client,
        serving(client, listener, access) as address,
    ):
        log.info("the dashboard is at %s", address)
        while not signals:
            time.sleep(0.1)


def up(
    data: Annotated[
        Path | None,
        typer.Option(
            envvar="STREAM_BAYES_DATA", metavar="FOLDER", help="For a server that it starts."
        ),
    ] = None,
    host: Host = "127.0.0.1",
    port: Port = DEFAULT_PORT,
    read_token: ReadToken = None,
    write_token: WriteToken = None,
    origins: Origins = None,
    json_logs: JsonLogs = False,
    redis: Url = DEFAULT_URL,
    config: ConfigFile = None,
    namespace: Namespace = None,
) -> None:
    """Run a worker and the dashboard, and a durable local Redis if none answers."""
    from stream_bayes.engine.worker import Worker
    from stream_bayes.web.access import Access
    from stream_bayes.web.app import listen, serving

    access, settings = Access(read_token, write_token, tuple(origins or ())), load(config)
    with (
        listen(host, port, access) as listener,
        connected(redis, settings, namespace) as client,
        _server(client, redis, data or Path(typer.get_app_dir("stream-bayes")) / "data"),
        serving(client, listener, access) as address,
    ):
        worker = Worker(client.server, settings, namespace=namespace)
        as_service(worker.stop, json_logs)
        warn_if_forgetful(client)
        log.info("the dashboard is at %s", address)
        worker.run()


@contextmanager
def _server(client: "Client", url: str, folder: Path) -> Iterator[None]:
    import redis

    from stream_bayes.store.local import durable_server, find_server

    try:
        client.ping()
    except redis.ConnectionError as error:
        if url != DEFAULT_URL or isinstance(
            error, redis.AuthenticationError | redis.BusyLoadingError
        ):
            raise
    else:
        yield
        return
    if not (program := find_server()):
        raise StreamBayesError(
            "no Redis answers, and there is no redis-server or valkey-server on PATH. Install one,"
            " as by `apt install redis-server` or `brew install valkey`, or name one with --redis."
        )
    with durable_server(program, urlsplit(url).port or 6379, folder):
        complain(f"Started {program}, which keeps its data in {folder}")
        yield
