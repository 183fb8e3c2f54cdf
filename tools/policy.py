"""What to do about a failed attempt. Rules choose by error kind; the model never does.

A policy is a list of responses. The first that still applies is taken, and when none does the
model is told. Counts come from the log, so they survive a restart.
"""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias, get_args

from backtrail.errors import InvalidInput
from backtrail.events import TRANSIENT_KINDS, Error, Kind, Observation, Then
from backtrail.tools.execution.durations import Seconds, seconds

BREAKER_OPEN = "BreakerOpen"


@dataclass(frozen=True)
class FailedAttempt:
    """A failed attempt, and all that a response may depend on."""

    tool: str
    error: Error
    now: float
    earlier: Sequence[Observation] = ()
    """The call's earlier attempts."""
    retry_after: float | None = None
    repeatable: bool = True
    """Whether the same tool can safely run again."""
    harmless: bool = True
    """Whether no attempt so far can have changed anything."""
    streak: int = 1
    """How many of the run's calls to the tool have met this kind, with no cooldown between."""
    has_last_good: bool = False
    seed: str = ""

    def count(self, do: str) -> int:
        return sum(o.tool == self.tool and bool(o.then and o.then.do == do) for o in self.earlier)


class Response(Protocol):
    """One way to respond to a failed attempt, such as `Retry` or `Fail`."""

    def choose(self, failure: FailedAttempt) -> Then | None:
        """Return what to do next, or None to leave the choice to the next response."""


@dataclass(frozen=True)
class Retry:
    """Try again after a delay that grows with each attempt."""

    attempts: int = 3
    """The total number of attempts, the first included."""
    backoff: Seconds = 0.2
    """The first delay. Each later one doubles, and all are cut by up to half as jitter."""
    max_delay: Seconds = 60.0
    """A longer `Retry-After` is still obeyed, as a durable timer, up to a day."""

    def choose(self, failure: FailedAttempt) -> Then | None:
        """Return a retry, if one is safe, the breaker is closed and attempts are left."""
        if not failure.repeatable or failure.error.type == BREAKER_OPEN:
            return None
        delay = self.delay(failure.count("retry"), failure.retry_after, failure.seed)
        return None if delay is None else Then(do="retry", at=failure.now + delay)

    def delay(self, retries: int, retry_after: float | None, seed: str) -> float | None:
        """Return the seconds to wait before the next attempt, or None if there is to be none."""
        if retries + 1 >= self.attempts or (retry_after or 0) > 86_400:
            return None
        delay = min(seconds(self.backoff) * 2.0 ** min(retries, 40), seconds(self.max_delay))
        # Jitter comes from a hash, so that the choice is a pure function of the log.
        jitter = zlib.crc32(f"{seed} {retries}".encode()) / 2**33
        return max(delay * (1 - jitter), retry_after or 0)


@dataclass(frozen=True)
class WaitAndRetry:
    """Sleep durably, then try again. Unlike `Retry`, it also waits out an open breaker."""

    delay: Seconds
    times: int = 1

    def choose(self, failure: FailedAttempt) -> Then | None:
        """Return a wait, if another attempt is safe and waits are left."""
        if not failure.repeatable or failure.count("wait") >= self.times:
            return None
        delay = max(seconds(self.delay), min(failure.retry_after or 0.0, 86_400))
        return Then(do="wait", at=failure.now + delay, detail=failure.error.kind)


@dataclass(frozen=True)
class Refresh:
    """Call a function that renews credentials, then try again, once."""

    renew: Callable[[], object]

    def choose(self, failure: FailedAttempt) -> Then | None:
        """Return a refresh, if another attempt is safe and this call has had none."""
        return Then(do="refresh") if failure.repeatable and not failure.count("refresh") else None


LAST_GOOD: Literal["last_good"] = "last_good"
"""As a fallback: the tool's latest result for the same arguments, from any run."""


class Named(Protocol):
    """A tool, of which a policy needs only the name."""

    @property
    def name(self) -> str: ...


@dataclass(frozen=True)
class Fallback:
    """Call another tool instead, or answer with the last good result."""

    to: Named | Literal["last_good"]
    times: int | None = None
    """How many of a run's calls in a streak may fall back before the policy escalates."""

    @property
    def name(self) -> str:
        """The name of the tool to fall back to, or "last_good"."""
        return self.to if isinstance(self.to, str) else self.to.name

    def choose(self, failure: FailedAttempt) -> Then | None:
        """Return the fallback, if it is available and no attempt can have changed anything."""
        tried = any(seen.then and seen.then.tool == self.name for seen in failure.earlier)
        spent = self.times is not None and failure.streak > self.times
        missing = self.to == LAST_GOOD and not failure.has_last_good
        if tried or spent or missing or not failure.harmless:
            return None
        return Then(do="fallback", tool=self.name)


@dataclass(frozen=True)
class TellModel:
    """Give the model the error as the call's result."""

    def choose(self, failure: FailedAttempt) -> Then:
        """Return the choice to tell the model, which always applies."""
        return Then(do="tell")


@dataclass(frozen=True)
class AskPerson:
    """Wait for a person. What they `send` becomes the call's result."""

    def choose(self, failure: FailedAttempt) -> Then:
        """Return a question that quotes the error."""
        detail = f"{failure.tool} failed: {failure.error.message[:500]} What should it return?"
        return Then(do="ask", detail=detail)


@dataclass(frozen=True)
class Pause:
    """Alert, and pause the run. On `resume` the call is tried again, if that is safe."""

    def choose(self, failure: FailedAttempt) -> Then:
        """Return the choice to pause, which always applies."""
        return Then(do="pause")


@dataclass(frozen=True)
class Fail:
    """End the run with this error."""

    def choose(self, failure: FailedAttempt) -> Then:
        """Return the choice to fail the run, which always applies."""
        return Then(do="fail")


class Policy:
    """Responses to try in order. `cooldown` ends a streak and spaces alerts of this `severity`."""

    def __init__(
        self,
        *responses: Response,
        cooldown: Seconds = 600.0,
        severity: Literal["info", "warning", "critical"] = "warning",
    ) -> None:
        self.responses = responses
        self.cooldown = seconds(cooldown)
        self.severity = severity

    def choose(self, failure: FailedAttempt) -> Then | None:
        """Return the choice of the first response that applies, if any does."""
        return next(filter(None, (response.choose(failure) for response in self.responses)), None)


Rules: TypeAlias = Mapping[Kind | Literal["transient"], Policy | Response | Sequence[Response]]


def policies(on: Rules, fallback: Sequence[Named | Literal["last_good"]]) -> dict[Kind, Policy]:
    """Return each kind's policy: the declared one, else retries and fallbacks if transient."""
    if unknown := set(on) - {*get_args(Kind), "transient"}:
        raise InvalidInput(
            f"`on` names {', '.join(map(repr, unknown))}, but its keys must be 'transient' "
            f"or among {', '.join(get_args(Kind))}."
        )
    found = {}
    for kind in get_args(Kind):
        transient = kind in TRANSIENT_KINDS
        rule = on.get(kind, on.get("transient", Retry()) if transient else ())
        if not isinstance(rule, Policy):
            rule = Policy(*rule) if isinstance(rule, Sequence) else Policy(rule)
        if transient and fallback:
            responses = *rule.responses, *map(Fallback, fallback)
            rule = Policy(*responses, cooldown=rule.cooldown, severity=rule.severity)
        for response in rule.responses:
            if isinstance(response, type) or not hasattr(response, "choose"):
                raise InvalidInput(f"{response!r} is not a response such as Retry() or Fail().")
        found[kind] = rule
    return found
