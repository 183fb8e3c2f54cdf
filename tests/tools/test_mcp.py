import asyncio
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from backtrail.errors import BacktrailError, InvalidInput
from backtrail.tools.context import ToolContext
from backtrail.tools.invoke import invoke
from backtrail.tools.mcp import mcp_http, mcp_stdio
from support.tool_processes import until_gone
from support.tool_servers import refusing_url

SERVER = [sys.executable, "-P", str(Path(__file__).parents[1] / "support" / "mcp_server.py")]


@pytest.fixture(params=["stdio", "http"])
def server(request, tmp_path):
    options = {"options": {"hang": {"timeout": 0.1}}}
    if request.param == "stdio":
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


async def test_a_servers_tools(server):
    async with server as tools:
        assert {tool.effect for tool in tools} == {"write"}
        with pytest.raises(ValueError, match=r"\$.order: 5 is not of type"):
            await attempt(tools, "orders_close", order=5)
        misshapen = await attempt(tools, "misshapen")
        assert (misshapen.error.kind, misshapen.happened) == ("bad_output", True)
        assert (await attempt(tools, "hang")).unknown
        assert (await attempt(tools, "pid")).output.isdigit()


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
        "import asyncio; from backtrail.tools.mcp import mcp_stdio\n"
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
    with pytest.raises(InvalidInput, match="no tool 'pdi'. It has: pid"):
        mcp_stdio(SERVER, options={"pdi": {"approve": True}}).tools()
