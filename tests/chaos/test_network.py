"""Connections that fail, for the workers and the producer alike."""

from contextlib import suppress

from proxy import Fault, LossyProxy
from servers import single

from chaos import seeded, size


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
            trial.wait_for_progress()
            trial.linger(0.1)
            cut = server.redis.client_kill_filter(_type="normal", user="default")
            assert cut
            trial.figures["connections closed by Redis"] += cut
            trial.wait_for_progress()
        assert set(proxy.faults) == set(Fault)
        trial.figures.update(proxy.faults)
