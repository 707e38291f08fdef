"""`analyze` on a large CSV, against a bare Polars group-by of the same file."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import workloads

ROWS = 10_000_000
# Each prints the seconds that it took once its libraries were loaded, and its peak memory.
_TIMED = """
import re, sys, time
{}
started = time.perf_counter()
try:
    {}
finally:
    peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
    print(time.perf_counter() - started, peak, file=sys.stderr)
"""
_POLARS = _TIMED.format(
    "import polars as pl",
    "pl.scan_csv(sys.argv[1]).group_by('campaign', 'event').len().collect()",
)
_OURS = _TIMED.format(
    "import stream_bayes.files.analysis; from stream_bayes.cli import main",
    "main(['analyze', sys.argv[1], '--json'])",
)


def measure(scale: float, rounds: int) -> str:
    rows = round(ROWS * scale)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "events.csv")
        workloads.events(rows).write_csv(path)
        pairs = [(_run(_POLARS, path), _run(_OURS, path)) for _ in range(rounds)]
    work, whole = (median(ours[at] / bare[at] for bare, ours in pairs) for at in (0, 1))
    seconds, memory = median(ours[0] for _, ours in pairs), max(ours[2] for _, ours in pairs)
    return (
        f"analyze, {rows:,} rows of CSV: {seconds:.2f} s, {work:.2f}x a Polars group-by"
        f" ({whole:.2f}x with start-up), {memory:,.0f} MB  target 3x and 1 GB"
    )


def _run(code: str, path: Path) -> tuple[float, float, float]:
    """Seconds of work, seconds in all, and peak megabytes."""
    command, started = [sys.executable, "-c", code, path], time.perf_counter()
    ended = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
    work, kilobytes = map(float, ended.stderr.split())
    return work, time.perf_counter() - started, kilobytes / 1024
