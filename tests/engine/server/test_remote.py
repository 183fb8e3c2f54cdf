import asyncio
import logging
import os
import socket
from contextlib import suppress

import nkeys
import pytest
import trustme
from nats.errors import OutboundBufferLimitError

from backtrail.engine.server import open_server
from backtrail.engine.server.client import TIMING
from backtrail.errors import InvalidInput, ServerError
from support.jwts import new_key, operator_mode
from support.nats import NatsCluster, NatsServer, free_ports
from support.waiting import eventually

SECRET = "hunter2"


@pytest.fixture
def configure(home, monkeypatch):
    """Set BACKTRAIL_NATS_* variables."""
    monkeypatch.setenv("BACKTRAIL_HOME", str(home))

    def set_variables(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"BACKTRAIL_NATS_{name.upper()}", str(value))

    return set_variables


async def assert_works():
    """Both a plain client and a FastStream broker get in."""
    async with open_server() as server, await server.connect() as client:
        assert not server.embedded
        inbox = await client.subscribe("greeting")
        await client.flush()
        async with server.broker(logger=None) as broker:
            await broker.publish(b"hello", "greeting")
            assert (await inbox.next_msg(30)).data == b"hello"


async def assert_refused(cause, kind=ServerError):
    with pytest.raises(kind, match=cause) as refusal:
        await assert_works()
    assert SECRET not in str(refusal.value)


async def test_arguments_beat_the_environment(configure, home, tmp_path, monkeypatch):
    configure(url="nats://127.0.0.1:1")
    monkeypatch.setenv("BACKTRAIL_REPLICAS", "3")
    async with open_server(tmp_path / "other") as server:
        assert (server.embedded, server.home) == (True, tmp_path / "other")
    async with open_server(url="127.0.0.1:2, tls://127.0.0.1:3/") as server:
        assert server.options["servers"] == ["nats://127.0.0.1:2", "tls://127.0.0.1:3"]
        assert (server.home, server.replicas) == (home, 3)
    assert [path.name for path in home.iterdir()] == [".gitignore"]


async def test_the_default_home_is_in_the_current_folder(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BACKTRAIL_NATS_URL", "")
    async with open_server() as server:
        assert (server.embedded, server.home) == (True, tmp_path / ".backtrail")


async def test_user_and_password(configure, tmp_path):
    with NatsServer(tmp_path, authorization={"user": "ann", "password": "p@ss,/w"}) as nats:
        configure(url=nats.url, user="ann", password="p@ss,/w")
        await assert_works()
        configure(password=SECRET)
        await assert_refused("Authorization Violation")
        configure(url=f"nats://ann:p%40ss%2C%2Fw@127.0.0.1:{nats.port}")
        await assert_works()
        configure(url=f"nats://ann:{SECRET}@127.0.0.1:{nats.port}")
        await assert_refused("Authorization Violation")


async def test_token(configure, tmp_path):
    with NatsServer(tmp_path, authorization={"token": "right"}) as nats:
        configure(url=nats.url, token="right")
        await assert_works()
        configure(token=SECRET)
        await assert_refused("Authorization Violation")
        configure(url=f"nats://right@127.0.0.1:{nats.port}")
        await assert_works()


async def test_nkey(configure, tmp_path):
    user, seed = new_key(nkeys.PREFIX_BYTE_USER), tmp_path / "user.nk"
    with NatsServer(
        tmp_path, authorization={"users": [{"nkey": user.public_key.decode()}]}
    ) as nats:
        configure(url=nats.url, nkey=seed)
        seed.write_bytes(user.seed + b"\r\n")
        await assert_works()
        seed.write_bytes(new_key(nkeys.PREFIX_BYTE_USER).seed)
        await assert_refused("Authorization Violation")


async def test_creds_file_with_windows_line_ends(configure, tmp_path):
    config, text = operator_mode()
    (creds := tmp_path / "user.creds").write_text(text, newline="\r\n")
    with NatsServer(tmp_path, jetstream=False, **config) as nats:
        configure(url=nats.url)
        await assert_refused("Authorization Violation")
        configure(creds=creds)
        await assert_works()


@pytest.mark.parametrize("tls_first", [False, True])
async def test_tls_with_a_client_certificate(configure, tmp_path, tls_first):
    ca = trustme.CA()
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "wrong.pem")
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    client = ca.issue_cert("client.example")
    client.cert_chain_pems[0].write_to_path(tmp_path / "client.pem")
    client.private_key_pem.write_to_path(tmp_path / "client.key")
    tls = {"cert_file": "server.pem", "key_file": "server.pem", "ca_file": "ca.pem", "verify": True}
    with NatsServer(tmp_path, tls=tls | {"handshake_first": tls_first}) as nats:
        configure(url=nats.url, ca=tmp_path / "wrong.pem", tls_first=tls_first)
        await assert_refused("certificate was not accepted")
        configure(ca=tmp_path / "ca.pem")
        await assert_refused("BACKTRAIL_NATS_CA, _CERT")
        configure(cert=tmp_path / "client.pem", key=tmp_path / "client.key")
        await assert_works()
        async with open_server() as server, await server.connect() as connection:
            nats.restart()
            await eventually(lambda: connection.stats["reconnects"] and connection.is_connected)


