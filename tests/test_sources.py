"""Producers' own shapes, mapped by configuration alone. The samples are invented events."""

import json
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from support import ROOT, add, all_hashes, arrow, count, ledger, rate, read_hash, reasons, toml

from stream_bayes import Config, Worker

SAMPLES = ROOT / "tests" / "samples"
EXPECTED = {
    "sendgrid": (
        {"ctr:New Year:A": (2, 3), "unique_ctr:New Year:A": (1, 3)},
        {"applied": 5, "duplicates": 1, "filtered": 2},
    ),
    "mailgun": ({"ctr:new-year:B": (1, 2)}, {"applied": 3}),
    "ses": ({"ctr:new-year": (1, 2)}, {"applied": 3}),
    "segment": (
        {"ctr:Été%3A soldes:blue": (1, 2), "purchases:Été%3A soldes:blue": (1, 1)},
        {"applied": 4, "filtered": 1},
    ),
    "posthog": ({"ctr:new-year:test": (1, 2), "unique_ctr:new-year": (1, 2)}, {"applied": 3}),
    "cloudevents": ({"ctr:9007199254740993": (1, 2)}, {"applied": 3, "duplicates": 1}),
}


def count_sample(redis, name):
    for body in (SAMPLES / f"{name}.jsonl").read_bytes().splitlines():
        redis.xadd(name, {"body": body})
    Worker(redis, Config.load(ROOT / "config" / f"{name}.toml")).drain()


def source(text):
    return toml(f'[sources.s]\nstream = "sb:events"\n{text}')


@pytest.mark.parametrize("name", EXPECTED)
def test_a_providers_webhooks_on_a_stream(redis, name):
    count_sample(redis, name)
    rates, lines = EXPECTED[name]
    assert ({key: rate(redis, key) for key in rates}, ledger(redis)) == (rates, lines)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_providers_webhooks_in_a_file(cli, real, url, name):
    options = {"source": name, "config": ROOT / "config" / f"{name}.toml"}
    analysed = cli("analyze", SAMPLES / f"{name}.jsonl", "--json", **options).json
    cli("import", SAMPLES / f"{name}.jsonl", redis=url, **options)
    cli("worker", "--drain", redis=url, config=options["config"])
    rates = EXPECTED[name][0]
    assert {key: rate(real, key) for key in rates} == rates
    shown = cli("show", "--json", redis=url).json
    assert [each | {"updated_at": 0} for each in analysed] == [
        each | {"updated_at": 0} for each in shown
    ]


def test_an_ses_click_has_its_own_time(fake):
    count_sample(fake, "ses")
    clicked = datetime(2027, 1, 1, 9, 30, tzinfo=UTC).timestamp()
    assert read_hash(fake, "ctr:new-year")["last_event_at"] == clicked


def test_a_segment_purchase_keeps_its_value(fake):
    count_sample(fake, "segment")
    Worker(fake, toml('metrics.m = { model = "gamma-exponential", values = "purchase" }')).drain()
    assert read_hash(fake, "m:Été%3A soldes")["rate"] == 49.9


def test_benthos_debezium_and_wide_rows(redis):
    for agent in ("Mozilla", "LinkScanner", None):
        message = {"campaign": "b", "event": "click", "user_agent": agent}
        redis.xadd("benthos", {"body": json.dumps(message), "kafka_key": "k"})
    for op, key, clicked in [("c", 1, 0), ("c", 2, False), ("u", 1, 1), ("u", 1, 1), ("d", 2, 0)]:
        change = {"op": op, "after": {"id": key, "campaign_id": 7, "clicked": clicked}}
        redis.xadd("db.public.impressions", {"key": "{}", "value": json.dumps(change)})
    row = {"name": "r", "day": "2024-01-15", "impressions": 100, "clicks": 3, "spend": 2.5}
    add(redis, [row, row | {"clicks": None}, row | {"spend": "lots"}], stream="report")
    Worker(redis, Config.load(ROOT / "config" / "pipelines.toml")).drain()
    assert [rate(redis, f"ctr:{name}") for name in "b7r"] == [(2, 0), (1, 2), (3, 200)]
    assert reasons(redis) == ['value (spend) is "lots"; it must be a finite number']
    assert ledger(redis) == {"applied": 7, "duplicates": 1, "filtered": 2, "rejected": 1}


