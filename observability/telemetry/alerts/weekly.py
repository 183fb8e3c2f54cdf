"""The weekly report, sent when its hour has come by whichever process holds the schedule."""

from datetime import datetime, time, timedelta, tzinfo
from typing import NamedTuple, Self

from backtrail.engine.engine import Engine
from backtrail.engine.runtime.cursors import Cursor
from backtrail.errors import InvalidInput
from backtrail.observability.telemetry.alerts.webhook import Alert, Webhook
from backtrail.projections.report.formats import render
from backtrail.projections.report.period import week_label
from backtrail.projections.review.settings import zone

_DAYS = "monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"


class Schedule(NamedTuple):
    """The weekday and time at which the weekly report is due."""

    weekday: int
    at: time

    @classmethod
    def parse(cls, text: str) -> Self | None:
        if text.strip().lower() == "off":
            return None
        try:
            day, clock = text.lower().split()
            [weekday] = (n for n, name in enumerate(_DAYS) if day in (name, name[:3]))
            return cls(weekday, datetime.strptime(clock, "%H:%M").time())
        except ValueError:
            raise InvalidInput(
                "BACKTRAIL_WEEKLY_REPORT must be a day and a time such as `fri 09:00`, or `off`; "
                f"found {text!r}."
            ) from None

    def latest(self, now: float, timezone: tzinfo) -> datetime:
        today = datetime.fromtimestamp(now, timezone).date()
        day = today - timedelta(days=(today.weekday() - self.weekday) % 7)
        due = datetime.combine(day, self.at, timezone)
        return due if due.timestamp() <= now else due - timedelta(weeks=1)


async def send_if_due(engine: Engine, cursor: Cursor, webhook: Webhook, schedule: Schedule) -> None:
    """Send the weekly report if it is due and this process holds the cursor."""
    from backtrail.engine.review.review import Review

    if not await cursor.take():
        return
    now, review = engine.services.clock(), Review(engine, clock=engine.services.clock)
    due = schedule.latest(now, zone((await review.settings()).timezone))
    if due.timestamp() > cursor.memo.setdefault("done_until", now):
        week = week_label(due - timedelta(days=1))  # on a Monday, the week that has just ended
        report = await review.report(week=week)
        text, details = render(report, "digest"), {"report": report.model_dump(mode="json")}
        if await cursor.take():
            await webhook.send(Alert("weekly_report", week, text, "info", details, once=True))
            cursor.memo["done_until"] = now
    await cursor.save()
