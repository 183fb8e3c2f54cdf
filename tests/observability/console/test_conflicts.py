"""Another process appends between the console's check and its own append. The log decides."""

import asyncio

import pytest

from backtrail.engine.debugging.debugger import Debugger
from backtrail.engine.review.review import Review
from backtrail.engine.runtime.commands import Approve, GiveVerdict
from backtrail.observability.console.callers import Caller
from backtrail.observability.console.deciding import decide
from backtrail.observability.console.requests import Premise
from backtrail.observability.console.services import ConsoleServices
from backtrail.observability.console.shared_review import EditConflict
from support.console_app import support
from support.consoles import APP

ANA = Caller("ana", "admin")


@pytest.fixture
def overtaken(engine, monkeypatch):
    """`overtaken(act)` awaits `act()` just before the next append."""
    append = engine.log.append

    def arrange(act):
        async def after_another(*arguments):
            monkeypatch.setattr(engine.log, "append", append)
            await act()
            return await append(*arguments)

        monkeypatch.setattr(engine.log, "append", after_another)

    return arrange


@pytest.mark.parametrize("finding", [{}, {"step": 1, "cause": "Wrong order"}])
@pytest.mark.parametrize("by", ["bo", "ana"])
async def test_a_verdict_replaces_none_that_was_not_seen(engine, overtaken, finding, by):
    run = await engine.run(support, "99")
    overtaken(lambda: engine.verdict(run, True, by=by))
    verdict = GiveVerdict(passed=False, by="ana", **finding)
    with pytest.raises(EditConflict, match=f"Judged as passed by {by}"):
        await decide(ConsoleServices(engine), ANA, run.id, verdict, Premise(seen=run.events))
    assert len(await engine.events(run)) == run.events + 1


async def test_one_name_in_two_places_is_told_which_was_recorded(engine, overtaken):
    run = await engine.run(support, "18")
    overtaken(lambda: engine.approve(run, "c2-1", by="ana", reason="first"))
    approval = Approve(call_id="c2-1", by="ana", reason="second")
    reply = await decide(ConsoleServices(engine), ANA, run.id, approval, Premise())
    assert reply.already == "Approved by ana: first"


@pytest.mark.sweep
async def test_two_pins_at_once_are_both_noted(engine, tmp_path):
    runs = [await engine.run(support, "99", id=run_id) for run_id in "ab"]
    pins = await asyncio.gather(*(Debugger(engine).pin(run, APP, tmp_path) for run in runs))
    noted = (await Review(engine).mode(pins[0].mode)).test
    assert sorted(noted.split(", ")) == [pin.test_file.as_posix() for pin in pins]
