"""`alerts`."""

from stream_bayes.cli.options import Json, Newest, Target
from stream_bayes.cli.output import complain, moment, print_json, say


def alerts(
    target: Target,
    limit: Newest = 100,
    json: Json = False,
) -> None:
    """Print the latest alerts."""
    with target.connected() as client:
        found = client.alerts(limit)
    if json:
        return print_json([alert.as_dict() for alert in found])
    for alert in found:
        say(f"{moment(alert.at)}  {alert.kind:<8} {alert.message}")
    return None if found else complain("There are no alerts.")
