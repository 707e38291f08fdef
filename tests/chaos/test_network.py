"""Connections that fail, for the workers and the producer alike."""

import time
from contextlib import closing, suppress

from proxy import DELAY, Fault, LossyProxy
from servers import single
from support import add, event, ledger, read_hash, wait_for

from chaos import seeded, size
from chaos.fleet import Fleet


def test_counts_are_exact_through_cut_connections_and_dropped_replies(under_load):
    random, due = seeded("network"), []

    def loses(request):
        # Commits are few among the requests, and are where a repeat would do harm.
        if random.random() < (0.3 if b"tallies" in request else 0.01):
            with suppress(IndexError):
                return due.pop()
        return None

    with (
        single() as server,
        LossyProxy(server.url, loses) as proxy,
        under_load(server, proxy=proxy) as trial,
    ):
        for _ in range(size(4, 60)):
            due.extend(trial.random.sample(list(Fault), len(Fault)))
            trial.wait_for(lambda: not due)
            # Or the late request would be cut off with the rest.
            time.sleep(DELAY)
            trial.wait_for_progress()
            trial.linger(0.1)
            cut = server.redis.client_kill_filter(_type="normal", user="default")
            assert cut
            trial.figures["connections closed by Redis"] += cut
            trial.wait_for_progress()
        assert set(proxy.faults) == set(Fault)
        trial.figures.update(proxy.faults)


def test_a_worker_that_has_reached_redis_outlives_a_lost_reply_while_it_starts(nursery, tmp_path):
    with (
        single() as server,
        LossyProxy(server.url, lambda request: b"EVAL" in request and not proxy.lost) as proxy,
        closing(Fleet(nursery, proxy.url, tmp_path, config="")) as fleet,
    ):
        add(server.redis, [event("c", "click")])
        fleet.start()
        wait_for(lambda: fleet.check_alive() or read_hash(server.redis, "ctr:c"))
        assert (proxy.lost, ledger(server.redis)) == (1, {"applied": 1})
