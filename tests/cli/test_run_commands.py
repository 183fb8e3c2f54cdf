import getpass
import json
import os
import shlex
import signal
import sysconfig
from importlib.metadata import version
from pathlib import Path
from subprocess import PIPE, Popen

import pytest

from support.in_process import command

CARTS = """
from pydantic import BaseModel
from backtrail import Agent, Reply

class Cart(BaseModel):
    n: int = 0

agent = Agent("carts", lambda run: Reply(answer="Done."), data=Cart)
"""

APP = """
import time
from backtrail import *

print("loading")
register_secret("crm", "pssw0rd-crm")

@tool(timeout=8)
def hang() -> None:
    time.sleep(600)

@tool(approve=True)
def refund(amount: int) -> str:
    print("refunding")
    return "paid \\x1b[2J [bold]\\nStep 9"

@tool
def flaky() -> str:
    raise TimeoutError("no reply")

@tool(approve=True, key=lambda args: "one")
def settle() -> str:
    raise ToolError("Closed.")

def rules(run):
    calls = {
        "refund": Call("refund", {"amount": 500}),
        "ask": Call("ask_person", {"question": "Which?"}),
    }
    if not run.steps:
        return Reply(thought="On it.", calls=[calls.get(run.input, Call(run.input))])
    seen = run.steps[0].observations[0]
    return Reply(answer=seen.output, gave_up=bool(seen.error))

support = Agent("support", rules, tools=[refund, settle, flaky, hang, ask_person], version="1.4")
"""


@pytest.fixture
def backtrail(cli, tmp_path):
    (tmp_path / "email.py").write_text(APP)

    def run(*arguments, code=0):
        result = cli(*arguments)
        assert result.returncode == code, result.stderr
        assert "Traceback" not in result.stderr
        return json.loads(result.stdout) if "--json" in arguments else result.stdout + result.stderr

    return run


@pytest.mark.sweep
def test_a_repeated_approval_does_not_pass_for_that_of_a_second_request(backtrail):
    for run in "declined", "anew":
        backtrail("run", "email.py:support", "settle", "--id", run)
        backtrail("approve", run, "c1-1", "--by", "bo")
        backtrail("run", "email.py:support", "--id", run, code=int(run == "declined"))
    assert "backtrail approve anew c1-1 --decided 1" in backtrail("show", "anew")

    refusal = " ".join(backtrail("approve", "anew", "c1-1", code=1).split())
    assert "Approved by bo" in refusal
    assert "may have changed something first. To approve that, add --decided 1" in refusal
    backtrail("approve", "anew", "c1-1", "--decided", "1")
    assert "Closed." in backtrail("run", "email.py:support", "--id", "anew", code=1)


def test_run_approve_resume_and_show(backtrail):
    waiting = backtrail("run", "email.py:support", "refund", "--id", "ticket 1")
    assert "backtrail approve 'ticket 1' c1-1" in waiting

    backtrail("approve", "ticket 1", "c1-1", "--by", "ops", "--reason", "fine")
    assert "final" in backtrail("reject", "ticket 1", "c1-1", code=1)
    run = backtrail("run", "email.py:support", "--id", "ticket 1", "--json")
    assert (run["status"], run["steps"][0]["thought"]) == ("completed", "On it.")
    assert backtrail("show", "ticket 1", "--json") == run

    backtrail("verdict", "ticket 1", "--failed", "--reason", "wrong order")
    shown = backtrail("show", "ticket 1")
    assert 'Action       c1-1 refund {"amount":500} (write, needs approval)' in shown
    assert "Approved     c1-1 (by ops, fine)" in shown
    assert "wrong order" in shown
    assert "\x1b" not in shown
    assert "\nStep 9" not in shown

    types = [event["type"] for event in backtrail("events", "ticket 1", "--json")]
    assert types[:4] == ["run.started", "run.claimed", "thought", "action"]
    assert [line.split()[1] for line in backtrail("events", "ticket 1", "-f").splitlines()] == types


@pytest.mark.sweep
def test_resolve_pause_correct_and_resume(backtrail):
    assert "In doubt: flaky" in backtrail("run", "email.py:support", "flaky", "--id", "r")
    assert "exactly one" in backtrail("resolve", "r", "c1-1", code=1)
    backtrail("pause", "r")
    backtrail("resolve", "r", "c1-1", "--happened", "--output", "found")
    assert "Paused" in backtrail("run", "email.py:support", "--id", "r")
    backtrail("correct", "r", "c1-1", '{"id": 7}')
    backtrail("resume", "r")
    assert backtrail("run", "email.py:support", "--id", "r", "--json")["output"] == {"id": 7}


