"""Which home a program uses, when one is made, and what happens if it goes."""

import asyncio
import os
import shutil

import pytest

from backtrail import Agent, Engine, Review, Worker, tool
from backtrail.errors import ServerError
from support import ledger_app
from support.ledger_app import calling, payer

APP = f"{ledger_app.__file__}:payer"
UNNAMED = {"BACKTRAIL_HOME": ""}


@pytest.fixture
def ledger(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LEDGER", str(tmp_path / "ledger"))
    (tmp_path / "ledger").touch()
    return lambda: (tmp_path / "ledger").read_text().split()


@pytest.fixture
def below(tmp_path):
    (folder := tmp_path / "src" / "jobs").mkdir(parents=True)
    return folder


async def test_a_program_finds_the_home_from_a_folder_below(ledger, below, tmp_path, caplog):
    for folder in (tmp_path, below):
        os.chdir(folder)
        async with Engine() as engine:
            await engine.run(payer, "order-1", id="same")
            await engine.run(payer, "order-1")
    assert ledger() == ["order-1"]
    async with Engine(create=False) as engine:
        assert len(await Review(engine).runs(all=True)) == 3
    assert not any(below.iterdir())
    assert caplog.messages == [f"Made a new home in {tmp_path / '.backtrail'}, with an empty log."]


def test_a_command_finds_the_home_from_a_folder_below(cli, ledger, below, tmp_path):
    first, second = (
        cli("run", APP, "order-1", "--id", "same", cwd=folder, env=UNNAMED)
        for folder in (tmp_path, below)
    )
    assert ledger() == ["order-1"]
    assert f"Made a new home in {tmp_path / '.backtrail'}" in first.stderr
    assert "new home" not in second.stderr
    assert cli("backup", tmp_path / "saved", cwd=below, env=UNNAMED).stdout.endswith(": 1.\n")


async def test_the_nearest_home_wins(ledger, below, tmp_path):
    for folder in (tmp_path, below.parent):
        (folder / ".backtrail").mkdir()
    os.chdir(below)
    async with Engine() as engine:
        assert engine.home == below.parent / ".backtrail"


@pytest.mark.parametrize(
    "command", ["backup saved", "export", "runs", "doctor", "connection", f"run {APP} --id r"]
)
@pytest.mark.sweep
def test_a_command_that_adds_nothing_makes_no_home(cli, tmp_path, command):
    result = cli(*command.split(), env=UNNAMED)
    assert result.returncode == 1
    assert f"There is no log in {tmp_path / '.backtrail'}" in result.stdout + result.stderr
    assert not any(tmp_path.iterdir())


async def test_an_empty_folder_holds_no_log(home):
    home.mkdir()  # as where a disk is not mounted
    with pytest.raises(ServerError, match="There is no log"):
        await Engine(home, create=False).__aenter__()
    assert not any(home.iterdir())


@pytest.mark.parametrize("url", [None, "nats://127.0.0.1:1"])
async def test_another_users_home_is_not_adopted(ledger, below, tmp_path, monkeypatch, url):
    (theirs := tmp_path / ".backtrail").mkdir()
    os.chdir(below)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(ServerError, match=f"{theirs} belongs to another user"):
        await Engine(url=url).__aenter__()
    assert [*theirs.iterdir(), *below.iterdir()] == []


async def test_a_link_to_a_missing_home_is_not_passed_over(ledger, below, tmp_path):
    (tmp_path / ".backtrail").symlink_to(tmp_path / "unmounted")
    os.chdir(below)
    with pytest.raises(ServerError, match="No such file"):
        await Engine().__aenter__()


@pytest.mark.parametrize("part", [".", "nats/store"])
async def test_a_run_raises_once_its_home_is_deleted(ledger, home, part):
    @tool
    async def clean_up() -> None:
        shutil.rmtree((home / part).resolve())
        while engine.log.requester.client.is_connected:  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    async with asyncio.timeout(20), Engine(home) as engine:
        with pytest.raises(ServerError, match="moved or deleted"):
            await engine.run(Agent("cleaner", calling("clean_up"), tools=[clean_up]), "go")
        with pytest.raises(ServerError, match="moved or deleted"):
            await engine.run(payer, "order-1")
    assert ledger() == []
    assert not (home / part).exists()


async def test_a_worker_ends_once_its_home_is_deleted(engine, home):
    with pytest.raises(ServerError, match="moved or deleted"):  # noqa: PT012
        async with asyncio.timeout(20), Worker(engine, payer) as worker:
            shutil.rmtree(home)
            await asyncio.wait([worker._serving])