async def test_tls_never_falls_back_to_plain_text(configure, tmp_path):
    with NatsServer(tmp_path) as nats:
        configure(url=f"tls://127.0.0.1:{nats.port}")
        await assert_refused("secure connection not available")


async def test_no_server(configure):
    [port] = free_ports(1)
    configure(url=f"nats://ann:{SECRET}@127.0.0.1:{port}")
    await assert_refused(f"nats://127.0.0.1:{port}: connection refused")


async def test_a_port_that_never_answers(configure, monkeypatch):
    monkeypatch.setitem(TIMING, "connect_timeout", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        configure(url=f"127.0.0.1:{silent.getsockname()[1]}")
        await assert_refused("no answer in time")


@pytest.mark.parametrize(
    ("greeting", "cause"),
    [
        (b'INFO {"version": "2.9.10"}\r\nPONG\r\n', r"version 2\.9\.10.*2\.10 or later"),
        (b"SSH-2.0-OpenSSH_9.2\r\n", "expecting INFO"),
    ],
)
async def test_the_wrong_kind_of_server(configure, greeting, cause):
    done = asyncio.Event()

    async def greet(reader, writer):
        writer.write(greeting)
        await reader.read()
        writer.close()
        done.set()

    async with await asyncio.start_server(greet, "127.0.0.1", 0) as listener:
        configure(url=f"127.0.0.1:{listener.sockets[0].getsockname()[1]}")
        await assert_refused(cause)
        await done.wait()


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"url": f"http://{SECRET}@127.0.0.1"}, "not valid"),
        ({"url": f"nats://ann:1/{SECRET}@127.0.0.1"}, "not valid"),
        ({"url": f"nats://ann:1,{SECRET}@127.0.0.1"}, "not valid"),
        ({"url": f"nats://ann:{SECRET}"}, "not valid"),
        ({"url": " "}, "not valid"),
        ({"url": "nats://a@127.0.0.1:1,nats://b@127.0.0.1:2"}, "different credentials"),
        ({"password": SECRET}, "go together"),
        ({"token": SECRET, "user": "ann"}, "Set only one"),
        ({"nkey": SECRET}, "NKEY must name a file.*No such file"),
        ({"creds": os.devnull}, "a user JWT"),
        ({"ca": "missing.pem"}, "CA must name"),
        ({"cert": os.devnull}, "CERT and"),
        ({"key": "client.key"}, "without its certificate"),
        ({"tls_first": "perhaps"}, "TLS_FIRST"),
    ],
)
async def test_bad_settings(configure, variables, cause):
    configure(**{"url": "nats://127.0.0.1:1"} | variables)
    await assert_refused(cause, InvalidInput)


@pytest.mark.parametrize("replicas", ["0", "6", "three", "12"])
async def test_bad_replicas(configure, monkeypatch, replicas):
    monkeypatch.setenv("BACKTRAIL_REPLICAS", replicas)
    await assert_refused("BACKTRAIL_REPLICAS", InvalidInput)


async def test_it_reconnects_quietly_past_the_usual_limit(home, tmp_path, caplog, monkeypatch):
    monkeypatch.setitem(TIMING, "reconnect_time_wait", 0.001)
    caplog.set_level(logging.DEBUG, "backtrail.server")
    with NatsServer(tmp_path) as nats:
        async with open_server(home, nats.url) as server, await server.connect() as client:
            nats.kill()
            await eventually(lambda: len(caplog.records) > 100)
            nats.restart()
            await eventually(lambda: client.is_connected)
            assert (await client.jetstream().account_info()).streams == 0
    loud = [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert 1 <= len(loud) <= 3
    assert not any(record.exc_info for record in loud)


async def test_a_cluster_survives_a_frozen_node_and_starts_without_one(home, tmp_path, monkeypatch):
    monkeypatch.setitem(TIMING, "ping_interval", 0.05)
    monkeypatch.setitem(TIMING, "connect_timeout", 1)
    with NatsCluster(tmp_path) as cluster:
        async with open_server(home, cluster.url) as server, await server.connect() as client:
            [first] = [node for node in cluster.nodes if node.port == client.connected_url.port]
            first.freeze()
            for _ in range(40):  # More than the socket takes.
                with suppress(OutboundBufferLimitError):
                    await client.publish("bulk", bytes(500_000))
            await eventually(
                lambda: client.is_connected and client.connected_url.port != first.port
            )
            first.stop()
            for _ in range(10):
                async with await server.connect() as late:
                    assert late.connected_url.port != first.port


async def test_a_client_can_close_on_a_frozen_server(home, tmp_path, monkeypatch):
    monkeypatch.setattr("backtrail.engine.server.client.CLOSE_SECONDS", 0.05)
    with NatsServer(tmp_path, max_payload=20_000_000) as nats:
        async with open_server(home, nats.url) as server, await server.connect() as client:
            nats.freeze()
            with suppress(TimeoutError):
                await asyncio.wait_for(client.publish("bulk", bytes(19_000_000)), 0.2)
        assert client.is_closed
