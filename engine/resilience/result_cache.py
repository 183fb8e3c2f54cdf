"""The latest good result of a read, for its cache and for `LAST_GOOD`. Shared by all workers."""

import json
from collections.abc import Callable

from backtrail.engine.agents.agent import Agent
from backtrail.engine.coordination.protocol import KeyValue
from backtrail.engine.log.encode import encode
from backtrail.engine.log.protocol import digest
from backtrail.engine.resilience.periods import is_within
from backtrail.events import Json, Observation
from backtrail.projections.run.state import RunState
from backtrail.tools.execution.durations import Seconds, seconds
from backtrail.tools.tool import Tool


class ResultCache:
    """Stores and finds results by agent, tool and arguments."""

    def __init__(self, kv: KeyValue, clock: Callable[[], float]) -> None:
        self._kv, self._clock = kv, clock

    async def get(
        self, agent: Agent, run: RunState, tool: Tool, args: Json, max_age: Seconds | None = None
    ) -> tuple[Json] | None:
        """Return the stored result, in a tuple because None is a result too."""
        _, kept = await self._kv.get(_key(agent, run, tool, args))
        fresh = kept and (
            max_age is None or is_within(kept["at"], kept["at"] + seconds(max_age), self._clock())
        )
        return (kept["output"],) if fresh else None

    async def keep(
        self, agent: Agent, run: RunState, tool: Tool, args: Json, seen: Observation
    ) -> None:
        """Store the result. `run` is the state that the tool was given."""
        if (tool.cache or tool.keeps_last_good) and seen.final and not seen.error:
            kept = {"at": seen.at, "run": digest(run.id), "output": encode(seen)[0].output}
            await self._kv.put(_key(agent, run, tool, args), kept)


def _key(agent: Agent, run: RunState, tool: Tool, args: Json) -> str:
    # Two agents may each have their own tool of one name.
    asked = [agent.name, tool.name, args]
    if tool.takes_context:  # it can see who asks, so its answer may be theirs alone
        asked += [run.metadata, run.data]
    if run.tenant is not None:
        asked.append({"tenant": run.tenant})
    return "result." + digest(json.dumps(asked, sort_keys=True))
