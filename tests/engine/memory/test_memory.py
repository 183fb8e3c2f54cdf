"""With the real embedding model, which the first run downloads."""

import asyncio
import shutil
import sqlite3
import sys
from contextlib import closing
from datetime import timedelta

import pytest

from backtrail import Agent, Call, Engine, Memory, Reply, Review, ToolError, tool
from backtrail.engine.debugging.debugger import Debugger
from backtrail.engine.memory import erase_memory
from backtrail.engine.runtime.backend import Backend
from backtrail.errors import InvalidInput
from support.agents import Clock, of_type

BROKEN = "The parcel arrived broken, I want my money back"
DAMAGED = "refund for a damaged delivery"
PASSWORD = "I forgot my password"
DAY = 86_400

memory = Memory()


@tool
def refund(closed: bool = False) -> str:
    if closed:
        raise ToolError("the order of Ada Byron is closed", kind="business_rule")
    return "paid"


@tool
def reset_password() -> str:
    return "sent"


def deciding(*calls, name="support"):
    async def model(run):
        if len(run.steps) < len(calls):
            return Reply("Policy says so.", [calls[len(run.steps)]])
        last = run.steps[-1].observations[0] if calls else None
        return Reply(error=last.error) if last and last.error else Reply(answer="done")

    return Agent(name, model, tools=[refund, reset_password, memory.tool])


REFUNDS = deciding(Call("refund"))
REFUSED = deciding(Call("refund", {"closed": True}))
RECALLS = deciding(Call("recall", {"situation": DAMAGED}))


async def count(engine, **scope):
    return (await memory.recall(engine, DAMAGED, **{"agent": "support"} | scope)).similar.count


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def quick(tmp_path, clock):
    async with Engine(home=tmp_path, backend=Backend(clock=clock)) as engine:
        yield engine


async def test_decisions_are_found_by_meaning_and_counted(engine):
    for agent in (REFUNDS, REFUNDS, REFUNDS, REFUSED):
        await engine.run(agent, BROKEN)
    await engine.run(deciding(Call("reset_password")), PASSWORD)
    found = await Memory(limit=2).recall(engine, DAMAGED, agent="support")
    assert (found.similar.count, found.similar.success_rate) == (4, 0.75)
    assert found.by_action == {"refund": found.similar}
    latest, earlier = found.decisions
    assert (latest.trigger, latest.action, latest.reason) == (BROKEN, "refund", "Policy says so.")
    assert (latest.succeeded, earlier.succeeded, earlier.result) == (False, True, "paid")
    assert "is closed" in latest.result
    locked_out = await memory.recall(engine, "I lost my login password", agent="support")
    assert list(locked_out.by_action) == ["reset_password"]
    nothing = await memory.recall(engine, "Book a flight to Oslo", agent="support")
    assert (nothing.decisions, nothing.similar.success_rate) == ([], None)


async def test_what_a_run_recalled_is_in_its_log_and_is_no_decision(engine):
    await engine.run(REFUNDS, BROKEN)
    run = await engine.run(deciding(Call("recall", {"situation": DAMAGED}), Call("refund")), BROKEN)
    seen, _ = await of_type(engine, run, "observation")
    assert seen.output["decisions"][0]["trigger"] == BROKEN
    assert await count(engine) == 2


async def test_one_users_memory_never_reaches_another(quick):
    await quick.run(REFUNDS, BROKEN, metadata={"user": "ada"})
    assert await count(quick, user="ada") == 1
    for other in ({"user": "bo"}, {"user": ""}, {}, {"user": "ada", "agent": "sales"}):
        assert await count(quick, **other) == 0
    for user, expected in (("ada", 1), ("bo", 0), (None, 0)):
        run = await quick.run(RECALLS, "Hello", metadata={"user": user})
        assert run.steps[0].observations[0].output["similar"]["count"] == expected


async def test_a_conversation_and_a_sub_agent_keep_the_user(quick):
    hello = await quick.run(deciding(), "Hello", metadata={"user": "ada"})
    await quick.run(REFUNDS, BROKEN, continues=hello)

    def delegate(run):
        return Reply(answer="done") if run.steps else Reply(calls=[Call("ask", {"task": BROKEN})])

    boss = Agent("boss", delegate, tools=[REFUNDS.as_tool(name="ask")])
    await quick.run(boss, "Hello", metadata={"user": "ada"})
    await quick.run(boss, "Hello", continues=hello)
    assert (await count(quick, user="ada"), await count(quick)) == (3, 0)


async def test_a_later_verdict_changes_the_outcome(quick):
    run = await quick.run(REFUNDS, BROKEN)
    assert (await memory.recall(quick, DAMAGED, agent="support")).similar.success_rate == 1
    await quick.verdict(run, False)
    found = (await memory.recall(quick, DAMAGED, agent="support")).similar
    assert (found.count, found.success_rate) == (1, 0)


async def test_a_fork_is_no_experience(quick):
    fork = await Debugger(quick).fork(await quick.run(REFUNDS, BROKEN), REFUNDS, at=1)
    assert (fork.status, await count(quick)) == ("completed", 1)


async def test_a_run_counts_once_it_has_ended(quick):
    @tool(approve=True)
    def refund() -> str:
        return "paid"

    agent = Agent("support", REFUNDS.model, tools=[refund])
    run = await quick.run(agent, BROKEN)
    assert await count(quick) == 0
    await quick.approve(run, run.waiting[0].call_id)
    await quick.run(agent, id=run.id)
    assert await count(quick) == 1


