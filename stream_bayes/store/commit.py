"""The one atomic write that moves evidence, rejections, ledger and cursors together."""

from dataclasses import dataclass, field
from itertools import chain
from secrets import token_hex

import msgspec

from stream_bayes.store.lease import Lease
from stream_bayes.store.link import Argument
from stream_bayes.store.progress import Cursor, Progress
from stream_bayes.store.rejected import RejectedBatch
from stream_bayes.store.upkeep import Task


@dataclass(frozen=True)
class Commit:
    progress: Progress
    source: str = ""
    """The stream that the batch was read from."""
    last_entry: str = ""
    """The commit is refused if this entry is no longer in the source."""
    previous: Cursor = field(default_factory=Cursor)
    """It is refused too if the source is no longer the stream that this cursor was in."""
    record: dict[str, bytes] = field(default_factory=dict)
    rejected: list[RejectedBatch] = field(default_factory=list)
    keep_rejected_from: str = ""
    task: Task | None = None

    @property
    def size(self) -> int:
        return sum(map(len, self.record.values())) + sum(len(each.packed) for each in self.rejected)

    def write(self, lease: Lease) -> None:
        fence = token_hex(16)
        arguments: list[Argument] = [fence, msgspec.json.encode(self.progress)]
        arguments += [self.last_entry, self.keep_rejected_from]
        arguments += [self.task.id, msgspec.json.encode(self.task)] if self.task else ["", ""]
        arguments += [self.previous.entry, self.previous.added]
        arguments += [f"{self.progress.log}-0", 2 * len(self.record)]
        arguments += chain(*self.record.items())
        for batch in self.rejected:
            arguments += batch.encode().values()
        keys = lease.keys
        written = [keys.log, keys.rejected, self.source or keys.events, keys.upkeep]
        lease.write("commit", written, arguments)
        lease.fence = fence