@pytest.mark.parametrize("form", ["flat", "lines", "arrow"])
def test_constants_defaults_and_fall_backs(fake, form):
    config = source("""
        map = { campaign = ["utm", "name"], variant = { join = ["page", "colour"] } }
        set = { event = "impression" }
        defaults = { campaign = "organic", count = 2 }
    """)
    messages = [{"utm": "a", "name": "x"}, {"name": "b", "page": 1, "colour": "red", "count": 5}]
    count(fake, [*messages, {"page": 2}], config, form)
    trials = {key: fields["trials"] for key, fields in all_hashes(fake).items()}
    assert trials == {"ctr:a": 2, "ctr:b": 5, "ctr:b:1 / red": 5, "ctr:organic": 2}


def test_paths_go_into_arrow_structs_lists_and_maps(fake):
    config = source('map = { campaign = "ad.tags[1]", event = "about.kind" }')
    about = pa.array([[("kind", "click")]], pa.map_(pa.string(), pa.string()))
    fake.xadd(
        "sb:events", {"data": arrow(pa.table({"ad": [{"tags": ["x", "c"]}], "about": about}))}
    )
    Worker(fake, config).drain()
    assert rate(fake, "ctr:c") == (1, 0)


def test_parts_of_an_id_do_not_run_together(fake):
    parts = [("a", "bc"), ("ab", "c"), ("a", "bc")]
    messages = [{"campaign": "c", "event": "click", "x": x, "y": y} for x, y in parts]
    count(fake, messages, source('map.id = { join = ["x", "y"] }'))
    assert ledger(fake) == {"applied": 2, "duplicates": 1}


def test_a_wide_row_with_nothing_to_count_is_kept(fake):
    count(fake, [{"campaign": "c", "clicks": 2}], source('count.click = "klicks"'))
    assert reasons(fake) == ["none of klicks has a value, so the message yields no event"]


def test_a_row_with_no_click_can_come_again_beside_one_with_exposure(fake):
    row = {"campaign": "c", "id": 1, "click": 0}
    messages = [{"campaign": "d", "click": 1, "exposure": 2}, row, row | {"click": 1}]
    count(fake, messages, source('count = { impression = true, click = "click" }'))
    assert rate(fake, "ctr:c") == (1, 1)


def test_two_columns_renamed_alike_both_count_under_one_id(fake):
    config = source('count = { a = "a", b = "b" }\nrename = { a = "click", b = "click" }')
    count(fake, [{"campaign": "c", "id": 1, "a": 3, "b": 4}] * 2, config)
    assert (rate(fake, "ctr:c"), ledger(fake)) == ((7, 0), {"applied": 1, "duplicates": 1})


def test_filters_see_whole_arrays_and_a_spare_fall_back_is_not_judged(fake):
    config = source("""
        map.campaign = ["tags[0]", "tags"]
        drop = [{ field = "tags", matches = "internal" }, { field = "tags", missing = true }]
    """)
    tags = [["c", "d"], "c", [], ["c", "x" * 100, "internal"]]
    count(fake, [{"event": "click", "tags": each} for each in tags], config, "lines")
    assert (rate(fake, "ctr:c"), ledger(fake)) == ((2, 0), {"applied": 2, "filtered": 2})


def test_one_bad_item_spoils_no_other(fake):
    good = '{"campaign": "c", "event": "click"}'
    fake.xadd("sb:events", {"data": f'{{"batch": [{good}, {{"x": NaN}}, {good}], "sent": [1]}}'})
    Worker(fake, source('items = "batch"')).drain()
    assert ledger(fake) == {"applied": 2, "rejected": 1}
