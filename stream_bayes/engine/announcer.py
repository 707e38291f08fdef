"""Holding news back for a moment, in case it is only that one count came before another."""

import time
from collections.abc import Mapping

import numpy as np
import polars as pl

from stream_bayes.engine.notebook import Notebook
from stream_bayes.evidence.hashing import Hashes
from stream_bayes.evidence.totals import keys_of
from stream_bayes.metrics.alerts import News

HOLD_SECONDS, _LONGEST_HOLD = 2.0, 60.0


class Announcer:
    def __init__(self, notebook: Notebook) -> None:
        self._notebook = notebook
        self._waiting: dict[str, tuple[float, News]] = {}
        self._due_at = 0.0

    def consider(self, campaigns: list[str], news: Mapping[str, News]) -> None:
        """These campaigns have just been published, with this news."""
        now, waiting = time.monotonic(), self._waiting
        for name in (waiting.keys() & campaigns) - news.keys() if waiting else ():
            del waiting[name]
        for name, item in news.items():
            since, before = waiting.get(name, (now, item))
            waiting[name] = since if before.notes.gist == item.notes.gist else now, item

    def announce(self, *, calm: bool, final: bool = False) -> Hashes:
        """Returns the campaigns whose notes have changed, and whose hashes must follow.

        All that has been counted must have been published. It is `calm` unless a backlog or an
        import is under way, of which the part that has been counted may be lopsided.
        """
        now, ready = time.monotonic(), []
        if final or now >= self._due_at:
            self._due_at = now + HOLD_SECONDS / 8
            hold = 0 if final else HOLD_SECONDS if calm else _LONGEST_HOLD
            ready = [name for name, (since, _) in self._waiting.items() if now - since >= hold]
        if not ready:
            return np.empty(0, np.uint64)
        self._notebook.write([self._with_changes(self._waiting.pop(name)[1]) for name in ready])
        return keys_of(pl.DataFrame({"campaign": ready}))

    def _with_changes(self, item: News) -> News:
        """A change may have been noted while this waited."""
        if held := self._notebook.notes.get(item.campaign):
            item.notes.changes, item.notes.looks = held.changes, held.looks
        return item
