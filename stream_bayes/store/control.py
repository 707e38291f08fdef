"""Commands for the lease holder. They travel on a stream and are committed like any batch."""

import msgspec

from stream_bayes.store.keys import Keys
from stream_bayes.store.link import Link

_COMMANDS_KEPT = 1000


class Replay(msgspec.Struct, tag="replay"):
    """Run the rejected batches, up to the one with this id, through the configuration."""

    through: str


class Drop(msgspec.Struct, tag="drop"):
    """Forget the rejected batches, up to the one with this id."""

    through: str


Command = Replay | Drop


def issue(link: Link, keys: Keys, command: Command) -> None:
    link.call(
        "XADD", keys.control, "MAXLEN", _COMMANDS_KEPT, "*", "command", msgspec.json.encode(command)
    )


def parse(text: bytes) -> Command | None:
    try:
        command: Command = msgspec.json.decode(text, type=Command)
    except msgspec.DecodeError:
        return None
    return command
