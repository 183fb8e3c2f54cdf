"""Errors that Backtrail raises. Each says what was expected, what was found, and what to do."""

from typing import Self


class BacktrailError(Exception):
    """The base of them all. The command line prints these without a traceback."""

    command_advice = ""
    """What only the command line adds. The message itself holds on every interface."""
    remedy = ""
    """The end of the message, if it is for an operator. The console logs it, and shows the rest."""

    def advising(self, command_advice: str) -> Self:
        """Return this error, with what to do about it on the command line."""
        self.command_advice = command_advice
        return self

    def with_remedy(self, remedy: str) -> Self:
        """Return this error, its message ending with what the installation's operator should do."""
        self.args, self.remedy = (f"{self} {remedy}",), remedy
        return self


class InvalidInput(BacktrailError, ValueError):
    """A value, file or decision was refused, and nothing of it was stored."""


class RunNotFound(BacktrailError, LookupError):
    """No run has this id."""

    def __init__(self, run_id: str) -> None:
        super().__init__(f"There is no run {run_id!r}.")
        self.advising("`backtrail runs` lists them.")


class NotCompleted(BacktrailError):
    """A run's `result` was asked for, but it has not completed."""

    def __init__(self, run_id: str, status: str, why: str) -> None:
        because = f" ({why:.500})" if why else ""
        super().__init__(f"Run {run_id!r} has no result: its status is {status}{because}.")


class ServerError(BacktrailError):
    """NATS could not be found, started or reached, or it refused a request."""


class DamagedLog(BacktrailError):
    """The log has a gap, or holds a commit that this release cannot read."""


class LostCommits(BacktrailError):
    """Acknowledged commits are gone, so no write starts until a person has acknowledged that."""
