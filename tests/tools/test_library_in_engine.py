import json

from backtrail import (
    Agent,
    Call,
    Reply,
    ToolContext,
    calculator,
    command_tool,
    register_secret,
    tool,
)
from support.tool_processes import spin, until_gone, worker_pid


async def run_once(engine, one, **arguments):
    def model(run):
        return Reply(answer="done") if run.steps else Reply(calls=[Call(one.name, arguments)])

    run = await engine.run(Agent("tester", model=model, tools=[one]), "go")
    return await engine.load(run.id)


async def test_the_reply_that_broke_a_tool_is_stored(engine, web):
    reference = register_secret("orders", "hush-hush-1")

    @tool(effect="read")
    def amount(ctx: ToolContext) -> int:
        reply = ctx.http.post(f"{web}/reply", json={"total": 5, "note": "hush-hush-1"})
        return reply.json()["amount"]

    [observation] = (await run_once(engine, amount)).steps[0].observations
    assert observation.error.type == "KeyError"
    assert json.loads(observation.exchanges[0].response_body) == {"total": 5, "note": reference}


async def test_an_option_in_place_of_a_value_is_invalid_input(engine):
    echo = command_tool("echo", ["echo", "{text}"], description="Say it.")
    assert (await run_once(engine, echo, text="hi")).steps[0].observations[0].output == "hi\n"
    [refused] = (await run_once(engine, echo, text="-n")).steps[0].observations
    assert refused.error.kind == "invalid_input"


async def test_a_timeout_kills_a_process_tool(engine, tmp_path):
    await run_once(engine, worker_pid)  # so that a worker is ready
    spinner = tool(spin, process=True, timeout=0.5)
    run = await run_once(engine, spinner, pid_file=str(tmp_path / "pid"))
    assert [wait.reason for wait in run.waiting] == ["in_doubt"]
    for started in tmp_path.glob("pid"):  # on a slow machine it may die before it gets that far
        await until_gone(int(started.read_text()))


async def test_the_calculator_gives_a_number(engine):
    run = await run_once(engine, calculator, expression="2 ** 64")
    assert run.steps[0].observations[0].output == 2**64
