"""Names and ids are never rewritten."""

from dataclasses import replace

import pytest
from pydantic import BaseModel

from backtrail import Agent, Call, Debugger, Reply, Step, Workflow, ref, register_secret, tool
from backtrail.errors import InvalidInput
from backtrail.tools.secrets import masking
from support.agents import results, scripted


@pytest.fixture
def in_environment(monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres16")
    masking.refresh()


async def test_a_password_in_the_environment_changes_no_name(memory, in_environment):
    ledger = []

    class Data(BaseModel):
        postgres16_rows: int = 0

    @tool(
        approve=True,
        key=lambda args: f"postgres16-{args.postgres16_table}",
        undo=lambda postgres16_table: ledger.remove(postgres16_table),
    )
    def query_postgres16(ctx, postgres16_table: str) -> str:
        ledger.append(postgres16_table)
        ctx.data.postgres16_rows = 7
        return "the password is postgres16"

    call = Call("query_postgres16", {"postgres16_table": "users"}, "postgres16-call")
    options = {"tools": [query_postgres16], "version": "postgres16.1", "data": Data}
    helper = scripted(call, name="postgres16-helper", **options)
    agent = scripted(Call("postgres16-helper", {"task": "go"}), tools=[helper.as_tool()])
    await memory.run(agent, "go", id="postgres16-upgrade")
    await memory.approve("postgres16-upgrade", "c1-1/c1-1")
    run = await memory.run(agent, id="postgres16-upgrade")
    child = await memory.load("postgres16-upgrade/c1-1")

    assert (results(run), ledger, child.data) == (["done"], ["users"], {"postgres16_rows": 7})
    assert (child.agent, child.version) == ("postgres16-helper", "postgres16.1")
    action = child.steps[0].actions[0]
    assert (action.key, action.provider_id) == ("postgres16-users", "postgres16-call")
    assert results(child) == ["the password is [secret:POSTGRES_PASSWORD]"]
    fork = await Debugger(memory).fork(run, agent, at=1)
    assert (await memory.load(fork.id)).fork.parent == "postgres16-upgrade"


async def test_nor_the_name_of_a_workflows_step(memory, in_environment):
    def one() -> int:
        return 1

    steps = [Step("skip_postgres16", one, when=lambda: False), Step("ask_postgres16", one)]
    run = await memory.run(Workflow("w", steps, answer=ref("ask_postgres16")).agent())
    assert run.output == 1


@pytest.mark.parametrize("word", ["completed", "engine", "not_found", "thought"])
async def test_nor_a_fixed_word_of_the_log(memory, word):
    register_secret("odd", word)
    run = await memory.run(scripted(Call("absent")))
    assert (run.status, results(run)) == ("completed", ["UnknownTool"])


def noop() -> None: ...


@pytest.mark.parametrize(
    ("agent", "run_id"),
    [
        (scripted(), "postgres16-upgrade"),
        (scripted(name="postgres16-helper"), "r"),
        (scripted(version="postgres16"), "r"),
        (scripted(tools=[tool(noop, name="query_postgres16")]), "r"),
        (scripted(tools=[tool(noop, fallback=[tool(noop, name="postgres16")])]), "r"),
        (scripted(tools=[scripted(name="postgres16").as_tool("ask")]), "r"),
        (Workflow("w", [Step("postgres16", noop)]).agent(), "r"),
    ],
)
async def test_a_name_that_holds_the_apps_secret_is_refused(memory, agent, run_id):
    register_secret("db", "postgres16")
    for start in (memory.run, memory.submit):
        with pytest.raises(InvalidInput, match=r"\[secret:db\].* holds a registered secret"):
            await start(replace(agent), "go", id=run_id)
    assert not (await everything(memory)).count(b"run.started")


@pytest.mark.parametrize(
    "reply",
    [
        Reply(calls=[Call("postgres16")]),
        Reply(calls=[Call("pay", id="postgres16")]),
        Reply(calls=[Call("keyed")]),
        Reply(answer="done", model="postgres16"),
    ],
)
async def test_a_name_that_a_run_comes_up_with_stores_no_secret(memory, reply):
    register_secret("db", "postgres16")
    ledger = []

    def pay() -> None:
        ledger.append(1)

    tools = [tool(pay), tool(pay, name="keyed", key=lambda args: "postgres16")]
    agent = Agent("a", lambda run: Reply(answer="") if run.steps else reply, tools=tools)
    run = await memory.run(agent)
    with pytest.raises(InvalidInput, match="holds a secret"):
        await memory.verdict(run, True, name="postgres16-check")
    assert (ledger, b"postgres16" in await everything(memory)) == ([], False)


async def everything(engine):
    scans = [engine.log.scan(at, 0, end) for at, end in enumerate(await engine.log.ends())]
    return b"".join([data for scan in scans async for batch in scan for _, data in batch])
