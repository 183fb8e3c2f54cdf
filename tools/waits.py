"""What a tool returns to make its run wait. A waiting run holds nothing but its log."""

from dataclasses import dataclass
from datetime import datetime

from backtrail.events import Then
from backtrail.tools.execution.durations import Seconds, moment


@dataclass(frozen=True)
class Ask:
    """Wait for a person. What they `send` becomes the call's result."""

    question: str
    timeout: Seconds | None = None

    def then(self, now: float) -> Then:
        """Return the wait as the log records it."""
        expires = None if self.timeout is None else moment(self.timeout, now)
        return Then(do="ask", at=expires, detail=self.question)


@dataclass(frozen=True)
class Sleep:
    """Wait for a time, or until one."""

    until: Seconds | datetime

    def then(self, now: float) -> Then:
        """Return the wait as the log records it."""
        return Then(do="sleep", at=moment(self.until, now))
