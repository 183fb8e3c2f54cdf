"""Parses the ages that users give, such as `90d` or a date."""

import re
from datetime import UTC, datetime, timedelta
from typing import TypeAlias

from backtrail.errors import InvalidInput
from backtrail.tools.execution.durations import Seconds, seconds

Age: TypeAlias = Seconds | datetime | str
"""As text: `90d`, `12 hours`, or a date in UTC."""

_AGE = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?([a-z]+)")
_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_UNITS["year"] = 365 * _UNITS["day"]


def cutoff(age: Age, now: float) -> float:
    """Return the time at which a run of that age ended."""
    parsed = _parsed(age.strip()) if isinstance(age, str) else age
    if isinstance(parsed, datetime):
        return parsed.timestamp()
    if isinstance(parsed, int | float | timedelta) and seconds(parsed) >= 0:
        return now - seconds(parsed)
    raise InvalidInput(
        "Expected an age with a unit (s, m for minutes, h, d, w or y), such as 90d, "
        f"or a date, such as 2026-10-01. Found {age!r:.80}."
    )


def _parsed(text: str) -> float | datetime | None:
    if text == "0":
        return 0
    if match := _AGE.fullmatch(text):
        sizes = (size for name, size in _UNITS.items() if f"{name}s".startswith(match[2]))
        return next((float(match[1]) * size for size in sizes), None)
    try:
        date = datetime.fromisoformat(text)
    except ValueError:
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)
