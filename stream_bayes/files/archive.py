"""The file that holds exported evidence.

It is a ZIP of `manifest.json` and numbered parts, each one field of a record of the log, so a
part is sent back to a worker as it is.
"""

import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from zipfile import BadZipFile, ZipFile

import msgspec

from stream_bayes.errors import InputError
from stream_bayes.evidence.coverage import Coverage
from stream_bayes.store.progress import FORMAT
from stream_bayes.store.upkeep import Retraction

_MANIFEST = "manifest.json"

Part = tuple[str, bytes]
"""A field's name and value."""


class Manifest(msgspec.Struct, frozen=True):
    id: str
    at: float
    namespace: str
    campaigns: list[str]
    retractions: list[Retraction]
    reports: list[tuple[Coverage, list[tuple[str, str]]]]
    """The imports that covered these campaigns, each with their arms."""
    imports_seen: int
    """How many imports the namespace had had."""
    parts: int = 0
    format: int = FORMAT


class _Versioned(msgspec.Struct):
    format: int


@contextmanager
def written(path: Path, manifest: Manifest, parts: Iterable[Part]) -> Iterator[None]:
    """The file is whole and on disk within the block, and gets its name as the block ends."""
    with _explained(path), NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.") as draft:
        with ZipFile(draft, "w") as archive:
            for number, (field, value) in enumerate(parts):
                archive.writestr(f"{number:06}.{field}", value)
            whole = msgspec.structs.replace(manifest, parts=len(archive.namelist()))
            archive.writestr(_MANIFEST, msgspec.json.encode(whole))
        draft.flush()
        os.fsync(draft.fileno())
        yield
        # Unlike a rename, this never replaces a file, which may be the only copy of its evidence.
        os.link(draft.name, path)
        folder = os.open(path.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)


def read_manifest(path: Path) -> Manifest:
    with _explained(path), ZipFile(path) as archive:
        text = archive.read(_MANIFEST)
        if (found := msgspec.json.decode(text, type=_Versioned).format) > FORMAT:
            raise InputError(
                f"{path}: it has format {found}, and this version reads up to {FORMAT}."
                " Upgrade stream-bayes."
            )
        return msgspec.json.decode(text, type=Manifest)


def read_parts(path: Path, manifest: Manifest) -> Iterator[Part]:
    with _explained(path), ZipFile(path) as archive:
        names = sorted(name for name in archive.namelist() if name[:6].isdigit())
        if len(names) != manifest.parts:
            raise BadZipFile
        for name in names:
            yield name.partition(".")[2], archive.read(name)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except (BadZipFile, KeyError, EOFError, zlib.error, NotImplementedError, msgspec.DecodeError):
        raise InputError(f"{path}: it is not an archive of stream-bayes, or is damaged.") from None
