"""The latest good result of a read, for its cache and for `LAST_GOOD`. Shared by all workers."""

import json
from collections.abc import Callable

from backtrail.engine.agent import Agent
from backtrail.engine.guards.periods import is_within
from backtrail.engine.log.protocol import digest
from backtrail.engine.peers.protocol import Board
from backtrail.engine.seal import seal
from backtrail.events import Json, Observation
from backtrail.projections.state import RunState
from backtrail.tools.durations import Seconds, seconds
from backtrail.tools.tool import Tool


class Shelf:
    def __init__(self, board: Board, clock: Callable[[], float]) -> None:
        self._board, self._clock = board, clock

    async def get(
        self, agent: Agent, run: RunState, tool: Tool, args: Json, max_age: Seconds | None = None
    ) -> tuple[Json] | None:
        """The result comes in a tuple, because None is a result too."""
        _, kept = await self._board.get(_key(agent, run, tool, args))
        fresh = kept and (
            max_age is None or is_within(kept["at"], kept["at"] + seconds(max_age), self._clock())
        )
        return (kept["output"],) if fresh else None

    async def keep(
        self, agent: Agent, run: RunState, tool: Tool, args: Json, seen: Observation
    ) -> None:
        """Store the result. `run` is the state that the tool was given."""
        if (tool.cache or tool.keeps_last_good) and seen.final and not seen.error:
            kept = {"at": seen.at, "run": digest(run.id), "output": seal(seen)[0].output}
            await self._board.put(_key(agent, run, tool, args), kept)


def _key(agent: Agent, run: RunState, tool: Tool, args: Json) -> str:
    # Two agents may each have their own tool of one name.
    asked = [agent.name, tool.name, args]
    if tool.takes_context:  # it can see who asks, so its answer may be theirs alone
        asked += [run.metadata, run.data]
    return "result." + digest(json.dumps(asked, sort_keys=True))
