"""What a replay does differently for a flow, whose code it always runs."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from backtrail.engine.agents.agent import Agent
from backtrail.engine.flows.model import Flow
from backtrail.engine.flows.original import Original, following
from backtrail.engine.flows.record import CHANGED, asked_model
from backtrail.engine.replay.offline import offline
from backtrail.engine.replay.recording import Recording
from backtrail.engine.runtime.session import Session
from backtrail.events import Thought
from backtrail.projections.run.evolve import evolve


@asynccontextmanager
async def flow_session(agent: Agent, recording: Recording) -> AsyncIterator[None]:
    """Keep a flow's coroutine from turn to turn. Dependencies that cannot open offline are None."""
    async with AsyncExitStack() as stack:
        if isinstance(agent.model, Flow):
            run = evolve(recording.blank, recording.start)
            stack.enter_context(following(Original(run.id, recording.events, is_offline=True)))
            with offline():
                session = await stack.enter_async_context(Session(agent))
                await session.open(run)
                if session.failure():
                    await stack.enter_async_context(agent.model.session(run, None))
        yield


def reuses_replies(agent: Agent, recording: Recording) -> bool:
    """Return whether the agent is a flow whose model requests are answered from the record."""
    thoughts = (event for event in recording.events if isinstance(event, Thought))
    return isinstance(agent.model, Flow) and any(map(asked_model, thoughts))


def hides_setup(agent: Agent, recording: Recording) -> bool:
    """Return whether a flow's instructions or models could change without a replay noticing."""
    is_whole = isinstance(agent.model, Flow) and agent.model.setup.is_whole
    return not is_whole and reuses_replies(agent, recording)


def is_from_outside(agent: Agent, thought: Thought) -> bool:
    """Return whether a flow's turn failed by a provider or a deploy, and not by its own code."""
    if not (isinstance(agent.model, Flow) and (error := thought.error)):
        return False
    return error.type == CHANGED or (error.layer == "thought" and error.type != "InvalidAnswer")
