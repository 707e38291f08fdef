"""The errors that callers can act on. Each message is one line and holds no password."""


class StreamBayesError(Exception):
    """The base of every error that this package raises on purpose."""


class ConfigError(StreamBayesError):
    """The configuration cannot be used."""


class InputError(StreamBayesError):
    """Events cannot be sent as they were given."""


class StateError(StreamBayesError):
    """What Redis holds is damaged, or was written by a newer version."""
