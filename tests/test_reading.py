"""The fast ways of reading give exactly what the plain ways give."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import add, event, ledger, rate

from stream_bayes import Worker
from stream_bayes.events.times import microseconds
from stream_bayes.store import pages, reader, unpacking

pytestmark = pytest.mark.soak

_PROTOCOL = [b"\r\n", b"\n", b"$", b"*", b"*2", b"$1", b"$3\r\n1-1", b"1", b"", b"\r\n*2\r\n"]
_PROTOCOL += [b"campaign", b"campaigns"]
_TRICKY = st.lists(st.sampled_from(_PROTOCOL) | st.binary(max_size=3), max_size=5).map(b"".join)


def bulk(text):
    return b"$%d\r\n%b\r\n" % (len(text), text)


def rows_of(values):
    fields = st.lists(st.tuples(values, values), min_size=1, max_size=3)
    flat = fields.map(lambda pairs: [item for pair in pairs for item in pair])
    return st.lists(flat, min_size=1, max_size=20)


def reply_for(rows):
    parts = (
        b"*2\r\n%b*%d\r\n%b" % (bulk(b"%d-0" % n), len(items), b"".join(map(bulk, items)))
        for n, items in enumerate(rows)
    )
    return b"*%d\r\n%b" % (len(rows), b"".join(parts))


@given(rows=rows_of(_TRICKY))
def test_values_that_look_like_the_protocol_are_read_as_values(rows):
    entries = pages.read_page(memoryview(reply_for(rows) + b":0\r\n")).entries()
    assert entries.rows(np.arange(len(entries))) == [(b"%d-0" % n, r) for n, r in enumerate(rows)]


@given(rows=rows_of(_TRICKY.map(lambda value: value.replace(b"*", b""))))
def test_ordinary_values_take_the_fast_way(rows):
    entries = unpacking.unpack(memoryview(reply_for(rows)), len(rows))
    assert [items for _, items in entries.rows(np.arange(len(rows)))] == rows


def test_a_backlog_with_a_false_last_id_in_every_entry_is_read_whole(real):
    lie = "\r\n*2\r\n$15\r\n9999999999999-0\r\n*2\r\n"
    add(real, [event("c", "impression", note=lie)] * 8000)
    Worker(real).drain()
    assert (rate(real, "ctr:c"), ledger(real)) == ((0, 8000), {"applied": 8000})


def test_a_backlog_of_many_batches_is_read_whole(real, monkeypatch):
    monkeypatch.setattr(reader, "_BATCH_ENTRIES", 3000)
    for form in ("flat", "arrow", "flat", "lines", "object"):
        add(real, [event("c", "impression"), event("c", "click", count=0.5)] * 4000, form)
    Worker(real).drain()
    assert (rate(real, "ctr:c"), ledger(real)) == ((10_000, 20_000), {"applied": 40_000})


_ZONES = st.none() | st.integers(-14 * 60, 14 * 60).map(lambda m: timezone(timedelta(minutes=m)))
_MOMENTS = st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1), timezones=_ZONES)


@given(moments=st.lists(_MOMENTS, min_size=1, max_size=4), between=st.sampled_from("T "))
def test_a_time_is_the_same_alone_and_among_others(moments, between):
    epoch, step = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
    expected = [(each.replace(tzinfo=each.tzinfo or UTC) - epoch) // step for each in moments]
    texts = [each.isoformat(between) for each in moments]
    assert microseconds(pl.Series(texts)).to_list() == expected
    assert microseconds(pl.Series([*texts, "x", "1"])).to_list() == [*expected, None, 1_000_000]
