"""Writing a whole namespace to a file while its workers run."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

from stream_bayes.backups.export_file import Backup, check_new, written
from stream_bayes.client import Client
from stream_bayes.errors import InputError, StateError
from stream_bayes.store.imports import Imports, strays_among
from stream_bayes.store.snapshot import Outrun, Snapshot

_ATTEMPTS = 8


def back_up(client: Client, path: Path, catch_up: Callable[[], None]) -> Backup:
    """Each partition is as it was after one commit. `catch_up` has imports counted."""
    check_new(path)
    if not client.layout.stored():
        raise InputError(f'no worker has run in the namespace "{client.layout.namespace}".')
    for _ in range(_ATTEMPTS):
        with suppress(Outrun):
            return _attempt(client, path, catch_up)
    raise StateError(
        f"no consistent copy could be made in {_ATTEMPTS} tries. Let any replay, retraction or"
        " import finish. Or else the evidence is damaged, which a worker's log would say."
    )


def _attempt(client: Client, path: Path, catch_up: Callable[[], None]) -> Backup:
    with written(path) as draft:
        books, strays = [], set[str]()
        for partition in (partitions := client.layout.partitions):
            with partition.link() as link:
                draft.add((snapshot := Snapshot(partition, link, catch_up)).parts())
            books.append(snapshot.books)
            strays |= snapshot.strays
        # Strays that moved between the copies of two partitions would be in both, or in neither.
        copied = strays_among(name for each in books for name in each.imported)
        handed = {name for each in partitions for name in Imports(each).handed_over()}
        if strays & copied or handed != copied:
            raise Outrun
        config = json.loads(client.config().as_json())
        manifest = Backup(
            config, books, id=token_hex(8), at=time.time(), namespace=client.layout.namespace
        )
        draft.seal(manifest)
    return manifest
