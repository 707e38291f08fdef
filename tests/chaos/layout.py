"""Where things are, spelt from the documented contract and not by the product."""

from zlib import crc32


class Layout:
    def __init__(self, partitions, *, cluster):
        tagged = cluster or partitions > 1
        self.prefixes = [f"{{sb.{p}}}" if tagged else "sb" for p in range(partitions)]
        self.streams = [f"{prefix}:events" for prefix in self.prefixes]

    def prefix(self, campaign):
        return self.prefixes[crc32(campaign.encode()) % len(self.prefixes)]

    def stream(self, campaign):
        return f"{self.prefix(campaign)}:events"
