"""`demo`."""

from typing import Annotated

import typer

from stream_bayes.cli.options import Json, Port, Target


def demo(
    target: Target,
    seconds: Annotated[
        float | None,
        typer.Option(min=0, metavar="N", help="End after this long.  [default: at Ctrl-C]"),
    ] = None,
    port: Port = 0,
    json: Json = False,
) -> None:
    """Watch simulated campaigns converge on their true rates, here and in the dashboard.

    The real worker runs on a throwaway server, so --redis and --config are not used.
    """
    from stream_bayes.cli.simulation import simulate

    simulate(seconds, port, as_json=json)
