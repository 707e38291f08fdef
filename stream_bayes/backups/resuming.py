"""Where each stream is taken up after a restore, and what can no longer be read."""

from typing import NamedTuple

from stream_bayes.backups.export_file import Backup
from stream_bayes.config import Config
from stream_bayes.store import streams
from stream_bayes.store.keys import Keys
from stream_bayes.store.layout import Partition
from stream_bayes.store.progress import Cursor


class Resumed(NamedTuple):
    cursors: list[dict[str, Cursor]]
    """For each partition."""
    vanished: dict[str, int]
    """Streams that have gone, with how many entries they had unread."""
    abandoned: dict[str, int]
    """The same for this namespace's streams that no partition will now read."""


def resumed(backup: Backup, config: Config, partitions: list[Partition]) -> Resumed:
    found = Resumed([{} for _ in partitions], {}, {})
    server, earlier = partitions[0].server, Keys(backup.namespace)
    readers = {
        name: each.keys.number
        for each in partitions
        for name in streams.sources_by_stream(config, each.keys)
    }
    for name, cursor in (
        item for each in backup.partitions for item in each.progress.cursors.items()
    ):
        if (
            backup.namespace != config.namespace
            and name not in readers
            and earlier.own(earlier.untagged(name))
        ):
            continue
        if not (stream := streams.look(server, name)):
            found.vanished[name], cursor = cursor.added - cursor.passed, Cursor()
        elif name not in readers and Keys(config.namespace).untagged(name) != name:
            found.abandoned[name] = streams.backlog({name: cursor}, {name: stream})
            cursor = Cursor(stream.last_id, stream.added, stream.added)
        # A stream that nobody reads keeps its cursor, in case a later count reads it again.
        found.cursors[readers.get(name, 0)][name] = cursor
    return Resumed(found.cursors, _some(found.vanished), _some(found.abandoned))


def _some(counts: dict[str, int]) -> dict[str, int]:
    return {name: count for name, count in counts.items() if count > 0}
