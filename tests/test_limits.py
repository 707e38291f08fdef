"""Past a limit a message is rejected and the worker goes on. No bytes can do worse than that."""

import json
from random import Random

import numpy as np
import pyarrow as pa
import pytest
from support import EFFORT, FORMS, add, arrow, count, entries, event, ledger, rate, reasons, toml

from stream_bayes import Client, Worker

GOOD = event("c", "impression")
MEGABYTE = 1 << 20


def long_words():
    indices = pa.array(np.zeros(100_000, np.int8))
    return pa.table({"campaign": pa.DictionaryArray.from_arrays(indices, ["x" * MEGABYTE])})


def deep_lists():
    kind = pa.int8()
    for _ in range(60):
        kind = pa.list_(kind)
    return pa.table({"campaign": pa.nulls(1, kind)})


OVERSIZED = {
    "the limit is 16 MB": lambda: b" " * (16 * MEGABYTE) + b"{}",
    "limit of 1,000,000 messages": lambda: b"{}\n" * 1_000_001,
    "nested more than 64": lambda: b'{"a":' + b"[" * MEGABYTE,
    "expands beyond the limit": lambda: arrow(
        pa.table({"campaign": ["x" * (100 * MEGABYTE)]}), compression="zstd"
    ),
    "is Arrow that expands": lambda: arrow(long_words()),
    "has 2,000,000,000 rows": lambda: arrow(pa.table({"campaign": pa.nulls(2_000_000_000)})),
    "has 2001 columns": lambda: arrow(pa.table({str(n): [1] for n in range(2001)})),
    "campaign is missing": lambda: arrow(deep_lists()),
}


@pytest.mark.parametrize("reason", OVERSIZED)
def test_an_oversized_payload_is_one_rejected_message(real, reason):
    add(real, [GOOD] * 20)
    real.xadd("sb:events", {"data": OVERSIZED[reason]()})
    count(real, [GOOD])
    assert reason in reasons(real)[0]
    assert ledger(real) == {"applied": 21, "rejected": 1}


def test_many_payloads_that_each_expand_are_taken_a_few_at_a_time(real):
    table = pa.table({"campaign": ["c"] * 900_000, "event": ["impression"] * 900_000})
    payload = arrow(table, compression="zstd")
    for _ in range(12):
        real.xadd("sb:events", {"data": payload})
    Worker(real).drain()
    assert rate(real, "ctr:c") == (0, 12 * 900_000)


@pytest.mark.parametrize(
    ("key", "field"), [("campaigns", "campaign"), ("variants", "variant"), ("event_names", "event")]
)
@pytest.mark.parametrize("form", ["flat", "lines"])
def test_new_names_past_a_limit_wait_until_it_is_raised(redis, key, field, form):
    events = [GOOD | {field: name} for name in "abacbd"]
    count(redis, events[:1], toml(f"limits.{key} = 2"))
    count(redis, events[1:], form=form)
    assert reasons(redis) == [
        f'{field} is "{name}"; it is new, and limits.{key} (2) has been reached' for name in "cd"
    ]
    Client(redis).replay_rejected()
    Worker(redis, toml(f"limits.{key} = 4")).drain()
    assert ledger(redis) == {"applied": 6}


def test_the_largest_numbers_leave_every_tally_finite(fake):
    config = toml('metrics.ctr = {}\nmetrics.w = { model = "gamma-exponential", values = "wait" }')
    events = [
        GOOD | {"count": 1e18},
        event("c", "click", count=1e18),
        event("c", "wait", value=1e100),
    ]
    count(fake, [*events, event("c", "wait", value=0)] * 50, config)
    for name in config.metrics:
        belief = Client(fake).posterior("c", name)
        assert 0 < belief.ci_low <= belief.mean <= belief.ci_high <= 1


_SPLICES = [b"", b"\0", b"\xff", b'"', b"\\", b"\n", b"\r\n", b",", b"[", b"]", b"{", b"}", b"*"]
_SPLICES += [b"\\ud800", b"1e999", b"-", b"null", b"\xff\xff\xff\x7f", b"\xff\xff\xff\xff"]
_ODD_VALUES = [None, "", " ", 0, -1, 2**64, 1e308, "1e-400", True, [], {}, [["x"]], "\0", "é" * 200]
_ODD_VALUES += ["0000-00-00", "9999-12-31T23:59:59-23:59", "0001-01-01T00:00+01:00", "\ud800"]


def mangled(random, data):
    for _ in range(random.choice([0, 1, 1, 2, 8])):
        at = random.randrange(len(data) + 1)
        splice = random.choice([*_SPLICES, random.randbytes(random.choice([1, 1, 4]))])
        data = data[:at] + splice + data[at + random.choice([0, len(splice), len(splice), 9]) :]
    return data


def fuzzed_entry(random):
    whole = GOOD | {"variant": "A", "id": random.randrange(50), "user": "u", "ts": 1.7e9, "bot": 0}
    whole |= random.choice([{"count": 2}, {"value": 1.5}, {"exposure": 3}, {"bot": 1}])
    form = random.choice([*FORMS, "arrow", "odd", "typed"])
    if form == "odd":
        return {"data": json.dumps(whole | {random.choice([*whole]): random.choice(_ODD_VALUES)})}
    if form == "typed":
        columns = {name: [value] * 3 for name, value in whole.items()}
        kind = random.choice(
            [pa.timestamp("ms", "UTC"), pa.duration("s"), pa.uint64(), pa.date64()]
        )
        columns[random.choice([*whole])] = random.choice(
            [
                pa.array([0, random.randrange(1 << 63), None]).view(kind),
                pa.array(["a", None, "a"]).dictionary_encode(),
                pa.array(["a" * 20] * 3, pa.string_view()),
                pa.array([[{"a": "x"}], None, []]),
                pa.array([b"\xff", b"", None]),
                pa.array([True, False, None]),
            ]
        )
        compression = random.choice([None, None, "zstd"])
        return {"data": mangled(random, arrow(pa.table(columns), compression=compression))}
    fields = entries([whole] * 3, form)[0]
    name = random.choice([*fields])
    value = fields.pop(name)
    key = mangled(random, name.encode()) if random.random() < 0.1 else name
    return fields | {key: mangled(random, value if isinstance(value, bytes) else value.encode())}


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(4 * EFFORT))
def test_any_bytes_are_applied_duplicate_filtered_or_rejected(real, seed):
    random = Random(seed)
    config = toml('[sources.s]\nstream = "sb:events"\ndrop = { field = "bot", equals = 1 }')
    for _ in range(500):
        real.xadd("sb:events", fuzzed_entry(random))
        real.xadd("sb:events", event("witness", "click"))
    Worker(real, config).drain()
    before = ledger(real)
    assert before.keys() == {"applied", "duplicates", "filtered", "rejected"}
    assert rate(real, "ctr:witness") == (500, 0)
    assert len(reasons(real)) == before["rejected"]
    Client(real).replay_rejected()
    Worker(real).drain()
    assert sum(ledger(real).values()) == sum(before.values())
