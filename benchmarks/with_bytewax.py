"""The baseline's job as a Bytewax dataflow, with recovery on. It prints events a second.

Each batch is added up before the keyed step, so that only its campaigns are exchanged.

    python with_bytewax.py redis://127.0.0.1:PORT STREAM BATCH_SIZE
"""

import gc
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import bytewax.operators as op
from baseline import publish
from bytewax.dataflow import Dataflow
from bytewax.inputs import FixedPartitionedSource, StatefulSourcePartition
from bytewax.outputs import DynamicSink, StatelessSinkPartition
from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.run import cli_main
from redis import Redis

server, stream, batch_size = Redis.from_url(sys.argv[1]), sys.argv[2], int(sys.argv[3])


class Cursor(StatefulSourcePartition):
    def __init__(self, cursor):
        self.cursor = cursor or b"0-0"

    def next_batch(self):
        if not (reply := server.xread({stream: self.cursor}, count=batch_size)):
            raise StopIteration
        entries = reply[0][1]
        self.cursor = entries[-1][0]
        return [entries]

    def snapshot(self):
        return self.cursor


class Entries(FixedPartitionedSource):
    def list_parts(self):
        return [stream]

    def build_part(self, step_id, for_part, resume_state):
        return Cursor(resume_state)


def by_campaign(entries):
    """Clicks and impressions, as their ids if they have them and else as counts."""
    found = {}
    if b"id" in entries[0][1]:
        for _, fields in entries:
            if (ids := found.get(fields[b"campaign"])) is None:
                ids = found[fields[b"campaign"]] = [set(), set()]
            ids[fields[b"event"] != b"click"].add(fields[b"id"])
    else:
        for _, fields in entries:
            if (counts := found.get(fields[b"campaign"])) is None:
                counts = found[fields[b"campaign"]] = [0, 0]
            counts[fields[b"event"] != b"click"] += 1
    return [(campaign.decode(), each) for campaign, each in found.items()]


def add(state, more):
    if isinstance(more[0], int):
        state = [state[0] + more[0], state[1] + more[1]] if state else more
        return state, state
    if state:
        state[0] |= more[0]
        state[1] |= more[1]
    state = state or more
    return state, [len(state[0]), len(state[1])]


class Publishing(StatelessSinkPartition):
    """Once a second, as the baseline does."""

    def __init__(self):
        self.touched, self.due = {}, time.monotonic() + 1

    def write_batch(self, items):
        self.touched.update(items)
        if time.monotonic() > self.due:
            self.close()

    def close(self):
        if self.touched:
            publish(server, {name.encode(): each for name, each in self.touched.items()}, b"")
        self.touched, self.due = {}, time.monotonic() + 1


class Hashes(DynamicSink):
    def build(self, step_id, worker_index, worker_count):
        return Publishing()


flow = Dataflow("posteriors")
batches = op.flat_map("by_campaign", op.input("read", flow, Entries()), by_campaign)
op.output("publish", op.stateful_map("add", batches, add), Hashes())

if __name__ == "__main__":
    gc.disable()
    with tempfile.TemporaryDirectory() as folder:
        init_db_dir(Path(folder), 1)
        started = time.perf_counter()
        recovery = RecoveryConfig(Path(folder))
        cli_main(flow, epoch_interval=timedelta(seconds=10), recovery_config=recovery)
        print(round(server.xlen(stream) / (time.perf_counter() - started)))
