import json
from functools import partial

from backtrail import Debugger
from backtrail.engine.agents.loader import load_agent
from backtrail.events import Journal
from support.agents import scripted
from support.in_process import command
from support.names import locate

APP = """
from support.order_desk import desk
print("Loading.")
agent = desk({url!r})
firm = desk({url!r}, instructions="Be \\x1b[31mfirm.")
"""
RAISING = """
from backtrail import Agent, Call, Reply, ToolContext, ToolError, tool

@tool
def pay(ctx: ToolContext):
    if ctx.run_id == "r":
        raise ToolError("closed")

def model(run):
    if not run.steps:
        return Reply(calls=[Call("pay")])
    return Reply(gave_up=True) if run.steps[0].observations[0].error else Reply(answer="Paid.")

agent = Agent("payer", model, tools=[pay])
"""


async def test_show_replay_fork_and_diff(home, engine, api, tmp_path, monkeypatch):
    cli = partial(command, home)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "desk_app.py").write_text(APP.format(url=api.url))
    await engine.run(load_agent(f"{tmp_path}/desk_app.py:agent"), "go", id="r")
    app = "--app", "desk_app.py:agent"

    moment = json.loads(cli("show", "r", "--at", 2, "--json").stdout)
    assert (len(moment["steps"]), moment["prompt"]["messages"][-1]["text"]) == (1, "40.0")
    assert "Result of c1-1\n  40.0" in cli("show", "r", "--at", 2).stdout

    same = cli("replay", "r", *app, "--json")
    assert (same.exit_code, json.loads(same.stdout)["status"]) == (0, "same")
    changed = cli("replay", "r", "--app", "desk_app.py:firm")
    assert (changed.exit_code, "+Be \\x1b[31mfirm." in changed.stdout) == (1, True)
    assert "Name the runs" in str(cli("replay", *app).exception)

    edit = "--args", 'refund={"amount": 5}'
    fork = json.loads(cli("fork", "r", "--at", 2, *app, *edit, "--json").stdout)
    assert (fork["status"], fork["fork"]["parent"], len(api.paid)) == ("waiting", "r", 1)
    assert "double quotes" in str(cli("fork", "r", "--at", 2, *app, "--result", "paid").exception)

    compared = cli("diff", "r", fork["id"]).stdout
    assert "First divergence. Step 2, arguments" in compared
    assert 'refund {"order":"17","amount":5} (held)' in compared


async def test_a_replay_shared_among_processes_gives_the_same_result(
    home, engine, api, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "shared_app.py").write_text(APP.format(url=api.url))
    agent, firm = (load_agent(f"shared_app:{name}") for name in ("agent", "firm"))
    ids = [(await engine.run(firm if n % 3 else agent, "go", id=f"r{n}")).id for n in range(9)]
    arguments = "replay", *ids, "missing", "--app", "shared_app:agent", "--json"
    alone = command(home, *arguments).stdout

    monkeypatch.setattr("backtrail.engine.debugging.parallel.RUNS_A_PROCESS", 5)
    monkeypatch.setattr("os.cpu_count", lambda: 2)

    assert command(home, *arguments).stdout == alone
    assert [len(group["runs"]) for group in json.loads(alone)["groups"]] == [6, 1, 3]


async def test_a_message_that_is_no_commit_stops_no_bulk_replay(engine):
    run = await engine.run(agent := scripted(), "go")
    await engine.log.requester.request(locate(Journal(run.id))[1] + "0", b"not json]}")
    assert (await Debugger(engine).replay_all(agent, runs=[run])).ok


async def test_a_redrive_says_how_to_run_a_declined_write(home, engine, tmp_path):
    (tmp_path / "raising.py").write_text(RAISING)
    app = f"{tmp_path}/raising.py:agent"
    await engine.run(load_agent(app), "go", id="r")
    redrive = partial(command, home, "redrive", "r", "--app", app)

    assert "If it wrote nothing, add --allow pay" in redrive().stdout
    assert "1 completed" in redrive("--allow", "pay", "--yes").stdout
