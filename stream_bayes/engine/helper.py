"""Threads for long work, which leave the loop free to keep its lease."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import ParamSpec, TypeVar

from stream_bayes.store.lease import Lease

P = ParamSpec("P")
T = TypeVar("T")


class Helper(ThreadPoolExecutor):
    def __init__(self, lease: Lease) -> None:
        # One for the batch in hand, one to read the next, and one for a checkpoint.
        super().__init__(max_workers=3, thread_name_prefix="stream-bayes")
        self._lease = lease

    def result(self, future: Future[T]) -> T:
        """Wait for it. If the lease lapsed meanwhile, one slow batch would defeat every worker."""
        while not wait([future], timeout=self._lease.seconds / 6).done:
            self._lease.keep()
        self._lease.keep()
        return future.result()

    def compute(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return self.result(self.submit(function, *args, **kwargs))
