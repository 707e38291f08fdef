"""Sending a file to Redis, once however often it is tried."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass

import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.events.decode import Decoder
from stream_bayes.events.encode import within_size
from stream_bayes.files.blocks import Options
from stream_bayes.files.contents import SKETCH, Contents
from stream_bayes.files.opening import File
from stream_bayes.files.reading import Part, Reading, Report, explained
from stream_bayes.store.imports import Import, Imports

_ENTRY_MESSAGES = 20_000
_BACKLOG_POLL = 0.05

Notify = Callable[[str], None]
"""Told the present stage, often."""


@dataclass(frozen=True)
class Outcome:
    report: Report
    earlier: Import | None
    """The same import, if it had been begun or finished before."""


@dataclass(frozen=True)
class Importer:
    imports: Imports
    decoder: Decoder
    options: Options
    excused: Collection[str]

    def run(self, file: File, notify: Notify, *, again: bool = False) -> Outcome:
        """The whole file is checked first, so that one which is refused sends nothing."""
        with explained(file.name):
            version, digest = file.version, file.digest()
        checking = Reading(file, self.decoder, self.options, self.excused)
        contents = Contents()
        for part in checking.parts(grouped=True):
            contents.add(part)
            notify("checking")
        content, report = f"{digest}:{checking.layout.sheet}", checking.report
        variant = self.decoder.source.set.get("variant")
        this = Import(
            contents.fingerprint, contents.pairs, sorted(report.events), variant, time.time()
        )
        others = {each.fingerprint: each for each in self.imports.of(content)}
        earlier = others.pop(this.fingerprint, None)
        if report.good and not (earlier and earlier.finished):
            if not (again or earlier):
                _refuse_overlap(file, this, others.values())
            self._send(file, version, content, earlier or this, notify)
        return Outcome(report, earlier)

    def _send(
        self, file: File, version: tuple[int, int], content: str, record: Import, notify: Notify
    ) -> None:
        start = 0
        for part in Reading(file, self.decoder, self.options, self.excused).parts(grouped=False):
            if file.version != version:
                raise InputError(f"{file.name}: it changed while it was being imported.")
            end = start + len(part.rows.repeats)
            while not record.finished and record.sent < end:
                payload, count = _payload(part, record.sent - start)
                while not self.imports.has_room(len(payload)):
                    notify("waiting")
                    time.sleep(_BACKLOG_POLL)
                record = self.imports.advance(content, record, record.sent + count, payload)
                notify("sending")
            start = end
        self.imports.finish(content, record)


def _payload(part: Part, first: int) -> tuple[bytes, int]:
    """Some rows from this one on. A row's events stay together, so progress is a number of rows."""

    def encode(rows: range) -> bytes:
        if part.events.is_empty():
            return b""
        events = part.events.filter(pl.col("row").is_between(rows[0], rows[-1])).sort("row")
        events = events.drop("row").with_columns(pl.col("^ts$").cast(pl.Datetime("us")))
        return events.write_ipc_stream(
            None, compression="zstd", compat_level=pl.CompatLevel.oldest()
        ).getvalue()

    rows = range(len(part.rows.repeats))[first : first + _ENTRY_MESSAGES]
    return next(within_size(rows, encode))


def _refuse_overlap(file: File, this: Import, others: Collection[Import]) -> None:
    for other in others:
        if this.variant and other.variant and this.variant != other.variant:
            continue
        partly_known = SKETCH in (len(this.pairs), len(other.pairs))
        events = set(this.events) & set(other.events)
        if events and (partly_known or set(this.pairs) & set(other.pairs)):
            done = "was already imported" if other.finished else "was imported in part"
            raise InputError(
                f"{file.name}: it {done} with other options, which gave some of the same events"
                " to the same campaigns, so nothing was sent. To count it anyway use --again."
            )
