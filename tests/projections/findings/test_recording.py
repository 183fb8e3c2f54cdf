"""A finding is checked against its run before it is stored."""

import pytest

from backtrail import Agent, Call, Review, tool
from backtrail.errors import InvalidInput
from backtrail.events.findings import standing
from backtrail.testing import ScriptedModel
from support.history import memory_engine


@pytest.fixture
async def engine(tmp_path):
    refund = tool(lambda: "done", name="refund", effect="write")
    async with memory_engine(tmp_path) as engine:
        for name in ("r1", "r2"):
            agent = Agent("shop", ScriptedModel(Call("refund"), "Refunded."), tools=[refund])
            await engine.run(agent, name, id=name)
        yield engine


async def test_a_persons_finding_fails_the_run_and_the_judges_does_not(engine):
    assert (await engine.verdict("r1", False, source="judge", step=2)).outcome == "completed"
    assert (await engine.verdict("r1", False, step=1, cause="No receipt")).outcome == "failed"

    found = standing(await engine.events("r1"))
    assert (found["person"].call_id, found["person"].tool) == ("c1-1", "refund")
    assert (found["judge"].step, found["judge"].call_id) == (2, None)


async def test_a_finding_can_name_an_existing_mode(engine):
    await engine.verdict("r1", False)
    [mode] = await Review(engine).modes()
    await engine.verdict("r2", False, mode=mode.id.lower())

    assert standing(await engine.events("r2"))["person"].mode.signature.startswith(mode.id[3:])


@pytest.mark.parametrize(
    ("passed", "fields", "error"),
    [
        (False, {"step": 3}, "from 1 to 2"),
        (False, {"call_id": "c9-1"}, "no call 'c9-1'"),
        (False, {"call_id": "c1-1", "step": 2}, "is in step 1"),
        (False, {"mode": "FM-00000000"}, "no mode"),
        (False, {"cause": "x", "name": "polite"}, "whole run failed"),
        (True, {"cause": "x"}, "whole run failed"),
        (None, {}, "true or false"),
    ],
)
async def test_a_finding_that_does_not_fit_is_refused(engine, passed, fields, error):
    with pytest.raises(InvalidInput, match=error):
        await engine.verdict("r1", passed, **fields)
    assert (await engine.load("r1")).outcome == "completed"
