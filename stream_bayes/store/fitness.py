"""Whether a server will keep what it is given."""

from typing import NamedTuple, Self

from redis import ResponseError

from stream_bayes.store.link import Link


class Memory(NamedTuple):
    policy: str
    limit: int
    used: int

    @classmethod
    def of(cls, link: Link) -> Self:
        info = _info(link, "memory")
        sizes = (int(info.get(name, 0)) for name in ("maxmemory", "used_memory"))
        return cls(info.get("maxmemory_policy", ""), *sizes)

    @property
    def nearly_full(self) -> bool:
        return 0 < 0.9 * self.limit < self.used

    @property
    def danger(self) -> str | None:
        """Why it may delete the evidence, if it may."""
        if self.policy.startswith("allkeys") and self.limit:
            return (
                f"Redis has maxmemory-policy {self.policy}, so when it is full it would delete"
                " counts. Set it to noeviction, or use another server."
            )
        return None


def may_forget(link: Link) -> bool:
    return _info(link, "persistence").get("aof_enabled") == "0"


def _info(link: Link, section: str) -> dict[str, str]:
    """Hosted servers often forbid CONFIG, but seldom this."""
    try:
        lines = link.call("INFO", section).decode().splitlines()
    except ResponseError:
        return {}
    return dict(line.split(":", 1) for line in lines if ":" in line)
