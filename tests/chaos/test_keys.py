"""Keys that someone else deletes or overwrites."""

import json

from servers import single

from chaos import size

STREAM = "sb:events"
HARMS = [
    None,
    ("SET", "x"),
    ("RPUSH", "x"),
    ("SADD", "x"),
    ("ZADD", 1, "x"),
    ("XADD", "*", "x", 1),
    ("HSET", "trials", -1),
]


def spoil(trial, pattern, harms):
    redis = trial.servers.redis
    keys = sorted(redis.keys(pattern))
    for key, harm in zip(trial.random.sample(keys, len(harms)), harms, strict=True):
        both = redis.pipeline().delete(key)
        if harm:
            both.execute_command(harm[0], key, *harm[1:])
        assert both.execute()[0] == 1
        trial.figures["keys overwritten" if harm else "keys deleted"] += 1


def test_hashes_that_are_deleted_or_overwritten_come_back(under_load):
    with single() as server, under_load(server) as trial:
        for _ in range(size(10, 150)):
            trial.wait_for_progress()
            spoil(trial, "sb:posterior:*", HARMS)
            spoil(trial, "sb:index:*", [trial.random.choice(HARMS[:4])])
            trial.wait_for(lambda: server.redis.exists("sb:index:ctr", "sb:index:unique_ctr") == 2)
        # With no further event to prompt it, only the sweep can mend these.
        trial.traffic.stop()
        trial.audit()
        spoil(trial, "sb:posterior:*", HARMS * 3)
        spoil(trial, "sb:index:*", HARMS[:2])


def delete_stream(trial):
    """What had been committed at that instant must count once, and the rest not at all."""
    both = trial.servers.redis.pipeline().xrange(STREAM).hget("sb:state", "progress").delete(STREAM)
    entries, progress, deleted = both.execute()
    assert deleted
    cursor = order(json.loads(progress)["cursors"][STREAM]["entry"])
    for entry, fields in entries:
        if order(entry.decode()) <= cursor:
            trial.removed[STREAM][entry] = fields
        else:
            trial.deleted_unread.add((STREAM, entry))
    trial.figures["deletions"] += 1


def order(entry):
    return tuple(map(int, entry.split("-")))


def test_nothing_is_lost_when_a_stream_is_deleted_once_read_and_made_anew(under_load):
    with single() as server, under_load(server) as trial:
        for turn in range(size(4, 30)):
            with trial.traffic.paused():
                trial.wait_for(lambda: not trial.client.status().backlog)
                added = server.redis.xinfo_stream(STREAM)["entries-added"]
                # If they sleep until the new stream is the longer, workers see no sign of it.
                asleep = trial.fleet.workers if turn % 4 == 1 else []
                trial.fleet.freeze(*asleep)
                delete_stream(trial)
            trial.wait_for_more(added + 1 if asleep else trial.random.randint(1, 100))
            trial.fleet.thaw(*asleep)
            trial.wait_for_progress()
        assert not trial.deleted_unread


def test_a_stream_deleted_in_mid_flow_takes_only_its_unread_entries_with_it(under_load):
    with single() as server, under_load(server) as trial:
        for turn in range(size(6, 100)):
            trial.linger(0.3)
            asleep = [] if turn % 2 else trial.fleet.workers
            with trial.fleet.frozen(*asleep):
                trial.wait_for_more(10)
                delete_stream(trial)
            trial.wait_for_progress()
        assert trial.deleted_unread
        trial.figures["entries deleted unread"] = len(trial.deleted_unread)
        trial.audit()
        trial.figures["of them reported lost"] = trial.client.status().lost
