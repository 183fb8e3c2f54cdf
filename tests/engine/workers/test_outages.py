"""Servers that die, fill up or lose their leader."""

import asyncio
import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from backtrail import Agent, Call, Engine, Reply, ToolContext, Worker, tool
from backtrail.engine.ops.doctor import examine
from backtrail.engine.server import keeper
from backtrail.engine.server.binary import find_binary
from backtrail.errors import RunNotFound, ServerError
from support.names import BLOB_BUCKET, BLOB_STREAM, LOG_STREAMS
from support.nats import (
    NatsCluster,
    NatsServer,
    embedded_processes,
    kill_and_wait,
    stop_embedded,
)
from support.waiting import ended, eventually

RESULT = "receipt " * 20_000


class Shop:
    """Its one write waits at a gate, so that a fault can come between intent and result."""

    def __init__(self):
        self.paid, self.gate = [], asyncio.Event()

        @tool
        async def pay(ctx: ToolContext) -> str:
            """Pay."""
            self.paid.append(ctx.run_id)
            await self.gate.wait()
            return RESULT

        async def model(run):
            return Reply(answer="done") if run.steps else Reply(calls=[Call("pay")])

        self.agent = Agent("shop", model, tools=[pay])

    async def start_paying(self, engine):
        await engine.submit(self.agent, id="order")
        await eventually(lambda: self.paid)

    async def check(self, engine):
        assert (await ended(engine, "order")).steps[0].observations[0].output == RESULT
        assert (await ended(engine, await engine.submit(self.agent, id="next"))).output == "done"
        assert self.paid == ["order", "next"]


IDLE = Agent("idle", lambda run: Reply())


async def fill(engine):
    """Submit until the store refuses. Returns the ids that were acknowledged, and the error."""
    stored = []
    while True:
        try:
            stored.append((await engine.submit(IDLE, "x" * 50_000, id=f"{len(stored)}")).id)
        except ServerError as error:
            return stored, str(error)


async def test_work_pauses_while_the_server_is_down(home, tmp_path):
    shop = Shop()
    with NatsServer(tmp_path / "nats") as server:
        async with Engine(home, server.url) as engine, Worker(engine, shop.agent):
            await shop.start_paying(engine)
            server.kill()
            shop.gate.set()
            await asyncio.sleep(0.5)
            await asyncio.to_thread(server.start)
            await shop.check(engine)
            server.kill()  # an idle worker can still stop


async def test_work_goes_on_after_the_embedded_server_is_killed(engine, tmp_path):
    shop = Shop()
    async with Worker(engine, shop.agent):
        await shop.start_paying(engine)
        kill_and_wait(*embedded_processes(tmp_path)["server"])
        shop.gate.set()
        await shop.check(engine)


async def test_a_worker_that_is_turned_away_stops_with_an_error(home, tmp_path):
    with NatsServer(tmp_path / "nats", authorization={"token": "old"}) as server:
        async with Engine(home, f"nats://old@127.0.0.1:{server.port}") as engine:
            serving = asyncio.create_task(Worker(engine, IDLE).run())
            await ended(engine, await engine.submit(IDLE))
            config = server.config | {"authorization": {"token": "new"}}
            (server.folder / "server.json").write_text(json.dumps(config, indent=2))
            server.process.send_signal(signal.SIGHUP)
            with pytest.raises(ServerError, match=r"(?i)authorization"):
                await serving


async def test_at_a_storage_limit_callers_are_told_and_workers_wait(home, tmp_path, caplog):
    def account(limit):
        user = {"user": "u", "password": "p"}
        return {"A": {"jetstream": {"max_file": limit}, "users": [user]}}

    shop = Shop()
    with NatsServer(tmp_path / "nats", accounts=account(1_000_000), no_auth_user="u") as server:
        async with Engine(home, server.url) as engine, Worker(engine, shop.agent):
            await shop.start_paying(engine)
            with pytest.raises(ServerError, match="free some space"):
                await engine.submit(IDLE, "large " * 400_000)
            stored, error = await fill(engine)
            assert len(stored) > 10  # the large value left nothing behind
            assert "free some space" in error
            assert "space" in [f.check for f in await examine(engine) if f.status == "problem"]
            shop.gate.set()
            await eventually(lambda: "paused until you free some space" in caplog.text)

            server.config["accounts"] = account(100_000_000)
            await asyncio.to_thread(server.restart)
            await shop.check(engine)
            assert all([(await engine.load(run_id)).input for run_id in stored])


@pytest.fixture
def small_disk(tmp_path, home):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("Mounting a small disk is not allowed here.")
    yield disk
    stop_embedded(disk)
    subprocess.run(["umount", "--lazy", disk], check=True)


