import asyncio
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import mcp_types as types
import pytest

from backtrail import Agent, Call, Image, Reply
from backtrail.errors import BacktrailError, InvalidInput
from backtrail.tools.context import ToolContext
from backtrail.tools.invoke import invoke
from backtrail.tools.mcp.adapter import adapt
from backtrail.tools.mcp.connect import mcp_http, mcp_stdio
from support.tool_processes import until_gone
from support.tool_servers import refusing_url

SERVER = [sys.executable, "-P", str(Path(__file__).parents[2] / "support" / "mcp_server.py")]


@pytest.fixture(params=["stdio", "http"])
def transport(request):
    return request.param


@pytest.fixture
def server(transport, tmp_path):
    options = {"options": {"hang": {"timeout": 0.1}}}
    if transport == "stdio":
        yield mcp_stdio(SERVER, cwd=tmp_path, **options)
        return
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, number = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", listener.fileno()
        process = subprocess.Popen([*SERVER, str(number)], pass_fds=[number], cwd=tmp_path)
    with process:
        yield mcp_http(url, **options)
        process.kill()


async def attempt(tools, name, **arguments):
    [tool] = [tool for tool in tools if tool.name == name]
    return await invoke(tool, ToolContext(), tool.parse(arguments))


def calling(*calls):
    """A model that makes one call a step, and then answers."""

    def model(run):
        todo = calls[len(run.steps) :]
        return Reply(calls=[todo[0]]) if todo else Reply(answer="done")

    return model


async def test_every_page_is_offered_and_each_kind_of_result_is_read(engine, server):
    async with server as tools:
        model = calling(Call("orders_close", {"order": "17"}), Call("photo", {}))
        agent = Agent("shop", model=model, tools=tools)
        run = await engine.run(agent, "close 17")
        with pytest.raises(ValueError, match=r"\$.order: 5 is not of type"):
            await attempt(tools, "orders_close", order=5)
        misshapen = await attempt(tools, "misshapen")
        assert (await attempt(tools, "hang")).in_doubt
        assert (await attempt(tools, "pid")).output.isdigit()
    assert [tool.name for tool in tools] == [
        "pid", "pay_and_exit", "orders_close", "hang", "misshapen", "photo",
    ]  # fmt: skip
    assert {tool.effect for tool in tools} == {"write"}
    assert (misshapen.error.kind, misshapen.happened) == ("bad_output", True)
    assert run.steps[0].observations[0].error.message == 'cannot close {"code":"LOCKED"}'
    photo = agent.prompt(run).messages[-2]
    assert (photo.text, photo.images) == ('["Here.","[image 1]"]', (Image.of(b"picture"),))


async def test_a_write_whose_server_exits_is_in_doubt(engine, server, transport, tmp_path):
    async with server as tools:
        payer = Agent("payer", model=calling(Call("pay_and_exit", {"order": "17"})), tools=tools)
        run = await engine.run(payer, "pay 17")
        assert [wait.reason for wait in run.waiting] == ["in_doubt"]
        assert (await engine.run(payer, "pay 17", id=run.id)).status == "waiting"
        following = await attempt(tools, "pid")
    assert (tmp_path / "ledger").read_text() == "17\n"
    # A program is started afresh. A server at a URL stays down, which proves that nothing ran.
    assert following.output.isdigit() if transport == "stdio" else following.happened is False


async def test_a_server_that_died_while_idle_is_restarted_without_doubt():
    async with mcp_stdio(SERVER) as tools:
        first = int((await attempt(tools, "pid")).output)
        os.kill(first, signal.SIGKILL)
        await until_gone(first)
        await asyncio.sleep(0.3)
        second = int((await attempt(tools, "pid")).output)
    assert second != first
    await until_gone(second)


async def test_an_app_file_lists_tools_with_no_loop():
    code = (
        "import asyncio; from backtrail.tools.mcp.connect import mcp_stdio\n"
        f"[pid] = mcp_stdio({SERVER}, only=['pid'], prefix='shop_').tools()\n"
        "from backtrail.tools.context import ToolContext\n"
        "print(pid.name, *{asyncio.run(pid.run(ToolContext(), {})) for _ in range(2)})"
    )
    command = [sys.executable, "-W", "error", "-c", code]
    result = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert result.stderr == ""
    name, pid = result.stdout.split()
    assert name == "shop_pid"
    await until_gone(int(pid))


def test_failing_to_connect_is_a_clear_error(web):
    with refusing_url() as refusing:
        for server, complaint in [
            (mcp_stdio(["no-such-server"]), "No such file"),
            (mcp_stdio(["true"]), "Connection closed"),
            (mcp_stdio(["sh", "-c", "cat > /dev/null"], connect_timeout=0.1), "Timeout"),
            (mcp_http(refusing), "connection attempts failed"),
            (mcp_http(f"{web}/reply?status=401&body=no"), "401"),
        ]:
            with pytest.raises(BacktrailError, match=complaint):
                server.tools()


def test_a_misspelt_tool_is_refused():
    with pytest.raises(InvalidInput, match=r"no tool 'pdi'\. It has: pid"):
        mcp_stdio(SERVER, options={"pdi": {"approve": True}}).tools()


def test_json_text_is_parsed_only_where_the_schema_takes_no_text():
    fields = {"rows": {"type": "array"}, "note": {"type": "string"}}
    remote = types.Tool(name="save", input_schema={"type": "object", "properties": fields})
    save = adapt(remote, None, "", {})
    assert save.parse({"rows": "[1]", "note": "[2]"}) == {"rows": [1], "note": "[2]"}
