import json
import os
import sysconfig
from pathlib import Path
from runpy import run_path

import pytest
from mcp import Client, StdioServerParameters

from backtrail import Agent, Call, Review, tool
from backtrail.errors import InvalidInput
from backtrail.observability.mcp_server.pages import PAGE_BYTES, page_of
from backtrail.observability.mcp_server.server import mcp_server
from backtrail.testing import ScriptedModel
from support.history import memory_engine

APP = """
from backtrail import Agent, Call, Reply, tool

print("noise on standard output")

@tool(effect="read")
def price(item: str) -> int:
    return {"tea": 3}[item]

@tool
def charge() -> str:
    return "charged"

def model(run):
    if not run.steps:
        return Reply(calls=[Call("price", {"item": run.input})])
    seen = run.steps[0].observations[0]
    return Reply(answer=seen.output, gave_up=bool(seen.error))

shop = Agent("shop", model, tools=[price, charge])
"""


async def ask(client, name, fails=False, **arguments):
    result = await client.call_tool(name, arguments)
    assert result.is_error == fails, result.content
    return result.content[0].text


@pytest.mark.sweep
async def test_a_coding_agent_goes_from_a_mode_to_a_fix(engine, home, tmp_path):
    app = tmp_path / "shop.py"
    app.write_text(APP)
    for item in ("tea", "jam"):
        await engine.run(run_path(app)["shop"], item, id=item)
    [mode], ends = await Review(engine).modes(), await engine.log.ends()
    server = StdioServerParameters(
        command=str(Path(sysconfig.get_path("scripts")) / "backtrail"),
        args=["mcp", "--app", f"{app}:shop"],
        env=os.environ | {"BACKTRAIL_HOME": str(home)},
    )
    async with Client(server) as client:
        assert all(each.annotations.read_only_hint for each in (await client.list_tools()).tools)
        assert mode.id in await ask(client, "report")
        assert mode.id in await ask(client, "modes")
        assert "KeyError" in await ask(client, "mode", id=mode.id)
        assert json.loads(await ask(client, "runs", mode=mode.id))["id"] == "jam"
        assert 'price {"item":"jam"}' in await ask(client, "run", id="jam")
        assert '"outcome":"failed"' in await ask(client, "diff", a="jam", b="tea")
        assert "0 of 1 now pass" in await ask(client, "replay", mode=mode.id)
        app.write_text(APP.replace('"tea": 3', '"tea": 3, "jam": 4'))
        assert "1 of 1 now pass" in await ask(client, "replay", mode=mode.id)
        assert "charge writes" in await ask(client, "replay", True, runs=["tea"], tools=["charge"])
    assert await engine.log.ends() == ends


async def test_long_answers_come_in_pages_and_errors_say_what_to_do(tmp_path):
    page = tool(lambda: "字" * 20_000, name="page", effect="read")
    agent = Agent("reader", ScriptedModel(Call("page"), "Read."), tools=[page])
    async with memory_engine(tmp_path) as engine, Client(mcp_server(engine)) as client:
        for number in range(21):
            await engine.run(agent, "Read", id=f"r{number}")

        assert (await ask(client, "runs")).endswith("page=2.]")
        assert json.loads(await ask(client, "runs", page=2))["id"] == "r0"
        assert "step=1 shows all" in await ask(client, "run", id="r0")
        assert (await ask(client, "run", id="r0", step=1)).endswith("page=2.]")
        count = await ask(client, "sql", query="SELECT count(*) AS n FROM runs")
        assert count == '["n"]\n[21]'
        assert "outcome" in await ask(client, "sql", query="DESCRIBE runs")
        assert "SELECT" in await ask(client, "sql", True, query="DELETE FROM runs")
        assert "There is no run 'x'" in await ask(client, "run", True, id="x")
        assert "--app" in await ask(client, "replay", True, runs=["r0"])


@pytest.mark.parametrize(
    "text", ["a line\n" * 6000, "x" + "字" * 14_000], ids=["lines", "one line"]
)
def test_pages_lose_nothing(text):
    pages = [page_of(text, number).rpartition("\n[Page")[0] for number in (1, 2, 3)]
    assert "".join(pages) == text
    assert all(len(page.encode()) <= PAGE_BYTES for page in pages)
    with pytest.raises(InvalidInput, match="from 1 to 3"):
        page_of(text, 4)
