import pytest

from backtrail import Call, Retention, register_secret, tool
from backtrail.engine.log import catalog
from backtrail.errors import InvalidInput
from support.agents import scripted


@pytest.fixture(params=["run", "submit"])
def again(request, timeless):
    return getattr(timeless, request.param)


@pytest.mark.parametrize(
    ("first", "second"),
    [("17", "18"), ("17", 17), (1, True), ([0], [False]), ({"a": 1}, {"a": 1, "b": 2}), (None, "")],
)
async def test_another_input_is_refused_and_moves_nothing(timeless, again, first, second):
    ledger = []
    agent = scripted(Call("pay"), tools=[tool(lambda: ledger.append("paid"), name="pay")])
    submitted = await timeless.submit(agent, first, id="r")

    with pytest.raises(InvalidInput, match="'r' already exists, and has another input"):
        await again(agent, second, id="r")

    assert (ledger, await timeless.load("r")) == ([], submitted)


async def test_the_same_input_in_another_form_or_none_is_a_repeat(timeless, again):
    first = await timeless.run(scripted(), {"a": (1, 2.0), "b": {"y", "x"}}, id="r")
    assert await again(scripted(), {"b": ["x", "y"], "a": iter([1, 2])}, id="r") == first
    assert await again(scripted(), id="r") == first


async def test_another_agent_or_conversation_is_refused(timeless, again):
    agent = scripted()
    ada, bo = [await timeless.run(agent, "Hello", id=name) for name in ("ada", "bo")]
    turn = await timeless.run(agent, "Yes", id="r", continues=ada)

    with pytest.raises(InvalidInput, match="belongs to the agent 'test'"):
        await again(scripted(name="other"), "Yes", id="r", continues=ada)
    for text, earlier in [("Yes", bo), ("Yes", None), (None, bo)]:
        with pytest.raises(InvalidInput, match="continues='ada'"):
            await again(agent, text, id="r", continues=earlier)
    assert await again(agent, "Yes", id="r", continues="ada") == await again(agent, id="r") == turn


async def test_masking_does_not_make_a_repeat_differ(timeless, again):
    secret = f"plover-granite-5531-{again.__name__}"
    before = await timeless.run(scripted(), f"Use {secret}", id="before")
    register_secret("REUSED_ID_KEY", secret)
    after = await timeless.run(scripted(), f"Use {secret}", id="after")

    assert before.input != after.input
    for run in (before, after):
        assert await again(scripted(), f"Use {secret}", id=run.id) == await timeless.load(run)
        with pytest.raises(InvalidInput, match="another input"):
            await again(scripted(), f"Revoke {secret}", id=run.id)


async def test_an_archived_run_is_compared_too(engine, monkeypatch):
    monkeypatch.setattr(catalog, "LEASE", 0.02)
    first = await engine.run(scripted(), "17", id="r")
    assert (await Retention(engine).archive(0)).runs == 1

    for again in (engine.run, engine.submit):
        assert await again(scripted(), "17", id="r") == first
        with pytest.raises(InvalidInput, match="another input"):
            await again(scripted(), "18", id="r")
