"""Carries an `interrupt` in a node or a tool across the wait for its answer."""

import json
from typing import Any, NoReturn

from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from backtrail.engine.flows.record import Perform
from backtrail.errors import InvalidInput
from backtrail.events import Json, Observation
from backtrail.events.base import STOPPED_TO_ASK
from backtrail.events.values import storable
from backtrail.integrations.langgraph.watching import Attempt, current_attempt
from backtrail.tools.classify import ClassifiedError, Failure
from backtrail.tools.context import ToolContext


def interruptible(perform: Perform, task: str, tool: str | None = None) -> Perform:
    """Return an attempt that an interrupt ends as not made, so that it can be made again."""

    async def attempt(ctx: ToolContext, args: dict[str, Any]) -> object:
        current_attempt.set(Attempt(task, is_call=True, own_tool=tool))
        try:
            return await perform(ctx, args)
        except GraphInterrupt as raised:
            asked = json.dumps(asked_by(raised))
            # LangGraph runs the code before an interrupt again, so its author allows a repeat.
            failure = Failure("business_rule", STOPPED_TO_ASK, asked, end="nothing_done")
            raise ClassifiedError(failure) from None

    return attempt


def interrupted(seen: Observation) -> Observation:
    """Raise the interrupt that a call ended with, or else return its Observation."""
    if seen.error and seen.error.is_question:
        interrupt_again(json.loads(seen.error.message))
    return seen


def asked_by(raised: GraphInterrupt) -> Json:
    """Return an interrupt's value, unless going on from it would repeat a tool or a graph."""
    if (attempt := current_attempt.get()) and attempt.begun:
        raise InvalidInput(
            f"An interrupt came after {', '.join(dict.fromkeys(attempt.begun))} had begun inside "
            "the same node or tool, and going on would run that again. Put a tool in a ToolNode or "
            "declare it a read, and run a graph or a task from code that does nothing else."
        ) from None
    return storable(raised.args[0][0].value)


def interrupt_again(value: Json) -> NoReturn:
    """Raise a recorded interrupt. The node's earlier ones, which are answered, only return."""
    while True:
        interrupt(value)
