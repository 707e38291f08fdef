"""`archive` and `restore`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_bayes.cli.options import (
    DEFAULT_URL,
    ConfigFile,
    Json,
    Namespace,
    Url,
    carry_out,
    connected,
    load,
)
from stream_bayes.cli.output import complain, print_json, printable
from stream_bayes.errors import InputError, StreamBayesError

if TYPE_CHECKING:
    from stream_bayes.client import Client


def archive(
    file: Annotated[Path, typer.Argument(help="The file to write. It must not exist.")],
    campaigns: Annotated[
        list[str] | None, typer.Option("--campaign", metavar="NAME", help="Once or more.")
    ] = None,
    idle: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Those with no event for so long.")
    ] = None,
    json: Json = False,
    redis: Url = DEFAULT_URL,
    config: ConfigFile = None,
    namespace: Namespace = None,
) -> None:
    """Move finished campaigns to a file, and free their memory."""
    from stream_bayes.files.archiving import MOST_CAMPAIGNS, export
    from stream_bayes.settings import parse_duration

    if not campaigns and idle is None:
        raise InputError("say which campaigns, with --campaign or --idle.")
    try:
        idle_since = None if idle is None else time.time() - parse_duration(idle)
    except ValueError as error:
        raise InputError(f'--idle is "{idle}"; {error}.') from None
    with connected(redis, load(config), namespace) as client:
        if client.status().backlog:
            carry_out(client)
        names = [name.strip() for name in campaigns or ()]
        manifest = export(client.redis, client.keys, file, names, idle_since)
        if manifest:
            _see_through(client, manifest.id, file)
    moved = manifest.campaigns if manifest else []
    if len(moved) == MOST_CAMPAIGNS:
        complain("That is as many as one archive holds. Run it again for any others.")
    if json:
        return print_json({"file": str(file) if moved else None, "campaigns": moved})
    print(
        printable(f"Moved {_campaigns(moved)} to {file}." if moved else "No campaign is that idle.")
    )
    return None


def _see_through(client: "Client", id: str, file: Path) -> None:
    from stream_bayes.store.link import Link
    from stream_bayes.store.upkeep import read_task

    carry_out(client)
    with Link(client.redis) as link:
        task = read_task(link, client.keys, id)
    if task and task.stage == "refused":
        file.unlink()
        raise StreamBayesError(f"nothing was archived: {task.reason}")
    if not task or task.stage != "done":
        raise StreamBayesError(f"{file} is written, but no worker has removed its campaigns.")


def restore(
    file: Annotated[Path, typer.Argument(help="A file that `archive` wrote.")],
    merge: Annotated[
        bool, typer.Option("--merge", help="Add its campaigns to what is there.")
    ] = False,
    json: Json = False,
    redis: Url = DEFAULT_URL,
    config: ConfigFile = None,
    namespace: Namespace = None,
) -> None:
    """Bring archived campaigns back. An archive counts once, however often it is restored."""
    from stream_bayes.files import archiving

    if not merge:
        raise InputError("an archive is added to what is there, so say --merge.")
    with connected(redis, load(config), namespace) as client:
        manifest, sent = archiving.merge(client.redis, client.keys, file, lambda: carry_out(client))
        carry_out(client)
    if json:
        return print_json({"campaigns": manifest.campaigns, "already_restored": not sent})
    done = f"restored {_campaigns(manifest.campaigns)}." if sent else "already restored."
    print(printable(f"{file}: {done}"))
    return None


def _campaigns(names: list[str]) -> str:
    return f"{len(names):,} campaign{'s' * (len(names) != 1)}"
