"""When a parent must look at a sub-agent again. Each look costs it two events, so only on news."""

import asyncio
from collections.abc import Callable
from typing import TypeAlias

from backtrail.engine.agents.agent import Agent, AgentTool
from backtrail.engine.runtime.loading import load
from backtrail.engine.runtime.services import Services
from backtrail.errors import RunNotFound
from backtrail.events import Notice, Wait
from backtrail.events.values import as_text
from backtrail.projections.run.call_lifecycle import OpenCall
from backtrail.projections.run.state import RunState, child_id

OnlyWaits: TypeAlias = Callable[[Agent, RunState], bool]


def passed_up(call: OpenCall, child: RunState) -> tuple[Wait, ...]:
    """Return the child's waits as the parent's own. A decision on a joined id reaches the child."""
    return tuple(_passed_up(call.action.call_id, child, wait) for wait in child.waiting)


def _passed_up(call_id: str, child: RunState, wait: Wait) -> Wait:
    if wait.call_id is None:
        return Wait(reason="timer", call_id=call_id, detail=f"{child.id!r} is paused.")
    detail = wait.detail
    if wait.reason in ("approval", "in_doubt") and (open_call := child.calls.get(wait.call_id)):
        detail = f"{open_call.action.tool} {as_text(open_call.action.bound_args)} {detail}".strip()
    return wait.model_copy(update={"call_id": child_id(call_id, wait.call_id), "detail": detail})


def has_moved(call: OpenCall, child: RunState) -> bool:
    """Whether the child's waits differ from those that its parent has, or is about to record."""
    if call.phase == "started":
        return True
    return call.then is not None and call.then.waits != passed_up(call, child)


def news(call: OpenCall, now: float) -> Notice:
    """Return the notice that makes a parent look at a sub-agent again."""
    call_id = call.action.call_id
    text = f"The run of {call_id} has news."
    return Notice(
        at=now, topic="child", text=text, for_model=False, severity="info", call_id=call_id
    )


async def untold_news(
    services: Services, agent: Agent, parent: RunState, only_waits: OnlyWaits
) -> list[Notice]:
    """Return notices for the children that have moved unreported, or that could go on now."""

    async def has_news(call: OpenCall) -> bool:
        if not isinstance(tool := agent.for_run(parent).tool_for(call), AgentTool):
            return False
        try:
            child, _ = await load(services.log, child_id(parent.id, call.action.call_id))
        except RunNotFound:
            return True
        return (
            has_moved(call, child)
            or bool((parent.cancel or parent.fatal) and not child.cancel)
            or not only_waits(tool.agent, child)
            or bool(await untold_news(services, tool.agent, child, only_waits))
        )

    now = services.clock()
    asleep = [
        call
        for call in parent.calls.values()
        if call.has_child and call.then and call.then.at and call.then.at > now
    ]
    found = await asyncio.gather(*map(has_news, asleep))
    return [news(call, now) for call, moved in zip(asleep, found, strict=True) if moved]
