"""A message that could not be counted."""

import msgspec


class Rejection(msgspec.Struct, array_like=True, gc=False):
    entry: bytes
    """The id of the entry that held it, which is also its time of arrival."""
    position: int | None
    """Its place in a batch, from 1."""
    reason: str
    fields: list[bytes]
    """Names and values of an entry that holds this message alone."""


def stray_reason(home: int) -> str:
    return f"its campaign belongs to partition {home}, where `rejected replay` will send it"
