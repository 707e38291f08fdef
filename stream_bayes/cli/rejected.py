"""`rejected list`, `rejected replay` and `rejected drop`."""

from typing import TYPE_CHECKING

from stream_bayes.cli.options import Json, Newest, Target, Yes, carry_out, confirm
from stream_bayes.cli.output import complain, counted, moment, print_json, say
from stream_bayes.errors import StreamBayesError

if TYPE_CHECKING:
    from stream_bayes.client import Client

_SHOWN_CHARACTERS = 400


def list_rejected(
    target: Target,
    limit: Newest = 100,
    json: Json = False,
) -> None:
    """Print rejected messages, each with its reason. The user in each is masked."""
    with target.connected() as client:
        messages, waiting = client.rejected(limit), client.status().rejected_waiting
    if json:
        print_json([message.as_dict() for message in messages])
    for message in () if json else messages:
        place = f", message {message.position}" if message.position else ""
        fields = " ".join(f"{name}={text}" for name, text in message.fields.items())
        say(f"{moment(message.arrived_at)}  {message.stream} {message.entry}{place}")
        say(f"  {message.reason}")
        say(f"  {fields[:_SHOWN_CHARACTERS]}{'…' * (len(fields) > _SHOWN_CHARACTERS)}")
    if waiting > len(messages):
        complain(f"The newest {len(messages):,} of {waiting:,}; --limit shows more.")
    elif not messages:
        complain("No rejected message is waiting.")


def replay(target: Target, json: Json = False) -> None:
    """Run rejected messages through the workers' configuration, with their original times."""
    settings = target.config
    with target.connected() as client:
        if settings and settings.as_json() != client.config().as_json():
            raise StreamBayesError(
                f"the workers follow another configuration than {target.config_file}. To put it in"
                f" force, run `stream-bayes worker --drain --config {target.config_file}` first."
            )
        taken, left = _carry_out(client, replay=True)
    if json:
        return print_json({"replayed": taken, "still_rejected": left})
    print(f"Replayed {counted(taken, 'message')}; {left:,} still rejected.")
    return None


def drop(target: Target, yes: Yes = False, json: Json = False) -> None:
    """Delete the rejected messages. The ledger still counts them as rejected."""
    with target.connected() as client:
        if waiting := client.status().rejected_waiting:
            confirm(f"Delete {counted(waiting, 'rejected message')} for good?", given=yes)
        taken, _ = _carry_out(client, replay=False)
    if json:
        return print_json({"dropped": taken})
    print(f"Dropped {counted(taken, 'message')}.")
    return None


def _carry_out(client: "Client", *, replay: bool) -> tuple[int, int]:
    """How many messages were waiting before, and after."""
    before = client.replay_rejected() if replay else client.drop_rejected()
    if before:
        carry_out(client)
    return before, client.status().rejected_waiting
