"""Dates as spreadsheets write them, such as `12/30/2026 9:00`. A table has one order of fields."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cached_property

from backtrail.engine.importers.chats import END_KEYS, START_KEYS
from backtrail.engine.importers.fields import Fields, brief, moment
from backtrail.errors import InvalidInput
from backtrail.events import Json

ORDERS = {"mdy": "month first", "dmy": "day first", "ymd": "year first"}

_COLUMNS = (*START_KEYS, *END_KEYS)
_DATE = re.compile(
    r"(\d{1,4})[-/.] ?(\d\d?)[-/.] ?(\d{1,4})\.?"
    r"(?:,? +(\d\d?)[:.](\d\d)(?:[:.](\d\d)(?:[.,](\d{1,6}))?)?\s?(?:([ap])\.?m\.?)?)?",
    re.IGNORECASE,
)


class TableDates:
    """Rewrites one table's dates as ISO 8601, in the order that is given or that they prove."""

    def __init__(self, order: str | None, all_rows: Callable[[], Iterable[tuple[int, Fields]]]):
        self._order, self._all_rows = order, all_rows

    def rewritten(self, row: Fields) -> Fields:
        """Return the row with ISO dates. Raise if its start is in doubt: it decides the week."""
        start = next(filter(row.__contains__, START_KEYS), None)
        if start is None or not _readings(row[start]):
            return row
        dates = {}
        for name, readings in _dates_in(row):
            allowed = set(readings.values())
            if len(allowed) > 1 or len(readings) < len(ORDERS):
                allowed = {date for order, date in readings.items() if order not in self._ruled_out}
            if len(allowed) == 1:
                dates[name] = allowed.pop()
            elif name == start:
                raise InvalidInput(f"{name} is {brief(row[name])}, {self._doubt(readings)}")
        return row | dates

    @cached_property
    def _ruled_out(self) -> dict[str, str]:
        """For each order that the table cannot have, the reason. It may read the table again."""
        if self._order:
            return dict.fromkeys(ORDERS.keys() - {self._order}, "")
        reasons: dict[str, str] = {}
        for number, row in self._all_rows():
            for name, readings in _dates_in(row):
                for order in ORDERS.keys() - readings.keys() - reasons.keys():
                    reasons[order] = f"row {number} has {brief(row[name])}"
        return reasons

    def _doubt(self, readings: dict[str, str]) -> str:
        if self._order:
            return f"which is no date with --date-order {self._order}. Correct one or the other"
        if fitting := [order for order in readings if order not in self._ruled_out]:
            choices = " or ".join(f"--date-order {o} for {readings[o][:10]}" for o in fitting)
            return f"and no date in the file shows which number is the day. Add {choices}"
        against = "; ".join(f"{self._ruled_out[o]}, which is not {ORDERS[o]}" for o in readings)
        return f"but the file mixes orders: {against}. Write its dates alike, as 2026-12-28 09:00"


def _dates_in(row: Fields) -> Iterator[tuple[str, dict[str, str]]]:
    for name in filter(row.__contains__, _COLUMNS):
        if readings := _readings(row[name]):
            yield name, readings


def _readings(cell: Json) -> dict[str, str]:
    """Return the ISO date that a cell is in each order that fits, unless it is ISO already."""
    found = _DATE.fullmatch(cell.strip()) if isinstance(cell, str) else None
    if not found or moment(cell) is not None:
        return {}
    *date, hours, minutes, seconds, fraction, half = found.groups("")
    hour = int(hours or 0)
    if half and hour <= 12:
        hour = hour % 12 + 12 * (half.lower() == "p")
    time = hour, int(minutes or 0), int(seconds or 0), int(fraction.ljust(6, "0"))
    readings = {}
    for order in ORDERS:
        # A full year in front reads one way in a table of any order.
        fields = dict(zip("ymd" if len(date[0]) == 4 else order, date, strict=True))
        if len(fields["y"]) in (2, 4):
            year = int(fields["y"]) + 2000 * (len(fields["y"]) == 2)
            with suppress(ValueError):
                day = datetime(year, int(fields["m"]), int(fields["d"]), *time)
                readings[order] = day.isoformat()
    return readings
