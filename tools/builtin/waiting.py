"""Ready-made tools that let a model wait."""

from backtrail.tools.function import tool
from backtrail.tools.waits import Ask, Sleep


@tool(effect="read")
async def ask_person(question: str) -> Ask:
    """Ask a person a question, and wait for the answer."""
    return Ask(question)


@tool(effect="read")
async def sleep(seconds: float) -> Sleep:
    """Wait for a number of seconds before going on."""
    return Sleep(seconds)
