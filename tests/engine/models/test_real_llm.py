"""A real language model behind a real Ollama. `./dev llm` fetches both, and runs this."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support.ollama import ollama

WEIGHTS = os.environ.get("LLM_WEIGHTS")

APP = '''
from dataclasses import replace
from pathlib import Path
from typing import Literal

from backtrail import Agent, Provider, provider, tool


@tool(effect="read")
def get_weather(city: Literal["Paris", "Oslo"]) -> str:
    """Get the weather in a city."""
    with Path("calls.txt").open("a") as calls:
        print(city, file=calls)
    return "Sunny, 21 degrees"


class OneCall(Provider):
    """A model this small repeats its call for as long as it may, so the tool is offered once."""

    model = provider("ollama:smol", temperature=0, max_tokens=400)
    name = model.name

    async def reply(self, request):
        if request.run.steps:
            request = replace(request, prompt=replace(request.prompt, tools=()))
        return await self.model.reply(request)


instructions = "You are a helpful assistant."
agent = Agent("weather", OneCall(), instructions=instructions, tools=[get_weather])
'''


@pytest.mark.timeout(600)
@pytest.mark.skipif(not WEIGHTS, reason="It is slow, and runs only with ./dev llm.")
def test_a_run_through_the_json_mode_and_its_replay(cli, tmp_path):
    if not shutil.which("ollama"):
        pytest.skip("Ollama is not on the PATH, and micromamba did not install it.")
    if not Path(WEIGHTS, "model.safetensors").exists():
        pytest.skip(f"The model is not in {WEIGHTS}.")
    (tmp_path / "app.py").write_text(APP)

    with ollama("smol", WEIGHTS, tmp_path) as url:
        env = {"OLLAMA_BASE_URL": url}
        question = "What is the weather in Paris?"
        result = cli("run", "app.py:agent", question, "--id", "r", "--json", env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    run = json.loads(result.stdout)
    [step] = run["steps"]
    assert [(a["tool"], a["args"]) for a in step["actions"]] == [("get_weather", {"city": "Paris"})]
    assert step["observations"][0]["output"] == "Sunny, 21 degrees"
    assert run["status"] == "completed"
    assert run["output"].strip()
    assert run["usage"]["output_tokens"] > 0
    assert run["cost"] is None
    assert "| 400 |" in (tmp_path / "ollama.log").read_text()  # it refused native tool calls

    replayed = cli("replay", "r", "--app", "app.py:agent", "--json", env=env)  # Ollama is gone
    assert replayed.returncode == 0, replayed.stdout + replayed.stderr
    assert json.loads(replayed.stdout)["divergences"] == []
    assert (tmp_path / "calls.txt").read_text() == "Paris\n"
