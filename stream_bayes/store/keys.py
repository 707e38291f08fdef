"""The name of every key."""

from stream_bayes.errors import ConfigError
from stream_bayes.settings import check_namespace

RANKINGS = ("mean", "lower", "volume")


def escape(name: str) -> str:
    """A name as part of a key.

    >>> escape("50%: off")
    '50%25%3A off'
    """
    return name.replace("%", "%25").replace(":", "%3A")


class Keys:
    def __init__(self, namespace: str) -> None:
        try:
            self.namespace = check_namespace(namespace)
        except ValueError as error:
            raise ConfigError(f'the namespace is "{namespace}"; {error}.') from None
        self.events = f"{namespace}:events"
        self.imports = f"{namespace}:imports"
        self.status = f"{namespace}:status"
        self.alerts = f"{namespace}:alerts"
        self.notes = f"{namespace}:notes"
        self.upkeep = f"{namespace}:upkeep"
        self.coverage = f"{namespace}:coverage"
        self.covered_arms = f"{namespace}:coverage:arms"
        self.standbys = f"{namespace}:standbys"
        self.updates = f"{namespace}:updates"
        """A channel, which carries the names of campaigns that have been published."""
        self.config = f"{namespace}:config"
        self.control = f"{namespace}:control"
        self.lease = f"{namespace}:lease"
        self.log = f"{namespace}:log"
        self.rejected = f"{namespace}:rejected"
        self.state = f"{namespace}:state"
        self.group = f"stream-bayes:{namespace}"
        """The consumer group that mirrors the worker's place in each stream."""

    @classmethod
    def chosen(cls, configured: str | None, given: str | None) -> "Keys":
        """For the namespace that a configuration, or the caller, or neither has named."""
        if configured and given not in (None, configured):
            raise ConfigError(
                f'the namespace is "{given}", but the configuration says "{configured}".'
            )
        return cls(configured or ("sb" if given is None else given))

    def source(self, name: str) -> str:
        """The stream of a source that names none."""
        return f"{self.namespace}:source:{escape(name)}"

    def shard(self, number: int) -> str:
        return f"{self.namespace}:shard:{number}"

    def imported(self, content: str) -> str:
        return f"{self.namespace}:imported:{content}"

    def seen(self, kind: str) -> str:
        return f"{self.namespace}:seen:{kind}"

    def index(self, metric: str) -> str:
        return f"{self.namespace}:index:{escape(metric)}"

    def ranking(self, metric: str, by: str) -> str:
        return (
            self.index(metric) if by == "mean" else f"{self.namespace}:rank:{by}:{escape(metric)}"
        )

    def posterior(self, metric: str, campaign: str, variant: str = "") -> str:
        return self.posteriors(metric, [campaign], [variant])[0]

    def posteriors(self, metric: str, campaigns: list[str], variants: list[str]) -> list[str]:
        prefix = f"{self.namespace}:posterior:{escape(metric)}:"
        return [
            f"{prefix}{escape(campaign)}:{escape(variant)}"
            if variant
            else prefix + escape(campaign)
            for campaign, variant in zip(campaigns, variants, strict=True)
        ]
