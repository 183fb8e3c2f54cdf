"""Continues a replay past its divergence, for as long as recorded results answer its calls."""

from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace

from backtrail.engine.core.commands import Attempt, CallModel, Command, Record
from backtrail.engine.core.decide import decide
from backtrail.engine.core.outcome_events import observe
from backtrail.engine.log.encode import encode
from backtrail.engine.replay.current_code import outcome_of
from backtrail.engine.replay.offline import OffRecord
from backtrail.engine.replay.recording import Recording
from backtrail.engine.replay.rerun import Rerun
from backtrail.events import Event, Observation
from backtrail.projections.run.call_keys import call_key
from backtrail.projections.run.call_lifecycle import OpenCall
from backtrail.projections.run.evolve import fold
from backtrail.projections.run.state import RunState


async def continue_past_divergence(rerun: Rerun) -> Recording:
    """Return the run as the current code would go on with it.

    Recorded replies are not used, because they answered other prompts.
    """
    assert rerun.departure
    answers, state, events = _RecordedAnswers(rerun), rerun.state, rerun.departure.instead
    log = list(rerun.recording.events[: state.events])
    while True:
        log += (encode(event)[0] for event in events)
        state = fold(state, log[state.events :])
        commands = decide(rerun.code.agent, state, rerun.now)
        events = ()
        with suppress(OffRecord):
            events = await answers.answer(state, commands[0]) if commands else ()
        if not events:
            return replace(rerun.recording, events=log)


class _RecordedAnswers:
    def __init__(self, rerun: Rerun) -> None:
        self._rerun, self._code, self._agent = rerun, rerun.code, rerun.code.agent
        self._unused: dict[Hashable, deque[Observation]] = defaultdict(deque)
        self._last: dict[Hashable, Observation] = {}
        used = {seen.call_id for step in rerun.state.steps for seen in step.observations}
        for step in rerun.recording.state.steps:
            for action in step.actions:
                if (seen := step.result(action.call_id)) and seen.source == "tool":
                    self._last[key := call_key(action)] = seen
                    if seen.call_id not in used:
                        self._unused[key].append(seen)

    async def answer(self, state: RunState, command: Command) -> Sequence[Event]:
        now = self._rerun.now
        if isinstance(command, Record):
            return command.events
        if isinstance(command, CallModel) and self._code.model:
            return await self._code.call_model(state, now)
        if isinstance(command, Attempt) and (seen := self._recorded(command.call)):
            call = command.call
            outcome, data = outcome_of(seen), seen.data
            if self._rerun.runs(seen):
                outcome, data = await self._code.run_tool(state, call, seen)
            costs = {"fee": seen.fee, "spent": seen.spent}
            return observe(self._agent, state, call, outcome, now, "tool", None, data=data, **costs)
        return ()

    def _recorded(self, call: OpenCall) -> Observation | None:
        """Return the next result of the same call. A read's last one also answers its repeats."""
        if call.attempt:
            return None  # what a further attempt would have met is not known
        if unused := self._unused[key := call_key(call.action)]:
            return unused.popleft()
        last = self._last.get(key) if call.action.effect == "read" else None
        return last and last.model_copy(update={"data": None})  # a gain must not be added twice
