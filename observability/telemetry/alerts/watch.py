"""The background jobs that check for alerts and send them."""

import asyncio
import logging
import os
import socket
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial

from backtrail.engine.runtime.cursors import Cursor, Entry, rest
from backtrail.observability.telemetry.alerts import trends
from backtrail.observability.telemetry.alerts.incidents import Incidents
from backtrail.observability.telemetry.alerts.webhook import Alert, Webhook
from backtrail.observability.telemetry.changes import Change, Changes, failed_verdict
from backtrail.observability.telemetry.host import Host
from backtrail.observability.telemetry.process_usage import Footprint, footprint

logger = logging.getLogger("backtrail")

_FINDINGS_AT_ONCE = 5
_MIB = 2**20
_LEAST_MEMORY, _LEAST_CHILDREN = 100 * _MIB, 5


async def start_alerts(host: Host) -> None:
    """Add the alert job, and in a long-lived process the leak check and the weekly report."""
    engine = host.engine
    webhook = await host.stack.enter_async_context(aclosing(Webhook(engine.backend, host.settings)))
    cursor = await host.cursor("alerts", "now")
    host.follow(cursor, _Watch(host, cursor, webhook).handle)
    if host.resident:
        from backtrail.observability.telemetry.alerts.weekly import Schedule, send_if_due

        host.jobs.append(partial(_repeat, host, _LeakCheck(webhook).sample))
        if schedule := Schedule.parse(host.settings.weekly_report):
            weekly = await host.cursor("weekly report", "now")
            send = partial(send_if_due, engine, weekly, webhook, schedule)
            host.jobs.append(partial(_repeat, host, send))


async def _repeat(host: Host, work: Callable[[], Awaitable[None]]) -> None:
    while not host.closing.is_set():
        try:
            await work()
        except Exception as error:
            logger.warning("An alert or a report is held up: %s", error)
        await rest(host.settings.alert_interval, host.closing)


class _Watch:
    def __init__(self, host: Host, cursor: Cursor, webhook: Webhook) -> None:
        self._host, self._cursor, self._webhook = host, cursor, webhook
        self._changes, self._clock = Changes(host.engine.log), host.engine.services.clock
        self._began, self._review_at = self._clock(), 0.0

    async def handle(self, batch: list[Entry]) -> None:
        memo = self._cursor.memo
        if "since" not in memo:
            memo["since"] = self._began
            await self._cursor.save()
        incidents = Incidents(self._host.engine, self._webhook, memo)
        async for entry, commit in self._changes.of(batch):
            await incidents.check_commit(entry, commit)
            memo["unreviewed"] = memo.get("unreviewed") or any(map(_is_trouble, commit))
        if batch:
            return
        await incidents.check_current_state()
        is_time = time.monotonic() >= self._review_at or self._host.closing.is_set()
        if memo.get("unreviewed") and is_time and await self._cursor.save():
            self._review_at = time.monotonic() + self._host.settings.alert_interval
            memo["unreviewed"] = not await self._review(memo["since"])

    async def _review(self, since: float) -> bool:
        """Send the failure review's alerts. Return False if some are left for the next time."""
        from backtrail.engine.review.review import Review
        from backtrail.observability.telemetry.alerts.findings import findings

        sent, review = 0, Review(self._host.engine, clock=self._clock)
        for alert in await findings(review, since, self._clock()):
            if sent == _FINDINGS_AT_ONCE:
                return False
            sent += await self._webhook.send(alert)
        return True


def _is_trouble(change: Change) -> bool:
    """Tell whether a new review is needed. An error may count only once its run has ended."""
    run = change.after
    erred = run.ended and change.erred
    return bool(getattr(change.event, "error", None) or erred or failed_verdict(run))


class _LeakCheck:
    def __init__(self, webhook: Webhook) -> None:
        self._webhook = webhook
        self._samples: deque[Footprint] = deque(maxlen=trends.GROWTH_SAMPLES)

    async def sample(self) -> None:
        self._samples.append(await asyncio.to_thread(footprint))
        memory, children = zip(*self._samples, strict=True)
        if grown := trends.growth(memory, _LEAST_MEMORY):
            await self._alert("memory", grown, f"{grown[0] // _MIB} to {grown[1] // _MIB} MiB")
        if grown := trends.growth(children, _LEAST_CHILDREN):
            await self._alert("children", grown, f"{grown[0]} to {grown[1]} child processes")

    async def _alert(self, what: str, grown: tuple[int, int], change: str) -> None:
        process = f"{os.getpid()} on {socket.gethostname()}"
        text = f"Process {process} keeps growing, from {change}. A tool may be leaking."
        details = {"process": process, "from": grown[0], "to": grown[1]}
        await self._webhook.send(Alert(f"{what}_growing", process, text, details=details))
