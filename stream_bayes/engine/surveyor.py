"""Looking after the streams: trimming them, and noticing what others have done to them."""

import logging
import time
from collections.abc import Callable

from msgspec.structs import replace as revise

from stream_bayes.config import Config
from stream_bayes.engine.bookkeeper import Bookkeeper
from stream_bayes.evidence.ledger import Ledger
from stream_bayes.metrics.alerts import Alert
from stream_bayes.store import streams
from stream_bayes.store.alerts import raise_alert
from stream_bayes.store.commit import Commit
from stream_bayes.store.lease import Lease, Refused
from stream_bayes.store.progress import Cursor
from stream_bayes.store.trimming import trim

log = logging.getLogger("stream_bayes")

_SURVEY_REST, _RAREST_SURVEY, _TRIM_SECONDS = 50, 5.0, 2.0


class Surveyor:
    def __init__(
        self, lease: Lease, books: Bookkeeper, config: Config, clock: Callable[[], float]
    ) -> None:
        self._lease, self._books, self._config, self._clock = lease, books, config, clock
        self._survey_at = self._trim_at = 0.0
        self.backlog = 0
        self._survey()
        self._misfits = streams.misfits(lease.link, list(books.sources))
        for name in self._misfits:
            log.error("%s is not a stream, so it is not read", name)

    @property
    def cursors(self) -> dict[str, Cursor]:
        """Of the streams that are read."""
        read = (name for name in self._books.sources if name not in self._misfits)
        return {name: self._books.progress.cursors[name] for name in read}

    def step(self, *, reading_ahead: bool, final: bool) -> None:
        """Whatever is due; or, if `final`, everything."""
        if final or time.monotonic() >= self._survey_at:
            moved, lost = self._survey()
            if moved or (lost and reading_ahead):
                raise Refused("a stream was trimmed or recreated")
        if self._misfits and streams.misfits(self._lease.link, self._misfits) != self._misfits:
            raise Refused("a key has become a stream")
        if final or time.monotonic() >= self._trim_at:
            while (more := trim(self._lease, self._config, self._books.progress.cursors)) and final:
                pass
            self._trim_at = time.monotonic() + (0 if more else _TRIM_SECONDS)

    def _survey(self) -> tuple[bool, int]:
        """Square the cursors with the streams. Returns whether one moved, and what was lost."""
        before, started = self._books.progress.cursors, time.monotonic()
        found = streams.survey(self._lease.link, list(self._books.sources))
        # Redis copies a stream's first and last entry to answer, which is slow if they are huge.
        self._survey_at = started + min((time.monotonic() - started) * _SURVEY_REST, _RAREST_SURVEY)
        cursors, lost = dict(before), 0
        for name, stream in found.items():
            cursors[name], gone = streams.reconcile(before.get(name), stream)
            if gone:
                alert = Alert.of_loss(name, gone, repr(before[name]), self._clock())
                log.error("%s", alert.message)
                raise_alert(self._lease, alert)
            lost += gone
        self.backlog = streams.backlog(cursors, found)
        progress = revise(
            self._books.progress,
            cursors=cursors,
            ledger=self._books.progress.ledger + Ledger(lost=lost),
        )
        if progress != self._books.progress:
            self._books.commit(Commit(progress))
        moved = any(name in before and before[name].entry != cursors[name].entry for name in found)
        return moved, lost
