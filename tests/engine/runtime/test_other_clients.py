"""Write tools that bring their own HTTP client."""

import asyncio
import http.client
import inspect
import socket
from urllib.request import urlopen

import aiohttp
import httpx
import pytest
import requests

from backtrail import Call, Engine, Retry, tool
from backtrail.engine.runtime.backend import Backend
from support.agents import reasons, scripted


async def with_aiohttp(method, url):
    async with aiohttp.ClientSession() as session, session.request(method, url, json={}) as reply:
        reply.raise_for_status()


async def with_async_httpx(method, url):
    async with httpx.AsyncClient(verify=False) as client:
        (await client.request(method, url, json={})).raise_for_status()


def with_httpx(method, url):
    httpx.request(method, url, json={}, verify=False).raise_for_status()


def with_requests(method, url):
    requests.request(method, url, json={}).raise_for_status()


def with_urllib(method, url):
    urlopen(url, b"{}" if method == "POST" else None).close()


@pytest.fixture(params=[with_aiohttp, with_async_httpx, with_httpx, with_requests, with_urllib])
def send(request):
    if inspect.iscoroutinefunction(request.param):
        return request.param
    return lambda *given: asyncio.to_thread(request.param, *given)


@pytest.fixture
async def in_memory():
    async with Engine(backend=Backend()) as engine:
        yield engine


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


@pytest.mark.parametrize("refusal", ["429", "connection"])
@pytest.mark.parametrize(("atomic", "waits"), [(False, ["in_doubt"]), (True, [])])
async def test_a_refusal_allows_a_retry_only_in_an_atomic_tool(
    in_memory, payments, closed_port, send, refusal, atomic, waits
):
    async def pay(ctx):
        await send("GET" if atomic else "POST", payments.url)
        if ctx.attempt == 1 and refusal == "connection":
            await send("POST", closed_port)
        payments.refusals += [(429, {})] * (ctx.attempt == 1)
        await send("POST", payments.url)

    tools = [tool(pay, atomic=atomic, on={"transient": Retry(backoff=0.001)})]
    run = await in_memory.run(scripted(Call("pay"), tools=tools))
    assert (reasons(run), len(payments.ledger)) == (waits, 1)


async def test_no_client_is_patched(in_memory, payments):
    await in_memory.run(scripted(Call("pay"), tools=[tool(lambda: "paid", name="pay")]))
    senders = (
        http.client.HTTPConnection.getresponse,
        httpx.HTTPTransport.handle_request,
        httpx.AsyncHTTPTransport.handle_async_request,
        aiohttp.ClientSession._request,
    )
    assert [sender for sender in senders if "backtrail" in sender.__globals__["__name__"]] == []
