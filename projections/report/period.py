"""Which runs a report covers, and the earlier periods (slots) that it compares them with."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from itertools import count, takewhile
from typing import TypedDict

from backtrail.errors import InvalidInput

SLOTS = 8
"""How many periods a trend shows. The last is the one that is judged."""
FOREVER = 2.53e11
_WEEK = timedelta(weeks=1)
_ISO_WEEK = re.compile(r"(\d{4})-?W(\d{1,2})", re.IGNORECASE)
_MOST_BARS = 36


class Owner(TypedDict, total=False):
    """Whose runs the user asked for."""

    tenant: str | None
    metadata: Mapping[str, object] | None
    """Fields that a run's metadata must have."""


class Scope(Owner, total=False):
    """The period and runs that the user asked for. With nothing set, it is the current week."""

    week: str | None
    """Such as "2026-W53", "this" or "last"."""
    since: str | datetime | None
    until: str | datetime | None
    """The first moment that is left out."""
    all: bool
    agent: str | None
    timezone: str | None


@dataclass(frozen=True)
class Period:
    """The time that a report covers, and the slots of its trend."""

    label: str
    zone: tzinfo
    start: float
    """A run belongs to the period in which it started."""
    end: float
    edges: tuple[float, ...]
    """The bounds of the slots. Without a start, the last slot is the latest week with runs."""
    weekly: bool

    @property
    def is_last_slot(self) -> bool:
        return self.start == self.edges[-2]

    def moment(self, seconds: float) -> datetime:
        return datetime.fromtimestamp(seconds, self.zone)

    def slot_label(self, slot: int) -> str:
        start = self.moment(max(self.edges[slot], 0))
        return week_label(start) if self.weekly else f"{start:%Y-%m-%d}"

    def days(self, first: float, last: float) -> list[float]:
        """Midnights around these times: every one, or every few if there are too many."""
        start = datetime.combine(self.moment(first), time(), self.zone)
        step = timedelta(days=1 + (self.moment(last) - start).days // _MOST_BARS)
        marks = ((start + n * step).timestamp() for n in count())
        inside = list(takewhile(lambda mark: mark <= last, marks))
        return [*inside, (start + len(inside) * step).timestamp()]


def choose(
    scope: Scope, zone: tzinfo, now: float, latest_run: Callable[[], float | None]
) -> Period:
    """Return the period that `scope` names, or raise `InvalidInput`."""
    week, everything = scope.get("week"), scope.get("all", False)
    since = _moment(scope.get("since"), zone, "since")
    until = _moment(scope.get("until"), zone, "until")
    if (week is not None) + bool(since or until) + everything > 1:
        raise InvalidInput("Choose one period: a `week`, `since` and `until`, or `all`.")
    if not (since or until or everything):
        monday = _week(week, _monday(now, zone))
        edges = _edges(monday, monday + _WEEK)
        return Period(week_label(monday), zone, edges[-2], edges[-1], edges, weekly=True)

    end, latest = until.timestamp() if until else FOREVER, latest_run()
    if not since:
        monday = _monday(min(now if latest is None else latest, end - 1), zone)
        label = f"before {_short(until)}" if until else "all runs"
        return Period(label, zone, 0, end, _edges(monday, monday + _WEEK), weekly=True)

    if until and until.timestamp() <= since.timestamp():
        raise InvalidInput(f"`until` ({_short(until)}) must be after `since` ({_short(since)}).")
    label = _between(since, until) if until else f"since {_short(since)}"
    last = datetime.fromtimestamp(max(now, latest or 0, since.timestamp()), zone)
    edges = _edges(since, until or datetime.combine(last + timedelta(days=1), time(), zone))
    return Period(label, zone, edges[-2], end, edges, weekly=False)


def is_bounded(scope: Scope) -> bool:
    """Return whether `scope` names a week, a start or an end."""
    return any(scope.get(name) is not None for name in ("week", "since", "until"))


def or_all(scope: Scope) -> Scope:
    """Return `scope`, widened to all time unless it names a period."""
    return scope if is_bounded(scope) else {**scope, "all": True}


def slot_sql(edges: Sequence[float]) -> str:
    """Return SQL for the number of the slot that a run started in: -1 before the first."""
    cases = (f"WHEN started_at >= {edge!r}::DOUBLE THEN {n}" for n, edge in enumerate(edges[:-1]))
    return f"CASE {' '.join(reversed(list(cases)))} ELSE -1 END"


def week_label(moment: datetime) -> str:
    """Return the ISO week of a moment, such as 2026-W53."""
    return f"{moment:%G-W%V}"


def _edges(start: datetime, end: datetime) -> tuple[float, ...]:
    # Steps on the wall clock, so that a week with a clock change still starts at midnight.
    # But in an hour that a clock repeats, the wall clock can make the end seem no later.
    length = max(end - start, timedelta()) or timedelta(seconds=end.timestamp() - start.timestamp())
    room = (start.replace(tzinfo=None) - datetime(2, 1, 1)) // length
    earlier = (start - min(n, room) * length for n in range(SLOTS - 1, 0, -1))
    return tuple(edge.timestamp() for edge in (*earlier, start, end))


def _monday(seconds: float, zone: tzinfo) -> datetime:
    day = datetime.fromtimestamp(seconds, zone).date()
    return datetime.combine(day - timedelta(days=day.weekday()), time(), zone)


def _week(name: str | None, this_week: datetime) -> datetime:
    if name in (None, "this"):
        return this_week
    if name == "last":
        return this_week - _WEEK
    if not (match := _ISO_WEEK.fullmatch(str(name))) or not 1970 <= int(match[1]) < 9000:
        raise InvalidInput(
            f"Expected an ISO week such as {week_label(this_week)}, `this` or `last`; "
            f"found {name!r}."
        )
    year, week = map(int, match.groups())
    if not 1 <= week <= (weeks := date(year, 12, 28).isocalendar().week):
        raise InvalidInput(f"There is no week {name}: {year} has weeks 1 to {weeks}.")
    return datetime.combine(date.fromisocalendar(year, week, 1), time(), this_week.tzinfo)


def _moment(value: str | datetime | None, zone: tzinfo, option: str) -> datetime | None:
    if value is None:
        return None
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
    except ValueError:
        moment = None
    if not moment or not 1900 <= moment.year < 9000:
        raise InvalidInput(
            f"Expected `{option}` as a date or time such as 2026-12-28 or 2026-12-28T09:00; "
            f"found {value!r}."
        )
    return moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)


def _between(since: datetime, until: datetime) -> str:
    """Name whole days by the first and the last, since `until` is no part of the period."""
    if since.time() != time() or until.time() != time():
        return f"{_short(since)} until {_short(until)}"
    first, last = since.date(), until.date() - timedelta(days=1)
    return str(first) if first == last else f"{first} to {last}"


def _short(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
