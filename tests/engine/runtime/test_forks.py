"""The rule that keeps a fork harmless, whoever drives it."""

import pytest

from backtrail import Call, tool
from backtrail.engine.log.encode import encode
from backtrail.events import START, Fork, Journal, RecordedWrite, RunStarted
from support.agents import reasons, results, scripted

PAID = RecordedWrite(tool="pay", args={"amount": 5}, output="recorded")


@pytest.mark.parametrize(
    ("options", "calls", "outcome", "held"),
    [
        ({}, [("pay", 5.0), ("pay", 5)], ["recorded"], True),
        ({}, [("pay", 6)], [], True),
        ({}, [("mail", 5)], [], True),
        ({"allow": ["pay"]}, [("pay", 5), ("pay", 6)], ["recorded", "real"], False),
        ({"redrive": True}, [("pay", 5), ("mail", 5), ("pay", 6)], ["recorded", "real"], True),
    ],
)
async def test_a_write_is_answered_from_the_record_or_held(timeless, options, calls, outcome, held):
    fork = Fork(parent="original", step=1, writes=[PAID], instructions="Edited.", **options)
    start = RunStarted(at=timeless.services.clock(), agent="test", fork=fork)
    await timeless.log.append(Journal("fork"), START, [encode(start)[1]])
    tools = [tool(lambda amount: "real", name=name) for name in ("pay", "mail")]

    run = await timeless.run(
        scripted([Call(name, {"amount": n}) for name, n in calls], tools=tools), id="fork"
    )

    assert (results(run), reasons(run)) == (outcome, ["approval"] * held)
    assert (await timeless.services.definitions.load(run.definition)).instructions == "Edited."
