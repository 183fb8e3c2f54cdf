"""How a request travels: TLS, proxies, cookies and size."""

import asyncio
import gzip
import ssl

import pytest
import trustme

from backtrail.engine.models.resolve import close_model_connections
from backtrail.engine.models.wires import transport
from support.model_protocols import Chat
from support.model_requests import ask, failure, user
from support.model_servers import Raw, Turn


@pytest.mark.parametrize("is_trusted", [True, False])
async def test_a_certificate_is_checked_against_the_named_file(is_trusted, monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    (authority if is_trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setattr(transport, "_tls_settings", transport._tls_settings.__wrapped__)
    server = Chat()
    server.socket = context.wrap_socket(server.socket, server_side=True)
    with server:
        model = server.model(base_url=server.url.replace("http", "https"))
        if is_trusted:
            assert (await ask(model)).answer == "done"
        else:
            assert "CERTIFICATE_VERIFY_FAILED" in (await failure(model)).message


@pytest.mark.parametrize("is_exempt", [False, True])
async def test_the_environments_proxy_is_used(chat, monkeypatch, is_exempt):
    with Chat() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "127.0.0.1" if is_exempt else "")
        proxy.play(Turn("From the proxy."))
        assert (await ask(chat.model())).answer == ("done" if is_exempt else "From the proxy.")


async def test_closing_the_connections_spares_a_request_in_flight(chat):
    model, begun = chat.model(), asyncio.Event()
    chat.play(Raw([*chat.events(Turn("Whole."))], cut="never"))
    asking = asyncio.create_task(ask(model, on_text=lambda text: begun.set()))
    await begun.wait()
    pool = transport._pools()[asyncio.get_running_loop()]
    await close_model_connections()
    assert not pool.session.closed
    assert ((await asking).answer, pool.session.closed) == ("Whole.", True)
    assert (await ask(model)).answer == "done"


async def test_no_cookie_passes_from_one_request_to_another(chat):
    chat.play(chat.error(500, "No.", set_cookie="tenant=acme"))
    model = chat.model(base_url=chat.url.replace("127.0.0.1", "localhost"))
    await failure(model)
    await ask(model)
    assert "cookie" not in chat.headers[-1]


async def test_a_large_request_and_a_compressed_reply_arrive_whole(chat):
    body = gzip.compress(b"".join(map(chat.frame, chat.events(Turn("Read.")))))
    chat.play(Raw([body], headers={"content-encoding": "gzip"}))
    assert (await ask(chat.model(), user("x" * 2**21))).answer == "Read."
    assert len(chat.requests[0]["messages"][-1]["content"]) == 2**21


async def test_a_server_that_speaks_no_http_is_a_failed_connection(chat):
    async def greet(reader, writer):
        await reader.readuntil(b'"Hi"}]}')
        writer.write(b"220 Ready\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        found = await failure(chat.model(base_url=url))
    assert (found.type, found.status) == ("ConnectionFailed", None)
