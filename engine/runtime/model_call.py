"""One call to the model, and the events that it leads to."""

from functools import partial

from backtrail.engine.agents.agent import Agent
from backtrail.engine.core.model_retries import current_model
from backtrail.engine.core.reply_events import reply_events
from backtrail.engine.models.protocol import BadReply, Provider, Request
from backtrail.engine.runtime.services import Services
from backtrail.engine.runtime.streaming import Token, send_live
from backtrail.events import Error, Event, Thought
from backtrail.projections.run.state import RunState
from backtrail.tools.execution.durations import seconds
from backtrail.tools.invoke import Outcome, attempt_hook
from backtrail.tools.limits import Breaker
from backtrail.tools.secrets.stream import StreamMask


async def call_model(services: Services, agent: Agent, seen: RunState) -> list[Event]:
    """Ask the run's current model, and return the events of its reply or its failure."""
    model, began = current_model(agent, seen), services.clock()
    timeout = seconds(agent.limits.model_timeout)
    if not isinstance(model, Provider):
        outcome = await attempt_hook(partial(agent.model_functions[id(model)], seen), timeout)
        return reply_events(agent, seen, _reply(outcome, ""), began, services.clock())

    circuit = _Circuit(model.name)
    admission = await services.breakers.admit(circuit)
    if isinstance(admission, Outcome):
        return reply_events(agent, seen, _reply(admission, model.name), began, services.clock())
    stream = StreamMask()

    def show(text: str) -> None:
        if text:
            send_live(services, seen.id, Token, text=text)

    async def ask() -> object:
        prompt, schema = agent.prompt(seen), agent.definition.output_schema
        return await model.reply(
            Request(seen, prompt, schema, timeout, lambda piece: show(stream.add(piece)))
        )

    reply = _reply(await attempt_hook(ask, timeout), model.name)
    show(stream.rest())
    events = reply_events(agent, seen, reply, began, services.clock())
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
