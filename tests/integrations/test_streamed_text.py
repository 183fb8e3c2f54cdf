"""With `stream=True`, a Pydantic AI agent's replies stream though nothing reads its events."""

import pytest
from pydantic_ai import Agent, ModelAPIError
from pydantic_ai.capabilities import ProcessEventStream
from pydantic_ai.models.function import FunctionModel

from backtrail.integrations.pydantic_ai import durable
from backtrail.testing import memory_engine


async def drain(ctx, events):
    async for _ in events:
        pass


@pytest.mark.parametrize("capabilities", [[], [ProcessEventStream(drain)]])
async def test_a_reply_that_breaks_off_is_never_the_answer(capabilities):
    asked = []

    async def reply(messages, info):
        asked.append(1)
        yield "Refund "
        if len(asked) == 1:
            raise ModelAPIError("m", "The stream broke.") from ConnectionResetError()
        yield "denied."

    agent = Agent(FunctionModel(stream_function=reply), capabilities=capabilities)
    async with memory_engine() as engine:
        run = await engine.run(durable(agent, "a", stream=True), "Go.")
    assert (run.output, len(asked)) == ("Refund denied.", 2)
