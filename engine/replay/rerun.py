"""Goes through a recording with the current code, as far as the two agree.

Whatever came from outside is fed from the record: replies, results, claims, people, the time.
Whatever `decide`, `reply_events` and `observe` made of it is made again, and compared.

A worker stores a decision only if the log has not moved, so a decision must follow from the state
just before it. A result is stored even behind a pause or a cancel that its worker had not heard
of, so it is judged without them.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from backtrail.engine.core.arguments import NO_DEPS
from backtrail.engine.core.commands import CallModel, Command, Record
from backtrail.engine.core.decide import decide
from backtrail.engine.core.outcome_events import observe
from backtrail.engine.core.reply_events import reply_events
from backtrail.engine.models.protocol import Provider
from backtrail.engine.replay import differences
from backtrail.engine.replay.current_code import CurrentCode, outcome_of
from backtrail.engine.replay.flows import is_from_outside
from backtrail.engine.replay.offline import OffRecord
from backtrail.engine.replay.recording import Recording
from backtrail.engine.replay.replies import replies
from backtrail.engine.replay.results import INSTRUCTIONS_CHANGED, Divergence
from backtrail.engine.replay.time_travel import as_seen
from backtrail.engine.runtime.session import instructions_for
from backtrail.events import (
    Action,
    Claimed,
    Compacted,
    Event,
    Notice,
    Observation,
    RunEnded,
    Stopping,
    Thought,
    Verdict,
)
from backtrail.projections.run.call_lifecycle import OpenCall
from backtrail.projections.run.evolve import evolve
from backtrail.projections.run.state import RunState


@dataclass
class Departure(Exception):
    """Raised where the current code first does something other than what was recorded."""

    divergence: Divergence
    instead: Sequence[Event] = ()


class Rerun:
    """One pass through a recording, which stops at the first departure from it."""

    def __init__(self, recording: Recording, code: CurrentCode, calls: Container[str] = ()) -> None:
        """`calls` are the ids of calls that run, besides those to the tools that `code` names."""
        self.recording, self.code, self._calls = recording, code, calls
        self.state = recording.blank
        """Where the record and the current code last agreed."""
        self.now = recording.start.at
        self.changes: dict[str, Divergence] = {}
        """Changes to the prompt. The recorded replies are used all the same."""
        self.departure: Departure | None = None
        self.other_versions = self._other_versions()
        self._agent, self._events, self._index = code.agent, recording.events, 0
        self._comparing = self._same_prompt = False

    async def go(self) -> "Rerun":
        try:
            while self._index < len(self._events):
                event = self._events[self._index]
                if isinstance(event, Claimed):
                    self._follow_claim(event)
                if self.state.worker is None:
                    self._feed(1)
                elif isinstance(event, Observation):
                    await self._observation(event)
                elif self._comparing and isinstance(event, Thought):
                    await self._turn(event)
                elif self._comparing and _is_decided(event):
                    self._decision(event)
                else:
                    self._feed(1)
        except Departure as departure:
            self.departure = departure
        return self

    def runs(self, seen: Observation) -> bool:
        """Return whether the tool is run for this result. Only a real attempt has a duration."""
        chosen = seen.tool in self.code.tools or seen.call_id in self._calls
        return chosen and seen.seconds is not None

    def _other_versions(self) -> set[tuple[str, str]]:
        """Return the other versions that worked on the run, whose part is not compared."""
        claims = {(e.version, e.definition) for e in self.recording.events if type(e) is Claimed}
        if len(claims) < 2:
            return set()
        team = [CurrentCode(member).definition for member in self.code.agent.team.values()]
        as_in_old_logs: dict[str, object] = {"model": None, "result_schemas": {}}
        team += [each.model_copy(update=as_in_old_logs) for each in team]
        alike = {c for c in claims if self.recording.definitions[c[1]] in team}
        ours = {claim for claim in alike if claim[0] == self.code.agent.version} or alike
        return claims - ours if ours else set()

    def _follow_claim(self, claim: Claimed) -> None:
        self.code = self.code.for_run(self.state)
        self._agent = self.code.agent
        self._comparing = (claim.version, claim.definition) not in self.other_versions
        self._same_prompt = self.recording.definitions[claim.definition] == self.code.definition

    def _feed(self, count: int) -> None:
        for event in self._events[self._index : self._index + count]:
            self.state = evolve(self.state, event)
        self.now = event.at
        self._index += count

    def _compare(self, step: int, recorded: Sequence[Event], current: Sequence[Event]) -> None:
        if not differences.alike(recorded, current):
            raise Departure(differences.between(step, recorded, current), current)

    def _decision(self, event: Event) -> None:
        step = len(self.state.steps) + (not self.state.calls)
        current = _recorded_by(decide(self._agent, self.state, event.at))
        verdicts = [each for each in current if isinstance(each, Verdict)]
        count = len(current) - len(verdicts) or 1
        recorded = self._events[self._index : self._index + count]
        if not differences.alike(recorded, current[:count]):
            self.now = event.at
            raise Departure(differences.between(step, recorded, current[:count]), current)
        if verdicts:
            later = self._events[self._index :]
            stood = {each.name: each.passed for each in later if isinstance(each, Verdict)}
            for verdict in verdicts:
                if verdict.passed != stood.get(verdict.name, True):
                    raise Departure(_check_changed(step, verdict), current)
        self._feed(count)

    async def _turn(self, thought: Thought) -> None:
        seen, step = as_seen(self.state, thought), len(self.state.steps) + 1
        if seen.cancel or seen.paused:
            seen = replace(seen, cancel=None, paused=False)
        recorded = self._turn_events(thought)
        began = thought.at - (thought.seconds or 0)
        self._expect_model_call(seen, began, recorded)
        if not self._same_prompt:
            self._note_prompt(seen, step)
            self._note_model(seen, thought, step)
        await self._note_instructions(seen, step)
        if self.code.model and not is_from_outside(self._agent, thought):
            try:
                current = await self.code.call_model(seen, thought.at, recorded)
                self._compare_turn(step, recorded, current)
            except OffRecord as error:
                raise _off_record(step, error) from None
        elif turns := [
            reply_events(self._agent, seen, r, began, thought.at) for r in replies(recorded)
        ]:
            if thought.step is None and len(turns[0]) > 1:
                # The calls of a refused reply are not stored, so there is nothing to go on with.
                raise Departure(differences.between(step, recorded, []))
            if len(turns) == 1 or not differences.alike(recorded, turns[1]):
                self._compare_turn(step, recorded, turns[0])
        self._feed(len(recorded))

    def _compare_turn(self, step: int, recorded: list[Event], current: list[Event]) -> None:
        """A replay opens no dependencies for a rule, so one that needs them stands as recorded."""
        errors = (each.error for each in current if isinstance(each, Observation))
        if not any(error and error.type == NO_DEPS for error in errors):
            self._compare(step, recorded, current)

    async def _note_instructions(self, seen: RunState, step: int) -> None:
        text = await instructions_for(self._agent, seen)
        now = text if isinstance(text, str) else text.message
        summary = INSTRUCTIONS_CHANGED
        for change in differences.changed(step, "prompt", summary, seen.instructions, now):
            self.changes.setdefault(summary, change)

    def _note_prompt(self, seen: RunState, step: int) -> None:
        was = self.recording.definitions[seen.definition]
        shortened = differences.in_shortening(seen, was, self.code.definition)
        for change in (*self.code.changes_since(was, seen), *shortened):
            if change.summary not in self.changes:
                self.changes[change.summary] = change.model_copy(update={"step": step})

    def _note_model(self, seen: RunState, thought: Thought, step: int) -> None:
        """An old definition names no model, but the reply of a provider's API does."""
        if self.recording.definitions[seen.definition].model or ":" not in thought.model:
            return
        now = [model.name for model in self._agent.models if isinstance(model, Provider)]
        if now and not any(thought.model in name.split(" or ") for name in now):
            summary = "the model changed"
            for change in differences.changed(step, "model", summary, thought.model, now[0]):
                self.changes.setdefault(summary, change)

    def _expect_model_call(self, seen: RunState, began: float, recorded: list[Event]) -> None:
        """Check that `decide` calls the model, at some time between the last event and the call."""
        # `began` comes from a rounded duration, so it can fall just short of a backoff's end.
        for now in (began + 1e-6, min(began, self.now)):
            commands = decide(self._agent, seen, now)
            if commands and isinstance(commands[0], CallModel):
                return
        current = _recorded_by(commands)
        raise Departure(differences.between(len(seen.steps) + 1, recorded, current[:1]), current)

    def _turn_events(self, thought: Thought) -> list[Event]:
        """Return the Thought, its Actions, and the refusals that were stored with them."""

        def belongs(event: Event) -> bool:
            if isinstance(event, Observation):
                return event.at == thought.at and differences.is_refusal(event)
            return isinstance(event, Action) and event.step == thought.step

        rest = (self._events[at] for at in range(self._index + 1, len(self._events)))
        return [thought, *takewhile(belongs, rest)]

    async def _observation(self, seen: Observation) -> None:
        call = self.state.calls[seen.call_id]
        # A breaker's refusal is the engine's, but the tool's policy deals with it.
        guarded = seen.source == "engine" and seen.error and seen.error.layer == "tool"
        if (guarded or seen.source in ("tool", "fallback")) and not call.action.child:
            if (self.runs(seen) or (seen.error and self._comparing)) and self._agent.tool_for(call):
                await self._attempt(replace(call, attempt=seen.attempt - 1), seen)
        elif self._comparing and seen.source in ("engine", "person", "late"):
            self._settlement(call, seen)
        self._feed(1)

    async def _attempt(self, call: OpenCall, seen: Observation) -> None:
        outcome, data, step = outcome_of(seen), seen.data, self._step_of(call)
        if self.runs(seen):
            try:
                outcome, data = await self.code.run_tool(self.state, call, seen)
            except OffRecord as error:
                raise _off_record(step, error) from None
        following = self._events[self._index + 1 : self._index + 2]
        stale = next(
            ((e.output,) for e in following if type(e) is Observation and e.source == "last_good"),
            None,
        )
        current = observe(
            self._agent, self.state, call, outcome, seen.at, seen.source, stale, data=data
        )
        self._compare(step, [seen], current[:1])

    def _settlement(self, call: OpenCall, seen: Observation) -> None:
        """Compare a result that no tool gave: one from `decide`, or a guard's refusal."""
        others = self.state.calls.keys() - {seen.call_id}
        current = _recorded_by(decide(self._agent, self.state, seen.at, others))
        from_guard = seen.source == "engine" and seen.error and not seen.error.is_stop
        # A guard takes time, so the run may have been stopped, or run out of time, meanwhile.
        stops = any(
            type(each) is Observation and each.error and each.error.is_stop for each in current
        )
        is_late = stops and not _recorded_by(
            decide(self._agent, self.state, call.action.at, others)
        )
        if not (from_guard and (not current or is_late or self.state.cancel or self.state.fatal)):
            self._compare(self._step_of(call), [seen], current)

    def _step_of(self, call: OpenCall) -> int:
        return len(self.state.steps) + 1 if call.action.undoes else call.action.step


def _recorded_by(commands: list[Command]) -> Sequence[Event]:
    return commands[0].events if commands and isinstance(commands[0], Record) else ()


def _is_decided(event: Event) -> bool:
    if isinstance(event, Notice):
        return event.topic == "loop"
    return isinstance(event, RunEnded | Stopping | Compacted)


def _off_record(step: int, error: OffRecord) -> Departure:
    summary, _, detail = str(error).partition(": ")
    return Departure(Divergence(step=step, aspect="offline", summary=summary, diff=detail))


def _check_changed(step: int, verdict: Verdict) -> Divergence:
    summary = f"the check {verdict.name} now {'passes' if verdict.passed else 'fails'}"
    return Divergence(step=step, aspect="check", summary=summary, diff=verdict.reason)
