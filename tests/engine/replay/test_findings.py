"""A mode that comes from a finding is replayed and pinned like any other."""

import pytest

from backtrail import Agent, Call, Debugger, Reply, Review, tool
from backtrail.engine.replay.fixtures import Fixture, fixture_text
from support.history import memory_engine


@tool(effect="write")
def refund(amount: int) -> str:
    """Pay money back."""
    return "paid"


def shop(amount):
    def rules(run):
        due = amount and not run.steps
        return Reply(calls=[Call("refund", {"amount": amount})]) if due else Reply(answer="Done.")

    return Agent("shop", rules, tools=[refund])


@pytest.mark.parametrize(
    ("made", "wanted", "source"),
    [(4, 40, "expected"), (0, 40, "twin"), (4, 0, "expected"), (4, 0, "person")],
)
async def test_only_the_right_behaviour_passes(tmp_path, made, wanted, source):
    calls = [{"name": "refund", "arguments": {"amount": wanted}}] * bool(wanted)
    async with memory_engine(tmp_path) as engine:
        await engine.run(
            shop(made), "go", id="r1", expected=calls if source == "expected" else None
        )
        await engine.verdict("r1", False, step=1 if source == "person" else None)
        if source == "twin":
            await engine.run(shop(wanted), "go")
        [mode], debugger = await Review(engine).modes(), Debugger(engine)
        results = [await debugger.replay_all(shop(n), mode=mode.id) for n in (made, 7, wanted)]
        recording = await debugger.explained("r1")

    found = [result.groups[0].example.finding for result in results]
    assert found == ["present", "unverified", "step_fixed"]
    pinned = Fixture.model_validate_json(fixture_text(recording, [])).recording()
    assert (pinned.fault, pinned.fault.origin) == (recording.fault, source)
