"""Programs that fork, and fail on a wrong result. `python -m support.forking_app NAME` runs one."""

import asyncio
import gc
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from backtrail import Engine, Review, ToolContext, tool
from backtrail.errors import ServerError
from backtrail.tools.invoke import invoke
from backtrail.tools.mcp.connect import mcp_stdio
from backtrail.tools.secrets import masking
from support.ledger_app import payer


def in_child(work):
    """The child leaves by `sys.exit`, so its exit handlers and finalizers run."""
    if not (pid := os.fork()):
        signal.alarm(20)  # one that hangs must not outlive the test
        work()
        gc.collect()
        sys.exit()
    assert os.waitpid(pid, 0)[1] == 0, "The child failed."


def connections():
    return psutil.Process().net_connections("tcp")


async def call(tool):
    outcome = await invoke(tool, ToolContext(), tool.parse({}))
    assert not outcome.error, outcome
    return outcome.output


def http():
    """The server tells which connection each request came on."""
    url, loop = sys.argv[2] + "/echo", asyncio.new_event_loop()

    async def port():
        return (await ToolContext().http.get(url)).json()["port"]

    def ports(run):
        return {ToolContext().http.get(url).json()["port"], run(port())}

    def child():
        inherited = connections()
        assert not ports(asyncio.run) & parents
        assert not inherited

    parents = ports(loop.run_until_complete)
    in_child(child)
    assert ports(loop.run_until_complete) == parents


def helper_processes():
    @tool(process=True, effect="read")
    def pooled() -> int:
        return os.getpid()

    server = mcp_stdio([sys.executable, "-P", str(Path(__file__).with_name("mcp_server.py"))])
    tools = [pooled, server.tools()[0]]

    def pids():
        return {int(asyncio.run(call(each))) for each in tools}

    def child():
        assert not pids() & parents

    parents = pids()
    in_child(child)
    assert pids() == parents


def open_engine():
    """A server that opens its engine, and then forks its workers."""
    loop, engine = asyncio.new_event_loop(), Engine()
    loop.run_until_complete(engine.__aenter__())
    review, client = Review(engine), engine.log.requester.client

    async def child():
        for inherited in (lambda: engine.run(payer, "never"), review.report):
            with pytest.raises(ServerError, match="before fork"):
                await inherited()
        assert not connections()
        assert not [f for f in psutil.Process().open_files() if f.path.endswith(".lock")]
        await engine.__aexit__()
        async with Engine() as own:
            await own.run(payer, "child")
            assert len(await Review(own).runs(all=True)) == 2

    loop.run_until_complete(engine.run(payer, "before"))
    loop.run_until_complete(review.report())
    in_child(lambda: asyncio.run(child()))
    loop.run_until_complete(engine.run(payer, "after"))
    assert len(loop.run_until_complete(review.runs(all=True))) == 3
    assert client.stats["reconnects"] == 0
    loop.run_until_complete(engine.__aexit__())


def held_lock():
    """Another thread is in the middle of masking."""
    masking._registry.lock().acquire()
    in_child(lambda: masking.register_secret("crm", "registered-hush"))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
