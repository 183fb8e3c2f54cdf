"""The tools with which any flow waits for a person or a time."""

from datetime import datetime

from backtrail.tools.function import tool
from backtrail.tools.tool import Tool
from backtrail.tools.waits import Ask, Sleep


@tool(effect="read")
async def wait_for_answer(question: str, timeout: float | None = None) -> Ask:
    """Ask a person a question, and wait for the answer."""
    return Ask(question, timeout)


@tool(effect="read", approve=True)
async def wait_for_approval(what: str) -> bool:
    """Wait until a person approves or rejects something."""
    return True


@tool(effect="read")
async def wait_for_time(seconds: float = 0, until: datetime | None = None) -> Sleep:
    """Wait for a number of seconds, or until a time."""
    return Sleep(until or seconds)


WAITS: tuple[Tool, ...] = wait_for_answer, wait_for_approval, wait_for_time
