"""Loading a backup into a namespace, with any number of partitions."""

import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl
from msgspec.structs import replace

from stream_bayes.backups.export_file import Backup, read_parts
from stream_bayes.backups.parts import by_home, check_parts, divided, notes_in, rejected_in
from stream_bayes.backups.regrouping import regrouped
from stream_bayes.backups.resuming import resumed
from stream_bayes.config import Config
from stream_bayes.engine.checkpointer import Checkpointer
from stream_bayes.engine.helper import Helper
from stream_bayes.engine.loading import Loaded
from stream_bayes.errors import ConfigError, InputError
from stream_bayes.evidence import tallies
from stream_bayes.evidence.ledger import Ledger
from stream_bayes.evidence.records import Record
from stream_bayes.evidence.seen import KINDS
from stream_bayes.metrics.alerts import Alert, News
from stream_bayes.store import replacing, roster
from stream_bayes.store.alerts import announce, raise_alert
from stream_bayes.store.commit import Commit
from stream_bayes.store.configs import Revision, next_stamp, store_config
from stream_bayes.store.fitness import Memory
from stream_bayes.store.keys import Keys
from stream_bayes.store.layout import Layout, Partition
from stream_bayes.store.lease import Lease, read_state
from stream_bayes.store.progress import Cursor, Progress
from stream_bayes.store.rejected import RejectedBatch
from stream_bayes.store.snapshot import Books, Part
from stream_bayes.store.streams import check_streams

_OWNER, _LEASE_SECONDS = "restore", 3.0


def restore(
    layout: Layout, path: Path, backup: Backup, config: Config, *, replace_all: bool
) -> None:
    """Workers wait until it has ended. One that is interrupted can be run again."""
    stored = layout.stored()
    old, new = layout.divided(stored.among if stored else 1), layout.divided(config.partitions)
    check_streams(config, new[0].keys)
    books, numbers = regrouped(backup.partitions, len(new))
    check_parts(path, backup)
    read = _streams_read(old)
    _check_target(old, len(new), replace_all, resumed(backup, config, new, read).abandoned)
    for partition in new:
        with partition.link() as link:
            if danger := Memory.of(link).danger:
                raise ConfigError(danger)
    with ExitStack() as stack:
        loaders = _cleared(stack, old, new, config)
        # Only now has every worker stopped trimming.
        cursors, vanished, abandoned = resumed(backup, config, new, read)
        for part in read_parts(path, backup):
            _deal(part, loaders, backup, numbers[part.partition])
        for loader, own, place in zip(loaders, books, cursors, strict=True):
            loader.finish(own, place, {} if loader is not loaders[0] else vanished | abandoned)


def _streams_read(partitions: list[Partition]) -> set[str]:
    names: set[str] = set()
    for partition in partitions:
        with partition.link() as link:
            keys = partition.keys
            names |= read_state(link, keys).progress.cursors.keys() - {keys.imports}
    return names


def _check_target(
    old: list[Partition], among: int, replace_all: bool, abandoned: dict[str, int]
) -> None:
    used = busy = interrupted = False
    for partition in old:
        with partition.link() as link:
            state, keys = read_state(link, partition.keys), partition.keys
            used |= bool(
                state.progress.log
                or state.progress.ledger.received
                or link.call("EXISTS", keys.imported)
            )
            busy |= bool(roster.alive(link, keys, link.time()))
            interrupted |= state.restoring
    if used and not (replace_all or interrupted):
        raise InputError(
            f'the namespace "{old[0].keys.namespace}" is not empty. Choose another, or say'
            " --replace to put the backup in place of all that it holds."
        )
    if busy and among != len(old):
        raise InputError("workers are running, and cannot follow a new partition count. Stop them.")
    if abandoned and used and not interrupted:
        stream, count = min(abandoned.items())
        raise InputError(
            f"{stream} has {count:,} entries that the backup lacks, and no partition would read"
            f" it. Say --partitions {len(old)}; or stop the producers, drain and back up again."
        )


