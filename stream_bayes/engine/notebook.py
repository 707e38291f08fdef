"""The worker's copy of every campaign's notes."""

from collections.abc import Sequence

from stream_bayes.metrics.alerts import News, Notes
from stream_bayes.store.alerts import all_notes, announce
from stream_bayes.store.lease import Lease


class Notebook:
    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self.notes: dict[str, Notes] = {}
        for page in all_notes(lease.link, lease.keys):
            self.notes |= page
            lease.keep()

    def write(self, news: Sequence[News]) -> None:
        announce(self._lease, news)
        self.notes |= {each.campaign: each.notes for each in news}

    def drop(self, campaigns: Sequence[str]) -> None:
        self.write([News(name, Notes(), []) for name in campaigns if name in self.notes])

    def adopt(self, notes: dict[str, Notes]) -> None:
        """Those of restored campaigns, unless they have newer ones."""
        new = (name for name in notes if self.notes.get(name, Notes()) == Notes())
        self.write([News(name, notes[name], []) for name in new])
