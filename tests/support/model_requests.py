"""Ask a provider directly, without an engine."""

import pytest

from backtrail import tool
from backtrail.engine.models.protocol import Request
from backtrail.events import Action
from backtrail.projections.prompt.messages import Prompt, PromptMessage
from backtrail.projections.run.state import RunState
from backtrail.tools.classify import ClassifiedError


@tool(effect="read")
async def lookup(order: int) -> str:
    """Find an order."""
    return f"order {order} has shipped"


def user(text):
    return PromptMessage("user", text)


def step(*calls, text="", result="ok", provider=None):
    """An assistant's calls, each a tool, arguments and the provider's id, and their results."""
    actions = tuple(
        Action(at=0, call_id=f"c1-{n}", step=1, tool=name, args=args, provider_id=given_id)
        for n, (name, args, given_id) in enumerate(calls)
    )
    results = [PromptMessage("tool", result, (action,)) for action in actions]
    return [PromptMessage("assistant", text, actions, provider=provider), *results]


async def ask(model, *messages, tools=(lookup,), tenant=None, **options):
    prompt = Prompt("Help.", tuple(each.schema for each in tools), messages or (user("Hi"),))
    return await model.reply(Request(RunState("run", tenant=tenant), prompt, **options))


async def ask_again(model, *messages, **options):
    """Ask as a run does when the server refuses a feature."""
    assert (await failure(model, *messages, **options)).type == "FeatureRefused"
    return await ask(model, *messages, **options)


async def failure(model, *messages, **options):
    with pytest.raises(ClassifiedError) as raised:
        await ask(model, *messages, **options)
    return raised.value.failure
