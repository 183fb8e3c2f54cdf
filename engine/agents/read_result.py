"""The tool with which a model reads what its prompt leaves out."""

from backtrail.events import Definition
from backtrail.projections.prompt.messages import result_chars
from backtrail.projections.prompt.results import READ_RESULT, full_text
from backtrail.tools.context import ToolContext
from backtrail.tools.errors import ToolError
from backtrail.tools.function import tool
from backtrail.tools.tool import Tool

_NOTE_CHARS = 80


def read_result_tool(definition: Definition) -> Tool:
    """Return the tool that reads a long result in pieces that fit the agent's limit."""
    size = max(result_chars(definition) - _NOTE_CHARS, 1)

    async def read(ctx: ToolContext, result: str, start: int = 0) -> str:
        place, _, call_id = result.rpartition(":")
        runs = {str(index): run for index, run in enumerate((*ctx.run.earlier, ctx.run))}
        run = runs.get(place) if place else ctx.run
        found = run and run.find(call_id)
        if not (found and (seen := found[0].result(call_id))):
            raise ToolError(f"There is no result {result!r}.", kind="not_found")
        text, start = full_text(seen)[0], max(start, 0)
        more = f"\n[It goes on from {start + size}, up to {len(text)}.]"
        return text[start : start + size] + more * (start + size < len(text))

    return tool(read, name=READ_RESULT.name, effect="read", breaker=None)
