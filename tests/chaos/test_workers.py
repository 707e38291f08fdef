"""Workers that die, freeze, join and leave."""

import signal
from collections import Counter

from proxy import LossyProxy
from servers import single

from chaos import seeded, size


def kill_or_freeze(trial, kills, freezes):
    """Each fault strikes a lease holder: most while it counts, and some while it loads."""
    random, fleet = trial.random, trial.fleet
    for fault in random.sample(["kills"] * kills + ["freezes"] * freezes, kills + freezes):
        partition = random.randrange(len(trial.layout.prefixes))
        trial.wait_for(lambda p=partition: trial.holder(p))
        if random.random() < 0.6:
            trial.wait_for_progress(partition)
        trial.linger(0.1)
        victim = trial.wait_for(lambda p=partition: trial.holder(p))
        if fault == "kills":
            fleet.replace(victim)
        else:
            with fleet.frozen(victim):
                trial.wait_for(lambda v=victim: not {None, v} & set(trial.holders()))
                trial.wait_for_progress()
        trial.figures[fault] += 1
        if fault == "kills" and trial.figures[fault] % 10 == 0:
            wait_for_a_checkpoint(trial, partition)


def wait_for_a_checkpoint(trial, partition):
    """At this rate of faults, none would otherwise be finished."""
    state = f"{trial.layout.prefixes[partition]}:state"
    before = trial.redis(state).hget(state, "trimmed")
    trial.wait_for(lambda: trial.redis(state).hget(state, "trimmed") != before)


def wait_for_even_shares(trial):
    def are_even():
        shares = Counter(trial.holders())
        held = [shares[worker] for worker in trial.fleet.workers]
        return not shares[None] and max(held) - min(held) <= 1

    trial.wait_for(are_even)


def test_counts_are_exact_through_kills_freezes_and_lost_replies(under_load):
    losses, losing = seeded("losses"), True

    def loses(request):
        return losing and b"EVAL" in request and losses.random() < 0.01

    with (
        single() as server,
        LossyProxy(server.url, loses) as proxy,
        under_load(server, lease="200ms", proxy=proxy) as trial,
    ):
        kill_or_freeze(trial, kills=size(50, 1000), freezes=size(10, 50))
        losing = False
        trial.figures.update(proxy.faults)
        assert proxy.lost >= 5
        assert server.redis.keys("sb:shard:*")


def test_partitions_are_exact_and_evenly_shared_as_workers_die_join_and_leave(under_load):
    with single() as server, under_load(server, lease="300ms", partitions=6) as trial:
        wait_for_even_shares(trial)
        kill_or_freeze(trial, kills=size(8, 100), freezes=size(2, 20))
        wait_for_even_shares(trial)
        for leaving in (signal.SIGTERM, signal.SIGKILL):
            trial.fleet.end(trial.wait_for(trial.holder), leaving)
            wait_for_even_shares(trial)
        for _ in range(3):
            trial.fleet.start()
            wait_for_even_shares(trial)
        trial.wait_for_progress()
