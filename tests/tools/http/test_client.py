import asyncio
import gc
import json
from base64 import b64decode

import httpx
import pytest

from backtrail.tools.context import ToolContext, close_http
from backtrail.tools.http.recorder import BODY_LIMIT, CALL_LIMIT
from backtrail.tools.secrets.masking import register_secret


@pytest.fixture(autouse=True)
async def closed_afterwards(web):
    yield
    await close_http()
    gc.collect()


@pytest.fixture
def ctx():
    return ToolContext()


async def test_an_exchange_is_recorded_decoded(ctx, web):
    reply = await ctx.http.post(f"{web}/reply?content-encoding=gzip", json={"name": "Zoë"})
    [exchange] = ctx.exchanges
    assert json.loads(exchange.request_body) == json.loads(exchange.response_body) == reply.json()
    assert (exchange.method, exchange.status, exchange.error) == ("POST", 200, "")
    assert not exchange.truncated
    assert "content-encoding" not in dict(exchange.response_headers)


async def test_a_sync_tool_gets_a_sync_client(ctx, web):
    reply = await asyncio.to_thread(lambda: ctx.http.post(f"{web}/reply", content=b"\xff\0"))
    assert reply.content == b64decode(ctx.exchanges[0].response_body["base64"]) == b"\xff\0"


async def test_calls_share_connections_and_nothing_else(web):
    first, second = ToolContext(), ToolContext()
    first.http.headers["x-user"] = "ann"
    await first.http.get(f"{web}/reply?set-cookie=who%3Dann")
    async with first.http as client:
        one = (await client.get(f"{web}/echo")).json()
    two = (await second.http.get(f"{web}/echo")).json()
    assert one["port"] == two["port"]
    assert {"ann", "who=ann"} <= set(one["saw"])
    assert "ann" not in str(two)


async def test_credentials_are_masked_wherever_they_stand(ctx, web):
    reference = register_secret("crm", "registered-hush")
    await ctx.http.get(
        f"{web}/echo?access_token=hush1&page_token=p2".replace("//", "//ann:hush2@"),
        headers={"X-Api-Key": "hush3-echoed", "Cookie": "id=hush4", "X-Token": "registered-hush"},
    )
    await ctx.http.post(f"{web}/reply", json={"auth": {"password": 'hu"hush5'}, "max_tokens": 5})
    await ctx.http.post(f"{web}/reply", data={"client_secret": "hush6", "scope": "all"})
    await ctx.http.post(f"{web}/reply", data={"password": "hush7"}, files={"f": b"file body"})
    await ctx.http.post(f"{web}/reply", content="<a><Password>hush8</Password></a>")
    assert "hush" not in str(ctx.exchanges)
    assert dict(ctx.exchanges[0].request_headers)["x-token"] == reference
    assert "page_token=p2" in ctx.exchanges[0].url
    assert json.loads(ctx.exchanges[1].response_body)["max_tokens"] == 5
    assert "file body" in ctx.exchanges[3].request_body


async def test_a_request_that_gets_no_whole_reply_is_recorded(ctx, web):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(ctx.http.post(f"{web}/hang", content="pay"), 0.2)
    with pytest.raises(httpx.RemoteProtocolError):
        await ctx.http.get(f"{web}/half")
    hung, half = ctx.exchanges
    assert (hung.request_body, hung.status, hung.error) == ("pay", None, "NoReply")
    assert (half.response_body, half.error) == ("half", "RemoteProtocolError")


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
async def test_large_bodies_reach_the_tool_whole_and_the_record_cut(ctx, web, encoding):
    for _ in range(10):
        reply = await ctx.http.get(f"{web}/reply?body=日&times=500000&content-encoding={encoding}")
        assert len(reply.text) == 500_000
    assert ctx.exchanges[0].response_body == "日" * (BODY_LIMIT // 3)
    assert all(exchange.truncated for exchange in ctx.exchanges)
    assert sum(len((e.response_body or "").encode()) for e in ctx.exchanges) <= CALL_LIMIT


async def test_a_stand_in_transport_replaces_the_network():
    ctx = ToolContext(transport=httpx.MockTransport(lambda _: httpx.Response(200, text="recorded")))
    assert (await ctx.http.get("http://orders.invalid/")).text == "recorded"
    assert (await asyncio.to_thread(lambda: ctx.http.get("http://orders.invalid/"))).is_success
    assert [exchange.response_body for exchange in ctx.exchanges] == ["recorded"] * 2


async def test_closing_spares_requests_in_flight(ctx, web):
    async with ctx.http.stream("GET", f"{web}/reply?body=x&times=3000000") as reply:
        await close_http()
        assert len(await reply.aread()) == 3_000_000
    replies = await asyncio.gather(*(ctx.http.get(f"{web}/reply?body={n}") for n in range(30)))
    assert [reply.json() for reply in replies] == list(range(30))


async def test_a_loop_that_ends_closes_its_connections(web):
    async def fetch():
        return (await ToolContext().http.get(f"{web}/echo")).json()["port"]

    assert len({await asyncio.to_thread(asyncio.run, fetch()) for _ in range(2)}) == 2


async def test_the_environment_names_a_proxy(ctx, web, monkeypatch):
    monkeypatch.setenv("http_proxy", web)
    assert "orders.invalid" in (await ctx.http.get("http://orders.invalid/echo")).json()["saw"]
