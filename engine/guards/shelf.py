"""The latest good result of a read, for its cache and for `LAST_GOOD`. Shared by all workers."""

import json
from collections.abc import Callable

from backtrail.engine.agent import Agent
from backtrail.engine.log.protocol import digest
from backtrail.engine.peers.protocol import Board
from backtrail.engine.seal import seal
from backtrail.events import Json, Observation
from backtrail.tools.durations import Seconds, seconds
from backtrail.tools.tool import Tool


class Shelf:
    def __init__(self, board: Board, clock: Callable[[], float]) -> None:
        self._board, self._clock = board, clock

    async def get(
        self, agent: Agent, tool: Tool, args: Json, max_age: Seconds = float("inf")
    ) -> tuple[Json] | None:
        """The result comes in a tuple, because None is a result too."""
        _, kept = await self._board.get(_key(agent, tool, args))
        return (kept["output"],) if kept and self._clock() - kept["at"] < seconds(max_age) else None

    async def keep(self, agent: Agent, tool: Tool, args: Json, seen: Observation) -> None:
        if (tool.cache or tool.keeps_last_good) and seen.final and not seen.error:
            kept = {"at": seen.at, "output": seal(seen)[0].output}
            await self._board.put(_key(agent, tool, args), kept)


def _key(agent: Agent, tool: Tool, args: Json) -> str:
    # Two agents may each have their own tool of one name.
    return "result." + digest(json.dumps([agent.name, tool.name, args], sort_keys=True))
