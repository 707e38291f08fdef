"""A server that comes back with all that it had, with some of it, or with nothing."""

import os

from servers import single

from chaos import size

# A rewrite that was under way at a kill would go on as a process of its own.
DURABLE = ("appendonly yes", "auto-aof-rewrite-percentage 0")


def crash(trial, meanwhile=lambda: None):
    server, failed = trial.servers, trial.traffic.failed
    run = server.redis.info("server")["run_id"]
    trial.linger(0.5)
    server.kill()
    meanwhile()
    trial.wait_for(lambda: trial.traffic.failed > failed)
    trial.linger(0.3)
    server.start()
    assert server.redis.info("server")["run_id"] != run
    trial.figures["restarts"] += 1
    trial.wait_for_progress()


def rewrite_the_file(trial):
    def is_over():
        info = trial.servers.redis.info("persistence")
        return not info["aof_rewrite_in_progress"] and not info["aof_rewrite_scheduled"]

    trial.servers.redis.bgrewriteaof()
    trial.wait_for(is_over)


def test_nothing_is_lost_when_redis_restarts_from_its_append_only_file(under_load):
    with single(*DURABLE, "appendfsync always") as server, under_load(server) as trial:
        for turn in range(size(2, 20)):
            if turn % 2:
                rewrite_the_file(trial)
            crash(trial)


def test_counts_roll_back_with_the_entries_when_the_file_has_lost_its_end(under_load):
    """As after a power cut. The workers remember commits that the server no longer has."""
    with single(*DURABLE) as server, under_load(server, forgetful=True) as trial:
        (file,) = server.folder.glob("*/*.incr.aof")
        for _ in range(size(2, 20)):
            start = file.stat().st_size
            trial.wait_for_progress()
            kept = trial.random.randint(start, file.stat().st_size)
            trial.wait_for_progress()
            crash(trial, lambda kept=kept: os.truncate(file, kept))
    assert trial.forgotten


def test_workers_count_from_nothing_when_redis_restarts_empty(under_load):
    with single() as server, under_load(server, forgetful=True) as trial:
        for _ in range(size(2, 10)):
            earlier = set(trial.traffic.acknowledged)
            crash(trial)
            # Each time, as the next restart would wipe out a mistake.
            trial.audit()
            assert trial.forgotten >= earlier > set()
            assert trial.client.config().worker.lease == 1


def test_counts_are_exact_when_the_scripts_are_flushed(under_load):
    with single() as server, under_load(server) as trial:
        for _ in range(size(10, 200)):
            trial.wait_for_progress()
            trial.linger(0.05)
            flush = server.redis.pipeline().info("memory").script_flush().info("memory")
            before, _, after = flush.execute()
            assert before["number_of_cached_scripts"] > after["number_of_cached_scripts"] == 0
            trial.figures["flushes"] += 1
        trial.wait_for_progress()
