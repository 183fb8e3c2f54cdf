"""A turn late in a long run or conversation reads and checks no more than an early one."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, field_validator, model_validator

from backtrail import Agent, Call, Engine, Limits, Reply, Retention, ToolContext, ask_person, tool
from backtrail.engine.core import decide
from backtrail.engine.log.memory import MemoryLog
from backtrail.engine.runtime.backend import Backend
from backtrail.errors import RunNotFound
from support.agents import results, scripted

LONG = Limits(steps=1000)


def ask(run):
    if len(run.steps) == run.input:
        return Reply(answer=[step.observations[0].output for step in run.steps])
    return Reply(calls=[Call("ask_person", {"question": f"{len(run.steps)}?"})])


async def answer(run):
    return Reply(answer=[each.input for each in run.earlier])


interviewer = Agent("interviewer", ask, tools=[ask_person], limits=LONG)
talker = Agent("talker", answer)


@pytest.fixture
def events_read(monkeypatch):
    counts, read = [], MemoryLog.read

    async def counted(log, journal, *after):
        tail = await read(log, journal, *after)
        counts.append(len(tail.events) * (journal.space == "run"))
        return tail

    monkeypatch.setattr(MemoryLog, "read", counted)
    return counts


async def interviewed(engines, questions, answers):
    run = await engines[0].run(interviewer, questions, id="r")
    for n in range(answers):
        await engines[n % len(engines)].send("r", f"a{n}")
        run = await engines[n // 3 % len(engines)].run(interviewer, id="r")
    return run


async def test_answers_do_not_read_the_run_again_and_miss_nothing_of_others(events_read):
    backend = Backend()
    async with Engine(backend=backend) as one, Engine(backend=backend) as other:
        run = await interviewed([one, other], 100, 100)
        assert sum(events_read) < 2 * run.events
        assert run.output == [f"a{n}" for n in range(100)]
        assert run == await other.load("r")


async def test_a_run_stays_kept_however_often_it_is_only_looked_at(events_read):
    async with Engine(backend=Backend()) as engine:
        await interviewed([engine], 20, 10)
        events_read.clear()
        await asyncio.gather(*(engine.run(interviewer, id="r") for _ in range(3)))
        await engine.cancel("r")
        for _ in range(2):
            assert (await engine.run(interviewer, id="r")).ended
    assert sum(events_read) == 0


async def test_a_kept_run_that_another_process_forgets_is_gone(engine, home):
    await interviewed([engine], 20, 10)
    async with Engine(home) as other:
        await other.cancel("r")
        await other.run(interviewer, id="r")
        await Retention(other).forget("r")
    with pytest.raises(RunNotFound):
        await engine.send("r", "Still there?")


async def test_a_kept_run_goes_on_with_its_recorded_arguments():
    @tool(approve=lambda amount: amount == 20)
    async def pay(amount: int) -> int:
        return amount

    agent = scripted(*(Call("pay", {"amount": n}) for n in range(21)), tools=[pay], limits=LONG)
    async with Engine(backend=Backend()) as engine:
        run = await engine.run(agent, "go")
        run.steps[-1].actions[0].args["amount"] = 1000
        await engine.approve(run, "c21-1")
        assert results(await engine.run(agent, id=run.id))[-1] == 20


async def test_many_conversations_read_each_turn_once(events_read):
    async with Engine(backend=Backend()) as engine:
        runs = [None] * 200
        for turn in range(4):
            before = runs
            runs = [await engine.run(talker, turn, continues=run) for run in runs]
        assert sum(events_read) == 3 * sum(run.events for run in runs)

        branch = await engine.run(talker, "again", continues=before[0].continues)
        assert (await engine.run(talker, "on", continues=branch)).output == [0, 1, "again"]
        assert (await engine.run(talker, "on", continues=runs[0])).output == [0, 1, 2, 3]
        assert [run.input for run in (await engine.load(before[0])).earlier] == [0, 1]


async def test_undos_look_at_one_call_each(monkeypatch):
    looks, settle, released = [], decide.settle, []
    monkeypatch.setattr(decide, "settle", lambda *args: looks.append(1) or settle(*args))

    @tool(undo=lambda seat: released.append(seat))
    async def hold(seat: int) -> None:
        pass

    turn = Reply(calls=[Call("hold", {"seat": seat}) for seat in range(50)])
    agent = Agent("a", lambda run: Reply(gave_up=True) if run.steps else turn, tools=[hold])
    async with Engine(backend=Backend()) as engine:
        await engine.run(agent, "go")
    assert released == list(range(49, -1, -1))
    assert len(looks) <= 2 * 100


class Line(BaseModel):
    n: int


class Ledger(BaseModel):
    lines: list[Line] = []
    named: dict[str, Line] = {}


def edit(data, how, n):
    if how == "append":
        data.lines.append({"n": n} if n % 2 else Line(n=n))
    elif how == "put":
        data.named[str(n)] = Line(n=n + len(data.lines))
    elif how == "drop":
        data.named.pop(str(n), None)
        del data.lines[n : n + 1]
    elif how in ("change", "fail"):
        for line in (*data.lines[n : n + 1], *list(data.named.values())[n : n + 1]):
            line.n += 1


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["append", "append", "put", "drop", "change", "fail", "none"]),
            st.integers(0, 3),
        ),
        max_size=12,
    )
)
async def test_each_call_sees_the_data_that_the_log_holds(edits):
    @tool(effect="read")
    async def apply(ctx: ToolContext, how: str, n: int, at: int) -> bool:
        agrees = ctx.data == Ledger.model_validate(ctx.run.data)
        edit(ctx.data, how, n)
        if how == "fail":
            raise ValueError("too late")
        return agrees

    expected = Ledger()
    for how, n in edits:
        if how != "fail":
            edit(expected, how, n)
            expected = Ledger.model_validate(expected.model_dump(warnings=False))
    calls = [Call("apply", {"how": how, "n": n, "at": at}) for at, (how, n) in enumerate(edits)]
    async with Engine(backend=Backend()) as engine:
        run = await engine.run(scripted(*calls, tools=[apply], data=Ledger), "go")
    assert run.data == expected.model_dump()
    assert results(run) == ["ValueError" if how == "fail" else True for how, _ in edits]


async def added(data, numbers):
    @tool
    async def add(ctx: ToolContext, n: int | str) -> str:
        ctx.data.lines.append({"n": n})
        return "added"

    calls = [Call("add", {"n": n}) for n in numbers]
    async with Engine(backend=Backend()) as engine:
        return await engine.run(scripted(*calls, tools=[add], data=data, limits=LONG), "go")


async def test_items_that_a_call_left_alone_are_not_validated_again():
    validated = []

    class Counted(Line):
        @field_validator("n")
        @classmethod
        def count(cls, n):
            validated.append(n)
            return n

    class Counts(BaseModel):
        lines: list[Counted] = []

    run = await added(Counts, [*range(50), "many"])
    assert validated.count(0) == validated.count(48)
    assert "lines.50.n" in run.steps[-1].observations[0].error.message


async def test_a_rule_about_all_the_items_still_sees_them_all():
    class Capped(Ledger):
        @model_validator(mode="after")
        def cap(self):
            assert sum(line.n for line in self.lines) <= 6
            return self

    assert results(await added(Capped, [1, 2, 3, 4])) == ["added"] * 3 + ["InvalidData"]


async def test_a_change_that_a_class_does_not_compare_is_recorded():
    class ById(Line):
        note: str = ""

        def __eq__(self, other):
            return self.n == other.n

        __hash__ = None

    class Notes(BaseModel):
        lines: list[ById] = [ById(n=1)]

    @tool
    async def note(ctx: ToolContext) -> None:
        ctx.data.lines[0].note = "late"

    async with Engine(backend=Backend()) as engine:
        run = await engine.run(scripted(Call("note"), tools=[note], data=Notes), "go")
    assert run.data == {"lines": [{"n": 1, "note": "late"}]}
