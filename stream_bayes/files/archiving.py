"""Moving campaigns out of Redis into a file, and back."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import reduce
from pathlib import Path
from secrets import token_hex
from zlib import crc32

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace
from redis import Redis

from stream_bayes.errors import InputError
from stream_bayes.events.cells import shown
from stream_bayes.events.encode import within_size
from stream_bayes.evidence import shards, tallies
from stream_bayes.evidence.amendments import Supersede
from stream_bayes.evidence.coverage import superseding
from stream_bayes.files.archive import Manifest, Part, read_manifest, read_parts, written
from stream_bayes.store import control
from stream_bayes.store.alerts import all_notes
from stream_bayes.store.evidence import StoredEvidence
from stream_bayes.store.imports import Claim, Import, Imports, checked
from stream_bayes.store.keys import Keys
from stream_bayes.store.link import Link
from stream_bayes.store.upkeep import (
    Archiving,
    announce_task,
    read_retractions,
    read_task,
)

MOST_CAMPAIGNS = 100_000
"""In one archive, since their names make one command."""


def export(
    redis: Redis, keys: Keys, path: Path, named: Collection[str], idle_since: float | None
) -> Manifest | None:
    """Write the campaigns to a file, and ask the worker to remove them. None if there are none."""
    if path.exists():
        raise InputError(f"{path}: it exists, and an archive never replaces a file.")
    stored, task = StoredEvidence(keys), Archiving(token_hex(8), time.time())
    with Link(redis) as link:
        stored.refresh(link)
        chosen, own_tags = _choose(link, stored, named, idle_since)
        if not chosen:
            return None
        names, imports = set(chosen), Imports(redis, keys)
        done = read_retractions(link, keys, "done")
        retractions = [
            each for each in done if each.campaigns is None or names & set(each.campaigns)
        ]
        covered = list(enumerate(imports.coverages()))
        own = [
            (each, imports.covered_arms(n).filter(pl.col("campaign").is_in(chosen)))
            for n, each in covered
        ]
        reports = [(each, arms.rows()) for each, arms in own if arms.height]
        manifest = Manifest(
            task.id, task.at, keys.namespace, chosen, retractions, reports, len(covered)
        )
        with written(path, manifest, _parts(link, keys, stored, chosen, own_tags)):
            # Before the file has its name, so that it cannot be merged beside its own evidence.
            announce_task(link, keys, task)
        control.issue(link, keys, control.Archive(task, chosen, own_tags, stored.position))
    return manifest


def merge(
    redis: Redis, keys: Keys, path: Path, waiting: Callable[[], None]
) -> tuple[Manifest, bool]:
    """Send an archive's evidence to the worker. Also returns whether any was yet to be sent."""
    manifest, imports = read_manifest(path), Imports(redis, keys)
    with Link(redis) as link:
        task = read_task(link, keys, manifest.id)
    if task and task.stage != "done":
        raise InputError(
            f"{path}: its campaigns were never removed from here, so it is not merged."
        )
    content = f"archive:{manifest.id}"
    record = imports.record(content, manifest.id) or Import(manifest.id, time.time())
    if record.sent == manifest.parts:
        return manifest, False
    # All of it is checked first, so that a damaged file sends nothing.
    for field, value in read_parts(path, manifest):
        try:
            checked({"at": b"0", field: value})
        except ValueError as error:
            raise InputError(f"{path}: it is damaged: {error}.") from None
    newer = list(_replacements(imports, manifest)) if task else []
    if not task:
        _adopt_records(redis, keys, manifest)
    for number, (field, value) in enumerate(read_parts(path, manifest)):
        if number == record.sent:
            if field == "tallies" and newer:
                value = tallies.to_bytes(
                    reduce(lambda f, each: each.apply(f), newer, tallies.from_bytes(value))
                )
            entries = [{"at": b"0", field: value}]
            imports.wait_for_room(entries, waiting)
            moved = replace(record, sent=number + 1)
            record = imports.advance(content, record, moved, entries) or moved
    return manifest, True


def _replacements(imports: Imports, manifest: Manifest) -> Iterator[Supersede]:
    """What has replaced the archive's imports since it was written."""
    for number, coverage in enumerate(imports.coverages()):
        if number >= manifest.imports_seen and coverage.replaces:
            yield from superseding(coverage, imports.covered_arms(number))


def _adopt_records(redis: Redis, keys: Keys, manifest: Manifest) -> None:
    """In a new home, its retractions can still be undone and its imports are not sent again."""
    with Link(redis) as link:
        for retraction in manifest.retractions:
            announce_task(link, keys, retraction)
    imports = Imports(redis, keys)
    for coverage, arms in manifest.reports:
        frame = pl.DataFrame(arms, dict.fromkeys(("campaign", "variant"), pl.String), orient="row")
        # It replaced nothing here.
        claim, name = (
            Claim(replace(coverage, replaces=False), frame, []),
            f"{manifest.id}:{coverage.at}",
        )
        while not imports.record("archives", name):
            new = Import(name, coverage.at, len(imports.coverages()), finished=True)
            imports.advance("archives", new, new, [], claim)


def _choose(
    link: Link, stored: StoredEvidence, named: Collection[str], idle_since: float | None
) -> tuple[list[str], list[int]]:
    """The campaigns, and those of their tags that no other campaign has."""
    numbers = shards.of_campaigns(named or None)
    last: dict[str, int] = {}
    for frame in stored.of_shards(link, numbers):
        last |= dict(frame.group_by("campaign").agg(pl.col("last").max()).iter_rows())
    for name in sorted(set(named) - set(last)):
        raise InputError(f"there is no campaign {shown(name)}.")
    idle = (n for n in set(named) or last if idle_since is None or last[n] < idle_since * 1e6)
    chosen = sorted(idle)[:MOST_CAMPAIGNS]
    everyone, own = (Counter(crc32(name.encode()) for name in each) for each in (last, chosen))
    return chosen, [tag for tag, count in own.items() if everyone[tag] == count]


def _parts(
    link: Link, keys: Keys, stored: StoredEvidence, campaigns: list[str], tags: list[int]
) -> Iterator[Part]:
    def sliced(field: str, whole: object, encode: Callable[..., bytes]) -> Iterator[Part]:
        return ((field, value) for value, count in within_size(whole, encode) if count)

    # Notes and users go first, or a worker could raise an alert again, or count a user again.
    chosen = set(campaigns)
    for page in all_notes(link, keys):
        if own := {name: notes for name, notes in page.items() if name in chosen}:
            yield "notes", msgspec.json.encode(own)
    users = [marks[np.isin(marks["campaign"], tags)] for marks in stored.users(link)]
    if users:
        yield from sliced("users", np.unique(np.concatenate(users)), np.ndarray.tobytes)
    for frame in stored.of_shards(link, list(range(shards.TALLY_SHARDS, shards.SHARDS))):
        yield from sliced("amounts", frame.filter(pl.col("campaign").is_in(tags)), tallies.to_bytes)
    for frame in stored.of_campaigns(link, campaigns):
        yield from sliced("tallies", frame, tallies.to_bytes)
