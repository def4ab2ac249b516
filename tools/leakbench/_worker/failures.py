"""The cause of a failure, in one line. The runner shortens it, once it has removed secrets."""

import traceback
from pathlib import Path


class UnavailableError(Exception):
    """This interpreter or machine does not have the backend or the framework."""


class WorkerError(Exception):
    """A failure whose message is already the whole story."""


def describe_exception(error: BaseException, scenario: str) -> str:
    """The exception, and the line of the scenario that it came through."""
    if isinstance(error, WorkerError):
        return str(error)
    message = " ".join(str(error).split())
    text = f"{type(error).__name__}: {message}" if message else type(error).__name__
    frames = [it for it in traceback.extract_tb(error.__traceback__) if it.filename == scenario]
    return f"{text} ({Path(scenario).name}, line {frames[-1].lineno})" if frames else text
