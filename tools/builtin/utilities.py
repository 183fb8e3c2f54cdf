"""The built-in clock and calculator tools."""

from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from backtrail.tools.builtin.arithmetic import evaluate
from backtrail.tools.errors import ToolError
from backtrail.tools.function import tool


@tool(effect="read")
async def clock(timezone: str = "UTC") -> dict[str, str]:
    """Tell the current date and time.

    Args:
        timezone: An IANA name, such as Europe/Paris.
    """
    try:
        now = datetime.now(ZoneInfo(timezone))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        message = f"There is no time zone {timezone!r}. Give an IANA name, such as Europe/Paris."
        raise ToolError(message, "invalid_input") from None
    return {"time": now.isoformat(timespec="seconds"), "weekday": f"{now:%A}", "timezone": timezone}


@tool(effect="read")
async def calculator(expression: str) -> int | float:
    """Work out an arithmetic expression.

    Args:
        expression: Such as `round(19.99 * 3 * 1.2, 2)`. It may use + - * / // % **, pi, e, and
            functions such as sqrt, log, sin, abs, min, max and sum.
    """
    return evaluate(expression)
