"""What every open page asks for now and then: has the log changed, and is anything wrong?"""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NoReturn

from fastapi import Depends, Request

from backtrail.engine.models.protocol import Provider
from backtrail.observability.console.inbox import count_decisions
from backtrail.observability.console.services import ConsoleServices
from backtrail.projections.review.view import View

logger = logging.getLogger("backtrail.console")

_LOOK_EVERY, _AFTER_FAILURE = 2.0, 60.0
_MOST_COMMITS_BEHIND = 100
_SUSPECTS = """
    SELECT name FROM (
        SELECT tool AS name, time FROM stored.signals WHERE origin = 'tool'
        UNION ALL SELECT model, started_at FROM stored.runs WHERE NOT imported
    ) WHERE name <> '' GROUP BY name ORDER BY max(time) DESC LIMIT 200
"""
"""The tools and models whose breakers are worth asking about."""


@dataclass(frozen=True)
class Status:
    version: str
    """Changes whenever the log does."""
    inbox: int
    open_breakers: list[str]
    lean_mode: list[str]
    """The tools whose failures have turned it on."""


class Lookout:
    def __init__(self, desk: ConsoleServices) -> None:
        self._desk, self._version, self._decisions = desk, "", 0
        self._suspects: Sequence[str] = ()

    async def status(self) -> Status:
        if await self._desk.version() != self._version:
            await self._look()
        desk, services = self._desk, self._desk.engine.services
        found = set(self._suspects)
        for agent in desk.by_name.values():
            found |= {*agent.by_name, *(m.name for m in agent.models if isinstance(m, Provider))}
        now, names = desk.clock(), sorted(found)
        return Status(
            self._version,
            self._decisions,
            [name for name in names if (await services.breakers.open_until(name) or 0) > now],
            [name for name in names if await services.lean_mode.failing(name)],
        )

    async def keep_up(self) -> NoReturn:
        """So that no page finds the tables far behind the log."""
        while True:
            try:
                if await self._desk.review.lag() > _MOST_COMMITS_BEHIND:
                    await self._look()
            except Exception as error:
                logger.warning("The tables could not be brought up to date: %s", error)
                await asyncio.sleep(_AFTER_FAILURE)
            await asyncio.sleep(_LOOK_EVERY)

    async def _look(self) -> None:
        version = await self._desk.version()
        self._decisions, self._suspects = await self._desk.review.read(_troubles)
        self._version = version


def _troubles(view: View) -> tuple[int, list[str]]:
    return count_decisions(view), [name for (name,) in view.db.execute(_SUSPECTS).fetchall()]


async def _status(request: Request) -> Status:
    lookout: Lookout = request.app.state.lookout
    return await lookout.status()


TheStatus = Annotated[Status, Depends(_status)]
