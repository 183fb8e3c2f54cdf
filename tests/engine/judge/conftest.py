import pytest

from backtrail import Agent, Call, tool
from backtrail.testing import ScriptedModel
from support.history import memory_engine

SHOP = Agent(
    "shop",
    ScriptedModel(Call("refund"), "I have refunded the whole order."),
    instructions="Never refund without a receipt.",
    tools=[tool(lambda: "paid back 40", name="refund", effect="write")],
)


@pytest.fixture
def failed_run(shop):
    async def run(id, text="", **options):
        await shop.run(SHOP, text or f"Please refund {id}.", id=id, **options)
        await shop.verdict(id, False)

    return run


@pytest.fixture
async def shop(tmp_path):
    async with memory_engine(tmp_path) as engine:
        yield engine


@pytest.fixture
def answer():
    return {
        "verdict": "failed",
        "sentence": "It refunded with no receipt.",
        "step": 1,
        "call_id": "c1-1",
        "quotation": "refund without a receipt",
        "category": "broke a rule",
        "mode": None,
    }
