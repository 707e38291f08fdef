"""The baseline's job as a FastStream batch subscriber in a group. It prints events a second.

Logging and validation are off, and a parser of its own saves a round trip through JSON.

    python with_faststream.py redis://127.0.0.1:PORT STREAM BATCH_SIZE
"""

import asyncio
import gc
import sys
import time

from baseline import publish
from faststream.redis import RedisBroker, StreamSub
from redis import Redis

url, stream, batch_size = sys.argv[1], sys.argv[2], int(sys.argv[3])
server, broker = Redis.from_url(url), RedisBroker(url, logger=None, apply_types=False)
totals, touched, done = {}, {}, asyncio.Event()
waiting, due = server.xlen(stream), time.monotonic() + 1


async def parse(message, original):
    parsed = await original(message | {"data": []})
    parsed.raw_message = message
    return parsed


async def decode(message):
    return message.raw_message["data"]


batches = StreamSub(
    stream, group="faststream", consumer="one", last_id="0", batch=True, max_records=batch_size
)


@broker.subscriber(stream=batches, parser=parse, decoder=decode)
async def count(entries):
    global waiting, due
    waiting -= len(entries)
    if b"id" in entries[0]:
        ids = [fields[b"id"] for fields in entries]
        seen = server.smismember("baseline-seen", ids)
        server.sadd("baseline-seen", *ids)
        entries = [fields for fields, repeat in zip(entries, seen, strict=True) if not repeat]
    for fields in entries:
        campaign = fields[b"campaign"]
        if (counts := touched.get(campaign)) is None:
            counts = touched[campaign] = totals.setdefault(campaign, [0, 0])
        counts[fields[b"event"] != b"click"] += 1
    if touched and (not waiting or time.monotonic() > due):
        publish(server, touched, b"")
        touched.clear()
        due = time.monotonic() + 1
    if not waiting:
        done.set()


async def main():
    read, started = waiting, time.perf_counter()
    await broker.start()
    await done.wait()
    print(round(read / (time.perf_counter() - started)))
    await broker.stop()


if __name__ == "__main__":
    gc.disable()
    asyncio.run(main())
