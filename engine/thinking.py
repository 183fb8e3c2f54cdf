"""One call to the model, and the events that it leads to."""

from functools import partial

from backtrail.engine.agent import Agent
from backtrail.engine.following import Token, send_live
from backtrail.engine.model_policy import current_model
from backtrail.engine.models.protocol import BadReply, Provider, Request
from backtrail.engine.services import Services
from backtrail.engine.turn import turn
from backtrail.events import Error, Event, Thought
from backtrail.projections.state import RunState
from backtrail.tools.calling import awaitable
from backtrail.tools.durations import seconds
from backtrail.tools.invoke import Outcome, attempt_hook
from backtrail.tools.limits import Breaker


async def think(services: Services, agent: Agent, seen: RunState) -> list[Event]:
    model, began = current_model(agent, seen), services.clock()
    timeout = seconds(agent.limits.model_timeout)
    if not isinstance(model, Provider):
        outcome = await attempt_hook(
            partial(awaitable(model, f"model of {agent.name}"), seen), timeout
        )
        return turn(agent, seen, _reply(outcome, ""), began, services.clock())

    circuit = _Circuit(model.name)
    admission = await services.breakers.admit(circuit)
    if isinstance(admission, Outcome):
        return turn(agent, seen, _reply(admission, model.name), began, services.clock())
    tokens = _Tokens(services, seen.id)

    async def ask() -> object:
        prompt, schema = agent.prompt(seen), agent.definition.output_schema
        return await model.reply(Request(seen, prompt, schema, timeout, tokens.add))

    reply = _reply(await attempt_hook(ask, timeout), model.name)
    tokens.flush()
    events = turn(agent, seen, reply, began, services.clock())
    thought = events[0]
    assert isinstance(thought, Thought)
    gave_up = not (thought.then and thought.then.do == "retry")
    services.spawn(services.breakers.report(circuit, thought, gave_up, probe=admission))
    return events


def _reply(outcome: Outcome, model: str) -> object:
    if outcome.error is None:
        return outcome.output
    changes = {"layer": "thought", "message": f"The model failed: {outcome.error.message}"}
    error: Error = outcome.error.model_copy(update=changes)
    return BadReply(error, model=model, retry_after=outcome.retry_after)


class _Circuit:
    breaker = Breaker()
    timeout = 0.0  # a slow probe must not keep the model shut for longer than the cooldown

    def __init__(self, name: str) -> None:
        self.name = name


class _Tokens:
    """Passes streamed text on in whole words, since a secret that is split cannot be masked."""

    def __init__(self, services: Services, run_id: str) -> None:
        self._send = partial(send_live, services, run_id, Token)
        self._held: list[str] = []

    def add(self, text: str) -> None:
        # Text with no spaces, such as Chinese, is cut after a character that no key holds.
        cut = next((i for i in range(len(text), 0, -1) if not "!" <= text[i - 1] <= "~"), 0)
        if cut:
            self._held.append(text[:cut])
            self.flush()
        self._held.append(text[cut:])

    def flush(self) -> None:
        if text := "".join(self._held):
            self._send(text=text)
        self._held.clear()
