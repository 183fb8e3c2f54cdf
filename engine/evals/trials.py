"""A trial: one fork of a case, and the recorded world that answers it."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from backtrail.engine.agents.agent import Agent, AgentTool
from backtrail.engine.agents.handoffs import Handoff
from backtrail.engine.evals.answers import Found, find
from backtrail.engine.evals.calls import Entry, Listed, with_writes
from backtrail.engine.evals.cases import Case
from backtrail.engine.evals.user_turns import UserTurn, words
from backtrail.engine.log.protocol import Log
from backtrail.engine.replay.offline import offline
from backtrail.engine.runtime.loading import load
from backtrail.engine.runtime.working_data import invoke_with_data
from backtrail.events import Action, Event, Json, Observation, Then, Thought
from backtrail.events.errors import make_error
from backtrail.events.values import as_text
from backtrail.projections.prompt.incremental import Carried
from backtrail.projections.run.call_lifecycle import OpenCall
from backtrail.projections.run.state import RunState, child_id
from backtrail.tools.callbacks import call_like_tool
from backtrail.tools.context import ToolContext
from backtrail.tools.tool import Arguments, Tool

NOT_RECORDED = "NotRecorded"
ACKNOWLEDGEMENT = "Done."


class Trial:
    """Answers the calls of one fork and of its sub-agents, and speaks for its user."""

    def __init__(self, run_id: str, case: Case, log: Log, live: Collection[str]) -> None:
        self.id, self.case, self._log, self._live = run_id, case, log, live
        self.runs: dict[str, RunState] = {}
        """The fork and its sub-agents' runs, each as it was last seen."""
        self._twins = [twin.answers for twin in case.same_world]
        self._listed: Listed = Carried()
        self._loaded: dict[str, int] = {}
        """For each run, how many of its steps have sub-agents that need no more loading."""

    async def calls(self, run: RunState) -> list[Entry]:
        """Return the trial's calls so far. `run` is the latest state of one of its runs."""
        self.runs[run.id] = run
        await self._load_children(self.runs[self.id])
        return self.case.calls.of(self.runs[self.id], self._child_of, self._listed)

    def recorded(self, entries: list[Entry], place: int) -> Found | None:
        """Return what the record has for the call at this place."""
        return find(entries[place], entries[:place], self.case.original.answers, self._twins)

    async def answer(
        self, agent: Agent, run: RunState, call: OpenCall, tool: Tool, args: Arguments, now: float
    ) -> Observation | None:
        """Return a call's result. None lets a sub-agent, a handoff or a live read run."""
        action, entries = call.action, await self.calls(run)
        is_retry = call.attempt > 0 and tool.effect == "read"
        is_own = action.tool not in agent.by_name and tool.effect == "read"
        if is_retry or isinstance(tool, Handoff) or is_own:
            return None  # the last is the engine's own tool, which reads the run's history
        if call.has_child:
            return None
        places = reversed(range(len(entries)))
        place = next(n for n in places if (entries[n].run, entries[n].action) == (run.id, action))
        about: Json = {"at": now, "call_id": action.call_id, "tool": action.tool}
        if found := self.recorded(entries, place):
            return _copy(found, about)
        if isinstance(tool, AgentTool) or (tool.effect == "read" and tool.name in self._live):
            return None
        if tool.stand_in:
            return await _stand_in(agent, run, tool, args, about)
        if tool.effect != "read":
            return Observation(**about, output=ACKNOWLEDGEMENT, source="acknowledgement")
        problem = f"The record has no result for {tool.name} {as_text(action.args):.200}."
        return _stop(problem, about)

    async def user_turn(self, run: RunState, reply: list[Event]) -> UserTurn | None:
        """Return the recorded turn that answers this reply, if there is one."""
        thought, left = reply[0], self.case.turns_left(run)
        if not left or not isinstance(thought, Thought) or thought.error or thought.then:
            return None
        if thought.step:
            return left[0] if left[0].after is None and left[0].step <= thought.step else None
        said = words(thought)
        if left[0].answers(said):
            return left[0]
        # Any other turn belongs to another point of the talk, unless the same has been done.
        writes = with_writes(frozenset(), await self.calls(run))
        others = (turn for twin in self.case.same_world for turn in twin.user_turns)
        fitting = (
            turn
            for turn in (*left[1:], *others)
            if turn.after is not None and turn.writes == writes and turn.key not in run.message_keys
        )
        return next((turn for turn in fitting if turn.answers(said)), None)

    async def was_cut_short(self, run: RunState) -> bool:
        """Whether the fork ended only because no recorded turn answers what it said."""
        reply = run.said[-1] if run.said else None
        if run.status != "completed" or not self.case.turns_left(run) or reply is None:
            return False
        return await self.user_turn(run, [reply]) is None

    def _child_of(self, run: RunState, action: Action) -> RunState | None:
        if run.id == self.id and action.step < self.case.first_step:
            run = self.case.original.state
        own = self.runs.get(child_id(run.id, action.call_id))
        return own or self.case.original.child_of(run, action)

    async def _load_children(self, run: RunState) -> None:
        inherited = run.fork.step - 1 if run.fork else 0
        for step in run.steps[max(inherited, self._loaded.get(run.id, 0)) :]:
            for action in (each for each in step.actions if each.child):
                name, result = child_id(run.id, action.call_id), step.result(action.call_id)
                child = self.runs.get(name)
                if result and result.spent and not (child and child.ended):
                    child = self.runs[name] = (await load(self._log, name))[0]
                if child:
                    await self._load_children(child)
        self._loaded[run.id] = len(run.steps) - 1


def _copy(found: Found, about: Json) -> Observation:
    was = found.result
    return Observation(
        **about,
        source="record",
        output=was.output,
        error=was.error,
        happened=was.happened,
        declined=was.declined,
        data=None if found.is_repeat else was.data,
        then=was.then if was.then and was.then.do == "fail" else None,
    )


async def _stand_in(
    agent: Agent, run: RunState, tool: Tool, args: Arguments, about: Json
) -> Observation:
    assert tool.stand_in
    function = partial(call_like_tool, tool.stand_in, pool=f"stand-in of {tool.name}")
    ctx = ToolContext(run.id, about["call_id"], run_started_at=run.started_at, run=run)
    with offline() as ban:
        outcome, data = await invoke_with_data(agent.data, replace(tool, run=function), ctx, args)
    error = outcome.error
    if ban.refusals or outcome.wait:
        what = ban.refusals[0] if ban.refusals else "waits"
        return _stop(f"The stand-in of {tool.name} {what}.", about)
    if error and error.type != "ToolError" and error.kind != "check_failed":
        return _stop(f"The stand-in of {tool.name} failed: {error.message}", about)
    fields: Json = {"output": outcome.output, "error": error, "happened": outcome.happened}
    return Observation(**about, **fields, source="stand_in", data=data)


def _stop(problem: str, about: Json) -> Observation:
    """End the fork, since no model should be paid to go on from a result that was made up."""
    error = make_error("flow", "unknown", NOT_RECORDED, problem)
    return Observation(**about, error=error, source="engine", happened=False, then=Then(do="fail"))
