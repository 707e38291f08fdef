"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import sys
from collections.abc import Sequence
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
    working,
)
from stream_bayes.cli.output import complain
from stream_bayes.errors import StreamBayesError

app = typer.Typer(
    name="stream-bayes",
    help="Exact Bayesian posteriors from Redis streams, with every event counted once.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(demo.demo)
app.command()(working.worker)
app.command()(serving.serve)
app.command()(serving.up)
app.command()(sending.send)
app.command()(reading.show)
app.command()(deciding.top)
app.command()(deciding.compare)
app.command()(plotting.plot)
app.command()(reading.status)
app.command()(alerts.alerts)
app.command()(working.forward)
app.command("import")(files.import_files)
app.command()(files.analyze)
app.command()(retracting.retract)
app.command()(archiving.archive)
app.command()(backups.backup)
app.command()(backups.restore)
app.add_typer(rejected.app, name="rejected")
app.add_typer(checking.app, name="config")


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        app(arguments, prog_name="stream-bayes")
    except StreamBayesError as error:
        complain(f"stream-bayes: {error}")
        raise SystemExit(1) from None
