import asyncio
import json

from backtrail import Agent, Retention
from backtrail.testing import ScriptedModel
from support.model_protocols import Chat
from support.model_servers import Turn


async def test_the_command_asks_a_provider_and_its_copy_is_forgotten_too(engine, cli, answer):
    await engine.run(
        Agent("shop", ScriptedModel("I will refund without a receipt.")), "Hi", id="r1"
    )
    await engine.verdict("r1", False)
    with Chat() as model:
        model.play(Turn(json.dumps(answer | {"call_id": None})))
        options = ("judge", "--model", "openai-chat:mock", "--price", 1, 2)
        env = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "test"}
        done = await asyncio.to_thread(cli, *options, env=env, input="")

    estimate, budget, found, total = done.stdout.splitlines()
    assert estimate.startswith("1 run to judge: about ")
    assert budget.endswith("The budget is $5.00.")
    assert found == "r1: step 1, broke a rule. It refunded with no receipt."
    assert total.startswith("1 explained. Used ")
    assert (done.returncode, len(model.requests), model.malformed) == (0, 1, [])
    [_, copy] = (await Retention(engine).forget("r1")).runs
    assert copy.startswith("judge-")
