"""Each command, from the start of its process to its end or to its first answer."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from threading import Thread

import web
import workloads as w
from measuring import COMMAND, Bench, timed

from stream_bayes import Client, Config, Worker

_TARGETS = {"--help": 0.3, "show campaign-0": 0.8}
# In an order in which each has something to do. {} is the number of the round.
_LINES = [
    "--help",
    "show campaign-0",
    "show",
    "show campaign-0 --history",
    "top",
    "compare campaign-0",
    "plot campaign-0",
    "status",
    "alerts",
    "forward --drain --webhook {webhook}",
    "config check",
    "send campaign-0 click",
    "analyze events-{}.csv",
    "import events-{}.csv --add",
    "worker --drain",
    "rejected list",
    "rejected replay",
    "rejected drop --yes",
    "retract --campaign campaign-1{} --from 2020-01-01 --to 2100-01-01 --yes",
    "archive archive-{} --campaign campaign-2",
    "restore archive-{} --merge",
    "backup backup-{}",
    "restore backup-{0} --namespace copy{0}",
    "demo --seconds 0",
]


def measure(bench: Bench) -> Iterator[str]:
    client = Client(bench.redis)
    client.send_many(w.events(bench.sized(1_000_000), variants=True, bad=0.001))
    Worker(bench.redis, Config.of({"metrics": w.ONE_METRIC})).drain()
    lines = [line for line in _LINES if find_spec("matplotlib") or not line.startswith("plot")]
    times: dict[str, list[float]] = {line: [] for line in lines}
    with tempfile.TemporaryDirectory() as folder, _webhook() as webhook:
        for number in range(bench.rounds):
            w.events(1000).write_csv(Path(folder, f"events-{number}.csv"))
            for line in lines:
                filled = line.format(number, webhook=webhook)
                times[line].append(timed(1, _run, filled, bench.url, folder))
    yield f"Commands, with {client.status().campaigns:,} campaigns of two variants:"
    for line, seconds in times.items():
        target = f"  target {_TARGETS[line]}" if line in _TARGETS else ""
        yield f"  {median(seconds):5.2f} s  {line.format(0, webhook='URL')}{target}"
    for command in ("serve", "up"):
        seconds = median(_first_answer(bench.url, command) for _ in range(bench.rounds))
        yield f"  {seconds:5.2f} s  {command}, to its first answer"


class _Accepting(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(204)
        self.end_headers()


@contextmanager
def _webhook() -> Iterator[str]:
    with HTTPServer(("127.0.0.1", 0), _Accepting) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def _run(line: str, url: str, folder: str) -> None:
    serverless = line.startswith(("--help", "config", "analyze", "demo"))
    command = [*COMMAND, *line.split(), *([] if serverless else ["--redis", url])]
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    # `status` tells by its exit code that no worker is running.
    assert not ended.returncode or (line == "status" and ended.stdout), (line, ended.stderr)


def _first_answer(url: str, command: str) -> float:
    started = time.perf_counter()
    with web.server(url, command) as port:
        web.timed_call(HTTPConnection("127.0.0.1", port), "/api/campaign?name=campaign-0")
        return time.perf_counter() - started
