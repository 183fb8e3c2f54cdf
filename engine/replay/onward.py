"""Past the point where today's code leaves the record: as far as the record can still answer."""

from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from contextlib import suppress

from backtrail.engine.commands import Attempt, CallModel, Command, Record
from backtrail.engine.decide import decide
from backtrail.engine.replay.calls import call_key
from backtrail.engine.replay.offline import OffRecord
from backtrail.engine.replay.today import outcome_of
from backtrail.engine.replay.walk import Walk
from backtrail.engine.respond import observe
from backtrail.engine.seal import seal
from backtrail.events import Event, Observation
from backtrail.projections.evolve import fold
from backtrail.projections.state import OpenCall, RunState


async def onward(walk: Walk) -> RunState:
    """Recorded replies are not used, because they answered other prompts."""
    assert walk.departure
    rest, state, events = _Rest(walk), walk.state, walk.departure.instead
    while True:
        state = fold(state, (seal(event)[0] for event in events))
        commands = decide(walk.today.agent, state, walk.now)
        events = ()
        with suppress(OffRecord):
            events = await rest.answer(state, commands[0]) if commands else ()
        if not events:
            return state


class _Rest:
    def __init__(self, walk: Walk) -> None:
        self._walk, self._today, self._agent = walk, walk.today, walk.today.agent
        self._unused: dict[Hashable, deque[Observation]] = defaultdict(deque)
        self._last: dict[Hashable, Observation] = {}
        used = {seen.call_id for step in walk.state.steps for seen in step.observations}
        for step in walk.recording.state.steps:
            for action in step.actions:
                if (seen := step.result(action.call_id)) and seen.source == "tool":
                    self._last[key := call_key(action)] = seen
                    if seen.call_id not in used:
                        self._unused[key].append(seen)

    async def answer(self, state: RunState, command: Command) -> Sequence[Event]:
        now = self._walk.now
        if isinstance(command, Record):
            return command.events
        if isinstance(command, CallModel) and self._today.model:
            return await self._today.think(state, now)
        if isinstance(command, Attempt) and (seen := self._recorded(command.call)):
            call = command.call
            outcome, data = outcome_of(seen), seen.data
            if self._walk.runs(seen):
                outcome, data = await self._today.run_tool(state, call, seen)
            costs = {"fee": seen.fee, "spent": seen.spent}
            return observe(self._agent, state, call, outcome, now, "tool", None, data=data, **costs)
        return ()

    def _recorded(self, call: OpenCall) -> Observation | None:
        """The next result of the same call. A read's last one also answers its repeats."""
        if call.attempt:
            return None  # what a further attempt would have met is not known
        if unused := self._unused[key := call_key(call.action)]:
            return unused.popleft()
        last = self._last.get(key) if call.action.effect == "read" else None
        return last and last.model_copy(update={"data": None})  # a gain must not be added twice