@pytest.mark.sweep
def test_submit_send_and_cancel(backtrail):
    assert (
        backtrail("submit", "email.py:support", "ask", "--id", "r", "--json")["status"] == "running"
    )
    assert "Asks: Which?" in backtrail("run", "email.py:support", "--id", "r")
    assert backtrail("send", "r", "17", "--json")["waiting"] == []
    assert backtrail("cancel", "r", "--json")["status"] == "cancelled"


@pytest.mark.sweep
def test_failures_exit_non_zero_and_say_why(backtrail):
    assert "There is no tool 'nope'" in backtrail("run", "email.py:support", "nope", code=1)
    assert "The agents there: email.py:support" in backtrail("run", "email.py", "hi", code=1)
    assert "no file gone.py" in backtrail("run", "gone.py:a", "hi", code=1)
    assert "no module 'gone'" in backtrail("run", "gone:a", "hi", code=1)
    assert "no run 'x'" in backtrail("show", "x", code=1)


def test_each_command_printed_for_a_doubt_can_be_pasted_alone(backtrail):
    shown = backtrail("run", "email.py:support", "flaky", "--id", "t")
    _, again = [shlex.split(line) for line in shown.splitlines() if "backtrail resolve" in line]
    assert "not (" in backtrail("resolve", "t", "c1-1", "--happened", "--output={'a': 1}", code=1)
    assert backtrail(*again[1:], "--json")["decisions"][0]["happened"] is False


def test_run_says_when_nothing_ran(backtrail):
    first, second = (backtrail("run", "email.py:support", "x", "--id", "t", code=1) for _ in "12")
    assert ("nothing ran" in first, "nothing ran" in second) == (False, True)


def test_an_app_that_runs_itself_on_import_is_told_to_guard_that(backtrail, tmp_path):
    (tmp_path / "eager.py").write_text("import asyncio\nasyncio.run(asyncio.sleep(0))")
    assert "__main__" in backtrail("run", "eager.py:agent", "hi", code=1)


def test_version(backtrail):
    assert backtrail("--version") == f"backtrail {version('backtrail')}\n"


@pytest.mark.sweep
def test_run_shows_steps_as_they_come_and_an_interrupt_says_how_to_go_on(backtrail, home, tmp_path):
    argv = [Path(sysconfig.get_path("scripts")) / "backtrail", "run", "email.py:support", "hang"]
    env = os.environ | {"BACKTRAIL_HOME": str(home)}
    with Popen(argv, cwd=tmp_path, env=env, stdout=PIPE, stderr=PIPE, text=True) as process:
        next(line for line in process.stdout if "c1-1 hang" in line)
        process.send_signal(signal.SIGINT)
        next(line for line in process.stderr if "once its write has ended" in line)
        process.send_signal(signal.SIGINT)
        _, *go_on = shlex.split(process.communicate()[1].strip().splitlines()[-1])
    assert backtrail(*go_on, "--json")["waiting"][0]["reason"] == "in_doubt"


def test_the_input_can_be_json(backtrail):
    start = "submit", "email.py:support", "--json-input"
    assert backtrail(*start, '{"a": [1]}', "--json")["input"] == {"a": [1]}
    assert "must be JSON" in backtrail(*start, "{'a': 1}", code=1)


def test_a_missing_run_names_the_home_on_a_terminal_that_is_not_unicode(cli, home, backtrail):
    backtrail("submit", "email.py:support", "予約", "--id", "t")
    assert "\\u4e88" in cli("show", "t", env={"PYTHONIOENCODING": "cp1252"}).stdout
    assert str(home) in backtrail("show", "other", code=1)


@pytest.mark.sweep
def test_a_secret_that_only_the_app_knows_is_kept_from_its_model(backtrail):
    backtrail("run", "email.py:support", "ask", "--id", "t")
    backtrail("send", "t", "It is pssw0rd-crm.")
    backtrail("send", "t", "Again: pssw0rd-crm.")
    seen = backtrail("run", "email.py:support", "--id", "t")
    assert (seen.count("Again: [secret:crm]."), seen.count("pssw0rd")) == (1, 0)


def test_a_run_takes_metadata_and_data_and_a_message_takes_a_key(home, tmp_path):
    (tmp_path / "carts.py").write_text(CARTS)
    start = "submit", f"{tmp_path}/carts.py:agent", "x", "--id", "r", "--json"
    assert "--data must be JSON" in str(command(home, *start, "--data", "{").exception)
    assert "metadata" in str(command(home, *start, "--metadata", "[1]").exception)
    run = json.loads(command(home, *start, "--data", '{"n": 2}', "--metadata", '{"u": 7}').stdout)
    assert (run["data"], run["metadata"]) == ({"n": 2}, {"u": 7})

    for _ in range(2):
        assert command(home, "send", "r", "Hurry", "--key", "m1").exit_code == 0
    _, message = json.loads(command(home, "events", "r", "--json").stdout)
    assert (message["text"], message["by"]) == ("Hurry", getpass.getuser())
