"""What the configured metrics need of the events that they count."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Needs:
    """Each maps an event's name to a metric that cannot use the event without this."""

    exposure: dict[str, str] = field(default_factory=dict)
    value: dict[str, str] = field(default_factory=dict)
    wait: dict[str, str] = field(default_factory=dict)
    user: dict[str, str] = field(default_factory=dict)
