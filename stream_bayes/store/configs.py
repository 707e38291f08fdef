"""The configuration that all workers and readers of a namespace follow."""

import json
from hashlib import sha256
from typing import NamedTuple

from stream_bayes.config import Config
from stream_bayes.store.keys import Keys
from stream_bayes.store.link import Link


class Revision(NamedTuple):
    config: Config
    name: str


def store_config(link: Link, keys: Keys, config: Config, *, replace: bool = True) -> None:
    text = config.as_json()
    name = sha256(text.encode()).hexdigest()[:16]
    link.run("configure", [keys.config], [text, name, int(replace)])


def load_config(link: Link, keys: Keys, known: Revision | None = None) -> Revision | None:
    text, name = link.call("HMGET", keys.config, "json", "revision")
    if text is None:
        return None
    if known and known.name == name.decode():
        return known
    return Revision(Config.of(json.loads(text), origin="the stored configuration"), name.decode())
