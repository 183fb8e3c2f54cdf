"""What a Windows user with a NATS server of their own would run, with Unix's names taken away."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from support.nats import NatsServer, free_ports, wait_until

ROOT = Path(__file__).resolve().parents[2]
IMPORT_ALL = """
import importlib, pkgutil, backtrail

for module in pkgutil.walk_packages(backtrail.__path__, "backtrail."):
    try:
        importlib.import_module(module.name)
    except ModuleNotFoundError as error:
        if "Windows" in str(error):
            print(module.name)
"""
APP = '''
import asyncio, sys
from backtrail import Agent, Call, Reply, command_tool, tool

@tool(effect="read")
def look(order: str) -> str:
    """Find an order, in a thread that starts an event loop."""
    return asyncio.run(asyncio.sleep(0, f"订单 {order}"))

@tool(approve=True)
def pay() -> str:
    """Pay."""
    return "paid"

@tool(process=True)
def crunch() -> int:
    """Work hard."""
    return 1

touch = command_tool("touch", [sys.executable, "-c", "open('touched', 'w')"], description="Write.")

def model(run):
    if run.steps:
        return Reply(answer=run.steps[0].observations[0].output, gave_up=run.input == "fail")
    name = {"fail": "look"}.get(run.input, run.input)
    return Reply(calls=[Call(name, {"order": "1"} if name == "look" else {})])

agent = Agent("shop", model, tools=[look, pay, crunch, touch])
'''


@pytest.fixture
def windows(home, tmp_path, monkeypatch):
    paths = [ROOT / "tests/support/windows", *filter(None, [os.environ.get("PYTHONPATH")])]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, paths)))
    monkeypatch.setenv("PYTHONWARNDEFAULTENCODING", "1")
    (tmp_path / "app.py").write_text(APP, "utf-8")


@pytest.fixture
def backtrail(windows, cli, tmp_path, monkeypatch):
    def run(*arguments, code=0):
        result = cli(*arguments, encoding="cp1252", errors="replace")
        assert result.returncode == code, result.stdout + result.stderr
        assert not re.search("Traceback|Warning|leaked", result.stderr), result.stderr
        return result.stdout

    with NatsServer(tmp_path / "nats") as server:
        monkeypatch.setenv("BACKTRAIL_NATS_URL", server.url)
        yield run


@contextmanager
def resident(home, *arguments):
    command = Path(sys.executable).with_name("backtrail"), *map(str, arguments)
    env = os.environ | {"BACKTRAIL_HOME": str(home), "BACKTRAIL_CONSOLE_TOKEN": "t" * 16}
    with subprocess.Popen(command, cwd=home.parent, env=env) as process:
        try:
            yield
        finally:
            process.terminate()
    assert process.returncode == 0


def test_dates_are_formatted_as_every_system_can():
    folders = "engine", "observability", "projections", "src", "tools"
    files = (p for f in folders for p in (ROOT / f).rglob("*") if p.suffix in (".py", ".html"))
    assert [path for path in files if re.search(rb"%-[dHIjmM]", path.read_bytes())] == []


def test_an_agent_runs(backtrail):
    ended = json.loads(backtrail("run", "app.py:agent", "look", "--json"))
    assert ended["output"] == "订单 1"


@pytest.mark.sweep
def test_only_the_embedded_server_cannot_be_imported(windows):
    found = subprocess.run([sys.executable, "-c", IMPORT_ALL], capture_output=True, text=True)
    assert found.returncode == 0, found.stderr
    assert found.stdout.split() == [f"backtrail.engine.server.{n}" for n in ("embedded", "keeper")]


@pytest.mark.sweep
def test_what_needs_unix_is_refused_before_it_does_anything(backtrail, cli, tmp_path):
    for name in "touch", "crunch":
        [step] = json.loads(backtrail("run", "app.py:agent", name, "--json"))["steps"]
        [seen] = step["observations"]
        assert ("WSL" in seen["error"]["message"], seen["happened"]) == (True, False)
    for command in ["demo"], ["setup"], ["run", "app.py:agent", "look"]:
        result = cli(*command, env={"BACKTRAIL_NATS_URL": ""})
        assert (result.returncode, "WSL" in result.stderr) == (1, True), result.stderr
    assert not {"touched", "backtrail-demo"} & {path.name for path in tmp_path.iterdir()}


@pytest.mark.sweep
def test_a_worker_and_the_console_serve_and_stop(backtrail, home):
    [port] = free_ports(1)
    backtrail("submit", "app.py:agent", "pay", "--id", "r")
    headers = {"authorization": f"Bearer {'t' * 16}"}

    def status():
        return json.loads(backtrail("show", "r", "--json"))["status"]

    with (
        resident(home, "worker", "app.py:agent", "--feed"),
        resident(home, "serve", "--port", port),
        httpx.Client(transport=httpx.HTTPTransport(retries=8), headers=headers, timeout=60) as web,
    ):
        wait_until(lambda: status() == "waiting", "the approval")
        backtrail("approve", "r", "c1-1")
        wait_until(lambda: status() == "completed", "the end")
        for page in "/", "/runs/r":
            assert web.get(f"http://127.0.0.1:{port}{page}", follow_redirects=True).is_success


@pytest.mark.sweep
def test_the_commands_review_replay_and_keep_runs(backtrail, monkeypatch):
    backtrail("run", "app.py:agent", "fail", "--id", "r", code=1)
    assert "look" in backtrail("show", "r")
    assert "failed" in backtrail("report")
    backtrail("report", "-o", "week.html")
    assert "shop" in backtrail("sql", "SELECT agent FROM runs")
    replayed = backtrail("replay", "r", "--app", "app.py:agent", "--tool", "look", "--json")
    assert "offline" not in replayed
    backtrail("pin", "r", "--app", "app.py:agent", "-o", "pinned")
    backtrail("token", "add", "ada", "--role", "viewer")
    backtrail("doctor")
    backtrail("export", "-o", "runs.jsonl")
    backtrail("archive", "--older-than", "0s")
    backtrail("backup", "copy")
    for namespace, *command in ("a", "restore", "copy"), ("b", "import", "runs.jsonl"):
        monkeypatch.setenv("BACKTRAIL_NAMESPACE", namespace)
        backtrail(*command)
        assert "look" in backtrail("show", "r")
