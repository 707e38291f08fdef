"""Exactly once, with real processes on a real server. Expected counts are the generator's own."""

import signal
import subprocess
import sys
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from random import Random
from threading import Event

import pytest
from proxy import LossyProxy
from scipy.stats import beta
from support import EFFORT, FORMS, ROOT, add, all_hashes, event, ledger, wait_for

from stream_bayes import Client

pytestmark = pytest.mark.soak

KILLS, FREEZES, LEASE = 50 * EFFORT, 10 * EFFORT, 0.2
# The deployed program, with a log so short that kills also land in the middle of checkpoints.
WORKER = f"""
import runpy
from stream_bayes.engine import checkpointer
checkpointer.SMALLEST_LOG_BYTES, checkpointer._STEP_BYTES = 30_000, 10_000
runpy.run_path({str(ROOT / "workers" / "posterior_worker.py")!r}, run_name="__main__")
"""


class Traffic:
    """Events in every form, some of them bad, and a fifth of those with ids sent again."""

    def __init__(self, redis):
        self.redis, self.random = redis, Random(1)
        self.counts, self.users, self.ledger = Counter(), set(), Counter()
        self.recent, self.over = deque(maxlen=20_000), Event()

    def run(self):
        while not self.over.wait(0.004):
            add(self.redis, [self._next() for _ in range(20)], self.random.choice(FORMS))

    def _next(self):
        random = self.random
        if self.recent and random.random() < 0.2:
            self.ledger["duplicates"] += 1
            return random.choice(self.recent)
        name = random.choice(["impression"] * 4 + ["click"])
        made = event(f"c{random.randrange(40)}", name, variant=random.choice("AB"))
        if random.random() < 0.01:
            self.ledger["rejected"] += 1
            return made | {"count": -1}
        self.ledger["applied"] += 1
        made |= {"count": random.randint(1, 3), "user": random.randrange(3000)}
        # Of any age, so that checkpoints merge buckets of every length.
        made["ts"] = round(time.time() - 10 ** random.uniform(0, 7.7))
        for arm in (made["campaign"], "{campaign}:{variant}".format(**made)):
            self.counts[f"ctr:{arm}", name] += made["count"]
            self.counts[f"unique_ctr:{arm}", name] += (arm, name, made["user"]) not in self.users
            self.users.add((arm, name, made["user"]))
        if random.random() < 0.5:
            made["id"] = self.ledger["applied"]
            self.recent.append(made)
        return made


class Fleet:
    def __init__(self, redis, url, folder):
        self.redis, self.url, self.log = redis, url, folder / "workers.log"
        self.config = folder / "config.toml"
        self.config.write_text(f'worker.lease = "{LEASE}s"')
        self.workers = {}

    def start(self):
        command = [sys.executable, "-c", WORKER, "--redis", self.url, "--config", self.config]
        with self.log.open("a") as log:
            process = subprocess.Popen(command, stderr=log)
        self.workers[process.pid] = process

    def holder(self):
        owner = self.redis.get("sb:lease")
        return owner and self.workers.get(int(owner.split(b":")[-2]))

    def kill(self, process):
        self.workers.pop(process.pid).kill()
        process.wait()

    def freeze_past_the_lease(self, process):
        process.send_signal(signal.SIGSTOP)
        wait_for(lambda: self.holder() not in (None, process))
        applied = Client(self.redis).status().applied
        wait_for(lambda: Client(self.redis).status().applied > applied)
        process.send_signal(signal.SIGCONT)


@contextmanager
def three_workers(redis, url, folder):
    fleet = Fleet(redis, url, folder)
    try:
        for _ in range(3):
            fleet.start()
        yield fleet
    finally:
        for process in list(fleet.workers.values()):
            fleet.kill(process)


def test_counts_are_exact_through_kills_freezes_and_lost_replies(real, url, tmp_path):
    random, losses, traffic = Random(2), Random(3), Traffic(real)

    def loses(request):
        return not traffic.over.is_set() and b"EVAL" in request and losses.random() < 0.01

    with (
        LossyProxy(url, loses) as proxy,
        three_workers(real, proxy.url, tmp_path) as fleet,
        ThreadPoolExecutor(1) as background,
    ):
        sending = background.submit(traffic.run)
        try:
            for fault in random.sample(["kill"] * KILLS + ["freeze"] * FREEZES, KILLS + FREEZES):
                holder = wait_for(fleet.holder)
                time.sleep(random.uniform(0, 0.6))
                if fault == "freeze":
                    fleet.freeze_past_the_lease(holder)
                else:
                    fleet.kill(holder)
                    fleet.start()
        finally:
            traffic.over.set()
        sending.result()
        wait_for(lambda: not Client(real).status().backlog)
        assert ledger(real) == traffic.ledger
        # No fresh worker is started: those that lived through it must put every hash right.
        wait_for(lambda: published_counts(real) == +traffic.counts)
        assert all(process.poll() is None for process in fleet.workers.values())
    for fields in all_hashes(real).values():
        failures = max(fields["trials"] - fields["successes"], 0)
        belief = beta(1 + fields["successes"], 1 + failures)
        assert [fields["mean"], fields["ci_low"]] == pytest.approx(
            [belief.mean(), belief.ppf(0.025)]
        )
    assert len(Client(real).rejected(10**6)) == traffic.ledger["rejected"]
    for campaign in Client(real).campaigns("ctr"):
        periods = Client(real).history(campaign, "ctr", every="5m")
        trials = sum(period.posterior.trials for period in periods)
        assert trials == traffic.counts[f"ctr:{campaign}", "impression"]
    assert proxy.lost >= 5
    assert real.keys("sb:shard:*")
    assert "Traceback" not in fleet.log.read_text()
    print(dict(traffic.ledger), f"{KILLS} kills, {FREEZES} freezes, {proxy.lost} lost replies")


def published_counts(redis):
    sides = {"impression": "trials", "click": "successes"}
    hashes = all_hashes(redis).items()
    return +Counter(
        {(key, name): each[side] for key, each in hashes for name, side in sides.items()}
    )
