import asyncio
import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from contextlib import asynccontextmanager

import nats
import psutil
import pytest

from backtrail.engine.server import open_server
from backtrail.engine.server.keeper import GATE, is_held
from backtrail.errors import ServerError
from support.nats import NatsServer, embedded_processes, kill_and_wait, stop_embedded
from support.waiting import eventually

USER = """
import asyncio, sys
from backtrail.engine.server import open_server

async def main():
    async with open_server(sys.argv[1]) as server:
        print(server.options["servers"][0], flush=True)
        sys.stdin.read()

asyncio.run(main())
"""


def start_user(home, **options):
    """A process that prints the server's address, and stays until its input ends."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([sys.executable, "-P", "-c", USER, home], text=True, **pipes, **options)


@asynccontextmanager
async def connected(home):
    async with open_server(home) as server, await server.connect() as client:
        yield client


async def append(client):
    """Store a message, and return how many the store now has."""
    await client.jetstream().add_stream(name="notes")
    return (await client.jetstream().publish("notes", b"note")).seq


async def visit(home):
    async with connected(home) as client:
        return await append(client)


def pids(home, role="server"):
    return [process.pid for process in embedded_processes(home)[role]]


def has_ended(folder):
    return not any(embedded_processes(folder).values())


async def test_it_is_private_and_syncs_each_write(home):
    async with open_server(home) as server:
        assert (server.home, server.embedded, server.replicas) == (home, True, None)
        [process] = embedded_processes(home)["server"]
        [keeper] = embedded_processes(home)["keeper"]
        listening = [c for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
        assert [connection.laddr.ip for connection in listening] == ["127.0.0.1"]
        token = server.options["token"]
        assert token not in repr([server, process.cmdline(), keeper.cmdline(), keeper.environ()])
        assert token not in (home / "nats/server.log").read_text()
        for path in (home, home / "nats", home / "nats/server.json"):
            assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
        config = json.loads((home / "nats/server.json").read_text())
        assert config["jetstream"]["sync_interval"] == "always"
        async with open_server(home, server.options["servers"][0]) as without_token:
            with pytest.raises(ServerError, match="Authorization Violation"):
                await without_token.connect()


def test_git_ignores_the_home(home, tmp_path):
    asyncio.run(visit(home))
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    assert subprocess.check_output(["git", "status", "-s"], cwd=tmp_path) == b""


async def test_a_folder_with_the_users_files_is_not_hidden_or_locked(home):
    home.mkdir()
    home.chmod(0o755)
    (home / "app.py").touch()
    await visit(home)
    assert not (home / ".gitignore").exists()
    assert stat.S_IMODE(home.stat().st_mode) == 0o755
    assert (home / "nats/.gitignore").exists()


def test_processes_that_start_together_share_one_server(home):
    users = [start_user(home) for _ in range(6)]
    addresses = {user.stdout.readline() for user in users}
    servers = pids(home)
    for user in users:
        user.communicate()
    assert [user.returncode for user in users] == [0] * 6
    assert len(addresses) == len(servers) == 1


@pytest.mark.sweep
async def test_it_outlives_its_starter_and_ends_after_the_last_user(home, tmp_path):
    async def survive(ending):
        folder = tmp_path / ending.name
        with start_user(folder, start_new_session=True) as starter:
            await asyncio.to_thread(starter.stdout.readline)
            async with connected(folder) as client:
                os.killpg(starter.pid, ending)  # The whole group, as a terminal does.
                starter.communicate()
                await visit(tmp_path / "idle")
                await eventually(lambda: has_ended(tmp_path / "idle"))
                assert await append(client) == 1
                assert client.stats["reconnects"] == 0
        await eventually(lambda: has_ended(folder))
        assert "Server Exiting" in (folder / "nats/server.log").read_text()

    await asyncio.gather(survive(signal.SIGKILL), survive(signal.SIGINT))


async def test_commands_in_a_row_reuse_the_server(home):
    await visit(home)
    first = pids(home)
    assert await visit(home) == 2
    assert pids(home) == first


async def test_a_user_who_comes_while_it_ends_gets_the_next_server(home):
    def gate_is_held():
        time.sleep(0.01)
        return is_held(home / "nats" / GATE)

    await visit(home)
    [server] = embedded_processes(home)["server"]
    server.suspend()  # Its keeper then stays in the middle of ending it.
    await eventually(lambda: all(gate_is_held() for _ in range(20)))
    late = asyncio.create_task(visit(home))
    await asyncio.sleep(0.1)
    assert not late.done()
    server.resume()
    assert await late == 2
    assert server.pid not in pids(home)


@pytest.mark.parametrize("victims", [["server"], ["keeper", "server"]])
async def test_it_comes_back_for_connected_clients(home, victims, caplog):
    async with connected(home) as client, connected(home) as other:
        await append(client)
        processes = embedded_processes(home)
        kill_and_wait(*(processes[role][0] for role in victims))
        await eventually(lambda: client.stats["reconnects"] and other.stats["reconnects"])
        assert await append(client) == 2
        assert len(pids(home)) == 1
    assert not any(record.exc_info for record in caplog.records)


async def test_a_newcomer_restarts_it_on_the_address_that_others_know(home):
    async with open_server(home) as first:
        stop_embedded(home)
        async with open_server(home) as second:
            assert second.endpoint.access == first.endpoint.access


async def test_a_first_connect_restarts_it(home):
    async with open_server(home) as server:
        stop_embedded(home)
        async with await server.connect() as client:
            assert await append(client) == 1


async def test_a_server_that_lost_its_keeper_is_taken_over(home):
    await visit(home)
    before = pids(home)
    kill_and_wait(*embedded_processes(home)["keeper"])
    assert await visit(home) == 2
    assert pids(home) == before
    embedded_processes(home)["keeper"][0].terminate()
    await eventually(lambda: has_ended(home))


async def test_after_a_reboot_the_old_port_and_pid_mean_nothing(home, tmp_path):
    async with connected(home) as client:
        await append(client)
        port = client.connected_url.port
    stop_embedded(home)
    with NatsServer(tmp_path / "other", port=port) as other:
        (home / "nats/server.pid").write_text(str(other.process.pid))
        assert await visit(home) == 2
        assert other.process.poll() is None


async def test_a_copy_has_its_own_server(home, tmp_path):
    async with connected(home) as client:
        await append(client)
        copy = shutil.copytree(home, tmp_path / "copy")
        assert [await visit(copy), await visit(copy)] == [2, 3]
        assert await append(client) == 2


async def test_a_moved_home_takes_its_server_along(home, tmp_path):
    await visit(home)
    moved = home.rename(tmp_path / "moved")
    assert [await visit(moved), await visit(home)] == [2, 1]
    stop_embedded(tmp_path)
    assert [await visit(moved), await visit(home)] == [3, 2]


async def test_a_link_to_a_home_is_the_same_home(home, tmp_path):
    await visit(home)
    (tmp_path / "link").symlink_to(home)
    assert await visit(tmp_path / "link") == 2


async def test_a_deleted_home_starts_empty_and_old_clients_stay_out(home, caplog):
    async with open_server(home) as server:
        client = await server.connect()
        await append(client)
        [old] = embedded_processes(home)["server"]
        shutil.rmtree(home)
        assert await visit(home) == 1
        await eventually(lambda: "moved or deleted" in caplog.text and not old.is_running())
        assert not client.is_connected
        await client.close()


@pytest.mark.parametrize("name", ["my runs", 'it\'s "$HOME" `id` #1;\\\n', "données 日本語", "-x"])
async def test_any_name_will_do(home, tmp_path, name):
    assert await visit(tmp_path / name / "home") == 1


def test_the_users_modules_do_not_reach_the_keeper(home, tmp_path):
    home.mkdir()
    for folder in (tmp_path, home):
        for name in ("tools", "engine", "nats", "json", "signal", "keeper", "sitecustomize"):
            (folder / f"{name}.py").write_text("raise SystemExit('shadowed')")
    with start_user(home, cwd=tmp_path) as user:
        assert user.communicate()[0].startswith("nats://127.0.0.1:")


async def test_any_thread_may_connect(home):
    async def use(server):
        async with await server.connect() as client:
            return await append(client)

    async with open_server(home) as server:
        threads = [asyncio.to_thread(asyncio.run, use(server)) for _ in range(3)]
        assert sorted(await asyncio.gather(*threads)) == [1, 2, 3]


async def test_its_options_suit_nats_py(home):
    async with open_server(home) as server, await nats.connect(**server.options) as client:
        assert await append(client) == 1


async def test_a_failed_start_names_its_cause_and_harms_nothing(home):
    (home / "nats/store").mkdir(parents=True)
    (home / "nats/store/jetstream").touch()
    with pytest.raises(ServerError, match=r"did not start: .*not a directory"):
        await visit(home)
    (home / "nats/store/jetstream").unlink()
    assert await visit(home) == 1


async def test_a_file_is_no_home(home):
    home.touch()
    with pytest.raises(ServerError, match="cannot be used as a home"):
        await visit(home)


async def test_another_users_home_is_refused(home, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(ServerError, match="belongs to another user"):
        await visit(home)
