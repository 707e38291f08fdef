"""What the counts must be, worked out from raw entries in plain Python, without the product."""

import json
from collections import Counter, defaultdict

import pyarrow as pa


class Oracle:
    def __init__(self, layout):
        self._layout, self._tokens, self._ids, self._users = layout, set(), set(), set()
        self.ledger, self.resends = Counter(), Counter()
        self.hashes = defaultdict(Counter)
        """For each posterior key, the count of each event."""

    def count(self, stream, fields):
        messages, token = _messages(fields), fields.get(b"batch")
        self.ledger["received"] += len(messages)
        if token and not _is_new((stream, token), self._tokens):
            self.ledger["duplicates"] += len(messages)
            self.resends["token"] += len(messages)
            return
        for message in messages:
            self.ledger[self._outcome(stream, message)] += 1

    def _outcome(self, stream, message):
        campaign, variant, name = message["campaign"], message["variant"], message["event"]
        amount, user, identity = int(message["count"]), int(message["user"]), message.get("id")
        if amount < 0 or stream != self._layout.stream(campaign):
            return "rejected"
        if identity is not None and not _is_new(
            f"{campaign} {variant} {name} {identity}", self._ids
        ):
            self.resends["id"] += 1
            return "duplicates"
        start = f"{self._layout.prefix(campaign)}:posterior"
        for arm in (campaign, f"{campaign}:{variant}"):
            self.hashes[f"{start}:ctr:{arm}"][name] += amount
            first = _is_new(f"{arm} {name} {user}", self._users)
            self.hashes[f"{start}:unique_ctr:{arm}"][name] += first
        return "applied"


def _is_new(item, seen):
    new = item not in seen
    seen.add(item)
    return new


def _messages(fields):
    data = fields.get(b"data")
    if data is None:
        return [{name.decode(): value.decode() for name, value in fields.items()}]
    if data.startswith(b"["):
        return json.loads(data)
    if data.startswith(b"{"):
        return [json.loads(line) for line in data.splitlines()]
    return pa.ipc.open_stream(data).read_all().to_pylist()
