"""One call to the model, and the events that it leads to."""

from collections.abc import Awaitable, Callable
from functools import partial

from backtrail.engine.agents.agent import Agent
from backtrail.engine.core.model_retries import current_model
from backtrail.engine.core.reply_events import reply_events
from backtrail.engine.models.protocol import BadReply, Program, Provider, Request
from backtrail.engine.runtime.services import Services
from backtrail.engine.runtime.streaming import ReplyStream
from backtrail.events import Error, Event, Json, Thought
from backtrail.projections.run.state import RunState
from backtrail.tools.execution.durations import seconds
from backtrail.tools.invoke import Outcome, attempt_hook
from backtrail.tools.limits import Breaker


async def call_model(services: Services, agent: Agent, seen: RunState) -> list[Event]:
    """Ask the run's current model, and return the events of its reply or its failure."""
    model, began = current_model(agent, seen), services.clock()
    timeout = seconds(agent.limits.model_timeout)
    if not isinstance(model, Provider):
        turn: Callable[[], Awaitable[object]] = partial(agent.model_functions[id(model)], seen)
        if isinstance(model, Program):
            live = partial(ReplyStream, services, seen, agent.name, is_typed=False)
            turn = partial(model, seen, services.clock, live)
        outcome = await attempt_hook(turn, timeout)
        return reply_events(agent, seen, _reply(outcome, ""), began, services.clock())

    circuit = _Circuit(model.name)
    admission = await services.breakers.admit(circuit, seen.tenant)
    if isinstance(admission, Outcome):
        return reply_events(agent, seen, _reply(admission, model.name), began, services.clock())
    schema = agent.definition.output_schema
    stream = ReplyStream(services, seen, agent.name, is_typed=_is_structured(schema))
    wordings: list[str] = []

    async def ask() -> object:
        request = Request(seen, agent.prompt(seen), schema, timeout, stream.add, wordings.append)
        return await model.reply(request)

    async with stream.open():
        reply = _reply(await attempt_hook(ask, timeout), model.name)
    events = reply_events(agent, seen, reply, began, services.clock())
    if wordings:
        events[0] = events[0].model_copy(update={"wording": wordings[-1]})
    thought = events[0]
    assert isinstance(thought, Thought)
    gave_up = not (thought.then and thought.then.do == "retry")
    services.spawn(services.breakers.report(circuit, thought, gave_up, admission, seen.tenant))
    return events


def _is_structured(schema: Json) -> bool:
    return schema is not None and schema.get("type") != "string"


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
