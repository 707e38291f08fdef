"""Holding off the cycle collector while many short-lived objects are made."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def no_garbage_collection() -> Iterator[None]:
    """Replies and parsed messages hold no cycles, and a search takes as long as making them."""
    # Only the thread that switched it off switches it on, so threads cannot leave it off.
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
