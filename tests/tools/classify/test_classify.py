import asyncio
import json
import subprocess
import sys
import time
import urllib.request
from email.utils import formatdate
from types import SimpleNamespace
from urllib.parse import urlencode

import aiohttp
import httpx
import httpx2
import pytest
import requests
from mcp import MCPError

from backtrail.tools import classify as module
from backtrail.tools.classify import classify, register_classifier
from backtrail.tools.errors import ToolError
from support.tool_servers import refusing_url, silent_tls_url


async def by_aiohttp(url, timeout):
    limits = aiohttp.ClientTimeout(connect=timeout, sock_read=timeout)
    async with aiohttp.ClientSession(timeout=limits) as session, session.post(url) as reply:
        reply.raise_for_status()
        await reply.read()


async def by_async_httpx(url, timeout):
    async with httpx.AsyncClient(timeout=timeout, verify=False) as client:
        (await client.post(url)).raise_for_status()


def by_urllib(url, timeout):
    with urllib.request.urlopen(url, b"", timeout) as reply:
        reply.read()


CLIENTS = {
    "httpx": lambda url, wait: httpx.post(url, timeout=wait, verify=False).raise_for_status(),
    "httpx2": lambda url, wait: httpx2.post(url, timeout=wait, verify=False).raise_for_status(),
    "async httpx": lambda url, wait: asyncio.run(by_async_httpx(url, wait)),
    "requests": lambda url, wait: requests.post(url, timeout=wait).raise_for_status(),
    "aiohttp": lambda url, wait: asyncio.run(by_aiohttp(url, wait)),
    "urllib": by_urllib,
}


def failure_of(client, url, timeout=10):
    try:
        CLIENTS[client](url, timeout)
    except Exception as error:
        return classify(error)
    pytest.fail("The request succeeded.")


def meaning(failure):
    return failure.kind, failure.end


def chained(outer, *, cause=None, context=None):
    outer.__context__ = context
    if cause:
        outer.__cause__ = cause
    return outer


@pytest.mark.parametrize("client", CLIENTS)
def test_real_transport_errors(client, web):
    with refusing_url() as url:
        assert meaning(failure_of(client, url)) == ("network", "refusal")
    assert meaning(failure_of(client, f"{web}/hang", 0.2)) == ("timeout", "other")
    assert meaning(failure_of(client, f"{web}/drop")) == ("network", "other")
    assert meaning(failure_of(client, f"{web}/half")) == ("network", "other")


@pytest.mark.parametrize("client", ["httpx", "httpx2", "async httpx", "aiohttp"])
def test_a_connect_timeout_proves_that_nothing_was_sent(client):
    with silent_tls_url() as url:
        assert meaning(failure_of(client, url, 0.05)) == ("timeout", "refusal")


@pytest.mark.parametrize("client", CLIENTS)
def test_real_statuses(client, web):
    expected = {
        401: ("auth", "refusal"),
        404: ("not_found", "refusal"),
        409: ("business_rule", "other"),
        422: ("invalid_input", "refusal"),
        429: ("rate_limit", "refusal"),
        500: ("unavailable", "other"),
    }
    for status, wanted in expected.items():
        failure = failure_of(client, f"{web}/reply?status={status}&retry-after=7")
        assert (meaning(failure), failure.status, failure.retry_after) == (wanted, status, 7)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_refused_second_try_does_not_clear_a_timeout(client, web):
    try:
        CLIENTS[client](f"{web}/hang", 0.2)
    except Exception:
        with refusing_url() as url:
            failure = failure_of(client, url)
    assert failure.end == "other"


@pytest.mark.parametrize(
    ("header", "seconds"), [("1.5", 1.5), ("-3", 0), ("inf", None), ("soon", None), (None, 600)]
)
def test_retry_after(web, header, seconds):
    query = {"status": 429, "retry-after": header or formatdate(time.time() + 600, usegmt=True)}
    found = failure_of("httpx", f"{web}/reply?{urlencode(query)}").retry_after
    assert found == (seconds if header else pytest.approx(seconds, abs=60))


@pytest.mark.parametrize(
    "body",
    [
        "order is closed",
        json.dumps({"trace": "t" * 900, "error": {"message": "order is closed"}}),
        "<html><style>p {}</style><p>order is closed</p></html>",
    ],
)
@pytest.mark.parametrize("client", ["httpx", "requests"])
def test_the_message_carries_the_gist_of_the_reply(client, web, body):
    failure = failure_of(client, f"{web}/reply?{urlencode({'status': 409, 'body': body})}")
    assert failure.message.endswith(": order is closed")


