"""Spans and moments of time, as users give them."""

from datetime import datetime, timedelta
from typing import TypeAlias

from backtrail.errors import InvalidInput

Seconds: TypeAlias = float | timedelta

_CENTURY = 100 * 365 * 86_400


def seconds(duration: Seconds) -> float:
    """Return a duration as a number of seconds."""
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def is_positive(duration: object) -> bool:
    """Return whether the value is a number or timedelta above zero."""
    return isinstance(duration, int | float | timedelta) and seconds(duration) > 0


def moment(when: Seconds | datetime, now: float) -> float:
    """Return a datetime, or a duration from `now`, as seconds since 1970."""
    if not isinstance(when, int | float | timedelta | datetime):
        raise InvalidInput(f"A time is seconds from now, a timedelta or a datetime, not {when!r}.")
    at = when.timestamp() if isinstance(when, datetime) else now + seconds(when)
    if not abs(at - now) < _CENTURY:
        raise InvalidInput(f"{when!r} is not a time within 100 years of now.")
    return at
