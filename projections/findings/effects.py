"""Tells which tools write, where a record does not say."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from backtrail.events import Effect, Event
from backtrail.events.review import ReviewConfigured

Declared: TypeAlias = Mapping[str | None, Collection[str]]
"""For each agent, the tools that the user says write. None stands for all other agents."""

READ_VERBS = (
    "get list search find read fetch lookup look query check view show describe count calculate "
    "think todo"
)
WRITE_VERBS = (
    "add append apply approve assign book buy cancel change charge close commit create delete "
    "deploy drop edit exchange grant insert merge modify move patch pay place post publish push "
    "put refund remove rename replace reply reserve reset return revoke save schedule send set "
    "submit transfer update upload upsert write"
)
PERSON_WORDS = "human humans escalate escalation"


def declared_writes(events: Iterable[Event]) -> dict[str | None, tuple[str, ...]]:
    """Return what the review's events say of which tools write."""
    settings = (event for event in events if isinstance(event, ReviewConfigured))
    return {each.agent: each.writes for each in settings if each.writes is not None}


class Effects(NamedTuple):
    """What is known of each agent's tools."""

    recorded: Mapping[str, Mapping[str, str]]
    """By agent and tool, as their calls have it."""
    declared: Declared

    def of(self, agent: str, tool: str) -> str | None:
        """Return a tool's effect on record, else by the user's word, else by its name."""
        recorded = self.recorded.get(agent, {}).get(tool)
        return recorded or declared_effect(self.declared, agent, tool) or guessed_effect(tool)


def declared_effect(declared: Declared, agent: str, tool: str) -> Effect | None:
    """Return a tool's effect by the user's word, or None if they have given none."""
    writes = declared.get(agent, declared.get(None))
    return None if writes is None else "write" if tool in writes else "read"


@lru_cache(maxsize=4096)
def guessed_effect(tool: str) -> Effect | None:
    """Guess a tool's effect from the first verb in its name. Turning to a person is no write.

    `analytics/sql/calls.sql` makes the same guess from the same words.
    """
    words = re.findall("[a-z]+", re.sub("([a-z])([A-Z])", r"\1 \2", tool).lower())
    if {*words} & {*PERSON_WORDS.split()} or {*words} >= {"ask", "user"}:
        return "read"
    for word in words:
        if word in READ_VERBS.split():
            return "read"
        if word in WRITE_VERBS.split():
            return "write"
    return None
