"""Sending a file to Redis, once however often it is tried."""

import json
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict, dataclass
from hashlib import sha256

import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.events.decode import Decoder
from stream_bayes.events.encode import within_size
from stream_bayes.files.blocks import Options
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
        for _ in checking.parts(grouped=True):
            notify("checking")
        content, report = f"{digest}:{checking.layout.sheet}", checking.report
        this = self._describe(report)
        others = {each.mapping: each for each in self.imports.of(content)}
        earlier = others.pop(this.mapping, None)
        if report.good and not (earlier and earlier.finished):
            if not (again or earlier):
                _refuse_overlap(file, this, others.values())
            self._send(file, version, content, earlier or this, notify)
        return Outcome(report, earlier)

    def _describe(self, report: Report) -> Import:
        source = self.decoder.source
        mapping = source.model_dump(exclude_defaults=True, exclude={"stream", "payload", "token"})
        campaign = source.set.get("campaign") or source.picks["campaign"].paths
        options = asdict(self.options) | {"sheet": None}
        return Import(
            mapping=_fingerprint([mapping, options]),
            campaigns=_fingerprint(campaign),
            events=sorted(report.events),
            at=time.time(),
        )

    def _send(
        self, file: File, version: tuple[int, int], content: str, record: Import, notify: Notify
    ) -> None:
        start = 0
        for part in Reading(file, self.decoder, self.options, self.excused).parts(grouped=False):
            if file.version != version:
                raise InputError(f"{file.name}: it changed while it was being imported.")
            end = start + len(part.rows.repeats)
            while not record.finished and record.sent < end:
                payload, count = next(_payloads(part, record.sent - start))
                while not self.imports.has_room(len(payload)):
                    notify("waiting")
                    time.sleep(_BACKLOG_POLL)
                record = self.imports.advance(content, record, record.sent + count, payload)
                notify("sending")
            start = end
        self.imports.finish(content, record)


def _payloads(part: Part, first: int) -> Iterator[tuple[bytes, int]]:
    """From this row on. A row's events stay together, so progress is a number of rows."""

    def encode(rows: range) -> bytes:
        if part.events.is_empty():
            return b""
        events = part.events.filter(pl.col("row").is_between(rows[0], rows[-1])).sort("row")
        events = events.drop("row").with_columns(pl.col("^ts$").cast(pl.Datetime("us")))
        return events.write_ipc_stream(
            None, compression="zstd", compat_level=pl.CompatLevel.oldest()
        ).getvalue()

    return within_size(range(len(part.rows.repeats))[first : first + _ENTRY_MESSAGES], encode)


def _refuse_overlap(file: File, this: Import, others: Collection[Import]) -> None:
    for other in others:
        if other.campaigns == this.campaigns and (both := set(other.events) & set(this.events)):
            raise InputError(
                f"{file.name}: it was already imported with other options, which also gave the"
                f' event "{min(both)}", so nothing was sent. To count it a second time use --again.'
            )


def _fingerprint(value: object) -> str:
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
