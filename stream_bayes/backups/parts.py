"""Checking the parts of an export, and dividing them among any number of partitions."""

import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from stream_bayes.backups.export_file import Manifest, read_parts
from stream_bayes.errors import InputError
from stream_bayes.evidence import tallies
from stream_bayes.evidence.routing import homes
from stream_bayes.evidence.seen import MARK
from stream_bayes.metrics.alerts import Notes
from stream_bayes.store.imports import checked
from stream_bayes.store.keys import partition_of
from stream_bayes.store.rejected import RejectedBatch
from stream_bayes.store.snapshot import Part


def check_parts(path: Path, manifest: Manifest) -> None:
    """All of a file is read first, so that a damaged one changes nothing."""
    for part in read_parts(path, manifest):
        try:
            checked({"at": b"0", part.field: part.value})
            if part.field == "notes":
                notes_in(part.value)
            elif part.field == "rejected":
                _ = rejected_in(part.value).messages
            elif part.field == "arms":
                checked({"at": b"0", "amounts": part.value})
        except (ValueError, KeyError, zlib.error) as error:
            raise InputError(f"{path}: it is damaged: {error}.") from None


def notes_in(value: bytes) -> dict[str, Notes]:
    return msgspec.json.decode(value, type=dict[str, Notes])


def rejected_in(value: bytes) -> RejectedBatch:
    return RejectedBatch.decode("", msgspec.msgpack.decode(value, type=dict[str, bytes]))


def divided(part: Part, among: int) -> dict[int, bytes]:
    """Its value for each partition that has any of it."""
    if among == 1 or part.field == "tokens":
        # A token names no campaign.
        return dict.fromkeys(range(among), part.value)
    if part.field == "notes":
        pages: dict[int, dict[str, Notes]] = {}
        for name, notes in notes_in(part.value).items():
            pages.setdefault(partition_of(name, among), {})[name] = notes
        return {number: msgspec.json.encode(page) for number, page in pages.items()}
    if part.field in ("ids", "users"):
        marks = np.frombuffer(part.value, MARK)
        found = marks["campaign"] % among
        return {number: marks[found == number].tobytes() for number in np.unique(found).tolist()}
    return {
        number: tallies.to_bytes(own)
        for number, own in by_home(tallies.from_bytes(part.value), among)
    }


def by_home(frame: pl.DataFrame, among: int) -> Iterator[tuple[int, pl.DataFrame]]:
    """Its campaigns may be names or tags."""
    campaigns = frame["campaign"]
    found = (
        homes(campaigns, among) if campaigns.dtype == pl.String else campaigns.to_numpy() % among
    )
    return ((number, frame.filter(found == number)) for number in np.unique(found).tolist())
