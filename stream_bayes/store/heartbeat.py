"""The status hash, and the mirror of the cursors."""

import json

import msgspec

from stream_bayes.store.lease import Lease
from stream_bayes.store.link import Argument
from stream_bayes.store.progress import Cursor, Published


def beat(
    lease: Lease, status: dict[str, object], published: Published, cursors: dict[str, Cursor]
) -> None:
    fields = [str(item) for field in status.items() if field[1] is not None for item in field]
    arguments: list[Argument] = [
        msgspec.json.encode(published),
        json.dumps(fields),
        lease.keys.group,
        lease.keys.imports,
    ]
    for cursor in cursors.values():
        arguments += [cursor.entry, cursor.passed]
    lease.write("heartbeat", [lease.keys.status, *cursors], arguments)
