"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import sys
from collections.abc import Callable, Sequence
from io import TextIOWrapper

import typer

from stream_bayes.cli import (
    alerts,
    archiving,
    backups,
    checking,
    deciding,
    demo,
    files,
    plotting,
    reading,
    rejected,
    retracting,
    sending,
    serving,
    status,
    working,
)
from stream_bayes.cli.groups import flattened
from stream_bayes.cli.output import complain
from stream_bayes.errors import StreamBayesError


def _commands(about: str, commands: dict[str, Callable[..., None]]) -> typer.Typer:
    group = typer.Typer(
        help=about,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for name, command in commands.items():
        group.command(name)(flattened(command))
    return group


app = _commands(
    "Exact Bayesian posteriors from Redis streams, with every event counted once.",
    {
        "demo": demo.demo,
        "worker": working.worker,
        "serve": serving.serve,
        "up": serving.up,
        "send": sending.send,
        "show": reading.show,
        "top": deciding.top,
        "compare": deciding.compare,
        "plot": plotting.plot,
        "status": status.status,
        "alerts": alerts.alerts,
        "forward": working.forward,
        "import": files.import_files,
        "analyze": files.analyze,
        "retract": retracting.retract,
        "archive": archiving.archive,
        "backup": backups.backup,
        "restore": backups.restore,
    },
)
app.add_typer(
    _commands(
        "Messages that could not be counted.",
        {"list": rejected.list_rejected, "replay": rejected.replay, "drop": rejected.drop},
    ),
    name="rejected",
)
app.add_typer(_commands("The configuration.", {"check": checking.check}), name="config")


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        app(arguments, prog_name="stream-bayes")
    except StreamBayesError as error:
        complain(f"stream-bayes: {error}")
        raise SystemExit(1) from None
