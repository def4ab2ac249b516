"""How a reader says that it cannot read."""


class UnreadableError(Exception):
    """The meter is left out from now on, and the message says why."""


# Also what a reader meets when a device has failed, or a library has changed its interface.
READ_ERRORS = (
    *(UnreadableError, RuntimeError),
    *(AttributeError, ImportError, KeyError, TypeError, ValueError),
)
