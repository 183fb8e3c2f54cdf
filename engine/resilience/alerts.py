"""Alerts that policies raise, spaced by their cooldown within one process."""

import logging

from backtrail.engine.log.encode import encode
from backtrail.engine.resilience.periods import is_within
from backtrail.events import Kind, Notice, Observation
from backtrail.tools.tool import Tool

logger = logging.getLogger("backtrail")


class Alerts:
    """Raises one alert a cooldown for each tool and kind of error."""

    def __init__(self) -> None:
        self._quiet: dict[tuple[str, Kind], tuple[float, float]] = {}

    def raised_by(self, tool: Tool, seen: Observation) -> list[Notice]:
        if not (seen.error and seen.then and seen.then.do == "pause"):
            return []
        key, policy = (tool.name, seen.error.kind), tool.policies[seen.error.kind]
        if key in self._quiet and is_within(*self._quiet[key], seen.at):
            return []
        self._quiet[key] = seen.at, seen.at + policy.cooldown
        text = f"A run was paused, because {tool.name} failed ({key[1]}): {seen.error.message}"
        alert, _ = encode(
            Notice(at=seen.at, topic="alert", text=text, for_model=False, severity=policy.severity)
        )
        logger.log(logging.getLevelNamesMapping()[policy.severity.upper()], "%.500r", alert.text)
        return [alert]