def test_the_message_holds_no_credential(web):
    url = f"{web}/echo?status=401&token=query-credential".replace("//", "//ann:pw@")
    reply = httpx.get(url, headers={"x-api-key": "header-credential"})
    with pytest.raises(httpx.HTTPStatusError) as raised:
        reply.raise_for_status()
    message = classify(raised.value).message
    assert "saw" in message
    assert not any(part in message for part in ("-credential", "ann:pw"))


class SdkError(Exception):
    status_code = 429
    response = SimpleNamespace(headers={"Retry-After": "3"})


@pytest.mark.parametrize(
    ("error", "kind", "end"),
    [
        (RuntimeError("x"), "unknown", "other"),
        (KeyError("amount"), "internal", "other"),
        (FileNotFoundError(), "not_found", "other"),
        (SdkError(), "rate_limit", "refusal"),
        (ToolError("x", "rate_limit"), "rate_limit", "refusal"),
        (ToolError("x", status=503), "unavailable", "other"),
        (ToolError("x", "unavailable", happened=False), "unavailable", "nothing_done"),
        (chained(ToolError("x", happened=True), context=TimeoutError()), "timeout", "result"),
        (chained(ToolError("x", happened=False), cause=TimeoutError()), "timeout", "nothing_done"),
        (ToolError("x", "auth"), "auth", "tool_error"),
        (chained(ToolError("x", "not_found"), context=KeyError()), "not_found", "tool_error"),
        (chained(ToolError("x", "not_found"), context=TimeoutError()), "not_found", "other"),
        (chained(RuntimeError(), cause=ToolError("x", happened=False)), "unknown", "refusal"),
        (chained(RuntimeError(), cause=ToolError("x", "not_found")), "not_found", "other"),
        (chained(ConnectionRefusedError(), context=ValueError()), "network", "other"),
        (chained(RuntimeError(), cause=ConnectionRefusedError()), "network", "refusal"),
        (chained(RuntimeError(), context=ConnectionRefusedError()), "network", "other"),
        (chained(RuntimeError(), context=httpx.ReadTimeout("")), "timeout", "other"),
        (ExceptionGroup("", [ConnectionRefusedError(), SdkError()]), "network", "refusal"),
        (ExceptionGroup("", [ConnectionRefusedError(), ValueError()]), "network", "other"),
        (ExceptionGroup("", [SdkError(), TimeoutError()]), "rate_limit", "other"),
        (subprocess.CalledProcessError(-9, ["x"]), "internal", "other"),
        (subprocess.CalledProcessError(127, "x"), "not_found", "other"),
        (subprocess.TimeoutExpired("x", 1), "timeout", "other"),
    ],
)
def test_chains(error, kind, end):
    assert meaning(classify(error)) == (kind, end)


def test_a_wrapper_names_its_cause():
    error = chained(RuntimeError("lookup failed"), cause=TimeoutError("slow"))
    assert classify(error).message == "lookup failed (caused by TimeoutError: slow)"


def test_broken_exceptions_are_classified_too():
    class Mute(Exception):
        def __str__(self):
            raise RuntimeError

    loop = RuntimeError("x" * 1_000_000)
    loop.__cause__ = loop
    assert classify(Mute()).message == "Mute"
    assert len(classify(loop).message) < 10_000


def test_a_registered_classifier_comes_first(monkeypatch):
    monkeypatch.setattr(module, "_classifiers", [])
    register_classifier(lambda e: ToolError("", "auth") if isinstance(e, KeyError) else None)
    register_classifier(lambda error: error.no_such_attribute)
    assert classify(chained(RuntimeError(), cause=KeyError())).kind == "auth"


def test_a_classifier_speaks_only_for_the_request_that_failed(monkeypatch):
    monkeypatch.setattr(module, "_classifiers", [])
    register_classifier(lambda _: ToolError("locked", "unavailable", happened=False))
    assert meaning(classify(RuntimeError())) == ("unavailable", "refusal")


@pytest.mark.parametrize(
    ("code", "cause", "end"),
    [
        (-32000, None, "other"),
        (-32000, httpx2.ReadError(""), "other"),
        (-32000, httpx2.ConnectError(""), "tool_error"),
        (-32001, None, "other"),
        (-32602, None, "tool_error"),
    ],
)
def test_an_mcp_call_that_may_have_run_is_not_declined(code, cause, end):
    error = chained(MCPError(code, "Failed."), cause=cause)
    assert classify(chained(ToolError("No."), cause=error)).end == end


def test_no_http_library_is_imported():
    code = "import sys, backtrail.tools.classify; print({'httpx', 'requests'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