def _cleared(
    stack: ExitStack, old: list[Partition], new: list[Partition], config: Config
) -> "list[_Loader]":
    stamps = []
    for partition in (*old, *new):
        with partition.link() as link:
            stamps.append(next_stamp(link, partition.keys))
    revision = Revision.of(config, max(stamps))
    kept = {each.keys.prefix for each in new}
    leases = [
        Lease(each, stack.enter_context(each.link()), _OWNER, _LEASE_SECONDS, revision.name)
        for each in (*new, *(each for each in old if each.keys.prefix not in kept))
    ]
    for lease in leases:
        lease.acquire(clearing=True)
    for lease in leases:
        replacing.wipe(lease.link, lease.keys)
    for lease in leases[len(new) :]:
        replacing.abandon(lease.link, lease.keys, revision.stamp)
    for lease in leases[: len(new)]:
        store_config(lease.link, lease.keys, revision)
    return [_Loader(lease, stack.enter_context(Helper(lease))) for lease in leases[: len(new)]]


def _deal(part: Part, loaders: "list[_Loader]", backup: Backup, numbers: list[int]) -> None:
    heir, same = loaders[part.partition % len(loaders)], len(loaders) == len(backup.partitions)
    if part.field == "rejected":
        heir.add_rejected(rejected_in(part.value), backup.namespace, homes_hold=same)
    elif part.field == "arms":
        for number, arms in by_home(tallies.from_bytes(part.value), len(loaders)):
            loaders[number].arms.setdefault(numbers[part.at], []).append(arms)
    elif same:
        heir.add(part)
    else:
        for number, value in divided(part, len(loaders)).items():
            loaders[number].add(part._replace(value=value))


class _Loader:
    """It fills one partition as a worker would: through the log, with checkpoints on the way."""

    def __init__(self, lease: Lease, helper: Helper) -> None:
        nothing = Loaded(0, False, {}, {kind: [] for kind in KINDS}, np.empty(0, np.uint64), None)
        self._lease, self._checkpointer = lease, Checkpointer(lease, helper, nothing, time.time)
        self._position = 0
        self.arms: dict[int, list[pl.DataFrame]] = {}

    def add(self, part: Part) -> None:
        if part.field == "notes":
            return announce(self._lease, [News(*each, []) for each in notes_in(part.value).items()])
        self._position += 1
        record = {"at": b"%d" % part.at, part.field: part.value}
        Commit(Progress(log=self._position), record=record).write(self._lease)
        self._checkpointer.note(Record(self._position, part.at, size=len(part.value)))
        return self._checkpointer.step()

    def add_rejected(self, batch: RejectedBatch, namespace: str, *, homes_hold: bool) -> None:
        origin, earlier = batch.origin, Keys(namespace)
        if namespace != self._lease.keys.namespace and earlier.own(
            plain := earlier.untagged(origin.stream)
        ):
            origin = replace(
                origin, stream=self._lease.keys.namespace + plain.removeprefix(namespace)
            )
        origin = replace(origin, home=origin.home if homes_hold else None)
        moved = RejectedBatch("", origin, batch.count, batch.packed)
        Commit(Progress(log=self._position), rejected=[moved]).write(self._lease)

    def finish(self, books: Books, cursors: dict[str, Cursor], lost: dict[str, int]) -> None:
        while self._checkpointer.busy:
            self._checkpointer.step(wait=True)
        arms = {number: pl.concat(frames) for number, frames in self.arms.items()}
        replacing.write_records(self._lease, books, arms)
        for stream, count in lost.items():
            raise_alert(self._lease, Alert.of_loss(stream, count, "restore", time.time()))
        ledger = books.progress.ledger + Ledger(lost=sum(lost.values()))
        progress = replace(books.progress, cursors=cursors, log=self._position, ledger=ledger)
        Commit(progress).write(self._lease)
        self._lease.write("restored", [])
