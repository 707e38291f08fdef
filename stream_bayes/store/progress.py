"""The small record that each commit replaces: cursors, ledger and the length of the log."""

import msgspec

from stream_bayes.errors import StateError
from stream_bayes.evidence.ledger import Ledger

FORMAT = 1


class Cursor(msgspec.Struct, frozen=True):
    entry: str = "0-0"
    """The last entry that has been counted."""
    passed: int = 0
    """How many of the stream's `entries-added` are behind it: read, lost or gone at the start."""
    added: int = 0
    """The stream's `entries-added` when last looked at. It falls only if the stream is new."""


class Progress(msgspec.Struct, frozen=True):
    cursors: dict[str, Cursor] = {}
    control: str = "0-0"
    """The last command that has been carried out."""
    log: int = 0
    """The position of the last record in the log."""
    ledger: Ledger = Ledger()
    rejected_waiting: int = 0
    rejected_taken: int = 0
    """How many messages of the oldest rejected batch have already been replayed."""


class Published(msgspec.Struct, frozen=True):
    """What the hashes are known to reflect."""

    revision: str = ""
    progress: Progress = Progress()


class State(msgspec.Struct, frozen=True):
    """The state hash."""

    progress: Progress
    published: Published
    metrics: list[str]
    """Metrics that may have hashes."""
    trimmed: int
    """The log starts after this position."""
    shards: dict[int, int]
    """The position in the log up to which each shard holds the evidence."""
    sealed: dict[str, int]
    """The same for each kind of seen hash."""
    expired: dict[str, int]
    """The position up to which each kind has been forgotten."""
    restoring: bool
    """Whether a backup has been loaded only in part."""

    def check_whole(self) -> None:
        if self.restoring:
            raise StateError("a restore is under way. If it was stopped, run it again.")

    @classmethod
    def of(cls, fields: dict[bytes, bytes]) -> "State":
        check_format(fields.get(b"format"))
        named = {name.decode(): value for name, value in fields.items()}

        def positions(prefix: str) -> dict[str, int]:
            chosen = (name for name in named if name.startswith(prefix))
            return {name.removeprefix(prefix): int(named[name]) for name in chosen}

        return cls(
            progress=msgspec.json.decode(named.get("progress", "{}"), type=Progress),
            published=msgspec.json.decode(named.get("published", "{}"), type=Published),
            metrics=msgspec.json.decode(named.get("metrics", "[]")),
            trimmed=int(named.get("trimmed", 0)),
            shards={int(number): at for number, at in positions("shard:").items()},
            sealed=positions("sealed:"),
            expired=positions("expired:"),
            restoring="restoring" in named,
        )


def check_format(stored: bytes | None) -> None:
    if stored and int(stored) > FORMAT:
        raise StateError(
            f"the stored state has format {int(stored)}, and this version reads up to {FORMAT}."
            " Upgrade stream-bayes."
        )


def entry_order(entry: str) -> tuple[int, int]:
    millis, _, sequence = entry.partition("-")
    return int(millis), int(sequence)
