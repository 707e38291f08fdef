"""What every benchmark is given, and the clocks and gauges that they share."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from redis import Redis

COMMAND = [sys.executable, "-m", "stream_bayes"]


class Bench(NamedTuple):
    url: str
    redis: Redis
    """An empty server of its own."""
    scale: float
    rounds: int

    def sized(self, full: int) -> int:
        return max(round(full * self.scale), 1)


def timed(rounds: int, function: Callable[..., object], *arguments: object) -> float:
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - started)
    return median(times)


def spread(ratios: Sequence[float]) -> str:
    return f"{median(ratios):5.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def printed_by(program: str, *arguments: object) -> str:
    """Each run has a process of its own, so neither side inherits the other's heap."""
    command = [sys.executable, Path(__file__).with_name(program), *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def peak_megabytes(process: int | str | None = "self") -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1000