async def test_an_error_is_the_trigger_of_the_next_decision(quick):
    await quick.run(deciding(Call("refund", {"closed": True}), Call("reset_password")), "Hello")
    found = await memory.recall(quick, "the refund failed: order closed", agent="support")
    assert list(found.by_action) == ["reset_password"]


async def test_decisions_expire(quick, clock):
    await quick.run(REFUNDS, BROKEN)
    clock.now += 89 * DAY
    await quick.run(REFUNDS, BROKEN)
    assert await count(quick) == 2
    clock.now += 2 * DAY
    assert await count(quick) == 1
    longer = await Memory(ttl=timedelta(days=100)).recall(quick, DAMAGED, agent="support")
    assert longer.similar.count == 2


async def test_a_resolved_mode_is_recalled_without_a_users_words(engine):
    await engine.run(REFUSED, BROKEN, metadata={"user": "ada"})
    review = Review(engine)
    [mode] = await review.modes()
    await review.note(mode.id, cause="Closed orders cannot be refunded", fix="Offer a voucher")

    async def known(agent="support", situation="refund refused, the order is closed"):
        return (await memory.recall(engine, situation, agent=agent, user="bo")).knowledge

    assert await known() == []
    await review.resolve(mode.id)
    [entry] = await known()
    assert (entry.mode, entry.fix) == (mode.id, "Offer a voucher")
    assert "Ada" not in entry.model_dump_json()
    assert await known(agent="sales") == await known(situation=PASSWORD) == []
    await review.reopen(mode.id)
    assert await known() == []


def scribble(home):
    for file in (home / "memory").rglob("*.sqlite"):
        with file.open("r+b") as opened:
            opened.seek(4096)
            opened.write(b"\xff" * 8192)


@pytest.mark.parametrize(
    "damage", [erase_memory, scribble, lambda home: shutil.rmtree(home / "memory")]
)
async def test_the_cache_is_rebuilt_to_the_same_answer(quick, tmp_path, damage):
    for index, agent in enumerate((REFUNDS, REFUSED, REFUNDS)):
        await quick.run(agent, f"{BROKEN} for order {index}")
        before = await memory.recall(quick, DAMAGED, agent="support")
    damage(tmp_path)
    assert await memory.recall(quick, DAMAGED, agent="support") == before


async def test_erasing_leaves_no_text_behind(quick, tmp_path):
    def stored():
        return b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())

    await quick.run(REFUNDS, BROKEN)
    await count(quick)
    assert BROKEN.encode() in stored()
    erase_memory(tmp_path)
    assert BROKEN.encode() not in stored()


async def test_another_log_in_the_same_home_starts_empty(quick, tmp_path):
    await quick.run(REFUNDS, BROKEN)
    assert await count(quick) == 1
    async with Engine(home=tmp_path, backend=Backend()) as other:
        assert await count(other) == 0


@pytest.mark.parametrize("change", ["seq = seq + 1", "seq = seq - 1, checksum = 0"])
async def test_a_cache_of_commits_that_the_log_has_lost_is_made_again(quick, tmp_path, change):
    await quick.run(REFUNDS, BROKEN)
    assert await count(quick) == 1
    [file] = tmp_path.glob("memory/data/*.sqlite")
    with closing(sqlite3.connect(file)) as db, db:
        db.execute(f"UPDATE cursors SET {change}")
    assert await asyncio.wait_for(count(quick), 20) == 1


class Counting:
    name = "counting"

    def __init__(self):
        self.texts = []

    def embed(self, texts):
        self.texts += texts
        return [[1.0, 1.0] for _ in texts]


async def test_each_trigger_is_embedded_once_and_only_for_its_own_scope(quick):
    model = Counting()
    for task, user in (("a", None), ("a", None), ("theirs", "bo"), ("b", None)):
        await quick.run(REFUNDS, task, metadata={"user": user})
        await Memory(model=model).recall(quick, "?", agent="support")
    assert [text for text in model.texts if text != "?"] == ["a", "b"]


RIVAL = """
import asyncio, sys
from backtrail import Engine, Memory
from backtrail.engine.memory import erase_memory

class Flat:
    name = "counting"
    def embed(self, texts):
        return [[1.0, 1.0] for _ in texts]

async def main():
    memory = Memory(model=Flat())
    async with Engine(home=sys.argv[1]) as engine:
        for _ in range(4):
            print((await memory.recall(engine, "?", agent="support")).similar.count)
            erase_memory(engine.home)

asyncio.run(main())
"""


async def test_processes_that_recall_and_erase_at_once_agree(engine, home):
    await asyncio.gather(*(engine.run(REFUNDS, f"task {index}") for index in range(30)))
    rivals = [
        await asyncio.create_subprocess_exec(sys.executable, "-c", RIVAL, home, stdout=-1)
        for _ in range(3)
    ]
    printed = [(await rival.communicate())[0].split() for rival in rivals]
    assert printed == [[b"30"] * 4] * 3


async def test_bad_input_is_refused(quick):
    with pytest.raises(InvalidInput, match="ttl above zero"):
        Memory(ttl=0)
    with pytest.raises(InvalidInput, match="empty"):
        await memory.recall(quick, " ", agent="support")
