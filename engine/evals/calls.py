"""Lists a run's calls, each with the writes that had been made before it. Pure."""

from collections.abc import Callable, Hashable, Iterable
from itertools import count
from typing import NamedTuple, TypeAlias

from backtrail.engine.agents.agent import Agent
from backtrail.events import Action, Effect, Observation
from backtrail.projections.findings.effects import guessed_effect
from backtrail.projections.findings.writes import Write, frozen
from backtrail.projections.prompt.incremental import Carried
from backtrail.projections.run.state import RunState, Step

Writes: TypeAlias = frozenset[tuple[Hashable, int]]
"""What has been changed: each write's key, and how many equal ones came before it."""
ChildOf: TypeAlias = Callable[[RunState, Action], RunState | None]


class Entry(NamedTuple):
    """One call of a run, of its sub-agents or of its earlier turns."""

    run: str
    action: Action
    result: Observation | None
    key: Hashable
    writes: bool
    before: Writes
    """As its step began, since the calls of one step run together."""
    step: int
    """The step of the outermost run, or 0 in an earlier turn."""

    @property
    def made(self) -> bool:
        """Whether it is a write that took effect."""
        return self.writes and self.result is not None and self.result.write_outcome == "made"


Listed: TypeAlias = Carried[tuple[list[Entry], Writes]]


class Calls:
    """Reads runs by what today's agent says of its tools."""

    def __init__(self, agent: Agent) -> None:
        members = (each for kin in reversed(agent.family) for each in kin.team.values())
        self._tools = {tool.name: tool for member in members for tool in member.tools}
        self._defaults = {
            name: {
                argument: schema["default"]
                for argument, schema in tool.parameters.get("properties", {}).items()
                if isinstance(schema, dict) and "default" in schema
            }
            for name, tool in self._tools.items()
        }

    def of(self, run: RunState, child_of: ChildOf, listed: Listed | None = None) -> list[Entry]:
        """Return the calls in order. A sub-agent's own calls take the place of the call to it.

        `listed` keeps those of the finished steps, for a caller who asks again as the run goes on.
        """
        listed, finished = listed or Carried(), run.steps[:-1]
        if kept := listed.take(finished, (run.uncorrected,), within=None):
            done, (entries, made) = kept
        else:
            done, entries, made = 0, [], frozenset()
            for earlier in run.earlier:
                made = self._add(entries, earlier, earlier.steps, child_of, made, 0)
        made = self._add(entries, run, finished[done:], child_of, made, None)
        listed.keep(finished, (run.uncorrected,), (entries, made))
        entries = entries.copy()
        self._add(entries, run, run.steps[-1:], child_of, made, None)
        return entries

    def writes(self, entries: Iterable[Entry]) -> list[Write]:
        """Return the writes that the run itself made. Each has its step in place of a call id."""
        return [
            Write(e.action.tool, e.action.args, str(e.step), self._defaults.get(e.action.tool))
            for e in entries
            if e.made and e.step
        ]

    def is_write(self, name: str, recorded: Effect | None = None) -> bool:
        """Whether a tool writes. For one that is gone, the record says, or else its name."""
        tool = self._tools.get(name)
        return (tool.effect if tool else recorded or guessed_effect(name)) != "read"

    def _add(
        self,
        entries: list[Entry],
        run: RunState,
        steps: Iterable[Step],
        child_of: ChildOf,
        made: Writes,
        at: int | None,
    ) -> Writes:
        for step in steps:
            first, number = len(entries), step.number if at is None else at
            for action in step.actions:
                if action.child and (child := child_of(run, action)):
                    self._add(entries, child, child.steps, child_of, made, number)
                    continue
                result = run.true_result(step, action.call_id)
                writes = self.is_write(action.tool, action.effect) and not action.child
                entries.append(
                    Entry(run.id, action, result, self._key(action), writes, made, number)
                )
            made = with_writes(made, entries[first:])
        return made

    def _key(self, action: Action) -> Hashable:
        """A call is the same whether it spells out a default or leaves it out."""
        args = action.args
        if isinstance(args, dict):
            args = self._defaults.get(action.tool, {}) | args
        return action.tool, frozen(args)


def with_writes(before: Writes, entries: Iterable[Entry]) -> Writes:
    """Return what has been changed once these calls are done."""
    new: set[tuple[Hashable, int]] = set()
    for key in (entry.key for entry in entries if entry.made):
        numbered = ((key, n) for n in count())
        new.add(next(each for each in numbered if each not in before and each not in new))
    return before | new if new else before
