"""Finding values in nested messages by paths such as `context.campaign.name` or `tags[0]`."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat
from typing import Any

from stream_bayes.events.json_text import parse
from stream_bayes.events.limits import Unreadable

_INDEX = re.compile(r"\[(\d+)\]")
_NOTHING: dict[str, Any] = {}


@dataclass(frozen=True)
class Conflict:
    """Stands for a field that a message gives twice, with different values."""

    one: object
    other: object


def normal(name: str) -> str:
    """A name or path as it is compared.

    >>> normal(" Tags[0] ")
    'tags.0'
    """
    name = name.strip().lower()
    return _INDEX.sub(r".\1", name) if "[" in name else name


def below(name: str, paths: Collection[str]) -> list[str]:
    """What is left of each path that goes down through `name`."""
    return [path[len(name) + 1 :] for path in paths if path.startswith(name + ".")]


def leads_to(name: str, paths: Collection[str]) -> bool:
    return name in paths or bool(below(name, paths))


def pick(values: list[Any], paths: Collection[str]) -> Iterator[tuple[str, list[Any]]]:
    """Each path that any value has, with what every value holds there.

    A key may itself hold dots, so a path can be found in more than one way.

    >>> list(pick([{"A": {"b": 1}}, {"A": '{"b": 2}'}, None], ["a.b"]))
    [('a.b', [1, 2, None])]
    """
    objects = values if set(map(type, values)) == {dict} else [_opened(each) for each in values]
    heads = _heads(frozenset(paths))
    names = {key: name for key in set().union(*objects) if (name := normal(key)) in heads}
    if len(set(names.values())) < len(names):
        objects = [_respelt(each, names) for each in objects]
        names = {name: name for name in names.values()}
    for key, name in sorted(names.items()):
        yield from descend(name, list(map(dict.get, objects, repeat(key))), paths)


def descend(
    name: str, values: list[Any], paths: Collection[str]
) -> Iterator[tuple[str, list[Any]]]:
    """The paths that end at, or go down through, the field `name`."""
    if name in paths:
        yield name, values
    if deeper := below(name, paths):
        yield from ((f"{name}.{path}", found) for path, found in pick(values, deeper))


@lru_cache
def _heads(paths: frozenset[str]) -> set[str]:
    return {path[:at] for path in paths for at, mark in enumerate(path + ".") if mark == "."}


def _opened(value: object) -> dict[str, Any]:
    if isinstance(value, str | bytes):
        with suppress(Unreadable):
            value = parse(value.encode() if isinstance(value, str) else value)
    if isinstance(value, list):
        return {str(index): item for index, item in enumerate(value)}
    return value if isinstance(value, dict) else _NOTHING


def _respelt(fields: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in fields.items():
        if key in names and value is not None:
            earlier = result.setdefault(names[key], value)
            if earlier != value:
                result[names[key]] = Conflict(earlier, value)
    return result
