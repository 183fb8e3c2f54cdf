"""The status that open pages poll: whether the log has changed, and whether anything is wrong."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, NoReturn

from fastapi import Depends, Request

from backtrail.engine.models.protocol import Provider
from backtrail.observability.console.filters import InboxFilter
from backtrail.observability.console.inbox import count_decisions
from backtrail.observability.console.services import ConsoleServices
from backtrail.projections.review.view import View

logger = logging.getLogger("backtrail.console")

_POLL_SECONDS, _RETRY_SECONDS = 2.0, 60.0
_MOST_COMMITS_BEHIND = 100
_BREAKER_NAMES = """
    SELECT name FROM (
        SELECT tool AS name, time FROM stored.signals WHERE origin = 'tool'
        UNION ALL SELECT model, started_at FROM stored.runs WHERE NOT imported
    ) WHERE name <> '' GROUP BY name ORDER BY max(time) DESC LIMIT 200
"""
"""The tools and models whose breakers are worth asking about."""
_BREAKERS_OPEN = "The circuit breaker is open for {}: calls are refused until a probe succeeds."
_LEAN_MODE_ON = "Lean mode is on because of {}: optional tools are withdrawn."


@dataclass(frozen=True)
class Status:
    """The log's version, the size of the inbox, and the tools and models that are failing."""

    version: str
    """Changes whenever the log does."""
    inbox: int
    open_breakers: list[str]
    lean_mode: list[str]
    """The tools whose failures have turned it on."""
    banner: list[str]
    """Those two lists in words."""


class StatusMonitor:
    """Computes the status, and keeps the analytics tables close to the log."""

    def __init__(self, console: ConsoleServices) -> None:
        self._console, self._version, self._decisions = console, "", 0
        self._breaker_names: Sequence[str] = ()
        self._by_tenant: dict[str, int] = {}

    async def status(self) -> Status:
        if await self._console.version() != self._version:
            await self._refresh()
        return await self.latest()

    async def latest(self) -> Status:
        """Return the status without waiting for the tables, so the inbox's size may be old."""
        console, services = self._console, self._console.engine.services
        found = set(self._breaker_names)
        for agent in console.by_name.values():
            found |= {*agent.by_name, *(m.name for m in agent.models if isinstance(m, Provider))}
        now, names = console.clock(), sorted(found)
        broken = [name for name in names if (await services.breakers.open_until(name) or 0) > now]
        failing = [name for name in names if await services.lean_mode.failing(name)]
        said = (_BREAKERS_OPEN, broken), (_LEAN_MODE_ON, failing)
        banner = [text.format(", ".join(tools)) for text, tools in said if tools]
        return Status(self._version, self._decisions, broken, failing, banner)

    async def decisions_of(self, tenant: str) -> int:
        """Return the size of one tenant's inbox."""
        counts = self._by_tenant
        if tenant not in counts:
            count = partial(count_decisions, wanted=InboxFilter(tenant=tenant))
            counts[tenant] = await self._console.review.read(count)
        return counts[tenant]

    async def keep_up(self) -> NoReturn:
        """Update the tables whenever they fall behind, so that no page waits long for that."""
        while True:
            try:
                if await self._console.review.lag() > _MOST_COMMITS_BEHIND:
                    await self._refresh()
            except Exception as error:
                logger.warning("The tables could not be brought up to date: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(_POLL_SECONDS)

    async def _refresh(self) -> None:
        version = await self._console.version()
        self._decisions, self._breaker_names = await self._console.review.read(
            _inbox_and_breaker_names
        )
        self._version, self._by_tenant = version, {}


def _inbox_and_breaker_names(view: View) -> tuple[int, list[str]]:
    return count_decisions(view, InboxFilter()), [
        name for (name,) in view.db.execute(_BREAKER_NAMES).fetchall()
    ]


async def _status(request: Request) -> Status:
    monitor: StatusMonitor = request.app.state.monitor
    found = await monitor.status()
    if tenant := request.state.caller.tenant:
        return replace(found, inbox=await monitor.decisions_of(tenant))
    return found


CurrentStatus = Annotated[Status, Depends(_status)]


async def note_banner(request: Request) -> None:
    """Give a page its banner at once, since one that came later would push the page down."""
    request.state.banner = (await request.app.state.monitor.latest()).banner
