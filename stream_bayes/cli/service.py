"""What the commands that keep running share."""

import gc
import json
import logging
import signal
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stream_bayes.engine.worker import Worker


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        return json.dumps(
            {"time": time, "level": record.levelname, "message": super().format(record)}
        )


def as_service(stop: Callable[[], None], json_logs: bool) -> list[int]:
    """Log, and call `stop` at a signal. The list gains the signals as they come."""
    handler = logging.StreamHandler()
    handler.setFormatter(
        _JsonLines() if json_logs else logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    )
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    signals: list[int] = []

    def handle(number: int, _: object) -> None:
        signals.append(number)
        # A second signal ends the process at once, which loses nothing either.
        signal.signal(number, signal.SIG_DFL)
        stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
    return signals


def run_for_good(worker: "Worker") -> None:
    # Searching the libraries' objects for cycles would now and then hold up a hash by 40 ms.
    gc.freeze()
    worker.run()
