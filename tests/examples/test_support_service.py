"""The example service as it is deployed: uvicorn, a worker, SQLite and a model's server."""

import asyncio
import json
import socket
import sqlite3
import subprocess
import sys
from base64 import b64encode
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from backtrail import Review
from support.model_protocols import Chat
from support.model_servers import Turn
from support.waiting import ended, eventually, until
from support.workers import WorkerProcess, child_env

SERVICE = Path(__file__).resolve().parents[2] / "examples" / "support_service"
PDF = b"%PDF-1.4 a receipt"
DAYS_AGO = """
import asyncio, time
from agents import mornings
from backtrail import Engine

async def main():
    async with Engine(clock=lambda: time.time() - 3 * 86400) as engine:
        await mornings[0].catch_up(engine)

asyncio.run(main())
"""


@pytest.fixture
def model():
    with Chat() as server:
        yield server
    assert not server.malformed


@pytest.fixture
def env(engine, home, model, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(SERVICE), prepend=":")
    return child_env(
        {
            "BACKTRAIL_HOME": str(home),
            "SUPPORT_MODEL": model.model_name,
            "OPENAI_BASE_URL": model.url,
            "ACME_MODEL_KEY": "of-acme",
            "GLOBEX_MODEL_KEY": "of-globex",
        }
    )


@pytest.fixture
def keys(env):
    printed = subprocess.check_output([sys.executable, SERVICE / "database.py"], text=True)
    return dict(map(str.split, printed.splitlines()))


@pytest.fixture
def worker(env, keys, tmp_path):
    process = WorkerProcess(f"{SERVICE / 'agents.py'}:app", tmp_path / "worker.log", env)
    yield process
    process.kill()


@pytest.fixture
def shops(env, keys):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        command = [sys.executable, "-m", "uvicorn", "api:api", "--fd", str(fd)]
        server = subprocess.Popen(command, env=env, pass_fds=[fd])

    def client(name):
        headers = {"authorization": f"Bearer {keys[name]}"}
        return httpx.Client(base_url=url, headers=headers, timeout=60)

    with server, client("acme") as acme, client("globex") as globex:
        yield acme, globex
        server.kill()


def say(shop, text, **more):
    return shop.post("/turns", json={"text": text, **more}).raise_for_status().json()["id"]


def follow(shop, turn):
    """Return the streamed text, and the turn as it stands at the stream's end."""
    lines = shop.get(f"/turns/{turn}/stream").raise_for_status().text.splitlines()
    *tokens, last = (json.loads(line[6:]) for line in lines if line.startswith("data: "))
    return "".join(token["text"] for token in tokens), last


def refund_script(cents):
    return (
        Turn(calls=[("transfer_to_billing", {})]),
        Turn(calls=[("find_order", {"order_id": "17"})]),
        Turn(calls=[("refund", {"order_id": "17", "cents": cents})]),
        Turn(f"We have sent {cents} cents."),
    )


@pytest.mark.sweep
async def test_two_shops_refund_order_17_through_a_killed_worker(engine, model, worker, shops):
    acme, globex = shops
    model.play(*refund_script(9000))
    first = say(acme, "The anvil is dented.", pdf=b64encode(PDF).decode())
    (call,) = follow(acme, first)[1]["to_approve"]
    assert b64encode(PDF).decode() in model.sent(0)
    assert "You make refunds for acme" in model.sent()
    for verb, path in (("GET", ""), ("GET", "/stream"), ("POST", f"/approvals/{call}")):
        assert globex.request(verb, f"/turns/{first}{path}").status_code == 404
    assert globex.post("/turns", json={"text": "Go on.", "after": first}).status_code == 404

    with closing(sqlite3.connect("shops.db")) as db:
        db.execute("BEGIN IMMEDIATE")  # holds the refund in the middle of its write
        acme.post(f"/turns/{first}/approvals/{call}").raise_for_status()
        await until(engine, first, lambda run: run.calls[call].phase == "started")
        worker.kill()
        db.rollback()
        worker.start()
        assert follow(acme, first)[1]["answer"] == "We have sent 9000 cents."
        assert {headers["authorization"] for headers in model.headers} == {"Bearer of-acme"}

        model.play(*refund_script(1500))
        second = say(globex, "The globe is flat.")
        assert follow(globex, second)[1]["answer"] == "We have sent 1500 cents."
        assert "anvil" not in model.sent()
        assert model.headers[-1]["authorization"] == "Bearer of-globex"
        paid = db.execute("SELECT tenant, order_id, cents FROM refunds ORDER BY 1").fetchall()
    assert paid == [("acme", "17", 9000), ("globex", "17", 1500)]
    attempts = [event for event in await engine.events(first) if event.type == "intent"]
    assert [event.attempt for event in attempts if event.call_id == call] == [1, 2]


@pytest.mark.sweep
def test_a_later_turn_streams_and_knows_the_first(model, worker, shops):
    acme, _ = shops
    first = say(acme, "I am Ada.")
    follow(acme, first)
    worker.freeze()  # so that the reader is there before the reply
    model.play(Turn("You are welcome, Ada."))
    with acme.stream("GET", f"/turns/{say(acme, 'Thanks.', after=first)}/stream") as response:
        worker.thaw()
        frames = [json.loads(line[6:]) for line in response.iter_lines() if line[:5] == "data:"]
    assert "".join(frame["text"] for frame in frames[:-1]) == "You are welcome, Ada."
    assert "I am Ada." in model.sent()


async def test_the_digest_that_was_missed_is_made(engine, env, keys, model, request):
    await asyncio.to_thread(subprocess.check_call, [sys.executable, "-c", DAYS_AGO], env=env)
    digest = {"refunded_cents": 0, "summary": "A quiet day."}
    model.play(Turn(calls=[("list_refunds", {})]), Turn(json.dumps(digest)))
    request.getfixturevalue("worker")
    (row,) = await eventually(Review(engine).runs)
    run = await ended(engine, row.id)
    assert (run.agent, run.tenant, run.output) == ("digest", "acme", digest)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "checker",
    [
        ("mypy", "--strict", f"--cache-dir={SERVICE.parents[1] / '.mypy_cache'}"),
        ("pyright", "--pythonpath", sys.executable),
    ],
)
def test_it_is_typed_with_no_cast(checker):
    files = sorted(SERVICE.glob("*.py"))
    done = subprocess.run(
        [sys.executable, "-m", *checker, *files], cwd=SERVICE, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for word in ("cast(", "type: ignore", "Any"):
        assert not any(word in file.read_text("utf-8") for file in files)
