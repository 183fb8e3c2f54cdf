"""What Backtrail assumes about the private parts of nats-py."""

import ast
import inspect
from pathlib import Path

from nats.aio.client import Client

import backtrail.engine
from backtrail.engine.server import client
from backtrail.engine.server.client import ResilientClient, server_info


def private_names(path):
    """Those that a file defines as methods, or uses as attributes."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    names |= {node.name for node in nodes if isinstance(node, ast.AsyncFunctionDef)}
    return {name for name in names if name.startswith("_") and not name.startswith("__")}


def test_each_private_override_has_the_signature_of_its_original():
    for name in "_attempt_reconnect", "_close", "_process_connect_init":
        ours, theirs = (inspect.signature(vars(cls)[name]) for cls in (ResilientClient, Client))
        assert list(ours.parameters) == list(theirs.parameters)


def test_only_one_file_uses_private_parts_of_the_client():
    theirs, engine = set(dir(Client())), Path(backtrail.engine.__file__).parent
    files = [f for folder in ("nats", "server", "workers") for f in (engine / folder).rglob("*.py")]
    used = {path: names for path in files if (names := private_names(path) & theirs)}
    assert set(used) == {Path(client.__file__)}
    assert used[Path(client.__file__)] == {
        "_attempt_reconnect",
        "_close",
        "_err",
        "_max_payload",
        "_process_connect_init",
        "_process_err",
        "_process_info",
        "_reconnection_task",
        "_server_info",
        "_transport",
    }


async def test_a_client_shows_its_server_and_can_drop_its_socket(engine):
    connected = await engine.backend.server.connect()
    closing = []
    connected.on_closing = lambda: closing.append(connected.is_closed)
    assert server_info(connected)["jetstream"]
    socket = connected._transport._io_writer.transport
    connected._drop_socket()
    assert socket.is_closing()
    await connected.close()
    assert closing == [False]