async def test_a_really_full_disk_loses_nothing(small_disk, caplog):
    if not find_binary().version.startswith("2.10."):
        pytest.skip("A later server does not say that its disk is full.")
    shop, ballast = Shop(), small_disk / "ballast"
    ballast.write_bytes(bytes(6_000_000))
    async with Engine(small_disk / "home") as engine, Worker(engine, shop.agent):
        await shop.start_paying(engine)
        stored, error = await fill(engine)
        assert "no space left on device" in error
        shop.gate.set()
        await eventually(lambda: "paused until you free some space" in caplog.text)

        ballast.unlink()
        await shop.check(engine)
        kill_and_wait(*embedded_processes(small_disk)["server"])
        assert (await engine.load("order")).steps[0].observations[0].output == RESULT
        assert all([(await engine.load(run_id)).input for run_id in stored])
        with pytest.raises(RunNotFound):
            await engine.load(f"{len(stored)}")


@pytest.mark.sweep
async def test_the_embedded_server_goes_on_once_a_full_disk_has_room(small_disk):
    shop, ballast = Shop(), small_disk / "ballast"
    async with Engine(small_disk / "home") as engine, Worker(engine, shop.agent):
        await shop.start_paying(engine)
        ballast.write_bytes(bytes(shutil.disk_usage(small_disk).free - len(RESULT) // 2))
        shop.gate.set()
        await asyncio.sleep(20 * keeper.WATCH_SECONDS)  # for the result's write to fail
        ballast.unlink()
        await shop.check(engine)
        assert not await engine.log.audit.unacknowledged()


@pytest.mark.sweep
@pytest.mark.parametrize(
    "source",
    ["observability/deploy/nats.conf", "docs/operate/server.md", "docs/operate/workers.md"],
)
async def test_our_server_settings_restart_on_a_half_full_disk(small_disk, home, source):
    text = (Path(__file__).parents[3] / source).read_text("utf-8")
    [settings] = re.findall(r"^jetstream \{.*?\}", text, re.DOTALL | re.MULTILINE)
    settings = re.sub(r"store_dir: [\w/]+", "store_dir: store", settings)

    async def submit(size):
        async with Engine(home, server.url) as engine:
            return (await engine.load(await engine.submit(IDLE, "x" * size))).input

    with NatsServer(small_disk / "nats", text=settings) as server:
        await submit(shutil.disk_usage(small_disk).total // 2)
        server.restart()
        assert await submit(1) == "x"

        if find_binary().version.startswith("2.10."):  # which is why the setting is there
            server.text = re.sub(r"max_file_store: \w+,?", "", settings)
            server.restart()
            with pytest.raises(ServerError, match="`max_file_store`"):
                await submit(1)


@pytest.mark.sweep
async def test_a_cluster_keeps_large_values_across_a_leader_kill(home, tmp_path):
    value = "".join(f"{number} " for number in range(1_500_000))
    with NatsCluster(tmp_path) as cluster:
        async with Engine(home, cluster.url) as engine:
            requester = engine.log.requester
            [replicas] = [f for f in await examine(engine) if f.check == "replicas"]
            assert replicas.detail == "3 copies of each stream."

            writing = asyncio.create_task(engine.submit(IDLE, value))
            while not (info := await requester.api(f"STREAM.INFO.{BLOB_STREAM}"))["state"][
                "messages"
            ]:
                assert not writing.done()
            assert not writing.done()
            leader = cluster.node(info["cluster"]["leader"])
            leader.kill()
            await asyncio.to_thread(leader.start)
            assert (await engine.load(await writing)).input == value

            store = await requester.client.jetstream().object_store(BLOB_BUCKET)
            [found] = await store.list()
            assert value.encode() in (await store.get(found.name)).data

            config = (await requester.api(f"STREAM.INFO.{LOG_STREAMS[0]}"))["config"]
            await requester.api(f"STREAM.UPDATE.{LOG_STREAMS[0]}", config | {"num_replicas": 1})
            fixes = [f.fix for f in await examine(engine) if LOG_STREAMS[0] in f.detail]
            assert "--replicas 3" in fixes[0]


@pytest.mark.sweep
async def test_a_first_start_waits_for_a_late_node(home, tmp_path):
    with NatsCluster(tmp_path) as cluster:
        late = next(node for node in cluster.nodes if "Self is new" not in node.log)
        late.stop()
        starting = asyncio.get_running_loop().call_later(0.5, late.start)
        try:
            async with Engine(home, cluster.url) as engine:
                assert (await engine.run(IDLE)).status == "completed"
        finally:
            starting.cancel()


@pytest.mark.sweep
def test_chaos(home):
    script = Path(__file__).parents[3] / "bench" / "chaos.py"
    options = ["--runs", "40", "--faults", "4", "--longest-freeze", "2"]
    result = subprocess.run([sys.executable, script, *options], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert json.loads(result.stdout)["by kind"]["kill before request"] == 1
