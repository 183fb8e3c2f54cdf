"""Declarations that protect a tool's service, and the runs that depend on it."""

from dataclasses import dataclass

from backtrail.errors import InvalidInput
from backtrail.tools.execution.durations import Seconds, seconds


@dataclass(frozen=True)
class Breaker:
    """A circuit breaker: it opens once `failures` calls in a row end in transient errors.

    Calls are counted, not attempts: one bad argument must not shut a tool for every run.
    """

    failures: int = 3
    cooldown: Seconds = 60.0


@dataclass(frozen=True)
class Rate:
    """A rate limit: at most `calls` attempts start in any span of `per`, in each process."""

    calls: int
    per: Seconds = 1.0

    def __post_init__(self) -> None:
        if self.calls < 1 or not seconds(self.per) > 0:
            raise InvalidInput(f"{self} must allow at least one call in a span above zero.")


@dataclass(frozen=True)
class LeanMode:
    """Withdraws an agent's optional tools while any of its tools fails this often."""

    failure_rate: float = 0.6
    window: Seconds = 600.0
    min_calls: int = 10
