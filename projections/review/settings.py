"""The report's settings. They are events, so they are shared and survive a rebuild."""

from collections.abc import Iterable
from typing import Any
from zoneinfo import ZoneInfo

from backtrail.errors import InvalidInput
from backtrail.events import Event
from backtrail.events.base import Record
from backtrail.events.review import ReviewConfigured


class Goals(Record):
    """What an agent's results are measured against."""

    target: float = 0.92
    """The share of runs that should complete."""
    human_cost: float | None = None
    """What a person doing one task costs, in US dollars."""
    writes: tuple[str, ...] | None = None
    """The tools that write, for runs whose record does not say. None leaves it to a guess."""


class Settings(Record):
    """The report's time zone, and the goals for all agents and for single ones."""

    timezone: str
    default: Goals
    agents: dict[str, Goals]

    def goals(self, agent: str) -> Goals:
        return self.agents.get(agent, self.default)


def settings_from(events: Iterable[Event]) -> Settings:
    """Fold the review's events into the current settings."""
    timezone = "UTC"
    chosen: dict[str | None, dict[str, Any]] = {}
    for event in events:
        if isinstance(event, ReviewConfigured):
            timezone = event.timezone or timezone
            changes = event.model_dump(include=set(Goals.model_fields), exclude_none=True)
            chosen.setdefault(event.agent, {}).update(changes)
    default = chosen.get(None, {})
    return Settings(
        timezone=timezone,
        default=Goals(**default),
        agents={
            agent: Goals(**default | own) for agent, own in chosen.items() if agent is not None
        },
    )


def zone(name: str) -> ZoneInfo:
    """Return the time zone with this name, or raise `InvalidInput`."""
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InvalidInput(
            f"There is no time zone {name!r}. Expected a name such as UTC or Asia/Shanghai."
        ) from None
