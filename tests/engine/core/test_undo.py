import pytest

from backtrail import Agent, AskPerson, Call, Engine, Reply, Sleep, ToolError, tool
from backtrail.errors import InvalidInput
from support.agents import of_type, reasons, results, scripted


class Travel:
    def __init__(self):
        self.booked, self.cancelled, self.trouble = [], [], []

    async def book(self, what: str) -> str:
        if what == "full":
            raise ToolError("sold out", kind="business_rule")
        if what == "slow":
            raise TimeoutError
        self.booked.append(what)
        return f"ref-{what}"

    async def unbook(self, what, result):
        if self.trouble:
            raise self.trouble.pop()
        self.cancelled.append((what, result))

    def agent(self, *things, fails=True, **options):
        def model(run):
            if len(run.steps) < len(things):
                return Reply(calls=[Call("book", {"what": things[len(run.steps)]})])
            return Reply(answer="over", gave_up=fails)

        book = tool(
            self.book, undo=self.unbook, approve=lambda args: args.what == "yacht", **options
        )
        return Agent("travel", model, tools=[book])


@pytest.fixture
def travel():
    return Travel()


async def test_a_failed_run_takes_back_its_completed_writes_in_reverse(engine, travel):
    run = await engine.run(travel.agent("flight", "full", "hotel"))

    assert (run.status, run.error.type, run.output) == ("failed", "GaveUp", "over")
    assert travel.cancelled == [("hotel", "ref-hotel"), ("flight", "ref-flight")]
    assert [i.call_id for i in await of_type(engine, run, "intent")][3:] == [
        "undo-c3-1",
        "undo-c1-1",
    ]
    assert (len(run.steps), await engine.load(run)) == (3, run)


async def test_a_completed_run_undoes_nothing(timeless, travel):
    assert (await timeless.run(travel.agent("flight", fails=False))).status == "completed"
    assert travel.cancelled == []


async def test_a_cancelled_run_ends_only_after_its_undo(timeless, travel):
    agent = travel.agent("flight", "yacht")
    run = await timeless.cancel(await timeless.run(agent))
    assert run.status == "running"

    run = await timeless.run(agent, id=run.id)
    assert (run.status, travel.cancelled) == ("cancelled", [("flight", "ref-flight")])
    later = await timeless.run(Agent("travel", lambda run: Reply()), "And now?", continues=run)
    assert any("took its changes back" in m.text for m in agent.prompt(later).messages)


async def test_a_deadline_does_not_cut_an_undo_short(timeless, clock, travel):
    agent = travel.agent("flight", "yacht")
    run = await timeless.run(agent, deadline=10)
    clock.now += 11
    assert (await timeless.run(agent, id=run.id)).error.type == "Deadline"
    assert len(travel.cancelled) == 1


@pytest.mark.parametrize("trouble", [ToolError("no refunds", kind="business_rule"), TimeoutError()])
@pytest.mark.parametrize("by_hand", [True, False])
async def test_a_failed_undo_waits_for_a_person_across_a_restart(
    engine, home, travel, trouble, by_hand
):
    travel.trouble.append(trouble)
    agent = travel.agent("flight", "hotel")
    run = await engine.run(agent)
    assert (reasons(run), travel.cancelled) == (["in_doubt"], [])

    async with Engine(home=home) as restarted:
        await restarted.resolve(run, run.waiting[0].call_id, happened=by_hand)
        assert (await restarted.run(agent, id=run.id)).status == "failed"
    assert [what for what, _ in travel.cancelled] == ["hotel", "flight"][by_hand:]


async def test_a_write_in_doubt_is_settled_before_anything_is_undone(timeless, travel):
    agent = travel.agent("flight", "slow")
    run = await timeless.cancel(await timeless.run(agent))
    assert (reasons(await timeless.run(agent, id=run.id)), travel.cancelled) == (["in_doubt"], [])

    await timeless.resolve(run, "c2-1", happened=True, output="ref-found")
    await timeless.run(agent, id=run.id)
    assert travel.cancelled == [("slow", "ref-found"), ("flight", "ref-flight")]


async def test_an_undo_releases_the_key_and_a_borrowed_result_is_not_undone(timeless, travel):
    key = {"key": lambda args: args.what}
    await timeless.run(travel.agent("flight", **key))
    await timeless.run(travel.agent("flight", fails=False, **key))
    borrower = await timeless.run(travel.agent("flight", **key))

    assert (travel.booked, len(travel.cancelled)) == (["flight"] * 2, 1)
    assert results(borrower) == ["ref-flight"]


def test_a_read_has_nothing_to_undo(travel):
    with pytest.raises(InvalidInput):
        travel.agent(effect="read")


@pytest.mark.parametrize(
    ("what", "cancelled"), [("flight", [("flight", "ref-flight")]), ("full", [])]
)
async def test_a_correction_does_not_change_what_is_undone(timeless, travel, what, cancelled):
    agent = travel.agent(what, "yacht")
    run = await timeless.run(agent)
    await timeless.pause(run)
    await timeless.correct(run, "c1-1", "masked")
    await timeless.cancel(run)
    assert ((await timeless.run(agent, id=run.id)).status, travel.cancelled) == (
        "cancelled",
        cancelled,
    )


async def test_a_corrected_result_that_was_borrowed_is_not_undone(timeless, travel):
    keyed = {"key": lambda args: args.what}
    await timeless.run(travel.agent("flight", fails=False, **keyed))
    agent = travel.agent("flight", "yacht", **keyed)
    run = await timeless.run(agent)
    await timeless.pause(run)
    await timeless.correct(run, "c1-1", "masked")
    await timeless.cancel(run)
    assert ((await timeless.run(agent, id=run.id)).status, travel.cancelled) == ("cancelled", [])


async def test_a_failed_write_that_a_person_answered_for_is_not_taken_back(engine, travel):
    agent = travel.agent("flight", "full", on={"business_rule": AskPerson()})
    run = await engine.run(agent)
    await engine.send(run, "Go on without it.")

    assert (await engine.run(agent, id=run.id)).status == "failed"
    assert travel.cancelled == [("flight", "ref-flight")]


async def test_a_write_that_went_on_to_wait_is_taken_back_by_a_cancellation(engine):
    released = []
    hold = tool(lambda: Sleep(3600), name="hold", undo=lambda: released.append(1))
    agent = scripted(Call("hold"), tools=[hold])
    run = await engine.cancel(await engine.run(agent))

    assert ((await engine.run(agent, id=run.id)).status, released) == ("cancelled", [1])
