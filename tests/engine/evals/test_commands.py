import json
import os
import shutil
from pathlib import Path

import pytest

from support.in_process import command
from support.ollama import ollama
from support.refund_desk import BIG, FIX, LATE, MIXED, desk, record

APP = "support.refund_desk:agent"
WEIGHTS = os.environ.get("LLM_WEIGHTS")

DYING = """
import os
from pathlib import Path

from backtrail import Agent, Call, Reply, tool


@tool
def refund() -> str:
    with open("ledger", "a") as ledger:
        ledger.write("paid\\n")


async def model(run):
    if run.fork and len(run.steps) == 1 and Path("die").exists():
        Path("die").unlink()
        await __import__("asyncio").sleep(0.5)
        os.kill(os.getpid(), 9)
    with open("asked", "a") as asked:
        print(run.id, len(run.steps), file=asked)
    return Reply(answer="Done") if run.steps else Reply(calls=[Call("refund")])


agent = Agent("dying", model, tools=[refund])
"""


async def test_the_command_is_a_gate_that_writes_files(engine, home, tmp_path):
    await record(engine, desk([]))
    junit, markdown, cases = (tmp_path / name for name in ("out/eval.xml", "eval.md", "cases"))
    files = "--junit", junit, "--markdown", markdown
    mixed = command(home, "eval", "--all", "--app", APP, "--instructions", MIXED, "--json", *files)
    found = json.loads(mixed.stdout)
    assert (mixed.exit_code, sorted(found["fixed"]), sorted(found["changed"])) == (1, LATE, BIG)
    assert "about $0.32" in mixed.stderr
    assert ('failures="4"' in junit.read_text(), "4 fixed" in markdown.read_text()) == (True, True)
    assert found["id"] in command(home, "evals").stdout

    command(home, "eval", "--all", "--save", cases)
    nowhere = tmp_path / "no-home"
    fixed = command(nowhere, "eval", "--dataset", cases, "--app", APP, "--instructions", FIX)
    assert (fixed.exit_code, nowhere.exists()) == (0, False)
    assert "4 fixed, 8 still passing" in fixed.stdout
    assert "Name the runs" in str(command(home, "eval", "--app", APP).exception)
    assert "either --app" in str(command(home, "eval", "--all").exception)


@pytest.mark.sweep
def test_a_killed_eval_goes_on(cli, tmp_path):
    (tmp_path / "dying.py").write_text(DYING)
    for name in "ab":
        cli("run", "dying.py:agent", name, "--id", name, check=True)
    (tmp_path / "die").touch()
    assert cli("eval", "--all", "--app", "dying.py:agent").returncode == -9
    result = cli("eval", "--all", "--app", "dying.py:agent", check=True)
    assert ("It goes on with" in result.stderr, "2 still passing" in result.stdout) == (True, True)
    asked = (tmp_path / "asked").read_text().splitlines()
    assert len(asked) == len(set(asked)) == 8
    assert (tmp_path / "ledger").read_text() == "paid\n" * 2


@pytest.mark.timeout(600)
@pytest.mark.skipif(not WEIGHTS, reason="It is slow, and needs the model that ./dev llm fetches.")
def test_an_imported_run_is_tried_on_a_real_model(cli, tmp_path):
    if not (shutil.which("ollama") and Path(WEIGHTS).is_dir()):
        pytest.skip(f"Ollama is not on the PATH, or the model is not in {WEIGHTS}.")
    city = {"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "required": ["city"]}
    tool = {"name": "send_umbrella", "description": "Send an umbrella.", "parameters": city}
    messages = [
        {"role": "user", "content": "Send an umbrella to Paris."},
        {"role": "assistant", "content": "I would rather not."},
    ]
    run = {"id": "r", "success": False, "expected": [{"name": tool["name"]}], "messages": messages}
    (tmp_path / "tools.json").write_text(json.dumps([tool]))
    (tmp_path / "runs.jsonl").write_text(json.dumps(run))
    cli("import", "runs.jsonl", check=True)

    with ollama("smol", WEIGHTS, tmp_path) as url:
        models = "--model", "ollama:smol", "--model", "ollama:no-such-model"
        arguments = "eval", "r", "--tools", "tools.json", "--from-start", "--json", *models
        result = cli(*arguments, env={"OLLAMA_BASE_URL": url})
    real, missing = (variant["cases"][0] for variant in json.loads(result.stdout)["variants"])
    print(real, missing, sep="\n")
    assert real["verdict"] in ("fixed", "still_failing")  # a model this small may do either
    assert json.loads(cli("show", real["fork"], "--json").stdout)["usage"]["output_tokens"] > 0
    assert (missing["verdict"], result.returncode) == ("inconclusive", 1)
