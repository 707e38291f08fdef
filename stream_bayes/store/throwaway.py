"""A private server that keeps nothing, for demonstrations and tests."""

import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from redis import Redis, RedisError

from stream_bayes.errors import StreamBayesError

_START_SECONDS = 10
_PORT_ATTEMPTS = 3


def find_server() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


@contextmanager
def throwaway_server(program: str) -> Iterator[str]:
    """Run a server on a free loopback port, and yield its URL."""
    # Another program may take the port between its choice and the server's start.
    for _ in range(_PORT_ATTEMPTS):
        with ExitStack() as stack:
            port = _free_port()
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            options = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", folder]
            server = _spawn(stack, [program, *options])
            # Its input closes when this process ends, however it ends, so no server is left.
            _spawn(stack, ["/bin/sh", "-c", 'read _; kill "$0"', str(server.pid)])
            url = f"redis://127.0.0.1:{port}/0"
            if _answers(url, server):
                yield url
                return
    raise StreamBayesError(f"{program} did not start.")


def _spawn(stack: ExitStack, command: list[str]) -> subprocess.Popen[bytes]:
    # In a session of its own, Ctrl-C does not stop it before its clients have finished.
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    )
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _answers(url: str, server: subprocess.Popen[bytes]) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(RedisError), Redis.from_url(url) as client:
            return bool(client.ping())
        time.sleep(0.01)
    return False
