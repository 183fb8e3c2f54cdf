"""A named tool runs against its recorded HTTP, and nothing goes out."""

import asyncio
import os
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Thread
from urllib.request import urlopen

import httpx
import pytest

from backtrail import Call, ToolContext, tool
from support.agents import results, scripted
from support.order_desk import desk

POOL = ThreadPoolExecutor(1)


@pytest.fixture
async def broken_run(memory, api):
    api.order = {"total": 40}
    run = await memory.run(desk(api.url), "go")
    assert (run.status, results(run)) == ("failed", ["KeyError"])
    api.requests.clear()
    return run


async def test_the_fixed_parser_is_tested_on_the_recorded_body(debugger, api, broken_run):
    api.order = {"something": "newer"}

    before = await debugger.replay(broken_run, desk(api.url), tools=["lookup"])
    after = await debugger.replay(broken_run, desk(api.url, field="total"), tools=["lookup"])

    assert (before.status, before.finding) == ("same", "present")
    assert (after.status, after.summary) == ("step_fixed", "step fixed, outcome unverified")
    assert '+  "output": 40.0' in after.divergence.diff
    assert api.requests == []


async def test_a_tool_that_fails_in_another_way_is_not_fixed(debugger, api, broken_run):
    replay = await debugger.replay(broken_run, desk(api.url, field="sum"), tools=["lookup"])
    assert (replay.status, replay.finding) == ("diverged", "present")


async def test_a_request_that_is_not_in_the_record_never_goes_out(debugger, api, broken_run):
    today = desk(api.url, field="total", path="v2/orders")

    replay = await debugger.replay(broken_run, today, tools=["lookup"])

    assert (replay.finding, replay.divergence.aspect) == ("untested", "offline")
    assert "/v2/orders/17" in replay.divergence.diff
    assert api.requests == []


async def test_a_named_write_and_its_retries_run_without_paying(memory, debugger, api):
    api.statuses = [503]
    run = await memory.run(desk(api.url), "go")
    requests = list(api.requests)

    replay = await debugger.replay(run, desk(api.url), tools=["lookup", "refund"], model=True)

    assert (replay.status, api.requests) == ("same", requests)


async def test_a_refused_connection_is_played_back(memory, debugger):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        agent = desk(f"http://127.0.0.1:{closed.getsockname()[1]}")
        run = await memory.run(agent, "go")
    assert results(run) == ["ConnectError"]
    assert (await debugger.replay(run, agent, tools=["lookup"])).status == "same"


async def test_a_request_is_known_without_its_credentials_or_boundary(memory, debugger, api):
    def agent(token, text="hello"):
        @tool(effect="read")
        def send(ctx: ToolContext):
            request = ctx.http.build_request("GET", api.url, files={"a": text.encode()})
            request.url = request.url.copy_with(params={"token": token})
            return ctx.http.send(request).json()

        return scripted(Call("send"), tools=[send])

    run = await memory.run(agent("live-token-123456"), "go")

    replay = await debugger.replay(run, agent("dummy"), tools=["send"])
    assert replay.status == "same", str(replay)
    other_body = await debugger.replay(run, agent("dummy", "bye"), tools=["send"])
    assert other_body.divergence.aspect == "offline"


def in_a_thread(url, _):
    def get():
        with suppress(Exception):
            urlopen(url).close()

    (thread := Thread(target=get)).start()
    thread.join()


def in_a_pool(url, _):
    POOL.submit(lambda: urlopen(url).close()).result()


def in_a_program(url, _):
    code = f"import urllib.request; urllib.request.urlopen({url!r})"
    subprocess.run([sys.executable, "-c", code], check=True)


def in_a_loop(url, _):
    async def get():
        async with httpx.AsyncClient(verify=False) as client:
            await client.get(url)

    asyncio.run(get())


@pytest.mark.parametrize(
    "reach",
    [
        lambda url, _: urlopen(url).close(),
        lambda url, open_client: open_client.get(url),
        in_a_thread,
        in_a_pool,
        in_a_program,
        in_a_loop,
    ],
)
async def test_a_tool_with_its_own_connection_is_stopped(memory, debugger, api, reach):
    @tool(effect="read")
    def fetch():
        try:
            reach(api.url, client)
        except Exception:
            return "swallowed"
        return "fetched"

    with httpx.Client(verify=False) as client:
        agent = scripted(Call("fetch"), tools=[fetch])
        run = await memory.run(agent, "go")

        replay = await debugger.replay(run, agent, tools=["fetch"])

        assert (replay.divergence.aspect, len(api.requests)) == ("offline", 1)
        assert results(await memory.run(agent, "again")) == ["fetched"]


async def test_other_work_in_the_process_stays_online(memory, debugger, api):
    inside, done = asyncio.Event(), asyncio.Event()

    @tool(effect="read")
    async def wait():
        inside.set()
        await done.wait()

    done.set()
    agent = scripted(Call("wait"), tools=[wait])
    run = await memory.run(agent, "go")
    inside.clear()
    done.clear()
    replaying = asyncio.create_task(debugger.replay(run, agent, tools=["wait"]))
    await inside.wait()
    assert (await memory.run(desk(api.url), "go")).status == "completed"
    done.set()
    assert (await replaying).status == "same"


async def test_a_tool_with_a_process_pool_runs_here_under_the_ban(memory, debugger):
    run = await memory.run(scripted(Call("pid"), tools=[tool(lambda: 0, name="pid")]), "go")
    today = scripted(tools=[tool(lambda: os.getpid(), name="pid", process=True)])
    assert str(os.getpid()) in (await debugger.replay(run, today, tools=["pid"])).divergence.diff


async def test_a_check_that_calls_out_is_stopped_too(memory, debugger, api):
    agent = scripted(checks=[lambda run: urlopen(api.url).close()])
    run = await memory.run(agent, "go")

    replay = await debugger.replay(run, agent)

    assert ("was stopped" in replay.notes[0], len(api.requests)) == (True, 1)


async def test_no_patch_outlasts_the_last_of_two_replays(memory, debugger):
    def methods():
        kinds = socket.socket, ssl.SSLSocket, Thread, ThreadPoolExecutor
        names = "send", "sendall", "start", "submit"
        return [vars(kind).get(name) for kind in kinds for name in names]

    inside, done = asyncio.Event(), asyncio.Event()

    @tool(effect="read")
    async def wait():
        inside.set()
        await done.wait()

    slow = scripted(Call("wait"), tools=[wait])
    quick = scripted(Call("one"), tools=[tool(lambda: 1, name="one", effect="read")])
    done.set()
    runs = [await memory.run(agent, "go") for agent in (slow, quick)]
    inside.clear()
    done.clear()
    before = methods()

    replaying = asyncio.create_task(debugger.replay(runs[0], slow, tools=["wait"]))
    await inside.wait()
    await debugger.replay(runs[1], quick, tools=["one"])
    during = methods()
    done.set()
    await replaying

    assert during != before == methods()
    assert "send" not in vars(socket.socket)
