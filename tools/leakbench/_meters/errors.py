"""How a reader says that it cannot read."""


class UnreadableError(Exception):
    """The meter is left out from now on, and the message says why."""
