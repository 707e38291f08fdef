"""The fault suite: real workers and servers, under load, against a count of what Redis retained.

The seed fixes the events and the faults. Where each fault lands is up to the scheduler.
"""

import os
from random import Random

import pytest

pytest.register_assert_rewrite("chaos.fleet", "chaos.trial")

SEED = os.environ.get("STREAM_BAYES_CHAOS_SEED") or "1"


def size(short, full):
    return full if os.environ.get("STREAM_BAYES_CHAOS") == "full" else short


def seeded(purpose):
    return Random(f"{SEED}:{purpose}")
